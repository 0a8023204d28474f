"""AgentScope: `Agent(..., middlewares=[ToolcribMiddleware(box, caller)])`."""

import fnmatch
import functools
import inspect
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any, Unpack, cast

from agentscope.agent import Agent
from agentscope.event import (
    RequireUserConfirmEvent,
    ToolResultEndEvent,
    ToolResultStartEvent,
    ToolResultTextDeltaEvent,
    UserConfirmResultEvent,
)
from agentscope.exception import ToolNotFoundError
from agentscope.message import Base64Source, DataBlock, TextBlock, ToolCallBlock, ToolResultState
from agentscope.middleware import MiddlewareBase
from agentscope.permission import PermissionBehavior, PermissionContext, PermissionDecision, PermissionMode
from agentscope.state import AgentState
from agentscope.tool import FunctionTool, ToolBase, ToolChunk, Toolkit, ToolResponse

from toolcrib.core import jsontext, media
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, Result, denied
from toolcrib.integrations import returns
from toolcrib.integrations.returns import Part
from toolcrib.integrations.shared import Bridge, CallerSource, Narrowing, has_started, request, run_context
from toolcrib.policy.redaction.redactor import Redactor
from toolcrib.schemas.arguments import read
from toolcrib.toolbox.toolbox import Toolbox

__all__ = ["ToolcribMiddleware", "pending", "register"]
log = logging.getLogger("toolcrib")
Stream = AsyncGenerator[Any, None]
_STATES = {"ok": ToolResultState.SUCCESS, "denied": ToolResultState.DENIED}


def pending(state: AgentState) -> dict[str, Json]:
    """What to show the user for each paused call, by the call's id. It is saved with the state."""
    return cast(dict[str, Json], state.middle_context.setdefault("toolcrib", {}))


class ToolcribMiddleware(MiddlewareBase):
    """Adds a Toolbox's tools to an agent's own. `caller` may be a function of the agent. Agents can share one."""

    def __init__(self, box: Toolbox, caller: CallerSource[Agent] = None, **narrowing: Unpack[Narrowing]) -> None:
        self._bridge = Bridge(box, caller, **narrowing)

    async def on_reply(self, agent: Agent, input_kwargs: Json, next_handler: Callable[..., Stream]) -> Stream:
        # The Toolkit may be shared with agents that serve other callers, so nothing is added to it.
        reply = _Reply(self._bridge, agent, input_kwargs["inputs"])
        agent.toolkit = cast(Toolkit, reply)
        try:
            async for event in next_handler():
                for shown in await reply.follow(event):
                    yield shown
        finally:
            if agent.toolkit is cast(Toolkit, reply):  # An abandoned stream may be closed during the next reply.
                agent.toolkit = reply.own

    async def on_check_permission(
        self, agent: Agent, input_kwargs: Json, next_handler: Callable[..., Awaitable[PermissionDecision]]
    ) -> PermissionDecision:
        reply, id = cast(_Reply, agent.toolkit), input_kwargs["tool_call"].id
        reply.restore_inputs()
        if id in pending(agent.state) and id not in reply.confirmed:
            return PermissionDecision(PermissionBehavior.ASK, pending(agent.state)[id]["why"], bypass_immune=True)
        return await next_handler()


class _PlaceholderTool(ToolBase):
    """What AgentScope checks a call against. It lets everything through, for Toolcrib to judge."""

    is_concurrency_safe, is_read_only = True, False

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.description, self.input_schema = name, "", {}

    async def check_permissions(self, tool_input: Json, context: PermissionContext) -> PermissionDecision:
        return PermissionDecision(PermissionBehavior.ALLOW, "Toolcrib decides.")


