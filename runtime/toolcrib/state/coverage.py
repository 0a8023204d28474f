"""How a policy fits the tools that it selects. The operator and `lint` both report it."""

from collections.abc import Iterable
from typing import NamedTuple

from toolcrib.core.errors import SpecError
from toolcrib.rules.policy import Policy
from toolcrib.state.format import ToolState


class Coverage(NamedTuple):
    selected: int
    unknown: list[SpecError]
    """Rules that read an argument which none of the selected tools has."""


def coverage(policy: Policy, states: Iterable[ToolState]) -> Coverage:
    selected = [state for state in states if any(policy.selects(f.name, f.group, f.labels) for f in state.faces)]
    read = [(index, name) for index, rule in enumerate(policy.rules) if rule.when for name in rule.when.arguments]
    if not selected or not read:
        return Coverage(len(selected), [])
    declared = {name for state in selected for release in state.releases for name in release.argument_names}
    known = ", ".join(sorted(declared)[:20]) or "none"
    unknown = [
        SpecError(
            ("spec", "rules", index, "when"), f"reads args.{name}, which no selected tool has (they have: {known})"
        )
        for index, name in sorted(read)
        if name not in declared
    ]
    return Coverage(len(selected), unknown)
