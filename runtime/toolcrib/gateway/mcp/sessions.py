"""What revision 2025-11-25 keeps in a session, done so that any replica can take any request.

The session's id says whether the client can show its user a form, which MCP calls elicitation. The reply to a form
comes in a request of its own, perhaps to another replica. A confirmation is written as a condition on the approval,
where the replica that asked sees it. The answer to a tool's own question goes through the mailbox.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncGenerator

from starlette.types import Message, Receive, Send

from toolcrib.approvals.tally import current_status
from toolcrib.core import clock, jsontext
from toolcrib.core.caches import keep
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.core.messages import LOG_LEVELS, Elicitation
from toolcrib.core.result import Halt
from toolcrib.gateway import streams
from toolcrib.gateway.auth.identity import Identity, Refusal
from toolcrib.gateway.mailbox import Mailbox
from toolcrib.gateway.mcp import rounds, sign_in
from toolcrib.gateway.mcp.calls import has_forms
from toolcrib.gateway.mcp.headers import EVENTS, accepted
from toolcrib.gateway.mcp.replies import Reply, elicitation_request
from toolcrib.toolbox.relay import checked_answer
from toolcrib.toolbox.toolbox import Toolbox

HEADER = "mcp-session-id"
MAX_ID = 128
"""The longest ID of a session or a request that is passed on to other replicas."""
_LOG_LEVELS = ("log levels",)
_WITH_FORMS = "forms-"
_ACTIONS = ("accept", "decline", "cancel")
_ANSWERED = "Answered"


def with_session_id(initialize: Json, send: Send) -> Send:
    """Adds a session's id to the answer to `initialize`. Without one, the SDK's client never listens for changes."""
    params = initialize.get("params")
    forms = isinstance(params, dict) and has_forms(params.get("capabilities"))
    urls = isinstance(params, dict) and sign_in.has_urls(params.get("capabilities"))
    session = _WITH_FORMS * forms + sign_in.WITH_URLS * urls + secrets.token_hex(16)

    async def with_id(message: Message) -> None:
        if message.get("status") == 200:
            message["headers"] = [*message["headers"], (HEADER.encode(), session.encode())]
        await send(message)

    return with_id


def can_be_asked(headers: dict[str, str]) -> bool:
    """A question comes in an event stream, so a client that takes only JSON is told `pending` instead."""
    return headers.get(HEADER, "").startswith(_WITH_FORMS) and EVENTS in accepted(headers["accept"])


async def notifications(source: streams.Streams, who: Identity) -> AsyncGenerator[str]:
    notice = streams.frame("message", {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
    async with contextlib.aclosing(source.list_changes(who)) as changes:
        async for changed in changes:
            yield notice if changed else streams.PING


class LogLevels:
    """The level that each session has set. A replica that does not know of one sends every message."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._levels: dict[str, str] = {}
        mailbox.subscribe(_LOG_LEVELS, self._note)

    def of(self, session: str) -> str:
        return self._levels.get(session, LOG_LEVELS[0])

    async def set(self, session: str, level: str) -> None:
        if len(session) <= MAX_ID:
            await self._mailbox.send(_LOG_LEVELS, [session, level], to_all=True)

    def _note(self, message: list[str]) -> None:
        session, level = message
        if level in LOG_LEVELS:
            keep(self._levels, session, level, 50_000)


class Questions:
    """Asks the user of one call, in the event stream that its answer then becomes."""

    def __init__(
        self, box: Toolbox, source: streams.Streams, mailbox: Mailbox, who: Identity, receive: Receive, reply: Reply
    ) -> None:
        self._approvals, self._streams, self._mailbox, self._who = box.approvals, source, mailbox, who
        self._receive, self._reply = receive, reply

    async def confirm(self, approval: str, question: Json) -> str | None:
        """Gives the reply's action, or None if the client leaves or the approval is settled some other way."""
        request_id, event = f"{approval} {secrets.token_hex(16)}", asyncio.Event()
        proofs = {_proof(request_id, action): action for action in _ACTIONS}
        with self._approvals.listening(approval, event):
            async with contextlib.aclosing(self._asking({"id": request_id} | question, event)) as wakeups:
                async for _ in wakeups:
                    now = self._approvals.cached(approval)
                    if not now or (status := current_status(now))["phase"] != "Pending":
                        break
                    for proof in proofs.keys() & _proofs(status):
                        return proofs[proof]
        return None

    async def elicit(self, question: Elicitation) -> Json:
        """Gives the answer to a tool's own question, which is `cancel` if the client leaves."""
        ticket, event, answers = rounds.new_ticket(), asyncio.Event(), list[Json]()

        def deliver(answer: Json) -> None:
            answers.append(answer)
            event.set()

        request = {"id": ticket} | elicitation_request(question.message, question.schema)
        try:
            with self._mailbox.listening(rounds.address_of(ticket, self._who.caller), deliver):
                async with contextlib.aclosing(self._asking(request, event)) as wakeups:
                    async for _ in wakeups:
                        if answers:
                            return answers[0]
        finally:
            if not answers:
                self._reply.put({"method": "notifications/cancelled", "params": {"requestId": ticket}})
        return {"action": "cancel"}

    async def _asking(self, request: Json, event: asyncio.Event) -> AsyncGenerator[None]:
        """Sends the request, and yields at each wakeup for as long as the client stays."""
        self._reply.put(request)
        disconnected = asyncio.ensure_future(self._receive())
        disconnected.add_done_callback(lambda _: event.set())
        try:
            async with contextlib.aclosing(self._streams.wakeups(self._who, event)) as wakeups:
                async for _ in wakeups:
                    if disconnected.done():
                        return
                    yield
                    self._reply.notify(None)
        finally:
            disconnected.cancel()


async def deliver_answer(mailbox: Mailbox, who: Identity, reply: Json) -> None:
    """Passes the reply to a tool's question on to the replica that asked it."""
    if not await mailbox.send(rounds.address_of(reply["id"], who.caller), checked_answer(reply.get("result"))):
        raise Refusal(400, "This reply is to no question that you were asked.")


async def deliver_reply(box: Toolbox, who: Identity, reply: Json) -> None:
    """Writes a client's reply on the approval. If another write comes first, it reads the approval again."""
    request_id, result = str(reply.get("id")), reply.get("result")
    action = result["action"] if isinstance(result, dict) and result.get("action") in _ACTIONS else "cancel"
    answered = {"type": _ANSWERED, "status": "True", "reason": _ANSWERED, "lastTransitionTime": clock.stamp()}
    try:
        while True:
            approval = await box.approvals.owned(request_id.partition(" ")[0], who.caller)
            if (status := current_status(approval))["phase"] != "Pending":
                return
            # Earlier replies are kept, since the same call may be asked about on several streams at once.
            answered["message"] = " ".join([*_proofs(status)[-15:], _proof(request_id, action)])
            conditions = [*(item for item in status["conditions"] if item["type"] != _ANSWERED), answered]
            with ClusterError.ignoring(409):
                await box.approvals.update_status(approval, status | {"conditions": conditions})
                return
    except Halt:
        raise Refusal(400, "This reply is to no question that you were asked.") from None


def _proofs(status: Json) -> list[str]:
    messages = (item.get("message", "") for item in status["conditions"] if item["type"] == _ANSWERED)
    return " ".join(messages).split()


def _proof(request_id: str, action: str) -> str:
    """Only the client that was asked knows the id, so others who can write the status cannot make this up."""
    return jsontext.digest([request_id, action], 32)
