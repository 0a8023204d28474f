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

    def __init__(self, mailbox: Mailbox, caller: Caller, reply: Reply, given: Json, call: Cancellable) -> None:
        """`given` holds any answers that came with the first request."""
        self._mailbox, self._caller, self._reply, self._given, self._call = mailbox, caller, reply, given, call
        self._next: asyncio.Future[Json] | None = None
        """Set while no request is open. It gives the next one's answers."""
        self._ticket: contextlib.ExitStack | None = None

    @property
    def listener(self) -> Listener:
        on_progress = None if self._reply.progress_token is None else self._progress
        return Listener(on_progress, self._log if self._reply.log_level else None, self._elicit)

    def _progress(self, progress: Progress) -> None:
        self._reply.progress(progress)

    def _log(self, log: Log) -> None:
        self._reply.log(log)

    async def _elicit(self, question: Elicitation) -> Json:
        if self._next:  # The client is answering a question that the tool has withdrawn.
            await asyncio.shield(self._next)
        answers, self._given = self._given, {}
        while question.key not in answers:
            ticket = new_ticket()
            self._next = arrival = asyncio.get_running_loop().create_future()
            self._ticket = contextlib.ExitStack()
            self._ticket.enter_context(self._mailbox.listening(_round_of(ticket, self._caller), self._arrive))
            asked = {question.key: elicitation_request(question.message, question.schema)}
            result = {"resultType": "input_required", "inputRequests": asked, "requestState": ticket}
            await asyncio.shield(self._reply.finish({"result": result}))
            answers = await asyncio.shield(arrival)
        return checked_answer(answers[question.key])

    def _arrive(self, request: Json) -> None:
        assert self._next and self._ticket
        self._ticket.close()
        self._reply = _RemoteReply(self._mailbox, request, self._call)
        self._next.set_result(request["answers"])
        self._next = None

    async def finish(self, outcome: Json) -> None:
        if self._next:
            await asyncio.wait([self._next], timeout=_COLLECT_SECONDS)
        await self._reply.finish(outcome)

    def close(self) -> None:
        if self._ticket:
            self._ticket.close()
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
