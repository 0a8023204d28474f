"""The Toolboxes of one namespace, and the conditions that their reports give."""

import time

from toolcrib.clients.kubernetes.informer import Change
from toolcrib.core.jsontext import Json, clip
from toolcrib.core.masking import printable
from toolcrib.resources.kinds import LEASE, Kind
from toolcrib.state.heartbeat import Pod, named
from toolcrib_operator.runtime.scope import Condition, Scope


class Pods:
    """No condition counts pods, so that a new one, or a heartbeat, changes no status."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._pods: dict[str, Pod] = {}
        self._heard: dict[str, float] = {}
        self._unsettled: set[tuple[Kind, str]] = set()

    def note(self, change: Change) -> bool:
        """Says whether it is more than a heartbeat."""
        name = change.latest["metadata"]["name"]
        self._heard.pop(name, None)
        if change.new:
            self._heard[name] = time.monotonic()
        return self._refresh(name)

    def _refresh(self, name: str) -> bool:
        old, lease = self._pods.pop(name, None), self._scope.get(LEASE, name)
        if lease and (pod := Pod.of(lease)).report.position is not None:
            self._pods[name] = pod
        return old != self._pods.get(name)

    async def sweep(self) -> bool:
        """Notices the silent, and forgets those long gone. Says whether any remain."""
        scope = self._scope
        for name, heard in list(self._heard.items()):
            if (lease := scope.get(LEASE, name)) and time.monotonic() - heard > scope.settings.forget_after:
                await scope.delete(LEASE, lease)
                self._heard.pop(name, None)
            self._refresh(name)
        return bool(self._heard)

    @property
    def share_redis(self) -> bool:
        return bool(self._scope.redis) and not any(pod.report.lacks_redis for pod in self._pods.values())

    def doubtful(self, kind: Kind, resources: list[Json]) -> list[str]:
        """Those whose conditions may have changed."""
        reports = [pod.report for pod in self._pods.values()]
        floor = min((report.position or 0 for report in reports), default=float("inf"))
        troubled = {name.partition("/")[2] for report in reports for name in report.unreadable}
        troubled.update(*(report.unhealthy for report in reports))
        return [
            name
            for resource in resources
            if (kind, name := resource["metadata"]["name"]) in self._unsettled
            or int(resource["status"].get("stateVersion", 0)) > floor
            or resource["status"].get("name", name) in troubled
        ]

    def conditions(self, kind: Kind, resource: Json, status: Json, *, served: bool) -> list[Condition]:
        pods, key = self._pods.values(), (kind, resource["metadata"]["name"])
        lagging = [pod for pod in pods if served and not pod.has(kind.name, resource, status)]
        failing = [pod for pod in pods if status.get("name") in pod.report.unhealthy]
        (self._unsettled.add if lagging or failing else self._unsettled.discard)(key)
        propagated = Condition("Propagated", True, "Loaded", "Every connected Toolbox has it.")
        if not served:
            propagated = Condition("Propagated", False, "NotServed", "This spec is not being served.")
        elif lagging:
            propagated = Condition("Propagated", False, "Lagging", f"Not yet loaded by {named(lagging)}.")
        if failing:
            # The least of the causes, so that the message does not depend on the order in which pods reported.
            cause = min(filter(None, (pod.report.causes.get(status["name"]) for pod in failing)), default=None)
            message = f"Failing its check at {named(failing)}" + (f": {clip(printable(cause), 500)}" if cause else ".")
            return [propagated, Condition("Healthy", False, "Unhealthy", message)]
        healthy = Condition("Healthy", True, "NoFailures", "No Toolbox reports a failing health check.")
        return [propagated, healthy] if "name" in status else [propagated]
