"""What revision 2025-11-25 keeps in a session, done so that any replica can take any request.

The session's id says whether the client can show its user a form, which MCP calls elicitation. The reply to a form
comes in a request of its own, perhaps to another replica. So it is written as a condition on the approval, where the
replica that asked sees it.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncGenerator

from starlette.types import Message, Receive, Send

from toolcrib.approvals.tally import current_status
from toolcrib.core import clock, jsontext
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt
from toolcrib.gateway import streams
from toolcrib.gateway.auth.identity import Identity, Refusal
from toolcrib.gateway.mcp.calls import has_forms
from toolcrib.gateway.mcp.headers import EVENTS, accepted
from toolcrib.toolbox.toolbox import Toolbox

HEADER = "mcp-session-id"
_WITH_FORMS = "forms-"
_ACTIONS = ("accept", "decline", "cancel")
_ANSWERED = "Answered"


def with_session_id(initialize: Json, send: Send) -> Send:
    """Adds a session's id to the answer to `initialize`. Without one, the SDK's client never listens for changes."""
    params = initialize.get("params")
    forms = isinstance(params, dict) and has_forms(params.get("capabilities"))
    session = _WITH_FORMS * forms + secrets.token_hex(16)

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


class Question:
    """Turns the answer to one call into an event stream, if the user has to be asked."""

    def __init__(self, box: Toolbox, source: streams.Streams, who: Identity, receive: Receive, send: Send) -> None:
        self._approvals, self._streams, self._who = box.approvals, source, who
        self._receive, self._send = receive, send
        self.asked = False

    async def ask(self, approval: str, question: Json) -> str | None:
        """Gives the reply's action, or None if the client leaves or the approval is settled some other way."""
        self.asked, request_id, event = True, f"{approval} {secrets.token_hex(16)}", asyncio.Event()
        proofs = {_proof(request_id, action): action for action in _ACTIONS}
        headers = [(name.encode(), value.encode()) for name, value in streams.HEADERS.items()]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self.write(streams.frame("message", {"jsonrpc": "2.0", "id": request_id} | question))
        disconnected = asyncio.ensure_future(self._receive())
        disconnected.add_done_callback(lambda _: event.set())
        try:
            with self._approvals.listening(approval, event):
                async with contextlib.aclosing(self._streams.wakeups(self._who, event)) as wakeups:
                    async for _ in wakeups:
                        now = self._approvals.cached(approval)
                        if disconnected.done() or not now or (status := current_status(now))["phase"] != "Pending":
                            break
                        for proof in proofs.keys() & _proofs(status):
                            return proofs[proof]
                        await self.write(streams.PING)
        finally:
            disconnected.cancel()
        return None

    async def write(self, text: str, *, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": text.encode(), "more_body": more})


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
