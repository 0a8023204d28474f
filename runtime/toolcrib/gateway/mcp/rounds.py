"""A tool's questions, for a client of revision 2026-07-28.

Such a client is asked by ending its request with `input_required`, and it answers by sending the call again. That must
not run the tool again. So the call stays where it is, in the task of its first request, and `requestState` is a random
ticket for it. Whichever replica gets the next request hands the answer to that call, and passes on what the call says
from then on. A ticket works once, and only for the caller who was given it.
"""

import asyncio
import contextlib
import secrets
from typing import Any

from mcp_types import INTERNAL_ERROR, INVALID_PARAMS

from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.messages import Elicitation, Listener, Log, Progress
from toolcrib.gateway.mailbox import Address, Mailbox
from toolcrib.gateway.mcp.cancellation import Cancellable
from toolcrib.gateway.mcp.replies import Reply, elicitation_request
from toolcrib.gateway.streams import Streams
from toolcrib.toolbox.relay import checked_answer

TICKET = "question:"
SILENCE_SECONDS = 4.0
"""A call that says nothing for this long has gone with its replica, since it gives a sign of life each second."""
_COLLECT_SECONDS = 60
"""How long a result is kept for a client that is still showing a question which the tool has withdrawn."""


def new_ticket() -> str:
    return TICKET + secrets.token_hex(16)


def is_ticket(value: object) -> bool:
    return type(value) is str and value.startswith(TICKET) and len(value) < 100


def address_of(ticket: str, caller: Caller) -> Address:
    return ticket, *caller.identity


def _round_of(ticket: str, caller: Caller) -> Address:
    """Apart from the addresses of 2025-11-25, whose messages have another shape."""
    return "round", *address_of(ticket, caller)


class Rounds:
    """One call, and whichever of its requests is open. Close it when the call has ended."""

    def __init__(self, mailbox: Mailbox, streams: Streams, caller: Caller, reply: Reply, call: Cancellable) -> None:
        self._mailbox, self._streams, self._caller, self._reply, self._call = mailbox, streams, caller, reply, call
        self.answers: Json = {}
        """Those that came with the open request."""
        self._between: tuple[asyncio.Event, contextlib.ExitStack] | None = None
        """While no request is open: what the next one sets, and what keeps its ticket good."""

    @property
    def listener(self) -> Listener:
        on_progress = None if self._reply.progress_token is None else self._progress
        return Listener(on_progress, self._log if self._reply.log_level else None, self._elicit)

    def _progress(self, progress: Progress) -> None:
        self._reply.progress(progress)

    def _log(self, log: Log) -> None:
        self._reply.log(log)

    async def _elicit(self, question: Elicitation) -> Json:
        """The question is cancelled if the gateway stops."""
        if self._between:  # The client is answering a question that the tool has withdrawn.
            await self._streams.wait(self._between[0])
            self.answers = {}
        while question.key not in self.answers and not self._between:
            ticket = new_ticket()
            self._between = arrival, valid = asyncio.Event(), contextlib.ExitStack()
            valid.enter_context(self._mailbox.listening(_round_of(ticket, self._caller), self._arrive))
            asked = {question.key: elicitation_request(question.message, question.schema)}
            result = {"resultType": "input_required", "inputRequests": asked, "requestState": ticket}
            await asyncio.shield(self._reply.finish({"result": result}))
            await self._streams.wait(arrival)
        return checked_answer(self.answers.pop(question.key, None))

    def _arrive(self, request: Json) -> None:
        assert self._between
        (arrival, valid), self._between = self._between, None
        valid.close()
        self._reply, self.answers = _RemoteReply(self._mailbox, request, self._call), request["answers"]
        arrival.set()

    async def finish(self, outcome: Json) -> None:
        if self._between:
            await self._streams.wait(self._between[0], _COLLECT_SECONDS)
        await self._reply.finish(outcome)

    def close(self) -> None:
        if self._between:
            self._between[1].close()
        if isinstance(self._reply, _RemoteReply):
            self._reply.close()


class _RemoteReply(Reply):
    """The reply to a later request, which `resume` is holding open."""

    def __init__(self, mailbox: Mailbox, request: Json, call: Cancellable) -> None:
        super().__init__(request["progressToken"], request["logLevel"])
        self._mailbox, self._address = mailbox, (request["replyTo"],)
        self._staying = contextlib.ExitStack()
        self._staying.enter_context(mailbox.listening((*self._address, "cancel"), lambda _: call.cancel()))
        self._staying.callback(asyncio.create_task(self._stay_alive()).cancel)

    async def _stay_alive(self) -> None:
        while True:
            self.notify(None)
            await asyncio.sleep(1)

    async def _send(self, message: Json | None) -> None:
        await self._mailbox.send(self._address, {"message": message})

    async def _end(self, outcome: Json | None) -> None:
        self.close()
        await self._mailbox.send(self._address, {"outcome": outcome})

    def close(self) -> None:
        self._staying.close()


async def resume(mailbox: Mailbox, caller: Caller, params: Json, reply: Reply) -> Json:
    """Hands a request's answers to the call that asked for them, and gives the outcome of that round."""
    address, heard = (secrets.token_hex(16),), False
    events: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
    answers = {key: checked_answer(each) for key, each in list((params.get("inputResponses") or {}).items())[:8]}
    wishes = {"progressToken": reply.progress_token, "logLevel": reply.log_level}
    request = {"answers": answers, "replyTo": address[0], **wishes}
    with mailbox.listening(address, events.put_nowait), contextlib.suppress(TimeoutError):
        try:
            if await mailbox.send(_round_of(params["requestState"], caller), request):
                while "outcome" not in (event := await asyncio.wait_for(events.get(), SILENCE_SECONDS)):
                    heard = True
                    if event["message"]:
                        reply.notify(event["message"])
                return dict(event["outcome"])
        except asyncio.CancelledError:
            await asyncio.shield(mailbox.send((*address, "cancel"), None))
            raise
    advice = "It may have had an effect. Check that before you call the tool again."
    if heard:
        return {"error": {"code": INTERNAL_ERROR, "message": f"The replica that ran this call is lost. {advice}"}}
    cause = "No call of yours is waiting for this answer: it has ended, or its replica is out of reach."
    return {"error": {"code": INVALID_PARAMS, "message": f"{cause} {advice}"}}
