"""Words the status of a ToolPolicy or a ClusterToolPolicy."""

from collections.abc import Iterable
from typing import NamedTuple

from toolcrib.core.errors import SpecError
from toolcrib.policy.coverage import Coverage, ToolIndex
from toolcrib.policy.dangling import bad_lookups, unwritten_lists
from toolcrib.policy.policy import Policy
from toolcrib.policy.snapshot import PolicySet
from toolcrib_operator.runtime.conditions import StatusCondition, ready, stalled


class Standing(NamedTuple):
    """How far one ClusterToolPolicy has got in one namespace."""

    coverage: Coverage | None
    """None if it does not select the namespace, where an earlier version is still in force."""
    lag: str
    """What it waits for there. Empty once every Toolbox has it."""
    too_large: bool
    redis: bool
    """Whether every process there has Redis."""
    dangling: list[tuple[str, str]]


def dangling(policy: Policy, tools: ToolIndex, peers: Iterable[Policy]) -> list[tuple[str, str]]:
    """Warnings about lookups and lists that lead nowhere in one namespace. `peers` are its kind there."""
    found = [("BadLookup", str(error)) for error in bad_lookups(policy, tools.named)]
    if any(expression.refers.memory for expression in policy.expressions.values()):
        found += [("UnknownMemory", str(error)) for error in unwritten_lists(policy, PolicySet(peers).writers)]
    return found


def warnings(policy: Policy, covered: Coverage, loose: list[tuple[str, str]], *, redis: bool) -> list[tuple[str, str]]:
    """Each with its reason. `loose` are those from `dangling`. `redis` says whether every process has Redis."""
    found = [("NoMatch", str(error)) for error in covered.unmatched[:20]]
    found += [("UnknownArgument", str(error)) for error in covered.unknown[:20]]
    found += loose[:20]
    if not redis and any(rule.value for rule in policy.rules):
        found.append(("NoRedis", "Not every process has Redis, which budgets and memory need"))
    elif not redis and any(rule.counter for rule in policy.rules):
        found.append(("NoRedis", "Not every process has Redis, so some count their rate limits alone"))
    return found


def readiness(problem: SpecError | None, found: list[tuple[str, str]]) -> list[StatusCondition]:
    """Ready, and Stalled where it is false. `found` are the warnings."""
    if problem:
        return stalled("InvalidSpec", f"{problem}. It fails closed until this is fixed.")
    if found:
        return ready(found[0][0], f"{found[0][1]}.", warning=True)
    return ready("Published", "The policy is published.")
