"""What a schema asks of the value at one place in the arguments, worked out on first use.

A `Part` is one subschema. A `Place` is all the parts that one value must satisfy. A `Shape` is one way to satisfy
them, with a branch of each union chosen. Whether a value is valid is always the validator's word.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import urldefrag, urljoin

import jsonschema_rs

from toolcrib.core.jsontext import Json
from toolcrib.schemas.check import SAFE, validator
from toolcrib.schemas.walk import Path, kinds_of, locate, reachable, subschemas

MAX_SHAPES = 256  # Unions that hold at once multiply. Past this, further ones are checked but not looked through.
KINDS = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
KINDS[type(None)] = "null"
_URI = "https://toolcrib.invalid/schema"
_OLD_DRAFTS = (jsonschema_rs.Draft4Validator, jsonschema_rs.Draft6Validator, jsonschema_rs.Draft7Validator)
NEW_WORDS = {
    *("prefixItems", "minContains", "maxContains", "dependentSchemas", "dependentRequired"),
    *("unevaluatedItems", "unevaluatedProperties"),
}
"""The keywords that came after draft 7."""


class Document:
    """One whole schema. It follows references, and makes each Part and Place once, so they compare by identity."""

    def __init__(self, schema: Any) -> None:
        self.schema = schema
        self.old_draft = isinstance(schema, dict) and jsonschema_rs.validator_cls_for(schema) in _OLD_DRAFTS
        self._parts: dict[Path, Part] = {}
        self._places: dict[tuple[Part, ...], Place] = {}
        self.root = self.place([self.part((), schema)])

    def part(self, path: Path, schema: Any) -> Part:
        path = tuple(map(str, path))
        return self._parts.get(path) or self._parts.setdefault(path, Part(self, path, schema))

    def place(self, parts: Iterable[Part]) -> Place:
        key = tuple(dict.fromkeys(parts))
        return self._places.get(key) or self._places.setdefault(key, Place(self, key))

    @cached_property
    def registry(self) -> jsonschema_rs.Registry:
        return jsonschema_rs.Registry([(_URI, self.schema)])

    @cached_property
    def _resources(self) -> dict[Part, str]:
        """The address of the root, and of each part that has an `$id`."""
        found = {self.root.parts[0]: _URI}
        for path, schema in subschemas(self.schema):
            if isinstance(name := schema.get("$id"), str) and not name.startswith("#"):
                part = self.part(path, schema)
                found[part] = urldefrag(urljoin(found[part.within(found)], name)).url
        return found

    def follow(self, source: Part, reference: str) -> Part | None:
        address, _, fragment = reference.partition("#")
        home: Part | None = source.within(self._resources)
        if home and address:
            wanted = urljoin(self._resources[home], address)
            home = next((part for part, uri in self._resources.items() if uri == wanted), None)
        found = locate(home.schema, f"#{fragment}") if home else None
        return self.part(home.path + found[0], found[1]) if home and found else None


class Part:
    """One subschema, at `path` in its document. `words` holds the keywords that count in its draft."""

    def __init__(self, document: Document, path: Path, schema: Any) -> None:
        self.document, self.path, self.schema = document, path, schema
        self.words: Json = schema if isinstance(schema, dict) else {}
        if document.old_draft:  # There, a `$ref` hides its siblings, and later keywords mean nothing.
            kept = ("$ref", "default") if "$ref" in self.words else self.words.keys() - NEW_WORDS
            self.words = {word: value for word, value in self.words.items() if word in kept}

    @cached_property
    def valid(self) -> Callable[[Any], bool]:
        if not self.path or isinstance(self.schema, bool):
            return validator(self.schema).is_valid
        pointer = "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in self.path)
        registry = self.document.registry
        return jsonschema_rs.validator_at(_URI, pointer, registry=registry, validate_formats=False, **SAFE).is_valid

    def within(self, resources: Iterable[Part]) -> Part:
        around = (part for part in resources if self.path[: len(part.path)] == part.path)
        return max(around, key=lambda part: len(part.path))

    def at(self, *steps: str | int) -> Part:
        schema = self.schema
        for step in steps:
            schema = schema[step]
        return self.document.part(self.path + steps, schema)

    def each(self, word: str) -> list[Part]:
        return [self.at(word, index) for index in range(len(self.words.get(word, ())))]

    @cached_property
    def joined(self) -> list[Part]:
        """The parts that always hold together with this one."""
        references = [self.words[word] for word in ("$ref", "$dynamicRef") if isinstance(self.words.get(word), str)]
        return [part for to in references if (part := self.document.follow(self, to))] + self.each("allOf")

    @cached_property
    def patterns(self) -> list[tuple[Callable[[str], bool], Part]]:
        written = self.words.get("patternProperties", ())
        return [(validator({"pattern": text}).is_valid, self.at("patternProperties", text)) for text in written]

    @cached_property
    def kinds(self) -> set[str]:
        kinds = set(KINDS.values()) if self.schema is not False else set()
        if named := kinds_of(self.words):
            kinds &= named
        return kinds if self.options is None else kinds & {KINDS[type(option)] for option in self.options}

    @property
    def options(self) -> list[Any] | None:
        return [self.words["const"]] if "const" in self.words else self.words.get("enum")

    @cached_property
    def tuple_word(self) -> str:
        return "items" if isinstance(self.words.get("items"), list) else "prefixItems"

    def below(self, key: str | int) -> list[Part]:
        if isinstance(key, int):
            if key < len(self.words.get(self.tuple_word, ())):
                return [self.at(self.tuple_word, key)]
            found, rest = [], "additionalItems" if self.tuple_word == "items" else "items"
        else:
            found = [self.at("properties", key)] if key in self.words.get("properties", ()) else []
            found += [part for matches, part in self.patterns if matches(key)]
            rest = "additionalProperties"
        return found or ([self.at(rest)] if rest in self.words else [])

    @cached_property
    def dependents(self) -> list[tuple[str, Part]]:
        """Each part that holds only if the value has a certain property, after the name of that property."""
        written = [(word, name) for word in ("dependentSchemas", "dependencies") for name in self.words.get(word, ())]
        return [(name, self.at(word, name)) for word, name in written if type(self.words[word][name]) is not list]

    def consequences(self, value: Any) -> Iterator[Part]:
        """The parts that `if` and dependencies bring in for this value."""
        if "if" in self.words and (word := "then" if self.at("if").valid(value) else "else") in self.words:
            yield self.at(word)
        if type(value) is dict:
            yield from (part for name, part in self.dependents if name in value)

    @cached_property
    def has_defaults(self) -> bool:
        """Whether any default can be reached from here."""
        seen, waiting = {self}, [self]
        while waiting:
            part = waiting.pop()
            for path, schema in subschemas(part.schema, part.path):
                if "default" in schema and (part is not self or path != self.path):
                    return True
                if "$ref" in schema or "$dynamicRef" in schema:
                    waiting += (new := set(self.document.part(path, schema).joined) - seen)
                    seen |= new
        return False


def _with_joined(*parts: Part) -> tuple[Part, ...]:
    return tuple(reachable(parts, lambda part: part.joined))


def _shapes(document: Document, held: tuple[Part, ...], added: Iterable[Part]) -> list[Shape]:
    done: dict[tuple[Part, ...], None] = {}
    waiting = [(_with_joined(*held, *added), 2 * len(held))]  # The parts, and the next union: each part may have two.
    while waiting:
        parts, turn = waiting.pop()
        if turn == 2 * len(parts):
            done[parts] = None
            continue
        branches = parts[turn // 2].each(("anyOf", "oneOf")[turn % 2])
        if branches and len(done) + len(waiting) < MAX_SHAPES:
            waiting += [(_with_joined(*parts, branch), turn + 1) for branch in reversed(branches)]
        else:
            waiting.append((parts, turn + 1))
    return [Shape(document, parts) for parts in done]


class Place:
    """All the parts that one value must satisfy."""

    def __init__(self, document: Document, parts: tuple[Part, ...]) -> None:
        self.document, self.parts = document, parts

    @cached_property
    def valid(self) -> Callable[[Any], bool]:
        checks = [part.valid for part in self.parts]
        return checks[0] if len(checks) == 1 else lambda value: all(check(value) for check in checks)

    @cached_property
    def shapes(self) -> list[Shape]:
        return _shapes(self.document, (), self.parts)

    @cached_property
    def by_kind(self) -> dict[str, list[Shape]]:
        return {kind: [shape for shape in self.shapes if kind in shape.kinds] for kind in KINDS.values()}

    def shapes_for(self, value: Any) -> list[Shape]:
        return self.by_kind[KINDS[type(value)]]

    @cached_property
    def defaults(self) -> list[Any]:
        """Those that are valid here, the nearest first."""
        written = [part.words["default"] for part in _with_joined(*self.parts) if "default" in part.words]
        return [default for default in written if self.valid(default)]

    @cached_property
    def has_defaults(self) -> bool:
        return any(part.has_defaults for part in self.parts)

    @cached_property
    def never_null(self) -> set[str]:
        """The properties that some branch declares, and that no branch which declares them lets be null."""
        declared = [pair for shape in self.shapes for pair in shape.properties.items()]
        return {name for name, _ in declared} - {name for name, place in declared if place.valid(None)}


class Shape:
    """One way to satisfy a Place: its parts, with a branch of each union chosen."""

    def __init__(self, document: Document, parts: tuple[Part, ...]) -> None:
        self.document, self.parts = document, parts
        self.kinds = set(KINDS.values()).intersection(*(part.kinds for part in parts))
        self.required: list[str] = list(dict.fromkeys(name for names in self.said("required") for name in names))
        self._conditional = [part for part in parts if part.words.keys() & {"if", "dependentSchemas", "dependencies"}]
        self._prefix = max((len(part.words.get(part.tuple_word, ())) for part in parts), default=0)
        self._items: dict[int, Place] = {}

    def said(self, word: str) -> list[Any]:
        """The value of this keyword in each part that has it."""
        return [part.words[word] for part in self.parts if word in part.words]

    def valid(self, value: Any) -> bool:
        return all(part.valid(value) for part in self.parts)

    @cached_property
    def properties(self) -> dict[str, Place]:
        return {name: self._find(name) for names in self.said("properties") for name in names}

    @cached_property
    def defaulted(self) -> dict[str, Place]:
        return {name: place for name, place in self.properties.items() if place.defaults}

    def below(self, key: str | int) -> Place:
        if isinstance(key, str):
            return self.properties.get(key) or self._find(key)
        index = min(key, self._prefix)
        return self._items.get(index) or self._items.setdefault(index, self._find(index))

    def _find(self, key: str | int) -> Place:
        rest = "unevaluatedProperties" if isinstance(key, str) else "unevaluatedItems"
        found = [below for part in self.parts for below in part.below(key)]
        if not found and not self._conditional:
            found = [part.at(rest) for part in self.parts if rest in part.words]
        return self.document.place(found)

    def narrowed(self, value: Any) -> list[Shape]:
        """This shape with the conditions that the value meets, or nothing if they add nothing."""
        added = [new for part in self._conditional for new in part.consequences(value) if new not in self.parts]
        return _shapes(self.document, self.parts, added) if added else []


def fitting(value: Any, shapes: list[Shape]) -> list[Shape]:
    """The shapes that a valid value has, each with the conditions that it meets."""
    found = []
    for shape in shapes:
        if len(shapes) == 1 or shape.valid(value):
            found += fitting(value, narrowed) if (narrowed := shape.narrowed(value)) else [shape]
    return found


def entries(value: Any) -> Iterable[tuple[Any, Any]]:
    return value.items() if type(value) is dict else enumerate(value)
