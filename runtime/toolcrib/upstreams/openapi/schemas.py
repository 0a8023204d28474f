"""OpenAPI's schemas as JSON Schema 2020-12, for requests."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.schemas.patterns import describe_pattern
from toolcrib.upstreams.openapi.document import OpenApiDocument, Unsupported, member

_ONE = {
    *("not", "if", "then", "else", "propertyNames", "contains", "items", "additionalProperties"),
    *("unevaluatedItems", "unevaluatedProperties"),
}
_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_MAPS = {"properties", "patternProperties", "dependentSchemas"}
NOTES = {"title", "description", "examples", "deprecated", "writeOnly", "format"}
_PLAIN = NOTES | {
    *("type", "enum", "const", "pattern", "required", "dependentRequired", "uniqueItems", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "contentEncoding", "contentMediaType"),
    *(f"{end}{what}" for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")),
}
KEYWORDS = _ONE | _LISTS | _MAPS | _PLAIN
_DATA = _PLAIN | {"default", "example"}
_BESIDE_REF_30 = ("$ref", "description", "nullable", "readOnly", "default")


class Translated(NamedTuple):
    """A schema as JSON Schema, with its length as JSON text and what it refers to."""

    schema: Any
    size: int
    references: dict[str, Any]
    """The document's own schemas, by their names in `$defs`."""


class Schemas:
    """Translates one document's schemas."""

    def __init__(self, document: OpenApiDocument) -> None:
        self._document = document
        self._known: dict[int, tuple[Any, Translated]] = {}

    def translated(self, node: Any) -> Translated:
        """Each is translated once, and operations share the result: it must not be changed."""
        self._document.spend()
        if (key := id(node)) not in self._known:  # The entry holds the node, so its id is not reused.
            references: Json = {}
            schema = self._schema(node, references)
            self._known[key] = node, Translated(schema, len(jsontext.dump(schema)), references)
        return self._known[key][1]

    def parts(self, node: Any) -> Iterator[Json]:
        """All that hold at once: the schema, and what it reaches by `$ref` and `allOf`."""
        waiting, seen = [node], set()
        while waiting:
            self._document.spend()
            if isinstance(node := waiting.pop(), dict) and id(node) not in seen:
                seen.add(id(node))
                yield (part := self._own(node))
                waiting += reversed(member(part, "allOf", list))
                if "$ref" in part:
                    waiting.append(self._document.target(part["$ref"]))

    def read_only(self, node: Any) -> frozenset[str]:
        """The properties that only responses have."""
        return frozenset(
            name
            for part in self.parts(node)
            for name, child in member(part, "properties", dict).items()
            if any(each.get("readOnly") is True for each in self.parts(child))
        )

    def _own(self, node: Json) -> Json:
        self._document.spend(len(node) // 8)
        if self._document.is_swagger and "x-nullable" in node:
            node = node | {"nullable": node["x-nullable"]}
        if self._document.is_30 and "$ref" in node:
            return {key: node[key] for key in _BESIDE_REF_30 if key in node}
        return node

    def _schema(self, node: Any, references: Json, hidden: frozenset[str] = frozenset()) -> Any:
        self._document.spend()
        if isinstance(node, bool):
            return node
        if not isinstance(node, dict):
            raise Unsupported("a schema is not a mapping")
        if "$dynamicRef" in (node := self._own(node)):
            raise Unsupported("$dynamicRef is not supported")
        if node.keys() & {"properties", "required", "allOf"}:
            hidden |= self.read_only(node)
        schema: Json = {}
        for word, value in node.items():
            if value is None and word != "const":
                continue
            if word == "$ref":
                references[name := _name(value)] = self._document.target(value)
                schema[word] = f"#/$defs/{name}"
            elif word in _ONE:
                schema[word] = self._schema(value, references)
            elif word in _LISTS:
                # Generators write the alternative "or null" as a lone `nullable`, which would allow anything.
                schema[word] = [
                    {"type": "null"}
                    if word in ("anyOf", "oneOf") and child == {"nullable": True}
                    else self._schema(child, references, frozenset() if word == "prefixItems" else hidden)
                    for child in member(node, word, list)
                ]
            elif word in _MAPS:
                children = member(node, word, dict).items()
                schema[word] = {name: self._schema(child, references) for name, child in children if name not in hidden}
            elif word in _PLAIN:
                schema[word] = value
        self._document.spend(len(jsontext.dump([node[word] for word in node.keys() & _DATA])) // 100)
        if isinstance(required := schema.pop("required", None), list):
            schema["required"] = [name for name in dict.fromkeys(required) if name not in hidden]
        if "discriminator" in node and "oneOf" in schema and "anyOf" not in schema:
            schema["anyOf"] = schema.pop("oneOf")  # The tag chooses, so the branches may well overlap.
        _bounds(schema)
        _notes(schema, node)
        return _or_null(schema) if node.get("nullable") is True else schema


def _name(reference: Any) -> str:
    if match := re.fullmatch(r"#/components/schemas/([A-Za-z0-9._-]+)", str(reference)):
        return match[1]
    return re.sub(r"[^A-Za-z0-9._-]", "", str(reference).rpartition("/")[2])[:40] + f"-{jsontext.digest(reference, 8)}"


def _bounds(schema: Json) -> None:
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    if schema.get("type") == "string" and isinstance(options := schema.get("enum"), list):  # As in `enum: [1, true]`.
        schema["enum"] = [jsontext.dump(each) if isinstance(each, int | float) else each for each in options]


def _notes(schema: Json, node: Json) -> None:
    """A `default` is what the server assumes. Filled in, it would make a PATCH reset all that it leaves out."""
    if not isinstance(schema.get("examples", []), list):
        del schema["examples"]
    if node.get("example") is not None:
        schema.setdefault("examples", [node["example"]])
    schema |= {word: str(schema[word]) for word in ("title", "description") if word in schema}
    notes = [schema.get("description")]
    if node.get("default") is not None:
        notes.append(f"Default: {jsontext.dump(node['default'])}.")
    if any(notes):
        schema["description"] = " ".join(filter(None, notes))
    describe_pattern(schema)


def _or_null(schema: Json) -> Json:
    if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "not", "const"}:
        notes = {word: schema.pop(word) for word in ("title", "description") if word in schema}
        return notes | {"anyOf": [schema, {"type": "null"}]}
    if isinstance(kind := schema.get("type"), str) and kind != "null":
        schema["type"] = [kind, "null"]
    if None not in schema.get("enum", [None]):
        schema["enum"] = [*schema["enum"], None]
    return schema