class _Reply:
    """The agent's Toolkit for the length of one reply: its own, with the Toolbox behind it."""

    def __init__(self, bridge: Bridge[Agent], agent: Agent, inputs: Any) -> None:
        self.own: Toolkit = agent.toolkit.own if isinstance(agent.toolkit, _Reply) else agent.toolkit
        self._bridge, self._agent = bridge, agent
        self._ours: set[str] = set()
        self._starts: dict[str, ToolResultStartEvent] = {}
        self._too_late: dict[str, Result] = {}
        """The outcomes of paused calls that AgentScope is ending as denied or interrupted, though they may have run."""
        self._written: list[tuple[ToolCallBlock, str]] = []
        asked = {call.id: (call.name, call.input) for call in agent.state.get_awaiting_tool_calls(agent.name)}
        answers = inputs.confirm_results if isinstance(inputs, UserConfirmResultEvent) else []
        latest = {answer.tool_call.id: answer for answer in answers}
        self.confirmed = {
            id: asked.get(id) == (answer.tool_call.name, answer.tool_call.input)
            for id, answer in latest.items()
            if answer.confirmed and id in pending(agent.state)
        }
        """The paused calls that the user has just confirmed, and whether each came back unchanged."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.own, name)

    async def get_tool_schemas(self, groups: list[str] | None = None) -> list[Json]:
        schemas = await self.own.get_tool_schemas(groups)
        every = [group.name for group in self.own.tool_groups]
        owned = await self.own.get_tool_schemas(every) if len(every) > 1 else schemas
        taken = {schema["function"]["name"] for schema in owned}
        for schema in self._bridge.functions(self._agent):
            if (name := schema["function"]["name"]) in taken:
                _warn_of_clash(name)
            else:
                schemas.append(schema)
        return schemas

    async def check_tool_available(self, tool_name: str, activated_groups: list[str]) -> ToolBase:
        self._ours.discard(tool_name)
        try:
            return await self.own.check_tool_available(tool_name, activated_groups)
        except ToolNotFoundError:
            self._ours.add(tool_name)
        # AgentScope parses the input next, and answers by itself if it cannot. So until the permission check,
        # it is shown what Toolcrib reads there.
        self.restore_inputs()
        for call in self._agent.state.get_unfinished_tool_calls(self._agent.name):
            if call.name == tool_name:
                self._written.append((call, call.input))
                try:
                    call.input = jsontext.dump(read(call.input))
                except Halt:
                    call.input = "{}"
        return _PlaceholderTool(tool_name)

    def restore_inputs(self) -> None:
        while self._written:
            call, written = self._written.pop()
            call.input = written

    async def call_tool(self, tool_call: ToolCallBlock, state: AgentState) -> Stream:
        if tool_call.name not in self._ours:
            async for chunk in self.own.call_tool(tool_call, state):
                yield chunk
            return
        overruled = tool_call.id in pending(state) and tool_call.id not in self.confirmed  # By another middleware.
        result, original = await returns.with_original(self._result(tool_call), ToolResponse, _redacted)
        if result.status == "pending" and not overruled and state.permission_context.mode != PermissionMode.DONT_ASK:
            # The agent tries again a call that has no result, and its permission check then makes the pause.
            pending(state)[tool_call.id] = request(result)
            return
        pending(state).pop(tool_call.id, None)
        chunk = self._chunk(result)
        if original:
            chunk.metadata = original.metadata | chunk.metadata
        yield chunk
        yield ToolResponse(id=tool_call.id).append_chunk(chunk)

    def _chunk(self, result: Result) -> ToolChunk:
        # A formatter writes any file that it does not take to a temporary file, which nothing deletes.
        formatter = getattr(self._agent.model, "formatter", None)
        patterns = formatter.supported_input_media_types if formatter else media.IMAGES
        accepted = [kind for each in patterns for kind in fnmatch.filter(media.KNOWN, each)] if result.content else ()
        text, files = media.for_model(result, accepted)
        content: list[TextBlock | DataBlock] = [TextBlock(text=text)]
        content += [DataBlock(source=Base64Source(media_type=file.media_type, data=file.base64)) for file in files]
        about = {"toolcrib": {"status": result.status, "reason": result.reason}}
        return ToolChunk(content=content, state=_STATES.get(result.status, ToolResultState.ERROR), metadata=about)

    async def _result(self, call: ToolCallBlock) -> Result:
        self.restore_inputs()
        unchanged = self.confirmed.pop(call.id, None)
        if unchanged:
            approval = pending(self._agent.state)[call.id]["approval"]
            return await self._bridge.answer(self._agent, approval, call.input, approve=True)
        # A call that was edited in its pause is a new one, unless the old one has run.
        if unchanged is False and (result := await self._reject(call.id)) and has_started(result):
            result.text += " It had its original arguments: the edited call did not run."
            return result
        return await self._bridge.call(self._agent, call.name, call.input)

    async def _reject(self, id: str) -> Result | None:
        paused = pending(self._agent.state).pop(id, None)
        return await self._bridge.decline(self._agent, paused["approval"]) if paused else None

    async def _corrected(self, event: ToolResultTextDeltaEvent | ToolResultEndEvent) -> Any:
        """A result for a call that is still paused is AgentScope's own: the call was rejected or interrupted."""
        id = event.tool_call_id
        if result := await self._reject(id):
            self._too_late[id] = result
        if not (result := self._too_late.get(id)):
            return event
        if isinstance(event, ToolResultTextDeltaEvent):
            return event.model_copy(update={"delta": result.text})
        chunk = self._chunk(result)
        return event.model_copy(update={"state": chunk.state, "metadata": chunk.metadata})

    def _correct_history(self) -> None:
        """AgentScope saves a rejection before its events and an interruption after them, so this follows each event."""
        for block in self._agent.state.context[-1].get_content_blocks("tool_result"):
            if result := self._too_late.get(block.id):
                chunk = self._chunk(result)
                block.output, block.state, block.metadata = chunk.content, chunk.state, chunk.metadata

    async def follow(self, event: Any) -> list[Any]:
        """The events to pass on for this one. A result's start is held back until it is known not to be a pause."""
        self.restore_inputs()
        if isinstance(event, ToolResultStartEvent) and event.tool_call_name in self._ours:
            self._starts[event.tool_call_id] = event
            return []
        if isinstance(event, RequireUserConfirmEvent):
            paused = pending(self._agent.state)
            event.metadata |= {call.id: paused[call.id] for call in event.tool_calls if call.id in paused}
        if isinstance(event, ToolResultTextDeltaEvent | ToolResultEndEvent):
            event = await self._corrected(event)
        if self._too_late:
            self._correct_history()
        start = self._starts.pop(getattr(event, "tool_call_id", ""), None)
        return [start, event] if start else [event]


