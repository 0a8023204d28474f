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
    try:
        text = sent.encode() if isinstance(sent, str) else sent if isinstance(sent, bytes) else to_json(sent)
        if len(text) > MAX_ARGUMENT_BYTES:
            raise invalid("they are over the limit of 1 MiB.", "arguments_too_large")
        value = jsontext.parse(text) if sent is not None and text.strip() else {}
        if type(value) is str and value.lstrip().startswith("{"):  # Encoded twice.
            value = decode(value)
        elif type(value) is dict and type(sent) is not dict and _may_repeat_a_key(text, value):
            json.loads(text, object_pairs_hook=unique)
    except UnicodeError:
        raise invalid("they are not valid Unicode.") from None
    except ValueError as error:
        raise invalid(f"they are not valid JSON: {error}.") from None
    if type(value) is not dict:
        raise invalid("they must be one JSON object of named arguments.")
    return value


def _may_repeat_a_key(text: bytes, value: Json) -> bool:
    """A key that parsing dropped took its colon with it, though an escaped colon can make up the count."""
    colons = text.count(b":")
    return colons > len(value) and (colons != to_json(value).count(b":") or b"\\u003" in text)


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
        arguments = read(sent)
        valid = self._valid(arguments)
        if valid and not self._root.has_defaults:
            return arguments
        defaults = Defaults()
        try:
            filled = defaults.fill(arguments if valid else self._repaired(arguments, defaults, sensitive), self._root)
            # Parsing copies the defaults, and holds what came out of strings to the nesting limit.
            return arguments if filled is arguments else dict(jsontext.parse(to_json(filled)))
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
