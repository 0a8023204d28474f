"""Pydantic AI: `Agent(..., toolsets=[toolset(box, caller)])`."""

import base64
import inspect
from collections.abc import Callable
from typing import Any, Unpack

from pydantic_ai import ApprovalRequired, BinaryContent, RunContext, Tool, ToolDefinition
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart, ToolReturnPart
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

from toolcrib.core.jsontext import Json
from toolcrib.integrations import shared
from toolcrib.integrations.shared import Bridge, CallerSource, Narrowing
from toolcrib.toolbox import Toolbox

Context = RunContext[Any]
_PAUSED = "toolcrib"
"""The key, in a response's metadata, of its paused calls by id. It travels with the message history."""


def toolset(box: Toolbox, caller: CallerSource[Context] = None, **narrowing: Unpack[Narrowing]) -> AbstractToolset[Any]:
    """The tools that the caller may use, listed anew at each step. A pending call is deferred for approval."""
    return _Toolset(Bridge(box, caller, **narrowing))


def register(box: Toolbox, tool: Tool[Any] | Callable[..., Any], name: str | None = None) -> None:
    """Like `box.register`, for a `Tool` or a function whose first parameter may be the RunContext."""
    tool = tool if isinstance(tool, Tool) else Tool(tool)
    guards = {guard: getattr(tool, guard) for guard in ("requires_approval", "prepare", "args_validator")}
    shared.refuse_guards(tool.name, **guards)
    function: Callable[..., Any] = tool.function
    if tool.takes_ctx:
        function = shared.with_context(function, next(iter(inspect.signature(function).parameters)))
    box.register(function, name or tool.name)


class _Unchecked:
    """Leaves validation to Toolcrib, which repairs what it can."""

    def validate_json(self, input: str | bytes | bytearray, **_: Any) -> Json:
        return shared.as_object(input if isinstance(input, str) else bytes(input))

    def validate_python(self, input: Any, **_: Any) -> Any:
        return input


class _Toolset(AbstractToolset[Any]):
    def __init__(self, bridge: Bridge[Context]) -> None:
        self._bridge = bridge

    @property
    def id(self) -> str:
        return "toolcrib"

    def _tool(self, name: str, **definition: Any) -> ToolsetTool[Any]:
        described = ToolDefinition(name=name, strict=False, **definition)
        return ToolsetTool(toolset=self, tool_def=described, max_retries=0, args_validator=_Unchecked())

    async def get_tools(self, ctx: Context) -> dict[str, ToolsetTool[Any]]:
        tools = {
            each["name"]: self._tool(
                each["name"], description=each["description"], parameters_json_schema=each["parameters"]
            )
            for each in self._bridge.tools(ctx)
        }
        response, outcomes = _last_turn(ctx.messages)
        for call_id, paused in _paused(response).items():
            if call_id not in outcomes:  # It is being resumed, and needs its answer even if its tool is gone.
                tools.setdefault(paused["name"], self._tool(paused["name"]))
            elif outcomes[call_id] == "denied":  # A toolset is not told of a rejection.
                await self._bridge.answer(ctx, paused["approval"], None, approve=False)
        return tools

    async def get_instructions(self, ctx: Context) -> None:
        """Has this step's calls to tools that left the list refused by Toolcrib, and not counted as retries.

        Pydantic AI has no hook for a call that it cannot resolve, and this is a toolset's only one after the listing.
        """
        if not (manager := ctx.tool_manager):
            return
        listed, resolve = manager.tools or {}, manager._resolve_tool

        async def refuse(ctx: Context, /, **_: Any) -> None:
            raise ToolFailed((await self._bridge.refuse(ctx, ctx.tool_name or "")).text)

        def resolve_stale(call: ToolCallPart) -> tuple[str, ToolsetTool[Any]]:
            if call.tool_name in listed or not self._bridge.knows(call.tool_name):
                return resolve(call)
            tool = self._tool(call.tool_name)
            tool.args_validator_func = refuse
            return call.tool_name, tool

        manager._resolve_tool = resolve_stale  # type: ignore[method-assign]

    async def call_tool(self, name: str, tool_args: Json, ctx: Context, tool: ToolsetTool[Any]) -> Any:
        arguments, (response, _) = shared.as_written(tool_args), _last_turn(ctx.messages)
        if ctx.tool_call_approved and (paused := _paused(response).get(ctx.tool_call_id)):
            result = await self._bridge.answer(ctx, paused["approval"], arguments, approve=True)
        else:
            result = await self._bridge.call(ctx, name, arguments)
        if result.status == "pending":
            if response:
                every = _paused(response) | {ctx.tool_call_id: {"name": name, "approval": result.approval}}
                response.metadata = (response.metadata or {}) | {_PAUSED: every}
            raise ApprovalRequired(shared.request(result))
        if result.status != "ok":
            raise ToolFailed(result.text)
        images = [BinaryContent(base64.b64decode(data), media_type=kind) for kind, data in shared.images(result)]
        return [result.text, *images] if images else result.text


def _last_turn(messages: list[ModelMessage]) -> tuple[ModelResponse | None, dict[str, str]]:
    """The model's last response, and the outcomes of its calls so far."""
    outcomes: dict[str, str] = {}
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            return message, outcomes
        outcomes |= {part.tool_call_id: part.outcome for part in message.parts if isinstance(part, ToolReturnPart)}
    return None, outcomes


def _paused(response: ModelResponse | None) -> dict[str | None, Json]:
    return dict((response.metadata or {}).get(_PAUSED, {})) if response else {}
