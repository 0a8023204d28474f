"""What revision 2025-11-25 keeps in a session, done so that any replica can take any request.

The session's id says whether the client has forms. The reply to a question comes in a request of its own, perhaps
to another replica, so it is handed over as a condition on the approval.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncGenerator

from starlette.types import Message, Receive, Send

from toolcrib.approvals.tally import standing
from toolcrib.core import clock, jsontext
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt
from toolcrib.gateway import streams
from toolcrib.gateway.auth.identity import Identity, Refusal
from toolcrib.gateway.mcp.calls import has_forms
from toolcrib.toolbox.toolbox import Toolbox

HEADER = "mcp-session-id"
WITH_FORMS = "forms-"
_ACTIONS = ("accept", "decline", "cancel")
_ANSWERED = "Answered"


def opening(initialize: Json, send: Send) -> Send:
    """Adds a session's id to the answer to `initialize`. Without one, the SDK's client never listens for changes."""
    params = initialize.get("params")
    forms = isinstance(params, dict) and has_forms(params.get("capabilities"))
    session = WITH_FORMS * forms + secrets.token_hex(16)

    async def with_id(message: Message) -> None:
        if message.get("status") == 200:
            message["headers"] = [*message["headers"], (HEADER.encode(), session.encode())]
        await send(message)

    return with_id


async def notifications(source: streams.Streams, who: Identity) -> AsyncGenerator[str]:
    notice = streams.frame("message", {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
    async with contextlib.aclosing(source.lists(who)) as lists:
        async for changed in lists:
            yield notice if changed else streams.BEAT


class Question:
    """Turns the answer to one call into an event stream, if the user has to be asked."""

    def __init__(self, box: Toolbox, source: streams.Streams, who: Identity, receive: Receive, send: Send) -> None:
        self._approvals, self._source, self._who = box.approvals, source, who
        self._receive, self._send = receive, send
        self.asked = False

    async def ask(self, approval: str, question: Json) -> str | None:
        self.asked, request_id, event = True, f"{approval} {secrets.token_hex(16)}", asyncio.Event()
        seals = {_seal(request_id, action): action for action in _ACTIONS}
        headers = [(name.encode(), value.encode()) for name, value in streams.HEADERS.items()]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self.write(streams.frame("message", {"jsonrpc": "2.0", "id": request_id} | question))
        gone = asyncio.ensure_future(self._receive())
        gone.add_done_callback(lambda _: event.set())
        try:
            with self._approvals.listening(approval, event):
                async with contextlib.aclosing(self._source.wakings(self._who, event)) as wakings:
                    async for _ in wakings:
                        now = self._approvals.cached(approval)
                        if gone.done() or not now or (status := standing(now))["phase"] != "Pending":
                            break
                        for seal in seals.keys() & _seals(status):
                            return seals[seal]
                        await self.write(streams.BEAT)
        finally:
            gone.cancel()
        return None

    async def write(self, text: str, *, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": text.encode(), "more_body": more})


async def hand_over(box: Toolbox, who: Identity, reply: Json) -> None:
    request_id, result = str(reply.get("id")), reply.get("result")
    action = result["action"] if isinstance(result, dict) and result.get("action") in _ACTIONS else "cancel"
    answered = {"type": _ANSWERED, "status": "True", "reason": _ANSWERED, "lastTransitionTime": clock.stamp()}
    try:
        while True:
            approval = await box.approvals.owned(request_id.partition(" ")[0], who.caller)
            if (status := standing(approval))["phase"] != "Pending":
                return
            # The same call may be asked about on several streams at once.
            answered["message"] = " ".join([*_seals(status)[-15:], _seal(request_id, action)])
            conditions = [*(item for item in status["conditions"] if item["type"] != _ANSWERED), answered]
            with ClusterError.ignoring(409):
                await box.approvals.update_status(approval, status | {"conditions": conditions})
                return
    except Halt:
        raise Refusal(400, "This reply is to no question that you were asked.") from None


def _seals(status: Json) -> list[str]:
    messages = (item.get("message", "") for item in status["conditions"] if item["type"] == _ANSWERED)
    return " ".join(messages).split()


def _seal(request_id: str, action: str) -> str:
    """Only the client that was asked knows the id, so others who can write the status cannot make this up."""
    return jsontext.digest([request_id, action], 32)
