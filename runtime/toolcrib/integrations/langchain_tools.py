"""Runs a LangChain tool as a builtin, and puts Toolcrib's message back into whatever the tool returned."""

import dataclasses
import functools
import uuid
from typing import Any, NamedTuple, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage, convert_to_messages
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.types import Command, Send

from toolcrib.core import jsontext
from toolcrib.core.errors import ToolcribError
from toolcrib.core.result import Result
from toolcrib.integrations import returns, shared
from toolcrib.integrations.returns import Part
from toolcrib.policy.redaction.redactor import Redactor
from toolcrib.toolbox.toolbox import Toolbox

Output = ToolMessage | Command[Any]
AnyMessage = TypeVar("AnyMessage", bound=BaseMessage)
DIRECT = "toolcrib_return_direct"
"""Marks, in its `response_metadata`, the message of a tool that ends the agent's loop."""
_PAYLOADS = {"text", "base64", "url", "file_id", "data", "image_url", "file", "source", "json", "output"}
_FIELDS = _PAYLOADS | {"type", "id", "index", "extras", "annotations", "mime_type", "source_type", "metadata"}
_FIELDS |= {"filename", "title", "content", "context", "citations", "cache_control"}


class ToolOutput(NamedTuple):
    """What a tool gave: its message for the model, that message as Toolcrib's text, and any Commands."""

    message: ToolMessage | None
    text: str | None
    commands: list[Command[Any]]
    direct: bool

    def around(self, ours: ToolMessage, result: Result) -> list[Output]:
        """The tool's output, with our message for the result in place of its own."""
        if self.message:
            ours.artifact, ours.additional_kwargs = self.message.artifact, self.message.additional_kwargs
            ours.response_metadata = dict(self.message.response_metadata)
            if result.text == self.text and isinstance(self.message.content, list):  # Toolcrib has changed nothing.
                ours.content = self.message.content
        if self.direct:
            ours.response_metadata[DIRECT] = True
        outputs: list[Output] = [ours, *self.commands]
        for index, command in enumerate(self.commands):
            if any(each is self.message for each in messages_in(command)):
                swapped = [ours if each is self.message else each for each in messages_in(command)]
                outputs[index + 1] = _with_messages(command, swapped)
                return outputs[1:]
        return outputs

    def redacted(self, redactor: Redactor) -> "ToolOutput":
        """Without its text, the tool's own message never stands in for the result."""
        message = self.message and _redacted(self.message, redactor)

        def masked(value: Any) -> Any:
            """Messages and the graph's own types keep their types."""
            match value:
                case BaseMessage():
                    return message if value is self.message else _redacted(value, redactor)
                case Command():
                    parts = {name: masked(getattr(value, name)) for name in ("update", "goto", "resume")}
                    return dataclasses.replace(value, **parts)
                case Send():
                    return Send(value.node, masked(value.arg))
                case [*items] if any(isinstance(item, BaseMessage | Send) for item in items):
                    return list(map(masked, items))
                case {"messages": messages, **rest}:
                    return returns.metadata(rest, redactor) | {"messages": masked(messages)}
                case dict():
                    return returns.metadata(value, redactor)
            return returns.for_host(value, redactor)

        return ToolOutput(message, None, list(map(masked, self.commands)), self.direct)


def _redacted(message: AnyMessage, redactor: Redactor) -> AnyMessage:
    changes: dict[str, Any] = {
        name: returns.metadata(getattr(message, name), redactor) for name in ("additional_kwargs", "response_metadata")
    }
    parts = _parts(message)
    has_files = not all(isinstance(part, str) for part in parts)
    if (has_files and not redactor.keep_files) or returns.for_host(message.content, redactor) is not message.content:
        changes["content"] = redactor.text(returns.text_of(parts))
    if isinstance(message, ToolMessage):
        changes["artifact"] = returns.for_host(message.artifact, redactor)
    if isinstance(message, AIMessage):
        changes["tool_calls"] = [
            call | {"args": returns.metadata(call["args"], redactor)} for call in message.tool_calls
        ]
    return message.model_copy(update=changes)


