"""The OpenAI Agents SDK: `attach(agent, box, caller)`, and `run_config(box, caller)` for its runs."""

import dataclasses
import inspect
import json
from collections.abc import Callable
from typing import Any, TypeVar, Unpack

from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    Tool,
    ToolApprovalItem,
    ToolOutputImage,
    ToolOutputText,
)
from agents.function_schema import function_schema
from agents.run_config import ToolErrorFormatterArgs
from agents.tool_context import ToolContext
from agents.util._approvals import parse_function_tool_arguments
from openai.types.responses import ResponseFunctionToolCall

from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt, Result
from toolcrib.integrations import shared
from toolcrib.integrations.shared import Bridge, CallerSource, Narrowing
from toolcrib.toolbox import Toolbox

Context = RunContextWrapper[Any]
AnAgent = TypeVar("AnAgent", bound=Agent[Any])


def attach(
    agent: AnAgent, box: Toolbox, caller: CallerSource[Context] = None, **narrowing: Unpack[Narrowing]
) -> AnAgent:
    """Gives this agent, and its clones, the caller's tools at each turn. A pending call is an interruption."""
    bridge = Bridge(box, caller, **narrowing)

    class Attached(type(agent)):  # type: ignore[misc]
        async def get_all_tools(self, run_context: Context) -> list[Tool]:
            own: list[Tool] = await super().get_all_tools(run_context)
            taken = {tool.name for tool in own}
            return own + [tool for tool in await _Turn(bridge, self, run_context).tools() if tool.name not in taken]

    agent.__class__ = Attached
    agent.hooks = _Hooks(bridge, agent.hooks or AgentHooks())
    return agent


def run_config(box: Toolbox, caller: CallerSource[Context] = None, base: RunConfig | None = None) -> RunConfig:
    """Has Toolcrib answer a call to a tool that is not in the list, on which the SDK would end the run."""
    bridge, given = Bridge(box, caller), base or RunConfig()

    async def explain(error: ToolErrorFormatterArgs[Any]) -> str | None:
        if error.kind == "tool_not_found":
            return (await bridge.refuse(error.run_context, error.tool_name)).text
        text = given.tool_error_formatter(error) if given.tool_error_formatter else None
        return await text if inspect.isawaitable(text) else text

    return dataclasses.replace(given, tool_not_found_behavior="return_error_to_model", tool_error_formatter=explain)


def register(box: Toolbox, tool: FunctionTool | Callable[..., Any], name: str | None = None) -> None:
    """Like `box.register`, for a `@function_tool` or a function whose first parameter may be the run's context."""
    if isinstance(tool, FunctionTool):
        guardrails = tool.tool_input_guardrails or tool.tool_output_guardrails
        switch = tool.is_enabled is not True
        shared.refuse_guards(tool.name, needs_approval=tool.needs_approval, guardrails=guardrails, is_enabled=switch)
        name, tool = name or tool.name, tool.__wrapped__
    if function_schema(tool, strict_json_schema=False).takes_context:
        tool = shared.with_context(tool, next(iter(inspect.signature(tool).parameters)))
    box.register(tool, name)


def request(context: Context, interruption: ToolApprovalItem) -> Json | None:
    """What to show the user, given `result.context_wrapper`. None if the interruption is not Toolcrib's."""
    found: Json | None = _Notes(interruption.agent, context).read().get(interruption.call_id or "", {}).get("request")
    return found


class _Notes:
    """An agent's held calls, by id. The only text that a RunState keeps for a tool is a rejection's message."""

    def __init__(self, agent: Agent[Any], context: Context) -> None:
        self._agent, self._context, self._key = agent, context, f"toolcrib:{agent.name}"

    def read(self) -> dict[str, Json]:
        return dict(json.loads(self._context.get_rejection_message(self._key, self._key) or "{}"))

    def take(self, call_id: str) -> Json | None:
        notes = self.read()
        if note := notes.pop(call_id, None):
            self.write(notes)
        return note

    def write(self, notes: dict[str, Json]) -> None:
        holder = ResponseFunctionToolCall(type="function_call", name=self._key, call_id=self._key, arguments="{}")
        self._context.reject_tool(ToolApprovalItem(self._agent, holder), rejection_message=json.dumps(notes))


