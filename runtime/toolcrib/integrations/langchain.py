"""LangChain and LangGraph: `create_agent(..., middleware=[ToolcribMiddleware(box, caller)])`."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Container, Iterator
from typing import Any, Unpack, cast

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, hook_config
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.func import task
from langgraph.prebuilt import ToolRuntime
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt
from pydantic_core import from_json, to_json

from toolcrib.core import media
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Result
from toolcrib.integrations import returns, shared
from toolcrib.integrations.langchain_tools import DIRECT, Output, ToolOutput, messages_in, register
from toolcrib.integrations.shared import Bridge, CallerSource, Narrowing
from toolcrib.toolbox.toolbox import Toolbox

__all__ = ["ToolcribMiddleware", "register"]
_PAUSED = "toolcrib"
_DECISIONS = ["approve", "reject"]
_NEEDS = {"image": ("image_inputs", "image_tool_message"), "file": ("pdf_inputs", "pdf_tool_message")}
"""The fields of a model's profile that say whether it takes each type of block from a tool."""


class ToolcribMiddleware(AgentMiddleware[Any, Any]):
    """Gives the model the caller's tools at each turn, and interrupts the graph for pending calls.

    A node is run again from its start on resume. So the tool node only records a pending call, in its ToolMessage,
    and the interrupt is in a node of its own, which then replaces that message.
    """

    def __init__(self, box: Toolbox, caller: CallerSource[Any] = None, **narrowing: Unpack[Narrowing]) -> None:
        self._bridge = Bridge(box, caller, **narrowing)

    def definitions(self, runtime: Runtime[Any]) -> list[Json]:
        """For `bind_tools`. They are copies, since some models edit a schema in place."""
        return cast(list[Json], from_json(to_json(self._bridge.functions(runtime))))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        own = {tool.name for tool in request.tools if isinstance(tool, BaseTool)}
        ours = [tool for tool in self.definitions(request.runtime) if tool["function"]["name"] not in own]
        profile = getattr(request.model, "profile", None) or {}
        if refused := {kind for kind, needs in _NEEDS.items() if any(profile.get(need) is False for need in needs)}:
            request = request.override(messages=[_readable(message, refused, own) for message in request.messages])
        response = await handler(request.override(tools=[*request.tools, *ours]))
        for message in response.result:
            if isinstance(message, AIMessage):
                self.recover(message, own)
        return response

    def recover(self, message: AIMessage, own: Container[str | None] = ()) -> AIMessage:
        """Takes back the calls to Tools that LangChain set aside as unreadable, unless `own` has the name too."""
        for call in list(message.invalid_tool_calls):
            if call["id"] and call["name"] and call["name"] not in own and self._bridge.knows(call["name"]):
                message.invalid_tool_calls.remove(call)
                arguments = shared.as_object(call["args"] or "")
                message.tool_calls.append(ToolCall(type="tool_call", name=call["name"], args=arguments, id=call["id"]))
        return message

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Output]]
    ) -> Output:
        if request.tool is not None:
            return await handler(request)
        call = request.tool_call
        running = self._bridge.call(request.runtime, call["name"], shared.as_written(call["args"]))
        outputs = await _outputs(call, running)
        return outputs[0] if len(outputs) == 1 else cast(Output, outputs)  # A ToolNode also takes a list.

    @hook_config(can_jump_to=["end"])
    async def abefore_model(self, state: Any, runtime: Runtime[Any]) -> Any:
        """Interrupts as HumanInTheLoopMiddleware does, until no call of the last turn is pending."""

        def context_of(call_id: str | None) -> ToolRuntime[Any, Any]:
            return ToolRuntime(state, runtime.context, get_config(), runtime.stream_writer, call_id, runtime.store)

        async def answer(call: ToolCall, paused: ToolMessage, decision: Json) -> Result:
            approval, approve = paused.response_metadata[_PAUSED]["approval"], decision["type"] == "approve"
            arguments = shared.as_written(call["args"])
            result = await self._bridge.answer(context_of(call["id"]), approval, arguments, approve=approve)
            if not approve and decision.get("message"):
                result.text += f" The user said: {decision['message']}"
            return result

        @task  # Its result is checkpointed, so a later interrupt does not repeat it.
        async def toolcrib_answer(call: ToolCall, paused: ToolMessage, decision: Json) -> Json:
            outputs = await _outputs(call, answer(call, paused, decision), paused.id)
            messages = [each for each in outputs if isinstance(each, ToolMessage)]
            commands = [each for each in outputs if isinstance(each, Command)]
            return {"messages": messages} | ({"commands": commands} if commands else {})

        pending, settled, commands = _pending(state), {}, []
        for old in _left_behind(state, pending):
            settled[old.id] = await self._close(context_of(old.tool_call_id), old)
        while pending:
            answers = [toolcrib_answer(*each, said) for each, said in zip(pending, _ask(pending), strict=True)]
            asked, pending = pending, []
            for (call, paused), answered in zip(asked, await asyncio.gather(*answers), strict=True):
                commands += answered.get("commands", ())
                settled.pop(paused.id, None)
                for message in answered["messages"]:
                    settled[paused.id] = message
                    if _PAUSED in message.response_metadata:
                        pending.append((call, message))
        update: Json = {"messages": list(settled.values())} if settled else {}
        latest = settled | {message.id: message for command in commands for message in messages_in(command)}
        results = [latest.get(message.id, message) for message in _last_results(state)]
        if results and all(DIRECT in message.response_metadata for message in results):
            update["jump_to"] = "end"
        return [Command(update=update), *commands] if commands else update or None

    async def _close(self, context: ToolRuntime[Any, Any], paused: ToolMessage) -> ToolMessage:
        """Ends a pause that the user left by writing a new message. If its call did run, the message now says so."""
        if result := await self._bridge.earlier_outcome(context, paused.response_metadata[_PAUSED]["approval"]):
            return _message(paused.name, paused.tool_call_id, result, paused.id)
        return paused.model_copy(update={"response_metadata": {}})


