"""Words the status of a ToolPolicy or a ClusterToolPolicy."""

from typing import NamedTuple

from toolcrib.core.errors import SpecError
from toolcrib.policy.coverage import Coverage
from toolcrib.policy.policy import Policy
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


def warnings(policy: Policy, covered: Coverage, *, redis: bool) -> list[tuple[str, str]]:
    """Each with its reason. `redis` says whether every process has Redis."""
    found = [("NoMatch", str(error)) for error in covered.unmatched[:20]]
    found += [("UnknownArgument", str(error)) for error in covered.unknown[:20]]
    if not redis and any(rule.counter for rule in policy.rules):
        found.append(("NoRedis", "Not every process has Redis, so some count their rate limits alone"))
    return found


def readiness(problem: SpecError | None, found: list[tuple[str, str]]) -> list[StatusCondition]:
    """Ready, and Stalled where it is false. `found` are the warnings."""
    if problem:
        return stalled("InvalidSpec", f"{problem}. It fails closed until this is fixed.")
    if found:
        return ready(found[0][0], f"{found[0][1]}.", warning=True)
    return ready("Published", "The policy is published.")