class _Turn:
    def __init__(self, bridge: Bridge[Context], agent: Agent[Any], context: Context) -> None:
        self._bridge, self._agent, self._context = bridge, agent, context

    async def tools(self) -> list[FunctionTool]:
        entries = {entry["name"]: entry for entry in self._bridge.tools(self._context)}
        notes = _Notes(self._agent, self._context)
        for call_id, note in notes.read().items():
            # It is being resumed, and needs its answer even if its tool is gone.
            entries.setdefault(note["name"], {"description": "", "parameters": {"type": "object"}})
            if "request" in note and self._context.is_tool_approved(note["name"], call_id) is False:
                await self._bridge.answer(self._context, note["request"]["approval"], None, approve=False)
                notes.take(call_id)
        return [self._tool(name, entry) for name, entry in entries.items()]

    def _tool(self, name: str, entry: Json) -> FunctionTool:
        async def needs_approval(context: Context, arguments: Json, call_id: str) -> bool:
            return await _hold(self._bridge, self._agent, context, name, arguments, call_id)

        return FunctionTool(
            name, entry["description"], entry["parameters"], self._invoke, False, needs_approval=needs_approval
        )

    async def _invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        note = _Notes(self._agent, context).take(context.tool_call_id)
        if note is None:
            return _output(await self._bridge.call(context, context.tool_name, arguments))
        if "request" not in note:
            return note["text"]
        # A tool cannot interrupt the run a second time, so it waits for an approver who has yet to decide.
        approval, wait = note["request"]["approval"], shared.UNTIL_DECIDED
        return _output(await self._bridge.answer(context, approval, arguments, approve=True, wait=wait))


async def _hold(
    bridge: Bridge[Context], agent: Agent[Any], context: Context, name: str, arguments: Any, call_id: str
) -> bool:
    """Opens an approval if the call needs one, and says whether it waits. Other calls run after the SDK's guards."""
    notes = _Notes(agent, context)
    if note := notes.read().get(call_id):
        return "request" in note
    call = bridge.box.begin(name, arguments, bridge.caller(context))
    try:
        await call.admit()
    except Halt:
        return False
    if not call.verdict.need:
        return False
    result = await bridge.call(context, name, arguments)
    pending = result.status == "pending"
    note = {"request": shared.request(result)} if pending else {"text": result.text}
    notes.write(notes.read() | {call_id: note | {"name": name}})
    return pending


class _Hooks(AgentHooks[Any]):
    """Sees to the calls for which the SDK skips `needs_approval`, and passes everything on to the agent's hooks."""

    def __init__(self, bridge: Bridge[Context], hooks: Any) -> None:
        self._bridge, self._hooks = bridge, hooks
        for name in dir(AgentHooks):
            if name.startswith("on_") and name != "on_llm_end":
                setattr(self, name, getattr(hooks, name))

    async def on_llm_end(self, context: Context, agent: Agent[Any], response: ModelResponse) -> None:
        await self._hooks.on_llm_end(context, agent, response)
        for call in response.output:
            if not isinstance(call, ResponseFunctionToolCall) or call.namespace or not self._bridge.knows(call.name):
                continue
            standing = context.is_tool_approved(call.name, call.call_id)  # From `always_approve` or `always_reject`.
            # The SDK interrupts the run for any arguments that are not a JSON object.
            skipped = standing or (standing is None and parse_function_tool_arguments(call.arguments) is None)
            if not skipped or any(tool.name == call.name for tool in await Agent.get_all_tools(agent, context)):
                continue
            if not await _hold(self._bridge, agent, context, call.name, call.arguments, call.call_id):
                context.approve_tool(ToolApprovalItem(agent, call))


def _output(result: Result) -> Any:
    images = [ToolOutputImage(image_url=f"data:{kind};base64,{data}") for kind, data in shared.images(result)]
    return [ToolOutputText(text=result.text), *images] if images else result.text
