"""The agent's turns. A message starts one, and so does the user's answer or an approver's decision."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

import sessions
from agentscope.agent import Agent
from agentscope.event import ConfirmResult, ModelCallStartEvent, UserConfirmResultEvent, UserInterruptEvent
from agentscope.message import UserMsg
from agentscope.state import AgentState
from redis.asyncio import Redis
from redis.exceptions import RedisError
from sessions import Busy, Session
from views import notes, view

from toolcrib import Caller, Toolbox
from toolcrib.integrations.agentscope import ToolcribMiddleware, pending

NAME, PROMPT = "assistant", "You help a shop's customers with their orders. Be brief."
Inputs = Callable[[AgentState], Awaitable[list]]
"""Says what to give the agent, once the turn has the state. It may raise Refused."""


class Refused(Exception):
    """The conversation cannot take this just now. The text is for the user."""


def caller_of(session: str) -> Caller:
    return Caller(user="guest", session=session)  # A real service takes the user from its login.


def _answers(state: AgentState, confirmed: dict[str, bool]) -> list:
    calls = [call for call in state.get_awaiting_tool_calls(NAME) if call.id in confirmed]
    results = [ConfirmResult(confirmed=confirmed[call.id], tool_call=call) for call in calls]
    return [UserConfirmResultEvent(reply_id=state.reply_id, confirm_results=results)] if results else []


class Turns:
    """Runs each turn as a task of its own, which goes on to the end or the next pause even if the browser leaves."""

    def __init__(self, box: Toolbox, redis: Redis, model) -> None:
        self._box, self._redis, self._model = box, redis, model
        self._running: set[asyncio.Task] = set()

    def session(self, name: str) -> Session:
        return Session(self._redis, self._box.namespace, name)

    async def message(self, session: str, text: str) -> None:
        async def inputs(state: AgentState) -> list:
            for about in pending(state).values():  # Asking for news must not undo what an approver is deciding.
                standing = await self._box.decided(about["approval"], caller_of(session), wait=0)
                if about["by"] == "Approver" or standing.phase == "Approved":
                    raise Refused("Your request is with an approver. To write something else first, cancel it.")
            await self._box.cancel_pending(caller_of(session))
            return [UserInterruptEvent(reply_id=state.reply_id), UserMsg("user", text)]  # The first ends any pause.

        await self._start(session, inputs)

    async def answer(self, session: str, call: str, confirmed: bool) -> None:
        async def inputs(state: AgentState) -> list:
            if not (answers := _answers(state, {call: confirmed})):
                raise Refused("That call is no longer waiting.")
            return answers

        await self._start(session, inputs)

    async def follow_approvals(self) -> None:
        """Every replica waits for every paused conversation, so it goes on even if the one that paused it has gone."""
        waits: dict[tuple[str, str], asyncio.Task] = {}
        async with asyncio.TaskGroup() as group:
            while not asyncio.current_task().cancelling():  # A Redis command can swallow the CancelledError.
                with contextlib.suppress(RedisError):
                    paused = await sessions.paused(self._redis, self._box.namespace)
                    for ended in [key for key, wait in waits.items() if key not in paused or wait.done()]:
                        waits.pop(ended).cancel()
                    for key in paused - waits.keys():
                        waits[key] = group.create_task(self._continue(*key))
                await asyncio.sleep(1)

    async def _continue(self, session: str, approval: str) -> None:
        """Of the replicas that wake, the first to get the lock resumes the call. The others find nothing to do."""

        async def inputs(state: AgentState) -> list:
            decided = {}
            for call, about in pending(state).items():
                standing = await self._box.decided(about["approval"], caller_of(session), wait=0)
                if standing.phase != "Pending":
                    notes(state)["answers"][call] = standing.answers
                    decided[call] = True  # This only resumes the call. The approval says whether it runs.
            return _answers(state, decided)

        try:
            await self._box.decided(approval, caller_of(session))
            await self._start(session, inputs)
        except Busy:
            pass  # If the call is still paused after that turn, `follow_approvals` comes back to it.
        except Exception:
            logging.exception("cannot continue after %s", approval)

    async def _start(self, session: str, inputs: Inputs) -> None:
        """Returns once the turn has been accepted, or raises what kept it from starting."""
        accepted = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(self._turn(self.session(session), inputs, accepted))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        if refusal := await asyncio.shield(accepted):
            raise refusal

    async def _turn(self, session: Session, inputs: Inputs, accepted: asyncio.Future) -> None:
        """Puts in `accepted` what kept the turn from starting, or None."""
        refusal = None
        try:
            async with session.turn() as state:
                try:
                    if given := await inputs(state):
                        notes(state)["fault"] = ""
                        await session.show(view(state, busy=True))
                except (Refused, RedisError) as error:  # Raised through the turn, it would be wrapped in a group.
                    given, refusal = [], error
                if given:
                    accepted.set_result(None)
                    notes(state)["fault"] = await self._reply(session, state, given)
        except Exception as error:
            refusal = error
            if accepted.done():
                logging.exception("the turn was not saved")
        if not accepted.done():
            accepted.set_result(refusal)

    async def _reply(self, session: Session, state: AgentState, inputs: list) -> str:
        """Returns what went wrong, for the user. It never raises, because what has run so far must be saved."""
        middleware = ToolcribMiddleware(self._box, caller_of(state.session_id))
        agent = Agent(NAME, PROMPT, self._model, state=state, middlewares=[middleware])
        try:
            with contextlib.suppress(asyncio.CancelledError):
                for given in inputs:
                    async for event in agent.reply_stream(given):
                        if isinstance(event, ModelCallStartEvent):
                            await session.show(view(state, busy=True))
        except Exception:
            logging.exception("the turn failed")
            return "The assistant could not answer. Please try again."
        return "The assistant was interrupted. Please try again." if asyncio.current_task().cancelling() else ""

    async def drain(self, seconds: float) -> None:
        """Lets the turns finish, and interrupts those that take too long. Each saves its state and frees its lock."""
        if self._running:
            _, late = await asyncio.wait(self._running, timeout=seconds)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)
