"""LangChain and LangGraph: `create_agent(..., middleware=[ToolcribMiddleware(box, caller)])`."""

import asyncio
from collections.abc import Awaitable, Callable, Container
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.func import task
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt
from pydantic_core import from_json, to_json

from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Result
from toolcrib.integrations import shared
from toolcrib.integrations.shared import Bridge, CallerSource, Narrowing
from toolcrib.toolbox import Toolbox

_PAUSED = "toolcrib"
_DECISIONS = ["approve", "reject"]


class ToolcribMiddleware(AgentMiddleware[Any, Any]):
    """Gives the model the caller's tools at each turn, and interrupts the graph for pending calls.

    A node is run again from its start on resume. So the tool node only records a pending call, in its ToolMessage,
    and the interrupt is in a node of its own, which then replaces that message.
    """

    def __init__(self, box: Toolbox, caller: CallerSource[Any] = None, **narrowing: Unpack[Narrowing]) -> None:
        self._bridge = Bridge(box, caller, **narrowing)

    def definitions(self, runtime: Runtime[Any]) -> list[Json]:
        """For `bind_tools`. They are copies, since some models edit a schema in place."""
        fields = ("name", "description", "parameters")
        tools = from_json(to_json(self._bridge.tools(runtime)))
        return [{"type": "function", "function": {field: tool[field] for field in fields}} for tool in tools]

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        own = {tool.name for tool in request.tools if isinstance(tool, BaseTool)}
        ours = [tool for tool in self.definitions(request.runtime) if tool["function"]["name"] not in own]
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
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]]
    ) -> ToolMessage | Command[Any]:
        if request.tool is not None:
            return await handler(request)
        call = request.tool_call
        return _message(call, await self._bridge.call(request.runtime, call["name"], shared.as_written(call["args"])))

    async def abefore_model(self, state: Any, runtime: Runtime[Any]) -> Json | None:
        """Interrupts as HumanInTheLoopMiddleware does, until no call of the last turn is pending."""

        @task  # Its result is checkpointed, so a later interrupt does not repeat it.
        async def toolcrib_answer(call: ToolCall, paused: ToolMessage, decision: Json) -> Json:
            context: ToolRuntime[Any, Any] = ToolRuntime(
                state, runtime.context, get_config(), runtime.stream_writer, call["id"], runtime.store
            )
            approval, approve = paused.response_metadata[_PAUSED]["approval"], decision["type"] == "approve"
            result = await self._bridge.answer(context, approval, shared.as_written(call["args"]), approve=approve)
            if not approve and decision.get("message"):
                result.text += f" The user said: {decision['message']}"
            return {"messages": [_message(call, result, paused.id)]}

        pending, settled = _pending(state), {}
        while pending:
            answers = [toolcrib_answer(*each, said) for each, said in zip(pending, _ask(pending), strict=True)]
            for (call, _), answer in zip(pending, await asyncio.gather(*answers), strict=True):
                settled[call["id"]] = answer["messages"][0]
            now = [(call, settled[call["id"]]) for call, _ in pending]
            pending = [(call, message) for call, message in now if _PAUSED in message.response_metadata]
        return {"messages": list(settled.values())} if settled else None


def register(box: Toolbox, tool: BaseTool, name: str | None = None) -> None:
    """Like `box.register`, for a `@tool`. Its runtime, state and store are injected as in any ToolNode."""
    node = ToolNode([tool])

    async def invoke(**arguments: Any) -> Any:
        if node._injected_args[tool.name].all_injected_keys:
            call = ToolCall(name=tool.name, args=arguments, id=None)
            arguments = node._inject_tool_args(call, shared.run_context(), tool)["args"]
        if isinstance(value := await tool.ainvoke(arguments), Command):
            raise ToolcribError("it returned a Command, which only a tool of the agent's own can do")
        return value

    box.register(invoke, name or tool.name)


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


def _message(call: ToolCall, result: Result, replaces: str | None = None) -> ToolMessage:
    images = [{"type": "image", "base64": data, "mime_type": kind} for kind, data in shared.images(result)]
    return ToolMessage(
        [{"type": "text", "text": result.text}, *images] if images else result.text,
        id=replaces,
        name=call["name"],
        tool_call_id=call["id"],
        status="success" if result.status in ("ok", "pending") else "error",
        response_metadata={_PAUSED: shared.request(result)} if result.status == "pending" else {},
    )
