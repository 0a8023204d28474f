"""OpenAI's strict mode: every property is required, and null stands for one that is left out."""

from typing import Any

from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.schemas.plain import flat
from toolcrib.schemas.walk import facets, rewrite, subschemas, types

_KEPT = {
    *("type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_TOLD = ("default", "format", "minLength", "maxLength", "uniqueItems", "examples")
_REFUSED = {
    *("allOf", "not", "if", "dependentRequired", "dependentSchemas", "dependencies", "prefixItems", "contains"),
    *("patternProperties", "propertyNames", "minProperties", "maxProperties", "unevaluatedProperties"),
}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


class _Inexpressible(Exception):
    """The schema says something that strict mode cannot."""


def strict(root: Json) -> Json | None:
    """The strict form of a tidy schema, or None if that would change what a model can say."""
    if any(part.keys() & (_REFUSED - {"allOf"} | {"anyOf", "oneOf"}) for part in facets(root)):
        return None
    root = flat(root)
    try:
        marked = rewrite(root, lambda part: _all_required(part, root.get("$defs", {})))
        closed: Json = rewrite(marked, _closed)
    except _Inexpressible:
        return None
    return closed if _within_limits(closed) else None


def _all_required(part: Json, definitions: Json) -> Json:
    if "properties" not in part:
        return part
    properties, required = part["properties"], set(part.get("required", ()))
    if required - properties.keys() or not all(isinstance(below, dict) for below in properties.values()):
        raise _Inexpressible
    for name, below in properties.items():
        if name in required:
            continue
        if not any(map(_names_null, facets(below | {"$defs": definitions}))):
            said = {word: below.pop(word) for word in ("description", "default") if word in below}
            properties[name] = said | {"anyOf": [below, {"type": "null"}]}
        elif "default" not in below:  # Null is a value here, perhaps "clear it", and nothing would say "leave it".
            raise _Inexpressible
    return part | {"required": list(properties)}


def _names_null(part: Json) -> bool:
    return "null" in types(part) or None in part.get("enum", ()) or part.get("const", 0) is None


def _closed(part: Json) -> Json:
    if len(part.get("allOf", ())) == 1 and not part.keys() & {"anyOf", "oneOf"}:
        part["anyOf"] = part.pop("allOf")
    if "oneOf" in part and "anyOf" not in part:
        part["anyOf"] = part.pop("oneOf")
    options = [part["const"]] if "const" in part else part.get("enum")
    if options and all(isinstance(option, str) for option in options) and not part.keys() & {"anyOf", "$ref"}:
        part.setdefault("type", "string")
    below: list[Any] = [*part.get("anyOf", ()), *part.get("$defs", {}).values(), part.get("items", {})]
    if (
        part.keys() & (_REFUSED | {"oneOf"})
        or len(part.keys() & {"type", "anyOf", "$ref"}) != 1
        or any(isinstance(schema, bool) for schema in below)
        or any(isinstance(option, dict | list) for option in options or ())
        or ("properties" in part and "object" not in types(part))
    ):
        raise _Inexpressible
    if "object" in types(part):
        if part.get("additionalProperties", not part.get("properties")) is not False:
            raise _Inexpressible  # Free-form.
        part = {"properties": {}, "required": []} | part | {"additionalProperties": False}
    kept = {word: value for word, value in part.items() if word in _KEPT or (word == "format" and value in _FORMATS)}
    if told := [f"{word}: {jsontext.dump(part[word])}" for word in _TOLD if word in part and word not in kept]:
        kept["description"] = f"{part.get('description', '')} ({', '.join(told)})".strip()
    if "$ref" in kept and len(kept) > 1:  # A reference must stand alone.
        kept["anyOf"] = [{"$ref": kept.pop("$ref")}]
    return kept


def _within_limits(root: Json) -> bool:
    parts = list(subschemas(root))
    names = [name for _, part in parts for name in part.get("properties", ())]
    enums = [[str(option) for option in part["enum"]] for _, part in parts if "enum" in part]
    constants = [str(part["const"]) for _, part in parts if "const" in part]
    return (
        len(names) <= 5000
        and max(path.count("properties") + path.count("items") for path, _ in parts) <= 10
        and sum(map(len, enums)) <= 1000
        and all(len(options) <= 250 or len("".join(options)) <= 15_000 for options in enums)
        and sum(len("".join(texts)) for texts in (names, constants, root.get("$defs", ()), *enums)) <= 120_000
    )
