"""Status conditions, in the Ready, Stalled and Reconciling convention that Flux and kstatus read."""

from typing import NamedTuple

from toolcrib.core import clock, jsontext
from toolcrib.core.jsontext import Json


class StatusCondition(NamedTuple):
    """One entry of `status.conditions`."""

    type: str
    status: bool
    reason: str
    message: str
    warning: bool = False
    """Whether its Event is a warning although its status is true."""

    def wire(self, previous: Json, generation: int) -> Json:
        """`previous` is the entry of this type that the resource has now, or an empty one."""
        since = previous["lastTransitionTime"] if previous.get("status") == str(self.status) else clock.stamp()
        entry = {"type": self.type, "status": str(self.status), "reason": self.reason, "lastTransitionTime": since}
        return entry | {"message": jsontext.clip(self.message, 4000), "observedGeneration": generation}


def ready(reason: str, message: str, *, warning: bool = False) -> list[StatusCondition]:
    """With `warning`, the resource is in force, but probably does not do what its author meant."""
    return [StatusCondition("Ready", True, reason, message, warning)]


def stalled(reason: str, message: str) -> list[StatusCondition]:
    """Not ready, until someone changes the resource."""
    return [StatusCondition("Ready", False, reason, message), StatusCondition("Stalled", True, reason, message)]


def reconciling(reason: str, message: str) -> list[StatusCondition]:
    """Not ready, because it waits for something else."""
    return [StatusCondition("Ready", False, reason, message), StatusCondition("Reconciling", True, reason, message)]
