"""Holds what a model sent to a tool's schema."""

import json
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from pydantic_core import to_json

from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import MASK, masked
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt
from toolcrib.schemas.check import validator
from toolcrib.schemas.declared import Declared
from toolcrib.schemas.defaults import NONE, Defaults
from toolcrib.schemas.faults import MAX_COUNTED, Fault, Faults, worded
from toolcrib.schemas.normalise import SEVERAL, Normaliser, decode, unique
from toolcrib.schemas.places import Document, Place
from toolcrib.schemas.undeclared import undeclared
from toolcrib.schemas.walk import Path

MAX_ARGUMENT_BYTES = 1024 * 1024
_MAX_UNDECLARED = 2 * MAX_COUNTED  # The search stops here. More may follow, so then no value at all is shown.


def _invalid(cause: str, reason: Reason = Reason.ARGUMENTS) -> Halt:
    advice = "\nThe call did not run. Fix the arguments and retry."
    return Halt("invalid", reason, f"Invalid arguments: {cause}", advice=advice)


def _refusal(faults: Iterator[Fault], sensitive: Collection[str]) -> Halt:
    lines = worded(faults, "the arguments", sensitive)
    return _invalid(lines[0] if len(lines) == 1 else "\n- ".join(["several are wrong.", *lines]))


def read(sent: Any) -> Json:
    """A private copy of the arguments, from JSON text or a mapping."""
    return _read(sent)[0]


def _read(sent: Any) -> tuple[Json, bytes]:
    try:
        text = sent.encode() if isinstance(sent, str) else sent if isinstance(sent, bytes) else to_json(sent)
        if len(text) > MAX_ARGUMENT_BYTES:
            raise _invalid("they are over the limit of 1 MiB.", Reason.ARGUMENTS_TOO_LARGE)
        if sent is None or not text.strip():
            return {}, b"{}"
        value, compact = jsontext.parse_and_rewrite(text, text if type(sent) is dict else None)
        if type(value) is str and value.lstrip().startswith("{"):  # Encoded twice.
            compact = to_json(value := decode(value))
        elif type(value) is dict and type(sent) is not dict and _may_repeat_a_key(text, compact):
            json.loads(text, object_pairs_hook=unique)
    except UnicodeError:
        raise _invalid("they are not valid Unicode.") from None
    except ValueError as error:
        raise _invalid(f"they are not valid JSON: {error}.") from None
    if type(value) is not dict:
        raise _invalid("they must be one JSON object of named arguments.")
    return value, compact


def _may_repeat_a_key(text: bytes, compact: bytes) -> bool:
    """A key that parsing dropped took its colon with it, though an escaped colon can make up the count."""
    return text.count(b":") != compact.count(b":") or text.find(b"\\u003") >= 0


class Schema:
    """A tool's `parameters` or `returns`, ready to check values."""

    def __init__(self, schema: Json) -> None:
        self._schema = schema
        self._valid = validator(schema).is_valid

    @cached_property
    def _root(self) -> Place:
        root = Document(self._schema).root
        root.parts[0].valid = self._valid
        return root

    @cached_property
    def _declared(self) -> Declared:
        return Declared(list(self._root.parts), given=[], made={})

    def accept(self, sent: Any, sensitive: Collection[str] = ()) -> Json:
        """The arguments, repaired, with defaults, valid and all declared. Raises Halt if they cannot be made so."""
        return self.accept_with_text(sent, sensitive)[0]

    def accept_with_text(self, sent: Any, sensitive: Collection[str]) -> tuple[Json, bytes]:
        arguments, compact = _read(sent)
        valid = self._valid(arguments)
        if not valid or self._root.has_defaults:
            defaults = Defaults()
            try:
                repaired = arguments if valid else self._repaired(arguments, defaults, sensitive)
                if (filled := defaults.fill(repaired, self._root)) is not arguments:
                    # Parsing copies the defaults, and holds what came out of strings to the nesting limit.
                    arguments, compact = jsontext.parse_and_rewrite(text := to_json(filled), text)
            except ValueError as error:
                raise _invalid(f"{error}.") from None
        # This comes last, because a repair or a default can decide which branch the arguments fit.
        if not self._declared.leaves.issuperset(arguments):
            self.refuse_undeclared(arguments, sensitive)
        return arguments, compact

    def refuse_undeclared(self, arguments: Json, sensitive: Collection[str]) -> None:
        """Raises Halt if the arguments hold a name that the schema neither declares nor asks for."""
        declared = self._declared
        if declared.covers(arguments) and (not sensitive or arguments.keys() <= declared.names.keys()):
            return
        if names := self._undeclared(arguments, sensitive):
            raise _refusal(iter(names.values()), sensitive)

    def without_undeclared(self, sent: Any) -> Any:
        """What was sent, for the record of a call that was not accepted.

        Nobody could mark an undeclared name as sensitive, so each argument that is one, or holds one, is masked.
        """
        try:
            arguments = read(sent)
        except Halt:
            return sent
        if len(names := self._undeclared(arguments, ())) == _MAX_UNDECLARED:
            return MASK
        return masked(arguments, {str(path[0]) for path in names}) if names else sent

    def _undeclared(self, arguments: Json, sensitive: Collection[str]) -> dict[Path, Fault]:
        faults = undeclared(arguments, self._declared, self._root, sensitive)
        return {fault.path: fault for fault in islice(faults, _MAX_UNDECLARED)}

    def _repaired(self, arguments: Json, defaults: Defaults, sensitive: Collection[str]) -> Any:
        normaliser = Normaliser(defaults)
        reading = normaliser.reading(arguments, self._root)
        if reading is NONE or reading is SEVERAL:
            raise _refusal(self._every_fault(arguments, normaliser, sensitive), sensitive)
        return reading

    def _every_fault(self, arguments: Json, normaliser: Normaliser, sensitive: Collection[str]) -> Iterator[Fault]:
        """No fault quotes the value of an undeclared name, nor a value that holds one."""
        names = self._undeclared(arguments, sensitive)
        holders = {path[:end] for path in names for end in range(len(path))}
        for fault in Faults(normaliser).find(arguments, self._root):
            if not any(fault.path[: end + 1] in names for end in range(len(fault.path))):
                yield fault._replace(quotable=fault.path not in holders and len(names) < _MAX_UNDECLARED)
        yield from names.values()

    def faults(self, value: Any) -> str | None:
        """What is wrong with a result, which must be plain JSON data. No value is quoted."""
        if self._valid(value):
            return None
        try:
            plain = jsontext.parse(jsontext.dump(value))
        except ValueError as error:
            return f"the result: {error}"
        return "\n".join(worded(Faults().find(plain, self._root), "the result", quote=False)) or "the result: not JSON"
