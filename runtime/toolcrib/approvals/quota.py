"""How many approvals may be stored, and which finished ones make room for more.

An agent refuses to ask past the larger limits. Finished approvals are pruned down to the smaller ones, so the refusal
meets only a caller who asks very fast, or a cluster whose operator is down.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from pydantic_core import to_json

from toolcrib.approvals.tally import phase_of
from toolcrib.core import clock
from toolcrib.core.jsontext import Json
from toolcrib.resources.approval import CALLER_LABEL, OPEN
from toolcrib.resources.kinds import labels_of


class Usage(NamedTuple):
    """A number of approvals and the bytes of their specs, or a limit on both."""

    approvals: int = 0
    size: int = 0

    def plus(self, size: int) -> "Usage":
        return Usage(self.approvals + 1, self.size + size)

    def exceeds(self, limit: "Usage") -> bool:
        return self.approvals > limit.approvals or self.size > limit.size

    def __str__(self) -> str:
        return f"{self.approvals:,} approvals or {self.size // 2**20} MiB"


MAX_PER_CALLER, MAX_IN_ALL = Usage(500, 4 * 2**20), Usage(10_000, 64 * 2**20)
MAX_PER_VOUCHER = Usage(5000, 32 * 2**20)
"""For all the users that one agent names. It could otherwise fill the store by naming more."""
KEPT_PER_CALLER, KEPT_IN_ALL = Usage(100, 2**20), Usage(2000, 16 * 2**20)
UNKNOWN_KEPT_SECONDS = 24 * 3600


def size_of(approval: Json) -> int:
    return len(to_json(approval["spec"]))


def finished_at(approval: Json) -> str:
    return str(approval.get("status", {}).get("finishedAt", approval["spec"]["expiresAt"]))


def disposable(approval: Json) -> bool:
    """Whether the call can never run, and the approval holds nothing that its caller has yet to be told."""
    phase = phase_of(approval)
    if phase in OPEN or (phase == "Denied" and not approval["status"].get("collected")):
        return clock.seconds_until(approval["spec"]["expiresAt"]) <= 0
    return phase not in ("Running", "Unknown")


def surplus(sized: Iterable[tuple[Json, int]]) -> list[Json]:
    """Of these approvals, each with its size, the disposable ones that do not fit beside newer ones."""
    total, extra = Usage(), []
    by_caller: dict[str, Usage] = defaultdict(Usage)
    finished = (each for each in sized if disposable(each[0]))
    for approval, size in sorted(finished, key=lambda each: finished_at(each[0]))[::-1]:
        caller = labels_of(approval).get(CALLER_LABEL, "")
        if by_caller[caller].plus(size).exceeds(KEPT_PER_CALLER) or total.plus(size).exceeds(KEPT_IN_ALL):
            extra.append(approval)
        else:
            by_caller[caller], total = by_caller[caller].plus(size), total.plus(size)
    return extra