def register(box: Toolbox, tool: BaseTool, name: str | None = None) -> None:
    """Like `box.register`, for a `@tool`. Its runtime, state and store are injected as in any ToolNode."""
    node = ToolNode([tool])
    injected = node._injected_args[tool.name]

    async def invoke(**arguments: Any) -> Any:
        runtime = shared.run_context() if injected.state or injected.store or injected.runtime else shared.any_context()
        id = runtime.tool_call_id if isinstance(runtime, ToolRuntime) else None
        call = ToolCall(type="tool_call", name=tool.name, args=arguments, id=id or uuid.uuid4().hex)
        if injected.all_injected_keys:
            call["args"] = node._inject_tool_args(call, runtime, tool)["args"]
        output, value = await _invoke(tool, call)
        outputs = [_normalised(each) for each in (output if isinstance(output, list) else [output])]
        commands = [each for each in outputs if isinstance(each, Command)]
        if commands and not id:
            raise ToolcribError("it returned a Command, which only a LangChain agent can carry out")
        answers = [message for each in outputs for message in messages_in(each) if isinstance(message, ToolMessage)]
        message = next((each for each in reversed(answers) if not commands or each.tool_call_id == id), None)
        parts = _parts(message) if message else []
        original = ToolOutput(message, None, commands, tool.return_direct)
        if message and message.status == "error":
            raise returns.keep(original, returns.failure(returns.text_of(parts)))
        if message and message is output and not isinstance(value, ToolMessage) and not _has_blocks(message):
            return returns.keep(original, value)
        return returns.keep(original._replace(text=returns.intact_text(parts)), returns.content(parts))

    box.register(invoke, name or tool.name)


async def _invoke(tool: BaseTool, call: ToolCall) -> tuple[Any, Any]:
    """The tool's output, and the value that it was made from.

    LangChain gives a status and an artifact only in a ToolMessage, where the value has already become text. A Tool's
    `returns` schema and `Result.value` need the value itself, so the call goes through a copy that notes it.
    """
    values: list[Any] = []

    @functools.wraps(tool._run)
    def run(*args: Any, **kwargs: Any) -> Any:
        values.append(tool._run(*args, **kwargs))
        return values[-1]

    @functools.wraps(tool._arun)
    async def arun(*args: Any, **kwargs: Any) -> Any:
        values.append(await tool._arun(*args, **kwargs))
        return values[-1]

    output = await tool.model_copy(update={"_run": run, "_arun": arun}).ainvoke(call)
    if not values:
        return output, output
    return output, values[-1][0] if tool.response_format == "content_and_artifact" else values[-1]


def messages_in(output: Output) -> list[Any]:
    if not isinstance(output, Command):
        return [output]
    messages = output.update.get("messages", []) if isinstance(output.update, dict) else []
    return messages if isinstance(messages, list) else [messages]


def _with_messages(command: Command[Any], messages: list[Any]) -> Command[Any]:
    return dataclasses.replace(command, update=dict(command.update or {}, messages=messages))


def _normalised(output: Output) -> Output:
    """A Command may write its messages as dicts."""
    if isinstance(output, Command) and (messages := messages_in(output)):
        return _with_messages(output, convert_to_messages(messages))
    return output


def _has_blocks(message: ToolMessage) -> bool:
    """LangChain takes any dicts with a `type` such as "file" for blocks, a folder's listing too. Providers do not."""
    dicts = [block for block in message.content if isinstance(block, dict)] if type(message.content) is list else []
    return bool(dicts) and all(block.keys() <= _FIELDS and block.keys() & _PAYLOADS for block in dicts)


def _parts(message: BaseMessage) -> list[Part]:
    parts: list[Part] = []
    for block in message.content_blocks:
        match block:
            case {"type": "text", "text": str(text)}:
                parts.append(text)
            case {"base64": encoded}:
                parts.append(returns.file(block.get("mime_type"), encoded))
            case {"url": str(url)}:
                parts.append(returns.linked(url))
            case {"type": "non_standard", "value": value} | value:
                parts.append(jsontext.as_text(value))
    return parts
