"""How policies fit the tools that they select. The operator and `lint` both report it."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from toolcrib.core.errors import SpecError
from toolcrib.policy import hosts
from toolcrib.policy.policy import Policy
from toolcrib.policy.selection import Selection, server_of
from toolcrib.resources.selectors import ToolSelector, wildcards
from toolcrib.resources.server import SERVER_LABEL, ToolServerSpec
from toolcrib.resources.tool import default_name
from toolcrib.state.format import ToolState

_NO_TOOL = SpecError(("spec", "tools"), "selects no Tool")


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

    def named(self, name: str) -> ToolState | None:
        """The tool that models call by this name."""
        return next((state for state in self._by.get(name, ()) if state.name == name), None)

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
            if not selector.names:
                return self._all
            keys = [name for pattern in selector.names for name in self._starting(pattern)]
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
        and (selector.servers is None or name in selector.servers)
        and (selector.types is None or ("mcp" if server.mcp else "http") in selector.types)
    )


def _may_name(pattern: str, name: str, server: ToolServerSpec) -> bool:
    start = _fixed_start(pattern)
    prefixes = f"{default_name(name)}_" if server.prefix is None else server.prefix, f"{name}-"
    return start.startswith(prefixes) or (start != pattern and any(prefix.startswith(start) for prefix in prefixes))


def coverage(policy: Policy, index: ToolIndex) -> Coverage:
    states = index.candidates(None if policy.stopped else policy.tools)
    selected = [state for state in states if policy.selects_tool(state)]
    servers = {name: spec for name, spec in index.servers.items() if may_select_server(policy.tools, name, spec)}
    # The exceptions may leave no tool, as under default-deny when every tool is allowed. That is no mistake.
    excepted, within = policy.spec and policy.spec.except_tools, selected
    if excepted:
        within = _matching(Selection(policy.tools), states)
    if not within and not servers:
        return Coverage(0, [_NO_TOOL], [])
    idle: list[SpecError] = []
    if policy.tools and not policy.stopped:
        idle += _idle_entries("tools", policy.tools, within, servers, any_name=policy.restricts)
    if excepted:
        idle += _idle_entries("exceptTools", excepted, within, servers, any_name=not policy.restricts)
    unknown = [] if servers or not selected else list(_unknown_arguments(policy, selected))
    return Coverage(len(selected), idle, unknown)


def combined(each: Sequence[Coverage]) -> Coverage:
    """A policy's coverage of several namespaces. A part of it has no effect only if it has none in any of them."""

    def common(lists: list[list[SpecError]]) -> list[SpecError]:
        paths = [{error.path for error in errors} for errors in lists]
        return [error for error in lists[0] if all(error.path in found for found in paths)] if lists else []

    matching = [one.unmatched for one in each if _NO_TOOL not in one.unmatched]
    unknown = common([one.unknown for one in each if one.selected])
    return Coverage(sum(one.selected for one in each), common(matching) if matching else [_NO_TOOL], unknown)


def _matching(selection: Selection, states: Iterable[ToolState]) -> list[ToolState]:
    def matches(state: ToolState) -> bool:
        other_names = state.resource, *state.aliases
        return any(selection.restricts(each, other_names, state.revisions) for each in state.all_restrictions)

    return list(filter(matches, states))


def _idle_entries(
    field: str, selector: ToolSelector, states: list[ToolState], servers: dict[str, ToolServerSpec], *, any_name: bool
) -> Iterator[SpecError]:
    """The entries of a selector that match none of these tools. With `any_name`, a tool's other names count."""

    def idle(key: str, entries: list[str] | None, known: Callable[[str], object]) -> Iterator[SpecError]:
        for place, entry in enumerate(entries or ()):
            if not known(entry):
                yield SpecError(("spec", field, key, place), f'"{entry}" selects no Tool')

    all_restrictions = [restrictions for state in states for restrictions in state.all_restrictions]
    names = {restrictions.name for restrictions in all_restrictions}
    if any_name:
        names.update(name for state in states for name in (state.resource, *state.aliases))

    def is_name(pattern: str) -> bool:
        known = pattern in names or any(map(wildcards([pattern]).match, names))
        return known or any(_may_name(pattern, *server) for server in servers.items())

    yield from idle("names", selector.names, is_name)
    groups = {restrictions.group for restrictions in all_restrictions}
    groups |= {server.template.group for server in servers.values()}
    yield from idle("groups", selector.groups, groups.__contains__)
    revisions = [revision for state in states if selector.servers or selector.hosts for revision in state.revisions]
    sources = {server_of(revision.restrictions, revision) for revision in revisions}
    yield from idle("servers", selector.servers, {*sources, *servers}.__contains__)
    if selector.hosts and not servers:
        # A tool whose hosts are unknown matches every entry, and would hide a typing mistake.
        reached = {host for revision in revisions for host in hosts.hosts_of(revision)} - {hosts.ANY}
        yield from idle("hosts", selector.hosts, lambda entry: entry == hosts.ANY or hosts.among(entry, reached))


def _unknown_arguments(policy: Policy, selected: list[ToolState]) -> Iterator[SpecError]:
    read = [(path, name) for path, expression in policy.expressions.items() for name in sorted(expression.arguments)]
    declared = {name for state in selected if read for revision in state.revisions for name in revision.argument_names}
    known = ", ".join(sorted(declared)[:20]) or "none"
    for path, name in read:
        if name not in declared:
            cause = f"reads args.{name}, which no selected tool has (they have: {known})"
            yield SpecError(path, cause)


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
