"""Finds every wrong field of an invalid value, and words them.

The validator's own list of errors takes exponential time under nested unions, and quotes values.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from toolcrib.core.jsontext import clip, dump
from toolcrib.core.masking import printable
from toolcrib.schemas.defaults import NONE
from toolcrib.schemas.expected import expected, listed
from toolcrib.schemas.normalise import SEVERAL, Normaliser, omitted
from toolcrib.schemas.places import KINDS, Place, Shape, entries
from toolcrib.schemas.spelling import nearest
from toolcrib.schemas.walk import Path

MAX_TEXT = 4000
MAX_COUNTED = 1000
NOT_ALLOWED = "not allowed"


class Fault(NamedTuple):
    """One wrong field."""

    path: Path
    problem: str
    place: Place | None = None  # What is expected there.
    shapes: list[Shape] | None = None
    value: Any = NONE
    names: Sequence[str] = ()  # For a name that is not allowed, the ones that are.
    patterns: Sequence[str] = ()
    quotable: bool = True


class Faults:
    """Finds the wrong fields of a value. Given a normaliser, it passes over whatever that can repair."""

    def __init__(self, normaliser: Normaliser | None = None) -> None:
        self._normaliser = normaliser

    def find(self, value: Any, place: Place, path: Path = ()) -> Iterator[Fault]:
        reading = self._reading(value, place, path)
        if reading is not NONE and reading is not SEVERAL:
            return
        note = ""
        if self._normaliser and type(value) is str and value.lstrip()[:1] in ("{", "["):
            meant = self._normaliser.decoded(value)
            if not isinstance(meant, ValueError):
                value = meant if place.shapes_for(meant) else value
            elif place.by_kind["object"] or place.by_kind["array"]:
                note = f"it cannot be read as JSON: {meant}"
        shapes = place.shapes_for(value)
        if type(value) not in (dict, list) or not shapes:
            narrowed = [new for shape in place.shapes for new in shape.narrowed(value) or [shape]]
            yield Fault(path, note or _overlap(value, shapes), place, narrowed, value)
        elif reading is SEVERAL and len(shapes) > 1:
            yield Fault(path, "it can be read in several ways, so send exact JSON types", place, shapes, value)
        else:
            yield from self._inside(value, place, shapes, path)

    def _reading(self, value: Any, place: Place, path: Path) -> Any:
        if self._normaliser:
            return self._normaliser.reading(value, place, len(path))
        return value if place.valid(value) else NONE

    def _inside(self, value: Any, place: Place, shapes: list[Shape], path: Path) -> Iterator[Fault]:
        """Goes down only the closest branch, which keeps the time linear and the text short."""
        closest = shapes
        if len(shapes) > 1:
            distances = [self._distance(value, place, shape, path) for shape in shapes]
            least = min(distances)
            closest = [shape for shape, distance in zip(shapes, distances, strict=True) if distance == least]
        shape, read = closest[0], self._read(value, place, closest[0], path)
        best = {key: value[key] if new is NONE or new is SEVERAL else new for key, new in read.items()}
        repaired = best if type(value) is dict else list(best.values())
        if narrowed := shape.narrowed(repaired):
            yield from self._inside(value, place, narrowed, path)
            return
        wrong = [key for key, new in read.items() if new is NONE or new is SEVERAL]
        missing = self._missing(repaired, shape)
        if len(closest) > 1 or _miscounted(repaired, shape) or not (wrong or missing):
            several = "it fits none of the alternatives" if len(closest) > 1 else ""
            yield Fault(path, _overlap(repaired, shapes) or several, place, closest, value)
        for name in missing:
            if all(name in self._missing(repaired, other) for other in closest[1:]):
                yield Fault((*path, name), "missing", shape.below(name))
        tagged = len(closest) > 1 and any(_is_tag(shape.below(key)) for key in wrong)
        for key in wrong:
            rivals = [other.below(key) for other in closest] if tagged else []
            if any(self._reading(value[key], rival, (*path, key)) is not NONE for rival in rivals[1:]):
                continue  # With the right tag, this may be no fault.
            if rivals and all(map(_is_tag, rivals)):
                yield Fault((*path, key), "", rivals[0], [way for rival in rivals for way in rival.shapes], value[key])
            elif shape.below(key).shapes[0].kinds or len(shape.below(key).shapes) > 1:
                yield from self.find(value[key], shape.below(key), (*path, key))
            elif isinstance(key, int):
                yield Fault((*path, key), "no item is allowed here")
            else:
                names = [name for name, below in shape.properties.items() if below.shapes[0].kinds]
                patterns = [pattern for patterns in shape.said("patternProperties") for pattern in patterns]
                yield Fault((*path, key), NOT_ALLOWED, names=names, patterns=patterns)

    def _read(self, value: Any, place: Place, shape: Shape, path: Path) -> dict[Any, Any]:
        return {
            key: self._reading(child, shape.below(key), (*path, key))
            for key, child in entries(value)
            if not (self._normaliser and child is None and omitted(key, place, shape))
        }

    def _missing(self, value: Any, shape: Shape) -> list[str]:
        if type(value) is not dict:
            return []
        names = [name for name in shape.required if name not in value]
        names = [name for name in names if not self._normaliser or self._normaliser.default(name, shape) is NONE]
        for needs in shape.said("dependentRequired") + shape.said("dependencies"):
            names += [name for key in needs if key in value and type(needs[key]) is list for name in needs[key]]
        return [name for name in dict.fromkeys(names) if name not in value]

    def _distance(self, value: Any, place: Place, shape: Shape, path: Path) -> tuple[int, int]:
        """A wrong tag, such as `kind`, rules a branch out, however well the rest fits."""
        wrong = [key for key, new in self._read(value, place, shape, path).items() if new is NONE]
        tags = sum(_is_tag(shape.below(key)) for key in wrong)
        return tags, 0 if tags else len(wrong) + len(self._missing(value, shape))


def _is_tag(place: Place) -> bool:
    return all(any(len(part.options or ()) == 1 for part in shape.parts) for shape in place.shapes)


def _overlap(value: Any, shapes: list[Shape]) -> str:
    unions = {part for shape in shapes for part in shape.parts if "oneOf" in part.words}
    several = any(sum(branch.valid(value) for branch in part.each("oneOf")) > 1 for part in unions)
    return "it fits several alternatives, and must fit exactly one" if several else ""


def _miscounted(value: Any, shape: Shape) -> bool:
    """Whether the container is itself wrong, whatever is wrong inside it."""
    noun = "Properties" if type(value) is dict else "Items"
    if any(len(value) < least for least in shape.said(f"min{noun}")):
        return True
    if any(len(value) > most for most in shape.said(f"max{noun}")):
        return True
    if type(value) is list:
        return any(shape.said("uniqueItems")) and len({dump(item) for item in value}) < len(value)
    names = [part.at("propertyNames") for part in shape.parts if "propertyNames" in part.words]
    return not all(part.valid(key) for part in names for key in value)


def worded(faults: Iterator[Fault], root: str, sensitive: Collection[str] = (), quote: bool = True) -> list[str]:
    lines: list[str] = []
    room = MAX_TEXT
    for fault in faults:
        line = printable(_line(fault, root, sensitive, quote))
        if lines and len(line) > room:
            more = 1 + sum(1 for _ in islice(faults, MAX_COUNTED))
            return [*lines, f"and {more:,} more" if more <= MAX_COUNTED else f"and over {MAX_COUNTED:,} more"]
        lines.append(line)
        room -= len(line) + 3
    return lines


def _line(fault: Fault, root: str, sensitive: Collection[str], quote: bool) -> str:
    path, problem, place, shapes, value, *_ = fault
    where = _where(path) or root
    if hidden := bool(path) and path[0] in sensitive:
        lacks = f", {_where(path[-1:])}" if problem == "missing" else ""
        where = f"inside {_where(path[:1])}{lacks}" if path[1:] else where
    words = [problem] if problem else []
    quotable = quote and fault.quotable and not hidden and not (sensitive and type(value) in (dict, list))
    if value is not NONE and path and quotable:
        words.insert(0, f"got {clip(dump(value), 80)}")
    elif value is not NONE and (path or not quote):
        words.insert(0, f"got {'a sensitive ' if hidden else ''}{KINDS[type(value)]}")
    if fault.names:
        meant = None if hidden else nearest(str(path[-1]), fault.names)
        start = f"did you mean {listed([meant])}? The" if meant else "the"
        words.append(f"{start} known names are {listed(fault.names)}")
    if fault.patterns:
        words.append(f"names may match {listed(fault.patterns)}")
    if place:
        words.append(f"expected {expected(place, shapes)}")
    return f"{where}: {'; '.join(words)}"


def _where(path: Path) -> str:
    steps = (f".{step}" if str(step).isidentifier() else f"[{dump(step)}]" for step in path)
    text = "".join(clip(step, 80) for step in steps).removeprefix(".")
    return text if len(text) <= 300 else f"{text[:150]}…{text[-150:]}"
