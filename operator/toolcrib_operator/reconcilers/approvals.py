"""Keeps each approval's phase true for those who read it, and removes old ones. Calls do not depend on this."""

import secrets

from toolcrib.approvals import quota, revocation
from toolcrib.approvals.tally import moved, standing
from toolcrib.clients.kubernetes.informer import Change, version_of
from toolcrib.core import clock
from toolcrib.core.caches import keep
from toolcrib.core.jsontext import Json
from toolcrib.policy.policy import Policy
from toolcrib.resources.approval import OPEN
from toolcrib.resources.base import DIGEST_KEY, STOP_LABEL
from toolcrib.resources.kinds import APPROVAL, CONFIG_MAP, POLICY, SECRET, TOOL, Kind, labels_of
from toolcrib.state.format import map_name, policy_record
from toolcrib_operator.reconcilers.notices import Notices, unannounced
from toolcrib_operator.runtime.scope import Scope

_PRUNED_AFTER_SECONDS = 60
"""etcd keeps what was deleted until it compacts. With no delay, a caller could fill it by asking and cancelling."""
_STOPS_REMEMBERED = 1000


class Approvals:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._notices = scope, Notices(scope)
        self._open: set[str] = set()
        self._finished: dict[str, int] = {}
        """The size of each finished approval."""
        self._stops: dict[tuple[str, int], tuple[int, Policy]] = {}
        """Each spec of each stop, lifted ones too, with the last resource version at which it was seen to stand."""
        self._disabled: dict[str, int] = {}
        """The last resource version at which each Tool was seen disabled."""

    def note(self, kind: Kind, change: Change) -> None:
        """Remembers what ends approvals, which come on another watch and may be seen only after it is undone."""
        latest, metadata = change.latest, change.latest["metadata"]
        if kind is POLICY and STOP_LABEL in labels_of(latest):
            stop = version_of(latest), Policy(policy_record(latest))
            keep(self._stops, (metadata["uid"], metadata["generation"]), stop, _STOPS_REMEMBERED)
        elif kind is TOOL and change.new is None:
            self._disabled.pop(metadata["name"], None)
        elif kind is TOOL and latest["spec"].get("enabled") is False:
            self._disabled[metadata["name"]] = version_of(latest)
        elif kind is not TOOL or (change.old and change.old["metadata"]["uid"] == metadata["uid"]):
            return
        self._scope.queue.add((self._review, ""))

    async def _review(self, _: str) -> None:
        for name in self._open:
            if (approval := self._scope.get(APPROVAL, name)) and self._revoked(approval):
                self._scope.queue.add((self.reconcile, name))

    def _revoked(self, approval: Json) -> str | None:
        """Resource versions say what came first, so an operator that is behind spares approvals asked for since."""
        spec, asked = approval["spec"], revocation.asked_version(approval)
        tool = (self._scope.get(TOOL, spec["tool"]) or {}).get("metadata", {})
        newer = tool.get("creationTimestamp", "") > approval["metadata"]["creationTimestamp"]
        if spec["toolUid"] != tool.get("uid") if spec.get("toolUid") else newer:
            return revocation.DELETED
        if self._disabled.get(spec["tool"], 0) > asked:
            return revocation.DISABLED
        if stops := [stop for version, stop in self._stops.values() if version > asked]:
            all_restrictions = revocation.restrictions_in(self._scope.get(CONFIG_MAP, map_name(spec["name"])), approval)
            return next(
                (revocation.stopped_by(s) for s in stops if revocation.selects(s, approval, all_restrictions)), None
            )
        return None

    async def provide_key(self) -> None:
        """The key under which agents digest sensitive arguments."""
        cluster, namespace = self._scope.cluster, self._scope.namespace
        if not await cluster.get(SECRET, DIGEST_KEY, namespace):
            key = SECRET.new({"name": DIGEST_KEY}, type="Opaque", stringData={"key": secrets.token_hex()})
            await cluster.create(SECRET, key, namespace)

    async def reconcile(self, name: str) -> None:
        scope = self._scope
        approval = scope.get(APPROVAL, name)
        self._open.discard(name)
        self._finished.pop(name, None)
        if approval is None:
            return None
        status, spec = standing(approval), approval["spec"]
        if status["phase"] in OPEN:
            self._open.add(name)
            if cause := self._revoked(approval):
                status = moved(approval, "Cancelled", cause)
        await scope.write_status(APPROVAL, approval, status)
        if unannounced(approval):
            scope.slow.add((self._notices.announce, name))
        if status["phase"] in OPEN:
            due = clock.seconds_until(spec["expiresAt"])
        elif status["phase"] == "Running":
            due = clock.seconds_until(status.get("runDeadline", spec["expiresAt"]))
        else:
            kept = max(scope.settings.retention, quota.UNKNOWN_KEPT_SECONDS if status["phase"] == "Unknown" else 0)
            due = clock.seconds_until(status.get("finishedAt", spec["expiresAt"])) + kept
            if due <= 0:
                return await scope.delete(APPROVAL, approval)
            self._finished[name] = quota.size_of(approval)
            scope.queue.add_after(1, (self._prune, ""))
        return scope.queue.add_after(due, (self.reconcile, name))

    async def _prune(self, _: str) -> None:
        scope = self._scope
        sized = [(each, size) for name, size in self._finished.items() if (each := scope.get(APPROVAL, name))]
        for approval in quota.surplus(sized):
            if clock.seconds_until(quota.finished_at(approval)) < -_PRUNED_AFTER_SECONDS:
                await scope.delete(APPROVAL, approval)
        if quota.Usage(len(sized), sum(size for _, size in sized)).exceeds(quota.KEPT_PER_CALLER):
            scope.queue.add_after(10, (self._prune, ""))  # Time alone makes more of them disposable.
