"""Keeps each approval's phase true for those who read it, and removes old ones. Calls do not depend on this."""

from toolcrib.approvals import quota, revocation
from toolcrib.approvals.tally import current_status, with_phase
from toolcrib.clients.kubernetes.informer import Change, version_of
from toolcrib.core import clock
from toolcrib.core.caches import keep
from toolcrib.core.jsontext import Json
from toolcrib.policy.policy import Policy
from toolcrib.resources.approval import OPEN
from toolcrib.resources.base import STOP_LABEL
from toolcrib.resources.kinds import APPROVAL, CONFIG_MAP, POLICY, TOOL, Kind, labels_of
from toolcrib.state.format import decode_tool, map_name
from toolcrib.state.policies import policy_record
from toolcrib_operator.reconcilers.approvals.notifier import ApprovalNotifier
from toolcrib_operator.runtime.scope import Scope

_PRUNED_AFTER_SECONDS = 60
"""etcd keeps what was deleted until it compacts. With no delay, a caller could fill it by asking and cancelling."""
_STOPS_REMEMBERED = 1000


class ToolCallApprovalReconciler:
    """Reconciles the ToolCallApprovals of one namespace."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._notifier = scope, ApprovalNotifier(scope)
        self._open: set[str] = set()
        self._finished_sizes: dict[str, int] = {}
        self._stops: dict[tuple[str, int], tuple[int, Policy]] = {}
        """Each emergency stop by uid and generation, lifted ones too, with the last resource version that had it."""
        self._disabled: dict[str, int] = {}
        """The last resource version at which each Tool was seen disabled."""

    def on_change(self, kind: Kind, change: Change) -> None:
        """Also remembers stops and disabled Tools, which cancel the approvals that were open at the time.

        Approvals come on a watch of their own, so one may be seen only after the stop has been lifted again.
        """
        latest, metadata = change.latest, change.latest["metadata"]
        queue, name = self._scope.queue, metadata["name"]
        if kind is APPROVAL:
            # After a decision, an agent is racing to claim the call. A status write now would make it start over.
            queue.add_after(0.05, self.reconcile, name)
        elif kind is POLICY and STOP_LABEL in labels_of(latest):
            stop = version_of(latest), Policy(policy_record(latest))
            keep(self._stops, (metadata["uid"], metadata["generation"]), stop, _STOPS_REMEMBERED)
            queue.add(self._requeue_revoked)
        elif kind is TOOL:
            disabled = latest["spec"].get("enabled") is False
            if change.new is None:
                self._disabled.pop(name, None)
            elif disabled:
                self._disabled[name] = version_of(latest)
            if disabled or not (change.old and change.new) or change.old["metadata"]["uid"] != metadata["uid"]:
                queue.add(self._requeue_revoked)

    async def _requeue_revoked(self) -> None:
        for name in self._open:
            if (approval := self._scope.get(APPROVAL, name)) and self._why_revoked(approval):
                self._scope.queue.add(self.reconcile, name)

    def _why_revoked(self, approval: Json) -> str | None:
        """Why an open approval must be cancelled, if it must.

        Resource versions say which came first. Without them, an operator that is behind would cancel approvals that
        were asked for after a stop had been lifted.
        """
        spec, asked = approval["spec"], revocation.asked_version(approval)
        tool = (self._scope.get(TOOL, spec["tool"]) or {}).get("metadata", {})
        newer = tool.get("creationTimestamp", "") > approval["metadata"]["creationTimestamp"]
        if spec["toolUid"] != tool.get("uid") if spec.get("toolUid") else newer:
            return revocation.DELETED
        if self._disabled.get(spec["tool"], 0) > asked:
            return revocation.DISABLED
        if stops := [stop for version, stop in self._stops.values() if version > asked]:
            config_map = self._scope.get(CONFIG_MAP, map_name(spec["name"]))
            state = decode_tool(config_map) if config_map else None
            for stop in stops:
                if revocation.selects(stop, approval, state):
                    return revocation.stopped_by(stop)
        return None

    async def reconcile(self, name: str) -> None:
        """Writes the phase, and comes back when time alone would change it or the approval is due to be deleted."""
        scope, approval = self._scope, self._scope.get(APPROVAL, name)
        self._open.discard(name)
        self._finished_sizes.pop(name, None)
        if approval is None:
            return None
        status, spec = current_status(approval), approval["spec"]
        if status["phase"] in OPEN:
            self._open.add(name)
            if cause := self._why_revoked(approval):
                status = with_phase(approval, "Cancelled", cause)
        await scope.write_status(APPROVAL, approval, status)
        await self._notifier.review(name)
        if status["phase"] in OPEN:
            due = clock.seconds_until(spec["expiresAt"])
        elif status["phase"] == "Running":
            due = clock.seconds_until(status.get("runDeadline", spec["expiresAt"]))
        else:
            kept = max(scope.settings.retention, quota.UNKNOWN_KEPT_SECONDS if status["phase"] == "Unknown" else 0)
            due = clock.seconds_until(status.get("finishedAt", spec["expiresAt"])) + kept
            if due <= 0 and scope.is_recorded(approval):
                return await scope.delete(APPROVAL, approval)
            due = max(due, 1)
            self._finished_sizes[name] = quota.size_of(approval)
            scope.queue.add_after(1, self._prune)
        return scope.queue.add_after(due, self.reconcile, name)

    async def _prune(self) -> None:
        """Deletes the finished approvals that are over the quota, before their retention is up."""
        scope = self._scope
        sized = [(each, size) for name, size in self._finished_sizes.items() if (each := scope.get(APPROVAL, name))]
        for approval in quota.surplus(sized):
            if clock.seconds_until(quota.finished_at(approval)) < -_PRUNED_AFTER_SECONDS and scope.is_recorded(
                approval
            ):
                await scope.delete(APPROVAL, approval)
        if quota.Usage(len(sized), sum(size for _, size in sized)).exceeds(quota.KEPT_PER_CALLER):
            scope.queue.add_after(10, self._prune)  # More of them will be old enough by then.
