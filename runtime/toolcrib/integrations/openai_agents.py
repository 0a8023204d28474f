"""The OpenAI Agents SDK: `attach(agent, box, caller)`, and `run_config(box, caller)` for its runs."""

import contextlib
import dataclasses
import functools
import inspect
import json
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, Unpack
from weakref import WeakValueDictionary

from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    Tool,
    ToolApprovalItem,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
)
from agents.function_schema import function_schema
from agents.items import ItemHelpers
from agents.run_config import ToolErrorFormatterArgs
from agents.tool_context import ToolContext
from agents.util._approvals import parse_function_tool_arguments
from openai.types.responses import ResponseFunctionToolCall

from toolcrib.core import jsontext, media
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Result
from toolcrib.integrations import returns, shared
from toolcrib.integrations.barrier import in_step
from toolcrib.integrations.returns import Part, Returned
from toolcrib.integrations.shared import Bridge, CallerSource, Narrowing
from toolcrib.toolbox.toolbox import Toolbox

Context = RunContextWrapper[Any]
AnAgent = TypeVar("AnAgent", bound=Agent[Any])


def attach(
    agent: AnAgent, box: Toolbox, caller: CallerSource[Context] = None, **narrowing: Unpack[Narrowing]
) -> AnAgent:
    """Gives this agent, and its clones, the caller's tools at each turn. A pending call is an interruption."""
    bridge = _Bridge(box, caller, **narrowing)

    class Attached(type(agent)):  # type: ignore[misc]
        """The agent's own class, with the Toolbox's tools added. `Agent.clone` keeps the class."""

        _toolcrib = bridge

        async def get_all_tools(self, run_context: Context) -> list[Tool]:
            own: list[Tool] = await super().get_all_tools(run_context)
            taken = {tool.name for tool in own}
            return own + [tool for tool in await _Tools(bridge, self).build(run_context) if tool.name not in taken]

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
    takes_context = function_schema(tool, strict_json_schema=False).takes_context
    box.register(shared.adapted(tool, _for_toolcrib, takes_context=takes_context), name)


def request(context: Context, interruption: ToolApprovalItem) -> Json | None:
    """What to show the user, given `result.context_wrapper`. None if the interruption is not Toolcrib's."""
    agent, call_id, fingerprint = interruption.agent, interruption.call_id or "", _fingerprint(interruption.arguments)
    note = _Notes(agent, context).read().get(call_id)
    if note and note.get("fingerprint", fingerprint) == fingerprint:
        return note.get("request")
    bridge: _Bridge | None = getattr(agent, "_toolcrib", None)
    found = bridge and bridge.requests.get((bridge.caller(context), agent.name, call_id, fingerprint))
    return dict(found) if found else None


class _PauseRequest(dict[str, Any]):
    """What to show the user, in a dict that can be referred to weakly."""


class _Bridge(Bridge[Context]):
    """Also lists the requests of this process's paused runs, by caller, agent, call id and arguments.

    An agent that is used as a tool keeps its notes in a context of its own, which the host is never given, so `request`
    looks here. Each entry is held by that context and its copies, and goes when they do.
    """

    def __init__(self, box: Toolbox, caller: CallerSource[Context], **narrowing: Unpack[Narrowing]) -> None:
        super().__init__(box, caller, **narrowing)
        self.requests: WeakValueDictionary[tuple[Caller | None, str, str, str], _PauseRequest] = WeakValueDictionary()

    def list_request(self, agent: Agent[Any], context: Context, call_id: str, note: Json) -> None:
        if "request" in note:
            key = self.caller(context), agent.name, call_id, note.get("fingerprint", "")
            listed = self.requests.setdefault(key, _PauseRequest())
            listed.update(note["request"])
            vars(context).setdefault("_toolcrib_requests", {})[key] = listed


def _fingerprint(arguments: str | Json | None) -> str:
    """Some models number their calls, so two runs of one agent may use the same id."""
    parsed = parse_function_tool_arguments(arguments) if isinstance(arguments, str) else arguments
    return jsontext.digest(arguments if parsed is None else parsed)


class _Notes:
    """What is known of an agent's paused calls, by id. It must survive when the host saves and loads the RunState.

    The only text that a RunState keeps for a tool is a rejection's message, so the notes are stored as the rejection
    of a call that does not exist.
    """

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


