"""The structure of a schema: where subschemas live, and what a local `$ref` points at."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from toolcrib.core.jsontext import Json

Path = tuple[str | int, ...]

_MAPS = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
_DIRECT = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "propertyNames", "contains"),
    *("items", "prefixItems", "additionalItems", "additionalProperties"),
    *("unevaluatedItems", "unevaluatedProperties"),
}


def subschemas(schema: Any, path: Path = ()) -> Iterator[tuple[Path, Json]]:
    """The schema and all below it. Data, such as a `default` that looks like a schema, is left out."""
    if isinstance(schema, list):
        for index, child in enumerate(schema):
            yield from subschemas(child, (*path, index))
    elif isinstance(schema, dict):
        yield path, schema
        for keyword, value in schema.items():
            if keyword in _DIRECT:
                yield from subschemas(value, (*path, keyword))
            elif keyword in _MAPS and isinstance(value, dict):
                for name, child in value.items():
                    yield from subschemas(child, (*path, keyword, name))


def rewrite(schema: Any, change: Callable[[Json], Json]) -> Any:
    """A copy in which `change` has been applied to every subschema, innermost first."""
    if isinstance(schema, list):
        return [rewrite(child, change) for child in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _DIRECT:
            copy[keyword] = rewrite(value, change)
        elif keyword in _MAPS and isinstance(value, dict):
            copy[keyword] = {name: rewrite(child, change) for name, child in value.items()}
    return change(copy)


def locate(root: Any, reference: str) -> tuple[Path, Any] | None:
    """Follows a `#/json/pointer` or an `#anchor`."""
    if not reference.startswith("#"):
        return None
    if reference[1:2] not in ("", "/"):
        names = {"$anchor": reference[1:], "$dynamicAnchor": reference[1:], "$id": reference}.items()
        return next((found for found in subschemas(root) if any(name in found[1].items() for name in names)), None)
    parts = [part.replace("~1", "/").replace("~0", "~") for part in unquote(reference).split("/")[1:]]
    try:
        for part in parts:
            root = root[int(part)] if isinstance(root, list) else root[part]
    except (LookupError, TypeError, ValueError):
        return None
    return tuple(parts), root


def facets(root: Json) -> list[Json]:
    """Every schema that may describe the root value itself, through references and combinators."""
    found: dict[int, Json] = {}
    waiting: list[Any] = [root]
    while waiting:
        schema = waiting.pop(0)
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            waiting += [branch for word in ("allOf", "anyOf", "oneOf") for branch in schema.get(word, ())]
            waiting += [schema.get("then"), schema.get("else")]
            if target := locate(root, schema.get("$ref", "")):
                waiting.append(target[1])
    return list(found.values())


def argument_names(root: Json) -> set[str]:
    return {name for facet in facets(root) for name in facet.get("properties", ())}
