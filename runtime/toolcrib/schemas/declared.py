"""The names that a schema declares at each place in the arguments, whichever branch or condition declares them."""

from __future__ import annotations

from functools import cached_property
from itertools import repeat
from typing import Any

from toolcrib.schemas.places import Part
from toolcrib.schemas.spelling import fold_case
from toolcrib.schemas.walk import reachable

_BRANCHES = ("if", "then", "else")
_DEPENDENCIES = ("dependentRequired", "dependentSchemas", "dependencies")
_ABOUT_NAMES = {"properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "required"}
_ABOUT_NAMES |= set(_DEPENDENCIES)
_ABOUT_CONTENTS = _ABOUT_NAMES | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
_CONTAINERS = (dict, list)


def lists_names(part: Part) -> bool:
    """Whether it says which names an object has. An empty `properties` says nothing."""
    return bool(part.words.get("properties")) or part.words.get("unevaluatedProperties") is False


def asks_for_others(part: Part) -> bool:
    return any(part.words.get(word, False) is not False for word in ("additionalProperties", "unevaluatedProperties"))


def forbids_others(part: Part) -> bool:
    return part.words.get("additionalProperties") is False


class Declared:
    """What all the parts that may describe one value say of the names in it, worked out on first use.

    `given` holds the schema's own values for this place, which are pieces of the `default`, `const` and `enum` of a
    place further out. Their names count as declared. Otherwise arguments that were given a default would be refused
    when they are checked again, as they are after an approval.
    """

    def __init__(self, parts: list[Part], given: list[Any], made: dict[object, Declared]) -> None:
        self.heads = parts
        """The parts that describe the value directly, without the branches and references inside them."""
        self._parts = reachable(parts, _branches)
        own = [value for part in self._parts for value in (part.words.get("default"), *(part.options or ()))]
        self._given = list({id(value): value for value in given + own if type(value) in _CONTAINERS}.values())
        self._made = made
        self._below: dict[str | int, Declared] = {}
        self._prefix = max((len(part.words.get(part.tuple_word, ())) for part in self._parts), default=0)
        self.free_form = not any(part.words.keys() & _ABOUT_CONTENTS for part in self._parts)
        """Whether nothing is said of what the value holds, at any depth."""
        self.may_be_closed = any(
            forbids_others(part) or (lists_names(part) and not asks_for_others(part)) for part in self._parts
        )
        """Whether other names are refused under at least one branch."""

    @cached_property
    def names(self) -> dict[str, None]:
        """In the order of the schema."""
        lists = [part.words.get(word, ()) for word in ("properties", "required") for part in self._parts]
        for needs in (part.words.get(word, {}) for part in self._parts for word in _DEPENDENCIES):
            lists += [needs, *(names for names in needs.values() if type(names) is list)]
        lists += [value for value in self._given if type(value) is dict]
        return dict.fromkeys(name for names in lists for name in names)

    @cached_property
    def usable(self) -> list[str]:
        """The names to suggest, which leaves out a property whose schema is `false`."""
        heads = {name: self.below(name).heads for name in self.names}
        return [name for name, parts in heads.items() if not parts or any(part.kinds for part in parts)]

    @cached_property
    def by_folded_case(self) -> dict[str, str]:
        return {fold_case(name): name for name in self.names}

    @cached_property
    def leaves(self) -> frozenset[str]:
        """The names whose values need no look inside. Most calls have no others."""
        return frozenset(name for name in self.names if self.below(name)._is_leaf)

    @cached_property
    def _is_leaf(self) -> bool:
        """Whether the value is free-form, or at most a list of free-form items."""
        about_names = any(part.words.keys() & _ABOUT_NAMES for part in self._parts)
        return self.free_form or (not about_names and not self._prefix and self.below(0).free_form)

    @cached_property
    def patterns(self) -> list[str]:
        return list(dict.fromkeys(text for part in self._parts for text in part.words.get("patternProperties", ())))

    def has_pattern_for(self, name: str) -> bool:
        return any(matches(name) for part in self._parts for matches, _ in part.patterns)

    def below(self, key: str | int) -> Declared:
        key = key if isinstance(key, str) else min(key, self._prefix)
        if found := self._below.get(key):
            return found
        parts = [below for part in self._parts for below in part.below(key)]
        if isinstance(key, str):
            words = [] if parts else ["unevaluatedProperties"]
            given = [value[key] for value in self._given if type(value) is dict and key in value]
        else:
            words = ["contains"] if parts else ["contains", "unevaluatedItems"]
            given = [item for value in self._given if type(value) is list for item in value]
        parts += [part.at(word) for part in self._parts for word in words if word in part.words]
        same = frozenset(parts), frozenset(map(id, given))
        found = self._made.get(same) or self._made.setdefault(same, Declared(parts, given, self._made))
        if isinstance(key, int) or key in self.names:  # A caller can make up other names without end.
            self._below[key] = found
        return found

    def covers(self, value: Any) -> bool:
        """Whether a valid object or array is sure to hold no undeclared name, whichever branches it fits."""
        if self._is_leaf:
            return True
        if type(value) is list:
            below = map(self.below, range(len(value))) if self._prefix else repeat(self.below(0))
            return all(each.covers(item) for each, item in zip(below, value, strict=False) if type(item) in _CONTAINERS)
        if self.leaves.issuperset(value):
            return True
        for name, child in value.items():
            if name not in self.names and (self.may_be_closed or fold_case(name) in self.by_folded_case):
                return False
            if type(child) in _CONTAINERS and name not in self.leaves and not self.below(name).covers(child):
                return False
        return True


def _branches(part: Part) -> list[Part]:
    """The parts that may hold together with this one, under some branch or condition."""
    conditional = [part.at(word) for word in _BRANCHES if word in part.words and "if" in part.words]
    return part.joined + part.each("anyOf") + part.each("oneOf") + conditional + [each for _, each in part.dependents]
