"""One tool's entry in each provider's list."""

from typing import Literal, get_args

from toolcrib.core import jsontext, names
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources.http import Placement
from toolcrib.resources.tool import Definition, Restrictions
from toolcrib.schemas.plain import PORTABLE_KEY, flat, tidy, with_safe_keys
from toolcrib.schemas.strict import strict as strict_form
from toolcrib.schemas.walk import locate, types

Format = Literal["openai", "openai-responses", "anthropic", "gemini", "bedrock", "mcp"]
FORMATS: tuple[Format, ...] = get_args(Format)
STRICT_FORMATS = ("openai", "openai-responses")
_DIALECT = "https://json-schema.org/draft/2020-12/schema"
MAX_TOOLS = {"openai": 128, "gemini": 512}


def check_format(format: Format) -> None:
    if format not in FORMATS:
        raise ToolcribError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")


def entry(name: str, definition: Definition, format: Format, strict: bool = False) -> Json:
    assert isinstance(definition.parameters, dict)
    schema = tidy(definition.parameters)
    for placement in definition.http.place if definition.http else ():
        _explain_name(schema.get("properties", {}), placement)
    accepted = names.MCP if format == "mcp" else names.PORTABLE
    description = name if definition.description.isspace() else definition.description
    about: Json = {"name": names.exported(name, accepted), "description": description}
    match format:
        case "openai" | "openai-responses":
            closed = strict_form(schema) if strict else None
            function = about | {"parameters": closed or flat(schema), "strict": closed is not None}
            return {"type": "function"} | ({"function": function} if format == "openai" else function)
        case "anthropic":
            return about | {"input_schema": with_safe_keys(flat(schema))}
        case "gemini":
            return about | {"parametersJsonSchema": flat(schema)}
        case "bedrock":
            return {"toolSpec": about | {"inputSchema": {"json": with_safe_keys(flat(schema))}}}
        case "mcp":
            schemas = {"inputSchema": _with_dialect(schema, definition.parameters)} | _output(definition.returns)
            return about | {key: _without_booleans(each) for key, each in schemas.items()}


def mcp_hints(restrictions: Restrictions) -> Json:
    """The title and the annotations of a tool's MCP entry. No other format has a place for them."""
    return {key: value for key, value in (("title", restrictions.title), ("annotations", restrictions.hints)) if value}


def _explain_name(properties: Json, placement: Placement) -> None:
    """Says what an argument stands for, if it could not have its own name: `price>=` and `price<=` both lose theirs.

    This is added to the list and not to the Tool, whose revision and accepted digest would change.
    """
    own = "body" if placement.where == "body" else placement.name or placement.argument
    lost = own != placement.argument and (own in properties or not PORTABLE_KEY.fullmatch(own))
    if lost and isinstance(schema := properties.get(placement.argument), dict):
        what = "request's body" if placement.where == "body" else f"{placement.where} parameter {jsontext.dump(own)}"
        schema["description"] = f"Sent as the {what}. {schema.get('description', '')}".strip()


def _output(returns: Json | str | None) -> Json:
    if not isinstance(returns, dict):
        return {}
    target = locate(returns, returns.get("$ref", ""))
    described = [returns, target[1]] if target and isinstance(target[1], dict) else [returns]
    return {"outputSchema": _with_dialect(tidy(returns), returns)} if ["object"] in map(types, described) else {}


def _with_dialect(schema: Json, written: Json) -> Json:
    """MCP asks that these keywords be kept. `tidy` drops them, and points every `$ref` into `$defs`."""
    if written.get("$schema") != _DIALECT:
        return schema
    schema = {"$schema": _DIALECT} | schema
    for name, part in written.get("$defs", {}).items():
        if isinstance(part, dict) and "$anchor" in part and isinstance(schema.get("$defs", {}).get(name), dict):
            schema["$defs"] = schema["$defs"] | {name: schema["$defs"][name] | {"$anchor": part["$anchor"]}}
    return schema


def _without_booleans(schema: Json) -> Json:
    """One property whose schema is `true` or `false` makes some clients refuse the whole list."""
    given = schema.get("properties", {})
    spelled: Json = {name: {} if part else {"not": {}} for name, part in given.items() if isinstance(part, bool)}
    return schema | {"properties": given | spelled} if spelled else schema
