"""How a policy fits the tools that it selects. The operator and `lint` both report it."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from toolcrib.core.errors import SpecError
from toolcrib.resources.policy import ToolSelector
from toolcrib.rules.policy import Policy
from toolcrib.state.format import ToolState


class Coverage(NamedTuple):
    selected: int
    unknown: list[SpecError]
    """Rules that read an argument which none of the selected tools has."""


class Index:
    """Spares holding every policy against every tool."""

    def __init__(self, states: Iterable[ToolState]) -> None:
        self._all = list(states)
        self._by: defaultdict[object, list[ToolState]] = defaultdict(list)
        for state in self._all:
            for face in state.faces:
                for key in (face.name, (face.group,), *face.labels.items()):
                    self._by[key].append(state)
        self._names = sorted(key for key in self._by if isinstance(key, str))

    def _starting(self, pattern: str) -> list[str]:
        prefix = re.split(r"[*?[]", pattern)[0]
        return self._names[bisect_left(self._names, prefix) : bisect_left(self._names, f"{prefix}\U0010ffff")]

    def candidates(self, selector: ToolSelector | None) -> Collection[ToolState]:
        """At least the tools that it selects."""
        if selector is None:
            return self._all
        keys: Iterable[object] = (selector.match_labels or {}).items()
        if selector.groups:
            keys = [(group,) for group in selector.groups]
        elif not keys:
            keys = [name for pattern in selector.names or () for name in self._starting(pattern)]
        return {id(state): state for key in keys for state in self._by.get(key, ())}.values()


def coverage(policy: Policy, index: Index) -> Coverage:
    states = index.candidates(None if policy.stopped else policy.tools)
    selected = [state for state in states if any(policy.selects(face, state.resource) for face in state.faces)]
    read = [(place, name) for place, rule in enumerate(policy.rules) if rule.when for name in rule.when.arguments]
    if not selected or not read:
        return Coverage(len(selected), [])
    declared = {name for state in selected for release in state.releases for name in release.argument_names}
    known = ", ".join(sorted(declared)[:20]) or "none"
    unknown = [
        SpecError(
            ("spec", "rules", place, "when"), f"reads args.{name}, which no selected tool has (they have: {known})"
        )
        for place, name in sorted(read)
        if name not in declared
    ]
    return Coverage(len(selected), unknown)
