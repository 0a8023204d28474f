"""Tells people that a call waits for them, reminds them, and says how it ended.

What each webhook has been told is kept in the approval's status, so a new operator goes on where the last one stopped.
A notice is posted first and noted afterwards. An operator that dies in between repeats that notice, and loses none.
"""

import asyncio

from toolcrib.approvals.tally import current_status
from toolcrib.core.background import Background
from toolcrib.core.errors import ClusterError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources.approval import Notice
from toolcrib.resources.kinds import APPROVAL
from toolcrib_operator import log
from toolcrib_operator.reconcilers.approvals import notices, webhooks
from toolcrib_operator.reconcilers.approvals.webhooks import InvalidWebhooks, Webhooks
from toolcrib_operator.runtime import metrics
from toolcrib_operator.runtime.scope import Scope

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 60


def _unannounced(approval: Json) -> bool:
    status = current_status(approval)
    return status["phase"] == "Pending" and not status.get("announced")


class ApprovalNotifier:
    """Sends the notices of one namespace."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._senders = scope, Background()
        self._events: dict[str, set[str]] = {}
        """The reasons of the Events that an unannounced approval has had, so that a retry repeats none."""
        self._outboxes: dict[str, dict[str, None]] = {}
        """The approvals that each webhook is due a notice of, in order.

        Each outbox has a task of its own, which posts one notice at a time. So a webhook that hangs takes one
        connection, and none of the workers that other namespaces need.
        """

    async def review(self, name: str) -> None:
        """Starts whatever the approval is due, without waiting for it."""
        scope = self._scope
        if (approval := scope.get(APPROVAL, name)) is None:
            return
        if _unannounced(approval):
            scope.slow_queue.add(self._announce, name)
        for webhook in approval.get("status", {}).get("notices", ()):
            if notices.due(approval, webhook):
                if webhook not in self._outboxes:
                    self._outboxes[webhook] = {}
                    self._senders.start(self._drain(webhook))
                self._outboxes[webhook][name] = None
            elif current_status(approval)["phase"] == "Pending" and (wait := notices.seconds_to_reminder(approval)) > 0:
                scope.queue.add_after(wait, self.review, name)

    async def _announce(self, name: str) -> None:
        """Records the Event, and chooses the webhooks."""
        scope = self._scope
        if (approval := scope.get(APPROVAL, name)) and _unannounced(approval):
            await self._record_once(approval, "ApprovalNeeded", notices.event_text(approval), good=True)
            try:
                chosen = (await Webhooks.of(scope)).chosen(approval) if approval["spec"]["by"] == "Approver" else []
            except InvalidWebhooks as error:
                await self._record_once(approval, "NoticeFailed", str(error), good=False)
                raise
            if (latest := scope.get(APPROVAL, name)) and latest["metadata"]["uid"] == approval["metadata"]["uid"]:
                announced = {"announced": True} | ({"notices": dict.fromkeys(chosen, "None")} if chosen else {})
                await scope.write_status(APPROVAL, latest, current_status(latest) | announced)
        self._events.pop(name, None)

    async def _record_once(self, approval: Json, reason: str, message: str, *, good: bool) -> None:
        if reason not in (recorded := self._events.setdefault(approval["metadata"]["name"], set())):
            await self._scope.record_event(APPROVAL, approval, reason, message, good)
            recorded.add(reason)

    async def _drain(self, webhook: str) -> None:
        """A notice that fails goes to the back, so one that the webhook will never take does not block the rest."""
        outbox, pause = self._outboxes[webhook], _FIRST_PAUSE_SECONDS
        try:
            while outbox:
                del outbox[name := next(iter(outbox))]
                try:
                    await self._send(name, webhook)
                    pause = _FIRST_PAUSE_SECONDS
                except ToolcribError as error:
                    outbox[name] = None
                    metrics.FAILURES.inc()
                    log.warning("a notice to the webhook %r in %s failed: %s", webhook, self._scope.namespace, error)
                    await asyncio.sleep(pause)
                    pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
        finally:
            del self._outboxes[webhook]

    async def _send(self, name: str, webhook: str) -> None:
        """The address is read for each notice, so correcting the Secret also delivers the notices that wait."""
        scope = self._scope
        if (approval := scope.get(APPROVAL, name)) and (notice := notices.due(approval, webhook)):
            if not (address := (await Webhooks.of(scope)).addresses.get(webhook)):
                return
            # The operator's own webhook hears of every namespace, so it is not told what RBAC keeps within each.
            text = notices.text(approval, notice, scope.settings.console_url, in_full=webhook != webhooks.OPERATOR)
            scope.leader.check()
            await webhooks.post(scope.http_client, address, text)
            await self._note(approval, webhook, notice)

    async def _note(self, told_of: Json, webhook: str, notice: Notice) -> None:
        """Writes down that a notice went out. It tries until it has, since giving up would post the notice again."""
        scope, name, uid = self._scope, told_of["metadata"]["name"], told_of["metadata"]["uid"]
        while (approval := scope.get(APPROVAL, name)) and approval["metadata"]["uid"] == uid:
            status = approval["status"]
            try:
                noted = status | {"notices": status.get("notices", {}) | {webhook: notice}}
                await scope.write_status(APPROVAL, approval, noted)
                return
            except ClusterError as error:  # After a conflict, the watch is about to bring the newer version.
                await asyncio.sleep(0.05 if error.code == 409 else 1)