@functools.lru_cache(maxsize=1024)
def _warn_of_clash(name: str) -> None:
    log.warning('the agent has its own tool "%s", so the Tool of that name is not offered: remove one of them', name)


def register(box: Toolbox, tool: ToolBase | Callable[..., Any], name: str | None = None) -> None:
    """`box.register` for what was written for AgentScope: a function, a generator or a tool object."""
    if isinstance(tool, ToolBase):
        name, takes_state = name or tool.name, tool.is_state_injected
    else:
        name, takes_state = name or tool.__name__, "_agent_state" in inspect.signature(tool).parameters

    async def run(**arguments: Any) -> Any:
        if isinstance(tool, ToolBase):
            decision = await tool.check_permissions(arguments, PermissionContext())
            if decision.behavior == PermissionBehavior.DENY or decision.bypass_immune:
                raise denied(Reason.TOOL_REFUSED, decision.message)
        value = tool(**arguments | ({"_agent_state": run_context().state} if takes_state else {}))
        value = await value if inspect.isawaitable(value) else value
        if isinstance(value, Generator | AsyncGenerator):
            stream = await FunctionTool(lambda: cast(Stream, value), name, name, {"type": "object"}).call()
            return _for_toolcrib([chunk async for chunk in cast(Stream, stream)])
        return _for_toolcrib([value]) if isinstance(value, ToolChunk | ToolResponse) else value

    box.register(run, name)


def _for_toolcrib(chunks: list[Any]) -> Any:
    response = functools.reduce(ToolResponse.append_chunk, chunks, ToolResponse())
    parts = [_part(block) for block in response.content]
    if response.state != ToolResultState.SUCCESS:
        raise returns.keep(response, returns.failure(returns.text_of(parts)))
    return returns.keep(response, returns.content(parts))


def _redacted(response: ToolResponse, redactor: Redactor) -> ToolResponse:
    """Only its metadata is passed on."""
    return ToolResponse(metadata=returns.metadata(response.metadata, redactor))


def _part(block: TextBlock | DataBlock) -> Part:
    if isinstance(block, TextBlock):
        return block.text
    if isinstance(block.source, Base64Source):
        return returns.file(block.source.media_type, block.source.data)
    return returns.linked(str(block.source.url))
