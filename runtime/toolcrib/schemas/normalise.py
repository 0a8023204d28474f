"""Finds the one valid value that an invalid one can mean."""

import json
from decimal import Decimal
from typing import Any

from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.schemas.defaults import NONE, Defaults, same
from toolcrib.schemas.places import Place, Shape, entries

SEVERAL: Any = object()
"""Stands for a value that has more than one valid reading, and so cannot be repaired."""
_WORDS = {"true": True, "True": True, "false": False, "False": False, "null": None}


def unique(pairs: list[tuple[str, Any]]) -> Json:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return found


def _number(text: str) -> float | int:
    number = float(text)
    try:
        written = Decimal(text)
    except ArithmeticError:
        raise ValueError("a number is out of range") from None
    if abs(number) >= 2**53 and written == int(written):
        return number if int(number) == int(written) else int(written)
    if Decimal(repr(number)) != written:
        raise ValueError("a number has more digits than can be kept")
    return number


_EXACT = json.JSONDecoder(object_pairs_hook=unique, parse_float=_number)


def decode(text: str) -> Any:
    """The value that JSON text holds. Raises ValueError if there is none, or if any of it would be lost."""
    if text in _WORDS:
        return _WORDS[text]
    value = jsontext.parse(text)
    return value if type(value) is int else _EXACT.decode(text)


class Normaliser:
    """Repairs the arguments of one call, such as a number that was sent as a string.

    Each container is read once for each place, however many branches lead there.
    """

    def __init__(self, defaults: Defaults) -> None:
        self._defaults = defaults
        self._read: dict[tuple[int, Place], tuple[Any, Any]] = {}
        self._decoded: dict[str, Any] = {}

    def reading(self, value: Any, place: Place, depth: int = 0) -> Any:
        """The value if it is valid, or else its only valid reading, or NONE, or SEVERAL."""
        if type(value) not in (dict, list):
            return value if place.valid(value) else self._scalar(value, place, depth)
        if depth >= jsontext.MAX_DEPTH:
            raise ValueError(jsontext.TOO_DEEP)
        if (key := (id(value), place)) not in self._read:  # The entry holds the value, so its id is not reused.
            found = value if place.valid(value) else self._only(value, place, place.shapes_for(value), depth)
            self._read[key] = value, found
        return self._read[key][1]

    def decoded(self, text: str) -> Any:
        """What the text holds, or the ValueError that says why it holds nothing."""
        if text not in self._decoded:
            try:
                self._decoded[text] = decode(text)
            except ValueError as error:
                self._decoded[text] = error.with_traceback(None)
        return self._decoded[text]

    def _scalar(self, value: Any, place: Place, depth: int) -> Any:
        if type(value) is str:
            meant = self.decoded(value)
            if type(meant) in (dict, list):
                return self.reading(meant, place, depth)
            return meant if not isinstance(meant, str | ValueError) and place.valid(meant) else NONE
        # A number that is out of range must not get by as text. A fraction's spelling, as in 1.10, is already lost.
        if type(value) not in (int, bool) or place.shapes_for(value):
            return NONE
        text = jsontext.dump(value)
        listed = (text in (part.options or ()) for shape in place.shapes for part in shape.parts)
        return text if place.valid(text) and (type(value) is int or any(listed)) else NONE

    def _only(self, value: Any, place: Place, shapes: list[Shape], depth: int) -> Any:
        only = NONE
        for shape in shapes:
            found = self._shaped(value, place, shape, depth)
            if found is NONE:
                continue
            if found is SEVERAL or (only is not NONE and not same(only, found)):
                return SEVERAL
            only = found
        return only

    def _shaped(self, value: Any, place: Place, shape: Shape, depth: int) -> Any:
        read: dict[Any, Any] = {}
        for key, child in entries(value):
            if not (child is None and omitted(key, place, shape)):
                read[key] = self.reading(child, shape.below(key), depth + 1)
                if read[key] is NONE:
                    return NONE
        if type(value) is dict:
            read |= {name: self.default(name, shape) for name in shape.required if name not in read}
        for outcome in (NONE, SEVERAL):
            if any(child is outcome for child in read.values()):
                return outcome
        found = read if type(value) is dict else list(read.values())
        if shape.valid(found):
            return found
        return self._only(value, place, shape.narrowed(found), depth)

    def default(self, name: str, shape: Shape) -> Any:
        return self._defaults.of(shape.below(name))


def omitted(key: str | int, place: Place, shape: Shape) -> bool:
    """Whether a null here stands for an optional property that was left out."""
    if not isinstance(key, str) or key in shape.required:
        return False
    if key in shape.properties:
        return not shape.properties[key].valid(None)
    declared = any(key in other.properties for other in place.shapes)
    return declared and (key in place.never_null or not shape.below(key).valid(None))