class _Tools:
    """The FunctionTools that one agent is given, and what happens when the model calls them."""

    def __init__(self, bridge: _Bridge, agent: Agent[Any]) -> None:
        self._bridge, self._agent = bridge, agent

    async def build(self, context: Context) -> list[FunctionTool]:
        entries = {entry["name"]: entry for entry in self._bridge.tools(context)}
        notes = _Notes(self._agent, context)
        for call_id, note in notes.read().items():
            self._bridge.list_request(self._agent, context, call_id, note)
            # It is being resumed, and needs its answer even if its tool is gone.
            entries.setdefault(note["name"], {"description": "", "parameters": {"type": "object"}})
            if "request" in note and context.is_tool_approved(note["name"], call_id) is False:
                if result := await self._bridge.decline(context, note["request"]["approval"]):
                    # The SDK is about to tell the model that the call was rejected, but it has run.
                    for record in context._approval_records_for_key(note["name"], call_id=call_id):
                        record.rejection_messages[call_id] = result.text
                notes.take(call_id)
        return [self._tool(name, entry["description"], entry["parameters"]) for name, entry in entries.items()]

    def _tool(self, name: str, description: str, parameters: Json) -> FunctionTool:
        needs_approval = functools.partial(self.needs_approval, name)
        return FunctionTool(name, description, parameters, self._invoke, False, needs_approval=needs_approval)

    async def needs_approval(self, name: str, context: Context, arguments: Any, call_id: str) -> bool:
        """Opens an approval if the call needs one, and says whether the call now waits for it.

        Any other call is only checked here. If it ran now, it would get round the SDK's guardrails, which come later.
        """
        bridge, notes = self._bridge, _Notes(self._agent, context)
        if held := notes.read().get(call_id):
            return "request" in held
        async with in_step(context) if bridge.box.catalogue.snapshot.policies.writers else contextlib.nullcontext():
            pauses = await bridge.would_pause(context, name, arguments)
        if not pauses:
            return False
        result = await bridge.call(context, name, arguments)
        pending = result.status == "pending"
        note: Json = {"request": shared.request(result)} if pending else {"text": result.text}
        note |= {"name": name, "fingerprint": _fingerprint(arguments)}
        notes.write(notes.read() | {call_id: note})
        bridge.list_request(self._agent, context, call_id, note)
        return pending

    async def _invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        note = _Notes(self._agent, context).take(context.tool_call_id)
        if note is None:
            return await _output(self._bridge.call(context, context.tool_name, arguments))
        if "request" not in note:
            return note["text"]
        # A tool cannot interrupt the run a second time, so it waits for an approver who has yet to decide.
        approval, wait = note["request"]["approval"], shared.UNTIL_DECIDED
        return await _output(self._bridge.answer(context, approval, arguments, approve=True, wait=wait))


class _Hooks(AgentHooks[Any]):
    """Handles the calls for which the SDK skips `needs_approval`, and passes everything on to the agent's hooks."""

    def __init__(self, bridge: _Bridge, hooks: Any) -> None:
        self._bridge, self._hooks = bridge, hooks
        for name in dir(AgentHooks):
            if name.startswith("on_") and name != "on_llm_end":
                setattr(self, name, getattr(hooks, name))

    async def on_llm_end(self, context: Context, agent: Agent[Any], response: ModelResponse) -> None:
        await self._hooks.on_llm_end(context, agent, response)
        for call in response.output:
            if not isinstance(call, ResponseFunctionToolCall) or call.namespace or not self._bridge.knows(call.name):
                continue
            decided = context.is_tool_approved(call.name, call.call_id)  # From `always_approve` or `always_reject`.
            # The SDK interrupts the run for any arguments that are not a JSON object.
            skipped = decided or (decided is None and parse_function_tool_arguments(call.arguments) is None)
            if not skipped or any(tool.name == call.name for tool in await Agent.get_all_tools(agent, context)):
                continue
            if not await _Tools(self._bridge, agent).needs_approval(call.name, context, call.arguments, call.call_id):
                context.approve_tool(ToolApprovalItem(agent, call))


def _for_toolcrib(value: Any) -> Any:
    """The SDK's ToolOutput objects become text and files. Any other value is left as it is."""
    parts: list[Part] = []
    for item in value if isinstance(value, list | tuple) else [value]:
        output = ItemHelpers._maybe_get_output_as_structured_function_output(item)
        # A dict with other fields, which the SDK would drop, is a record that happens to have a `type`.
        if output is None or (isinstance(item, dict) and item.keys() - output.model_fields_set):
            return value
        match output:
            case ToolOutputText(text=text):
                parts.append(text)
            case ToolOutputImage(image_url=str(url)) | ToolOutputFileContent(file_url=str(url)):
                parts.append(returns.linked(url))
            case ToolOutputFileContent(file_data=str(data)):
                is_url = data.startswith("data:")
                parts.append(returns.linked(data) if is_url else returns.file("application/octet-stream", data))
            case _:
                parts.append(output.model_dump_json(exclude_none=True))
    return returns.keep_parts(value, parts) if parts else value


async def _output(running: Awaitable[Result]) -> Any:
    result, returned = await returns.with_original(running, Returned, lambda *_: None)  # It has no part for the host.
    if returned and returned.text == result.text:  # Toolcrib has changed nothing.
        return returned.value
    text, files = media.for_model(result, media.IMAGES_AND_PDF)
    return [ToolOutputText(text=text), *map(_file, files)] if files else text


def _file(file: media.File) -> ToolOutputImage | ToolOutputFileContent:
    if file.media_type == media.PDF:
        return ToolOutputFileContent(file_data=file.url, filename=f"{file.name}.pdf")
    return ToolOutputImage(image_url=file.url)
