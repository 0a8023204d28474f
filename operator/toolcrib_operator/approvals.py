"""Keeps each approval's phase true for those who read it, and removes old ones. Calls do not depend on this."""

import secrets

from toolcrib.approvals.tally import standing
from toolcrib.core import clock
from toolcrib.resources.approval import OPEN
from toolcrib.resources.base import DIGEST_KEY
from toolcrib.resources.kinds import APPROVAL, SECRET
from toolcrib_operator.notices import Notices, unannounced
from toolcrib_operator.scope import Scope


class Approvals:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._notices = scope, Notices(scope)

    async def provide_key(self) -> None:
        """The key under which agents digest sensitive arguments."""
        cluster, namespace = self._scope.cluster, self._scope.namespace
        if not await cluster.get(SECRET, DIGEST_KEY, namespace):
            key = SECRET.new({"name": DIGEST_KEY}, type="Opaque", stringData={"key": secrets.token_hex()})
            await cluster.create(SECRET, key, namespace)

    async def reconcile(self, name: str) -> None:
        scope = self._scope
        approval = scope.get(APPROVAL, name)
        if approval is None:
            return None
        status, spec = standing(approval), approval["spec"]
        await scope.write_status(APPROVAL, approval, status)
        if unannounced(approval):
            scope.slow.add((self._notices.announce, name))
        if status["phase"] in OPEN:
            due = clock.seconds_until(spec["expiresAt"])
        elif status["phase"] == "Running":
            due = clock.seconds_until(status.get("runDeadline", spec["expiresAt"]))
        else:
            due = clock.seconds_until(status.get("finishedAt", spec["expiresAt"])) + scope.settings.retention
            if due <= 0:
                return await scope.delete(APPROVAL, approval)
        return scope.queue.add_after(due, (self.reconcile, name))
