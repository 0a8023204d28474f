"""Pydantic AI: `Agent(..., toolsets=[toolset(box, caller)])`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, Unpack

from pydantic_ai import ApprovalRequired, BinaryContent, RunContext, Tool, ToolDefinition, ToolReturn
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import FileUrl, ModelMessage, ModelResponse, ToolCallPart, ToolReturnPart
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

from toolcrib.core import jsontext, media
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Result
from toolcrib.integrations import returns, shared
from toolcrib.integrations.returns import Part, Returned
from toolcrib.integrations.shared import Bridge, CallerSource, Narrowing
from toolcrib.policy.redaction.redactor import Redactor
from toolcrib.toolbox.toolbox import Toolbox

Context = RunContext[Any]
_PAUSED = "toolcrib"
"""The key, in a response's metadata, of its paused calls by id. It travels with the message history."""
_OUTCOMES: dict[str, Literal["success", "denied"]] = {"ok": "success", "denied": "denied"}


def toolset(box: Toolbox, caller: CallerSource[Context] = None, **narrowing: Unpack[Narrowing]) -> AbstractToolset[Any]:
    """The tools that the caller may use, listed anew at each step. A pending call is deferred for approval."""
    return _Toolset(Bridge(box, caller, **narrowing))


def register(box: Toolbox, tool: Tool[Any] | Callable[..., Any], name: str | None = None) -> None:
    """Like `box.register`, for a `Tool` or a function whose first parameter may be the RunContext."""
    tool = tool if isinstance(tool, Tool) else Tool(tool)
    guards = {guard: getattr(tool, guard) for guard in ("requires_approval", "prepare", "args_validator")}
    shared.refuse_guards(tool.name, **guards)
    box.register(shared.adapted(tool.function, _for_toolcrib, takes_context=tool.takes_ctx), name or tool.name)


def _for_toolcrib(value: Any) -> Any:
    """A ToolReturn's metadata is not for the model, and files are not JSON. Any other value is left as it is."""
    shown, more = (value.return_value, value.content) if isinstance(value, ToolReturn) else (value, None)
    if more or any(isinstance(item, BinaryContent | FileUrl) for item in _items(shown)):
        return returns.keep_parts(value, [_part(item) for item in (*_items(shown), *_items(more or []))])
    return value if shown is value else returns.keep(Returned(value, None), shown)


def _items(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _part(item: Any) -> Part:
    if isinstance(item, BinaryContent):
        return media.File(item.media_type, item.data)
    return item.url if isinstance(item, FileUrl) else jsontext.as_text(item)


def _redacted(returned: Returned, redactor: Redactor) -> Returned:
    """Without its text, the original never stands in for the result. Only a ToolReturn's metadata is then used."""
    value = returned.value
    if isinstance(value, ToolReturn):
        value = dataclasses.replace(value, metadata=returns.for_host(value.metadata, redactor))
    return Returned(value, None)


def _for_agent(result: Result, returned: Returned | None) -> Any:
    if returned and returned.text == result.text:  # Toolcrib has changed nothing.
        return returned.value
    # Pydantic AI itself names, in text, a file that the model's profile does not take.
    text, files = media.for_model(result, media.KNOWN)
    shown = [text, *(BinaryContent(file.data, media_type=file.media_type) for file in files)] if files else text
    if returned and isinstance(returned.value, ToolReturn):
        return dataclasses.replace(returned.value, return_value=shown, content=None)
    return shown


class _Unchecked:
    """Leaves validation to Toolcrib, which repairs what it can."""

    def validate_json(self, input: str | bytes | bytearray, **_: Any) -> Json:
        return shared.as_object(input if isinstance(input, str) else bytes(input))

    def validate_python(self, input: Any, **_: Any) -> Any:
        return input


class _Toolset(AbstractToolset[Any]):
    """A Toolbox as a Pydantic AI toolset. A run's paused calls are kept in its messages, and not here."""

    def __init__(self, bridge: Bridge[Context]) -> None:
        self._bridge = bridge

    @property
    def id(self) -> str:
        return "toolcrib"

    def _tool(self, name: str, **definition: Any) -> ToolsetTool[Any]:
        described = ToolDefinition(name=name, strict=False, **definition)
        return ToolsetTool(toolset=self, tool_def=described, max_retries=0, args_validator=_Unchecked())

    async def get_tools(self, ctx: Context) -> dict[str, ToolsetTool[Any]]:
        tools = {}
        for entry in self._bridge.tools(ctx):
            name, schema = entry["name"], entry["parameters"]
            tools[name] = self._tool(name, description=entry["description"], parameters_json_schema=schema)
        response, outcomes = _last_turn(ctx.messages)
        for call_id, paused in _paused(response).items():
            if call_id not in outcomes:  # It is being resumed, and needs its answer even if its tool is gone.
                tools.setdefault(paused["name"], self._tool(paused["name"]))
            else:
                await self._settle(ctx, paused["approval"], outcomes[call_id])
        return tools

    async def _settle(self, ctx: Context, approval: str, part: ToolReturnPart) -> None:
        """Pydantic AI answers a rejected or abandoned call without its toolset, and takes it that it never ran."""
        settle = {"denied": self._bridge.decline, "interrupted": self._bridge.earlier_outcome}.get(part.outcome)
        if settle and (result := await settle(ctx, approval)):
            part.content, part.outcome = result.text, _OUTCOMES.get(result.status, "failed")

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
            running = self._bridge.answer(ctx, paused["approval"], arguments, approve=True)
        else:
            running = self._bridge.call(ctx, name, arguments)
        result, returned = await returns.with_original(running, Returned, _redacted)
        if result.status == "pending":
            if response:
                every = _paused(response) | {ctx.tool_call_id: {"name": name, "approval": result.approval}}
                response.metadata = (response.metadata or {}) | {_PAUSED: every}
            raise ApprovalRequired(shared.request(result))
        if result.status != "ok":
            raise ToolFailed(result.text)
        return _for_agent(result, returned)


def _last_turn(messages: list[ModelMessage]) -> tuple[ModelResponse | None, dict[str, ToolReturnPart]]:
    """The model's last response, and the outcomes of its calls so far."""
    outcomes: dict[str, ToolReturnPart] = {}
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            return message, outcomes
        outcomes |= {part.tool_call_id: part for part in message.parts if isinstance(part, ToolReturnPart)}
    return None, outcomes


def _paused(response: ModelResponse | None) -> dict[str | None, Json]:
    return dict((response.metadata or {}).get(_PAUSED, {})) if response else {}
