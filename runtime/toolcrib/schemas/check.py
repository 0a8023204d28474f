"""Whether a schema is one that Toolcrib can hold calls to."""

from typing import Any

import jsonschema_rs

from toolcrib.core import jsontext
from toolcrib.core.errors import SpecError
from toolcrib.core.jsontext import Json
from toolcrib.schemas.walk import Path, locate, subschemas

# Linear-time patterns, and no reference is ever fetched.
SAFE: dict[str, Any] = {"offline": True, "pattern_options": jsonschema_rs.RegexOptions()}


def validator(schema: Any) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(schema, validate_formats=False, **SAFE)


def checked(written: Json | str, field: Path) -> Json:
    """The schema that a spec's field holds, as an object or as one JSON string."""
    try:
        schema = jsontext.parse(written if isinstance(written, str) else jsontext.dump(written))
    except ValueError as error:
        raise SpecError(field, f"not valid JSON: {error}") from None
    if not isinstance(schema, dict):
        raise SpecError(field, "must be a JSON Schema object")
    _check_booleans(schema, field)
    try:
        validator(schema)
    except jsonschema_rs.ValidationError as error:
        raise _explained(schema, error, field) from None
    except ValueError as error:
        raise SpecError(field, str(error)) from None
    return schema


def _check_booleans(schema: Json, field: Path) -> None:
    for path, part in subschemas(schema):
        properties = part.get("properties")
        suspects = {
            "properties": isinstance(properties, dict) and {"true", "false"} & properties.keys(),
            "required": _has_boolean(part.get("required")),
            "enum": part.get("type") == "string" and _has_boolean(part.get("enum")),
            "const": part.get("type") == "string" and isinstance(part.get("const"), bool),
        }
        for keyword, suspect in suspects.items():
            if suspect:
                raise SpecError(
                    (*field, *path, keyword),
                    "holds a boolean where text belongs. YAML reads unquoted y, n, yes, no, on and off "
                    'as true and false: put them in quotes, as in "on"',
                )


def _has_boolean(values: Any) -> bool:
    return isinstance(values, list) and any(isinstance(value, bool) for value in values)


def _explained(schema: Json, error: jsonschema_rs.ValidationError, field: Path) -> SpecError:
    where = (*field, *error.instance_path)
    if error.kind.name == "$ref" or not error.instance_path:
        for path, part in subschemas(schema):
            reference = part.get("$ref")
            if isinstance(reference, str) and not locate(schema, reference):
                cause = "points at nothing in this schema" if reference[:1] == "#" else "is never fetched"
                return SpecError((*field, *path, "$ref"), f'$ref "{reference}" {cause}')
    if '"regex"' in error.message:
        return SpecError(where, f"{error.message}. Patterns cannot use lookaround or backreferences")
    if error.instance_path[-1:] == ["items"] and isinstance(error.instance, list):
        return SpecError(where, 'a list here is draft 7: use prefixItems, or name that draft in "$schema"')
    if error.instance_path[-1:] == ["type"]:
        types = "string, integer, number, boolean, array, object or null"
        return SpecError(where, f"{jsontext.dump(error.instance)} is not one of {types}")
    return SpecError(where, jsontext.clip(error.message, 500))
