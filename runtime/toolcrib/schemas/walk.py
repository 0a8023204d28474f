"""The structure of a schema: where subschemas live, and what a local `$ref` points at."""

from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, TypeVar
from urllib.parse import unquote

from toolcrib.core.jsontext import Json

Path = tuple[str | int, ...]
T = TypeVar("T")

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


def reachable(starts: Iterable[T], following: Callable[[T], Iterable[T]]) -> list[T]:
    """`starts` and all that `following` leads to from them, nearest first. Each comes once, even in a cycle."""
    found: dict[int, T] = {}
    waiting = list(starts)
    for item in waiting:
        if id(item) not in found:
            found[id(item)] = item
            waiting += following(item)
    return list(found.values())


def facets(root: Json, start: Any = None, *, certain: bool = False) -> list[Json]:
    """Every schema that may describe the same value as `start`, which is the root unless it is given.

    They are found through references and combinators. With `certain`, only those that always hold are given.
    """

    def following(schema: Json) -> list[Json]:
        found = list(schema.get("allOf", ()))
        if not certain:
            found += *schema.get("anyOf", ()), *schema.get("oneOf", ()), schema.get("then"), schema.get("else")
        if target := locate(root, schema.get("$ref", "")):
            found.append(target[1])
        return [each for each in found if isinstance(each, dict)]

    start = root if start is None else start
    return reachable([start], following) if isinstance(start, dict) else []


def types(schema: Json) -> list[str]:
    """The names in `type`, which may hold one or a list."""
    named = schema.get("type", [])
    return [named] if isinstance(named, str) else list(named)


def kinds_of(schema: Json) -> set[str]:
    """The kinds of JSON value that `type` names. An integer is of the kind "number"."""
    return {"number" if name == "integer" else name for name in types(schema)}


def without(schema: Json, keywords: Container[str]) -> Json:
    return {keyword: value for keyword, value in schema.items() if keyword not in keywords}


def required_by(schemas: list[Json]) -> list[str]:
    return [name for schema in schemas for name in schema.get("required", ())]


def argument_names(root: Json) -> set[str]:
    return {name for facet in facets(root) for name in facet.get("properties", ())}
