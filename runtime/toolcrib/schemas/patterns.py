"""Patterns in an upstream's schema that need backtracking, which Toolcrib leaves to the upstream to check."""

import copy

import jsonschema_rs

from toolcrib.core.jsontext import Json
from toolcrib.schemas.check import validator
from toolcrib.schemas.walk import subschemas


def describe_pattern(schema: Json) -> bool:
    """Moves this schema's own `pattern` into its description if it cannot be compiled, and says whether it did."""
    if "pattern" not in schema:
        return False
    try:
        validator({"pattern": schema["pattern"]})
    except jsonschema_rs.ValidationError:
        note = f"Must match {schema.pop('pattern')}"
        schema["description"] = f"{schema['description']} {note}" if schema.get("description") else note
        return True
    return False


def with_patterns_described(schema: Json) -> Json:
    """A copy that has such patterns only in its descriptions.

    Taking a pattern out must not refuse a value that was valid. So one under `not` or `if` stays, and a `oneOf`, whose
    branches may now overlap, becomes an `anyOf`.
    """
    parts = dict(subschemas(copy.deepcopy(schema)))
    for path, part in parts.items():
        above = [(parts[path[:depth]], word) for depth, word in enumerate(path) if path[:depth] in parts]
        if not any(word in ("not", "if") for _, word in above) and describe_pattern(part):
            for holder, word in above:
                if word == "oneOf" and "anyOf" not in holder:
                    holder["anyOf"] = holder.pop("oneOf")
    return parts[()]
