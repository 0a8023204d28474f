"""Fills in omitted properties. A valid value goes in, and a valid value comes out."""

from typing import Any

from toolcrib.core import jsontext
from toolcrib.schemas.places import Place, Shape, entries, fitting

MAX_ADDED = 16 * 1024 * 1024
NONE: Any = object()
"""Stands for no value at all, since None is JSON's null."""


class Defaults:
    """Fills in the defaults of one call. It changes nothing in place, and its results share objects with the schema."""

    def __init__(self) -> None:
        self._filled: dict[tuple[int, Place], tuple[Any, Any]] = {}
        self._known: dict[Place, tuple[Any, int]] = {}
        self._open: list[Place] = []
        self._added = 0

    def fill(self, value: Any, place: Place) -> Any:
        """Gives back the same object if there is nothing to fill."""
        # One default can meet a condition that brings in another.
        while (filled := self._once(value, place)) is not value:
            value = filled
        return value

    def of(self, place: Place) -> Any:
        """The default, with the defaults inside it. One that would contain itself for ever is NONE."""
        if place in self._open:
            self._known |= dict.fromkeys(self._open[self._open.index(place) :], (NONE, 0))
        elif place not in self._known:
            self._open.append(place)
            value = self.fill(place.defaults[0], place) if place.defaults else NONE
            self._open.pop()
            self._known.setdefault(place, (value, 0 if value is NONE else len(jsontext.dump(value))))
        value, size = self._known[place]
        self._added += size
        if self._added > MAX_ADDED:
            raise ValueError("their defaults are over the limit of 16 MiB")
        return value

    def _once(self, value: Any, place: Place) -> Any:
        if type(value) not in (dict, list) or not place.has_defaults:
            return value
        shapes = place.shapes_for(value)
        if len(shapes) == 1:
            return self._agreed(value, place, shapes)
        if (key := (id(value), place)) not in self._filled:  # The entry holds the value, so its id is not reused.
            self._filled[key] = value, self._agreed(value, place, shapes)
        return self._filled[key][1]

    def _agreed(self, value: Any, place: Place, shapes: list[Shape]) -> Any:
        """Where several branches fit, only what all of them would fill is filled."""
        first, *others = [self._changes(value, shape) for shape in fitting(value, shapes)] or [{}]
        for other in others:
            first = {key: new for key, new in first.items() if key in other and same(new, other[key])}
        if not first:
            return value
        filled = value | first if type(value) is dict else [first.get(*entry) for entry in enumerate(value)]
        if place.valid(filled):
            return filled
        if type(value) is dict:
            for name in first:
                declared = name not in value or any(name in shape.properties for shape in shapes)
                if declared and place.valid(filled := value | {name: first[name]}):
                    value = filled
        return value

    def _changes(self, value: Any, shape: Shape) -> dict[Any, Any]:
        changes = {}
        for key, child in entries(value):
            if type(child) in (dict, list) and (filled := self._once(child, shape.below(key))) is not child:
                changes[key] = filled
        if type(value) is dict:
            for name, place in shape.defaulted.items():
                if name not in value and (default := self.of(place)) is not NONE:
                    changes[name] = default
        return changes


def same(one: Any, other: Any) -> bool:
    """Unlike `==`, tells true from 1."""
    return one is other or jsontext.canonical(one) == jsontext.canonical(other)