async def _outputs(call: ToolCall, running: Awaitable[Result], replaces: str | None = None) -> list[Output]:
    """The call's ToolMessage, with all else that a registered tool returned."""
    result, returned = await returns.with_original(running, ToolOutput, ToolOutput.redacted)
    message = _message(call["name"], call["id"], result, replaces)
    return returned.around(message, result) if returned else [message]


def _ask(pending: list[tuple[ToolCall, ToolMessage]]) -> list[Json]:
    """The user's decision on each call."""
    actions = []
    for call, message in pending:
        asked = message.response_metadata[_PAUSED]
        about = {"id": call["id"], "name": call["name"], "args": asked["arguments"], "description": asked["why"]}
        actions.append(about | {field: asked[field] for field in ("approval", "by", "expiresAt")})
    reviews = [{"action_name": action["name"], "allowed_decisions": _DECISIONS} for action in actions]
    question: Json = {"action_requests": actions, "review_configs": reviews}
    while True:
        match interrupt(question):
            case {"decisions": [*decisions]} if len(decisions) == len(actions) and all(
                isinstance(each, dict) and each.get("type") in _DECISIONS for each in decisions
            ):
                return decisions
        # LangGraph keeps a resume value even if the node then fails, so a faulty one is asked for again.
        error = f'resume with {{"decisions": [...]}}: {len(actions)} of {{"type": "approve" or "reject"}}'
        question = question | {"error": error}


def _pending(state: Any) -> list[tuple[ToolCall, ToolMessage]]:
    """The pending calls that the conversation ends with. A new message from the user leaves them behind."""
    paused: dict[str | None, ToolMessage] = {}
    for message in reversed(state["messages"]):
        if not isinstance(message, ToolMessage):
            calls = message.tool_calls if isinstance(message, AIMessage) else []
            return [(call, paused[call["id"]]) for call in calls if call["id"] in paused]
        if _PAUSED in message.response_metadata:
            paused[message.tool_call_id] = message
    return []


def _last_results(state: Any) -> Iterator[ToolMessage]:
    return itertools.takewhile(lambda message: isinstance(message, ToolMessage), reversed(state["messages"]))


def _left_behind(state: Any, pending: list[tuple[ToolCall, ToolMessage]]) -> list[ToolMessage]:
    current = {id(message) for _, message in pending}
    paused = (each for each in state["messages"] if isinstance(each, ToolMessage) and _PAUSED in each.response_metadata)
    return [message for message in paused if id(message) not in current]


def _message(name: str | None, call_id: str | None, result: Result, replaces: str | None = None) -> ToolMessage:
    text, files = media.for_model(result, media.IMAGES_AND_PDF)
    return ToolMessage(
        [{"type": "text", "text": text}, *map(_block, files)] if files else text,
        id=replaces,
        name=name,
        tool_call_id=call_id,
        status="success" if result.status in ("ok", "pending") else "error",
        response_metadata={_PAUSED: shared.request(result)} if result.status == "pending" else {},
    )


def _block(file: media.File) -> Json:
    block = {"type": "image", "base64": file.base64, "mime_type": file.media_type}
    return block | {"type": "file", "extras": {"filename": f"{file.name}.pdf"}} if file.format == "pdf" else block


def _readable(message: Any, refused: set[str], own: Container[str | None]) -> Any:
    """A Tool's message, with a line of text for each block of a type that the model refuses."""
    if not isinstance(message, ToolMessage) or message.name in own or isinstance(message.content, str):
        return message
    content = [
        {"type": "text", "text": media.left_out(block.get("mime_type"))}
        if isinstance(block, dict) and block.get("type") in refused
        else block
        for block in message.content
    ]
    return message.model_copy(update={"content": content})
