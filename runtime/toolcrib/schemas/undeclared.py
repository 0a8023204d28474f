"""Finds the names in a call's arguments that their schema neither declares nor asks for.

JSON Schema lets such names through. But a rule that stops `force` does not see `Force`, and many servers read the two
as one. So an object that lists its properties is closed unless it asks for others, and even then it takes no name
that is a declared one in another case.
"""

from collections.abc import Collection, Iterator
from typing import Any

from toolcrib.core.jsontext import MAX_DEPTH
from toolcrib.schemas.declared import Declared, asks_for_others, forbids_others, lists_names
from toolcrib.schemas.faults import NOT_ALLOWED, Fault
from toolcrib.schemas.normalise import decode
from toolcrib.schemas.places import Place, Shape, entries, fitting
from toolcrib.schemas.spelling import fold_case
from toolcrib.schemas.walk import Path


def undeclared(arguments: Any, declared: Declared, root: Place, sensitive: Collection[str]) -> Iterator[Fault]:
    """The arguments need not be valid. A sensitive name may be one that only another revision of the tool declares."""
    folded = {fold_case(name) for name in sensitive}
    disguised = {name for name in arguments if fold_case(name) in folded} - {*sensitive, *declared.names}
    yield from (Fault((name,), NOT_ALLOWED, names=[*declared.usable, *sensitive]) for name in sorted(disguised))
    yield from (fault for fault in _find(arguments, declared, [root], ()) if fault.path[0] not in disguised)


def _find(value: Any, declared: Declared, places: list[Place], path: Path) -> Iterator[Fault]:
    """`places` are alternatives: each is what one of the branches further out asks of this value."""
    if declared.free_form or len(path) > MAX_DEPTH or type(value := _meant(value, places)) not in (dict, list):
        return
    shapes = [shape for place in places for shape in place.shapes_for(value)]
    shapes = fitting(value, shapes) or shapes
    open_shapes = [shape for shape in shapes if _takes_others(shape)]
    closed = declared.may_be_closed and not open_shapes
    for key, child in entries(value):
        other = isinstance(key, str) and key not in declared.names
        if other and (fold_case(key) in declared.by_folded_case or (closed and not declared.has_pattern_for(key))):
            yield Fault((*path, key), NOT_ALLOWED, names=declared.usable, patterns=declared.patterns)
        elif type(child) in (dict, list, str) and not (below := declared.below(key)).free_form:
            # A closed branch that does not describe this name must not make its value free-form. If only branches
            # that do not fit describe it, the value is held to those.
            inner = [shape.below(key) for shape in shapes if shape in open_shapes or shape.below(key).parts]
            inner = inner or [part.document.place([part]) for part in below.heads]
            yield from _find(child, below, list(dict.fromkeys(inner)), (*path, key))


def _meant(value: Any, places: list[Place]) -> Any:
    """An object or array that came as JSON text is searched too, since its text would be quoted and audited."""
    if type(value) is not str or value.lstrip()[:1] not in ("{", "[") or any(place.valid(value) for place in places):
        return value
    try:
        return decode(value)
    except ValueError:
        return value


def _takes_others(shape: Shape) -> bool:
    if any(map(forbids_others, shape.parts)):
        return False
    return any(map(asks_for_others, shape.parts)) or not any(map(lists_names, shape.parts))
