"""What has ended an approval since it was asked for, though it may no longer show in the tools and policies."""

from collections import deque
from collections.abc import Iterator
from datetime import datetime

from toolcrib.approvals import revocation
from toolcrib.approvals.store import Store
from toolcrib.approvals.tally import phase_of
from toolcrib.core import clock, jsontext
from toolcrib.core.caches import keep
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.policy.policy import Policy
from toolcrib.policy.snapshot import PolicySet, Snapshot
from toolcrib.resources.approval import OPEN

_REMEMBERED = 1000


class StopMemory:
    """A Toolbox's memory of stops, and of tools that were disabled or deleted.

    The approvals that these end are cancelled at once, for the sake of other replicas. That write may be
    slow or fail, so each call is also checked against the memory.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._snapshot = store, Snapshot()
        self._policies: PolicySet | None = None
        self._standing: set[str] = set()
        self._stops: deque[tuple[float, Policy]] = deque(maxlen=_REMEMBERED)
        self._withdrawn: dict[str, tuple[float, str]] = {}
        """When each tool was last seen disabled or deleted, and which it was."""

    def cause(self, approval: Json, caller: Caller | None = None) -> str | None:
        """Why the approval may not run, if there is a reason."""
        spec = approval["spec"]
        stamp = spec.get("askedAt") or approval["metadata"]["creationTimestamp"]
        asked = datetime.fromisoformat(stamp.upper()).timestamp()
        seen, cause = self._withdrawn.get(spec["name"], (0, ""))
        if seen >= asked:
            return cause
        if not (tool := self._snapshot.tools.get(spec["name"])):
            return None
        if spec.get("toolUid", tool.state.uid) != tool.state.uid:
            return revocation.DELETED
        stops = [stop for seen, stop in self._stops if seen >= asked] + self._store.missed_stops(approval)
        selecting = (stop for stop in stops if revocation.selects(stop, approval, tool.state, caller))
        return next(map(revocation.stopped_by, selecting), None)

    def observe(self, snapshot: Snapshot) -> Iterator[tuple[Json, str]]:
        """Takes in a change, and gives the approvals that it ends, each with the cause."""
        self._snapshot = snapshot
        stopped = self._note_stops()
        for approval in self._store.known.by_name.values():
            ended = phase_of(approval) in OPEN and (self._note_withdrawal(approval["spec"]) or stopped)
            if ended and (cause := self.cause(approval)):
                yield approval, cause

    def _note_stops(self) -> bool:
        """Says whether there is a new one."""
        policies = self._snapshot.policies
        if policies is self._policies:
            return False
        standing = {jsontext.canonical(policy.record): policy for policy in policies.all if policy.is_stop}
        new = standing.keys() - self._standing
        self._stops.extend((clock.epoch(), standing[key]) for key in new)
        self._policies, self._standing = policies, set(standing)
        return bool(new)

    def _note_withdrawal(self, spec: Json) -> bool:
        tool = self._snapshot.tools.get(spec["name"])
        if tool and not all(restrictions.enabled for restrictions in tool.all_restrictions):
            cause = revocation.DISABLED
        elif not tool and spec.get("toolUid") == "":
            # A Tool in a file has no uid to tell it from its successor. In a cluster, a tool that is missing from the
            # state may only be waiting for its ConfigMap to be rebuilt.
            cause = revocation.DELETED
        else:
            return False
        keep(self._withdrawn, spec["name"], (clock.epoch(), cause), _REMEMBERED)
        return True
