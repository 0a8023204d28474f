"""How policies fit the tools that they select. The operator and `lint` both report it."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from toolcrib.core.errors import SpecError
from toolcrib.policy.policy import Policy
from toolcrib.resources.selectors import ToolSelector, wildcards
from toolcrib.resources.server import SERVER_LABEL, ToolServerSpec
from toolcrib.resources.tool import default_name
from toolcrib.state.format import ToolState


class Coverage(NamedTuple):
    """How many tools a policy selects, and which parts of it have no effect."""

    selected: int
    unmatched: list[SpecError]
    """A selector, or an entry of one, that matches no tool."""
    unknown: list[SpecError]
    """Rules that read an argument which none of the selected tools has."""


class ToolIndex:
    """Tools by name, group and label, which spares holding every policy against every tool.

    `servers` are ToolServers whose tools are not known, as for `lint`, which asks no upstream.
    """

    def __init__(self, states: Iterable[ToolState], servers: dict[str, ToolServerSpec] | None = None) -> None:
        self.servers = servers or {}
        self._all = list(states)
        self._by: defaultdict[object, list[ToolState]] = defaultdict(list)
        for state in self._all:
            for restrictions in state.all_restrictions:
                names = restrictions.name, state.resource, *state.aliases
                for key in {*names, (restrictions.group,), *restrictions.labels.items()}:
                    self._by[key].append(state)
        self._names = sorted(key for key in self._by if isinstance(key, str))

    def _starting(self, pattern: str) -> list[str]:
        prefix = _fixed_start(pattern)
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


def _fixed_start(pattern: str) -> str:
    return re.split(r"[*?[]", pattern)[0]


def may_select_server(selector: ToolSelector | None, name: str, server: ToolServerSpec) -> bool:
    """Whether the server could have a tool that the selector matches."""
    if selector is None:
        return True
    labels = server.template.labels | {SERVER_LABEL: name}
    return (
        (selector.groups is None or server.template.group in selector.groups)
        and (selector.match_labels or {}).items() <= labels.items()
        and any(_may_name(pattern, name, server) for pattern in selector.names or ["*"])
    )


def _may_name(pattern: str, name: str, server: ToolServerSpec) -> bool:
    start = _fixed_start(pattern)
    prefixes = f"{default_name(name)}_" if server.prefix is None else server.prefix, f"{name}-"
    return start.startswith(prefixes) or (start != pattern and any(prefix.startswith(start) for prefix in prefixes))


def coverage(policy: Policy, index: ToolIndex) -> Coverage:
    states = index.candidates(None if policy.stopped else policy.tools)
    selected = [state for state in states if policy.selects_tool(state)]
    servers = {name: spec for name, spec in index.servers.items() if may_select_server(policy.tools, name, spec)}
    if not selected and not servers:
        return Coverage(0, [SpecError(("spec", "tools"), "selects no Tool")], [])
    unknown = [] if servers else list(_unknown_arguments(policy, selected))
    return Coverage(len(selected), list(_idle_entries(policy, selected, servers)), unknown)


def _idle_entries(policy: Policy, selected: list[ToolState], servers: dict[str, ToolServerSpec]) -> Iterator[SpecError]:
    if policy.tools is None or policy.stopped:
        return
    all_restrictions = [restrictions for state in selected for restrictions in state.all_restrictions]
    names = {restrictions.name for restrictions in all_restrictions}
    if policy.restricts:
        names.update(name for state in selected for name in (state.resource, *state.aliases))
    for place, pattern in enumerate(policy.tools.names or ()):
        known = pattern in names or any(map(wildcards([pattern]).match, names))
        if not known and not any(_may_name(pattern, *server) for server in servers.items()):
            yield SpecError(("spec", "tools", "names", place), f'"{pattern}" selects no Tool')
    groups = {restrictions.group for restrictions in all_restrictions}
    groups |= {server.template.group for server in servers.values()}
    for place, group in enumerate(policy.tools.groups or ()):
        if group not in groups:
            yield SpecError(("spec", "tools", "groups", place), f'"{group}" selects no Tool')


def _unknown_arguments(policy: Policy, selected: list[ToolState]) -> Iterator[SpecError]:
    read = [(place, name) for place, rule in enumerate(policy.rules) if rule.when for name in rule.when.arguments]
    declared = {name for state in selected if read for revision in state.revisions for name in revision.argument_names}
    known = ", ".join(sorted(declared)[:20]) or "none"
    for place, name in sorted(read):
        if name not in declared:
            cause = f"reads args.{name}, which no selected tool has (they have: {known})"
            yield SpecError(("spec", "rules", place, "when"), cause)


def unmet_requirements(state: ToolState, versions_of: Callable[[str], Sequence[Policy] | None]) -> dict[str, str]:
    """What is wrong with each of the tool's `requiredPolicies` that does not guard it, by name."""
    required = sorted({name for restrictions in state.all_restrictions for name in restrictions.required_policies})
    causes = {name: shortfall(versions_of(name), lambda policy: policy.selects_tool(state)) for name in required}
    return {name: f'the ToolPolicy "{name}" {cause}' for name, cause in causes.items() if cause}


def shortfall(versions: Sequence[Policy] | None, selects: Callable[[Policy], bool]) -> str | None:
    """Why a policy does not count as one that a tool requires."""
    if not versions or any(policy.provisional for policy in versions):
        return "is missing"
    if not all(map(selects, versions)):
        return "does not select this tool"
    if any(policy.spec and policy.spec.mode != "Enforce" for policy in versions):
        return "is in DryRun"
    return None
