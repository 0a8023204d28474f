"""One tool's entry in each provider's list."""

from typing import Literal, get_args

from toolcrib.core.jsontext import Json
from toolcrib.formats import names
from toolcrib.formats.plain import flat, tidy, types, with_safe_keys
from toolcrib.formats.strict import strict as strict_form
from toolcrib.resources.tool import Definition
from toolcrib.schemas.walk import locate

Format = Literal["openai", "openai-responses", "anthropic", "gemini", "bedrock", "mcp"]
FORMATS: tuple[Format, ...] = get_args(Format)
STRICT_FORMATS = ("openai", "openai-responses")
MAX_TOOLS = {"openai": 128, "gemini": 512}


def entry(name: str, definition: Definition, format: Format, strict: bool = False) -> Json:
    assert isinstance(definition.parameters, dict)
    schema = tidy(definition.parameters)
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
            return about | {"inputSchema": schema} | _output(definition.returns)


def _output(returns: Json | str | None) -> Json:
    if not isinstance(returns, dict):
        return {}
    target = locate(returns, returns.get("$ref", ""))
    described = [returns, target[1]] if target and isinstance(target[1], dict) else [returns]
    return {"outputSchema": returns | {"type": "object"}} if ["object"] in map(types, described) else {}
