"""Follows the Leases in which Toolboxes report, and derives the conditions Propagated and Healthy from them."""

import time
from collections.abc import Callable, Collection

from toolcrib.clients.kubernetes.informer import Change
from toolcrib.core.jsontext import Json, clip
from toolcrib.core.masking import printable
from toolcrib.resources.kinds import LEASE, Kind
from toolcrib.state.heartbeat import Pod, named
from toolcrib_operator.runtime.conditions import StatusCondition
from toolcrib_operator.runtime.queue import Work
from toolcrib_operator.runtime.scope import Scope


class HeartbeatTracker:
    """The latest report of each Toolbox in one namespace.

    No condition counts pods, so that neither a new pod nor a heartbeat causes a status to be written.
    """

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.all_have_redis = bool(scope.redis)
        """Whether the operator and every Toolbox have Redis."""
        self.on_redis_change: list[Work] = []
        """Jobs to queue when `all_have_redis` changes."""
        self.on_report: list[Callable[[], None]] = []
        """What to call when a Toolbox comes, goes, or reports something new."""
        self.dependents: dict[Kind, tuple[Collection[str], Work]] = {}
        """For each kind that takes conditions from here: a live view of its names, and the job that reconciles one."""
        self._pods: dict[str, Pod] = {}
        self._last_heard: dict[str, float] = {}
        self._unsettled: set[tuple[Kind, str]] = set()
        """The resources that were last reported as lagging or unhealthy."""

    def on_change(self, kind: Kind, change: Change) -> None:
        if kind is LEASE:
            name = change.latest["metadata"]["name"]
            self._last_heard.pop(name, None)
            if change.new:
                self._last_heard[name] = time.monotonic()
            if self._read_lease(name):
                # Finding the affected resources takes longer in a large namespace, so it is done less often there.
                size = max(len(names) for names, _ in self.dependents.values())
                self._scope.queue.add_after(0.1 + size / 10_000, self._requeue_affected)
            self._schedule_sweep()

    def _read_lease(self, name: str) -> bool:
        """Says whether the Toolbox has anything new to report, and has not merely renewed its Lease."""
        scope, old = self._scope, self._pods.pop(name, None)
        if (lease := scope.get(LEASE, name)) and (pod := Pod.of(lease)).report.position is not None:
            self._pods[name] = pod
        if old == self._pods.get(name):
            return False
        had_redis = self.all_have_redis
        self.all_have_redis = bool(scope.redis) and not any(pod.report.lacks_redis for pod in self._pods.values())
        if self.all_have_redis != had_redis:
            for work in self.on_redis_change:
                scope.queue.add(work)
        for notify in self.on_report:
            notify()
        return True

    @property
    def pods(self) -> Collection[Pod]:
        return self._pods.values()

    def _schedule_sweep(self) -> None:
        if self._last_heard:
            self._scope.queue.add_after(min(10, self._scope.settings.forget_after / 10), self._sweep)

    async def _sweep(self) -> None:
        """Notices Toolboxes that have gone silent, which causes no event, and deletes the Leases of those long gone."""
        scope = self._scope
        for name, heard in list(self._last_heard.items()):
            if (lease := scope.get(LEASE, name)) and time.monotonic() - heard > scope.settings.forget_after:
                await scope.delete(LEASE, lease)
                self._last_heard.pop(name, None)
            self._read_lease(name)
        self._schedule_sweep()
        await self._requeue_affected()

    async def _requeue_affected(self) -> None:
        """Queues only the resources whose conditions may have changed, since a namespace may hold thousands."""
        reports = [pod.report for pod in self._pods.values()]
        loaded_by_all = min((report.position or 0 for report in reports), default=float("inf"))
        troubled = {name.partition("/")[2] for report in reports for name in report.unreadable}
        troubled.update(*(report.unhealthy for report in reports))
        for kind, (names, reconcile) in self.dependents.items():
            for name in names:
                if (resource := self._scope.get(kind, name)) and (
                    (kind, name) in self._unsettled
                    or int(resource["status"].get("stateVersion", 0)) > loaded_by_all
                    or resource["status"].get("name", name) in troubled
                ):
                    self._scope.queue.add(reconcile, name)

    def conditions(self, kind: Kind, resource: Json, status: Json, *, served: bool) -> list[StatusCondition]:
        """Propagated, and for a published Tool also Healthy. `status` is the one that is about to be written."""
        pods, key = self._pods.values(), (kind, resource["metadata"]["name"])
        lagging = [pod for pod in pods if served and not pod.has(kind.name, resource, status)]
        failing = [pod for pod in pods if status.get("name") in pod.report.unhealthy]
        (self._unsettled.add if lagging or failing else self._unsettled.discard)(key)
        propagated = StatusCondition("Propagated", True, "Loaded", "Every connected Toolbox has it.")
        if not served:
            propagated = StatusCondition("Propagated", False, "NotServed", "This spec is not being served.")
        elif lagging:
            propagated = StatusCondition("Propagated", False, "Lagging", f"Not yet loaded by {named(lagging)}.")
        healthy = StatusCondition("Healthy", True, "NoFailures", "No Toolbox reports a failing health check.")
        if failing:
            # The first cause in sorted order, so that the message does not depend on which pod reported first.
            cause = min(filter(None, (pod.report.causes.get(status["name"]) for pod in failing)), default=None)
            message = f"Failing its check at {named(failing)}" + (f": {clip(printable(cause), 500)}" if cause else ".")
            healthy = StatusCondition("Healthy", False, "Unhealthy", message)
        return [propagated, healthy] if "name" in status else [propagated]
