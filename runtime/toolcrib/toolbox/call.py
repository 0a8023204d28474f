"""One call on its way along the path."""

from collections.abc import Container

from msgspec import Struct
from msgspec.structs import replace

from toolcrib.approvals.flow import ApprovalFlow
from toolcrib.core.messages import Listener
from toolcrib.executors.base import Job
from toolcrib.policy.decision import Decision
from toolcrib.toolbox.catalogue import Catalogue
from toolcrib.toolbox.facts.inquiry import Inquiry
from toolcrib.toolbox.facts.stake import Stake
from toolcrib.toolbox.limits.rates import Charges


class Call(Struct, eq=False):
    """The latest value from each stage. Only the call path writes to it, and telemetry reads it at the end."""

    catalogue: Catalogue
    decision: Decision
    wait: float = 0
    """For how many seconds it may wait for approval."""
    listener: Listener | None = None
    charges: Charges = Charges()
    approval: ApprovalFlow | None = None
    job: Job | None = None
    """Set once the call has been handed to an executor."""
    inquiry: Inquiry | None = None
    """Set once it needs facts, a budget, memory or approval."""
    stake: Stake | None = None
    lookup_for: str | None = None
    """For a lookup: the id of the inquiry that made it."""
    would_redact: Container[str] = ()
    """The ids of the Redact rules in DryRun that found something to mask."""

    def is_outdated(self) -> bool:
        if self.inquiry and not self.has_started() and self.inquiry.is_outdated():
            return True
        now = self.catalogue.snapshot
        return now is not self.decision.snapshot and self.decision.is_outdated(now)

    def has_started(self) -> bool:
        return bool(self.job and self.job.started)

    def lacks_approval(self) -> bool:
        return bool(self.approval.lacking if self.approval else self.decision.requirement)

    def refused(self, decision: Decision) -> Decision:
        """A refusal may stop short of what an earlier decision knew, which the call's record should still say."""
        earlier = self.decision
        known = {name: getattr(decision, name) or getattr(earlier, name) for name in ("tool", "prepared", "shown")}
        return replace(decision, sensitive=decision.sensitive | earlier.sensitive, **known)
