"""Holds what a model sent to a tool's schema."""

import json
from collections.abc import Collection
from functools import cached_property
from typing import Any

from pydantic_core import to_json

from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt
from toolcrib.schemas.check import validator
from toolcrib.schemas.defaults import NONE, Defaults
from toolcrib.schemas.faults import Faults, worded
from toolcrib.schemas.normalise import SEVERAL, Normaliser, decode, unique
from toolcrib.schemas.places import Document, Place

MAX_ARGUMENT_BYTES = 1024 * 1024


def invalid(cause: str, reason: str = "arguments") -> Halt:
    return Halt("invalid", reason, f"Invalid arguments: {cause}\nThe call did not run. Fix the arguments and retry.")


def read(sent: Any) -> Json:
    """A private copy of the arguments, from JSON text or a mapping."""
    return _read(sent)[0]


def _read(sent: Any) -> tuple[Json, bytes]:
    try:
        text = sent.encode() if isinstance(sent, str) else sent if isinstance(sent, bytes) else to_json(sent)
        if len(text) > MAX_ARGUMENT_BYTES:
            raise invalid("they are over the limit of 1 MiB.", "arguments_too_large")
        if sent is None or not text.strip():
            return {}, b"{}"
        value, compact = jsontext.parse_and_rewrite(text, text if type(sent) is dict else None)
        if type(value) is str and value.lstrip().startswith("{"):  # Encoded twice.
            compact = to_json(value := decode(value))
        elif type(value) is dict and type(sent) is not dict and _may_repeat_a_key(text, compact):
            json.loads(text, object_pairs_hook=unique)
    except UnicodeError:
        raise invalid("they are not valid Unicode.") from None
    except ValueError as error:
        raise invalid(f"they are not valid JSON: {error}.") from None
    if type(value) is not dict:
        raise invalid("they must be one JSON object of named arguments.")
    return value, compact


def _may_repeat_a_key(text: bytes, compact: bytes) -> bool:
    """A key that parsing dropped took its colon with it, though an escaped colon can make up the count."""
    return text.count(b":") != compact.count(b":") or text.find(b"\\u003") >= 0


class Schema:
    def __init__(self, schema: Json) -> None:
        self._schema = schema
        self._valid = validator(schema).is_valid

    @cached_property
    def _root(self) -> Place:
        root = Document(self._schema).root
        root.parts[0].valid = self._valid
        return root

    def accept(self, sent: Any, sensitive: Collection[str] = ()) -> Json:
        """The arguments, repaired, with defaults, and valid. Raises Halt if they cannot be made so."""
        return self.accept_with_text(sent, sensitive)[0]

    def accept_with_text(self, sent: Any, sensitive: Collection[str]) -> tuple[Json, bytes]:
        arguments, compact = _read(sent)
        valid = self._valid(arguments)
        if valid and not self._root.has_defaults:
            return arguments, compact
        defaults = Defaults()
        try:
            filled = defaults.fill(arguments if valid else self._repaired(arguments, defaults, sensitive), self._root)
            # Parsing copies the defaults, and holds what came out of strings to the nesting limit.
            if filled is arguments:
                return arguments, compact
            return jsontext.parse_and_rewrite(text := to_json(filled), text)
        except ValueError as error:
            raise invalid(f"{error}.") from None

    def _repaired(self, arguments: Json, defaults: Defaults, sensitive: Collection[str]) -> Any:
        normaliser = Normaliser(defaults)
        reading = normaliser.reading(arguments, self._root)
        if reading is NONE or reading is SEVERAL:
            lines = worded(Faults(normaliser).find(arguments, self._root), "the arguments", sensitive)
            raise invalid(lines[0] if len(lines) == 1 else "\n- ".join(["several are wrong.", *lines]))
        return reading

    def faults(self, value: Any) -> str | None:
        """What is wrong with a result, which must be plain JSON data. No value is quoted."""
        if self._valid(value):
            return None
        try:
            plain = jsontext.parse(jsontext.dump(value))
        except ValueError as error:
            return f"the result: {error}"
        return "\n".join(worded(Faults().find(plain, self._root), "the result", quote=False)) or "the result: not JSON"
