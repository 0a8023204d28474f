"""A provider's tool calls, and the messages that answer them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from toolcrib.core import jsontext, media
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.core.media import PDF, File
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Result
from toolcrib.toolbox.lists.providers import Format, check_format

NO_ID = Result("invalid", Reason.NO_ID, "The call has no id, so it cannot be answered. It did not run.")
_TYPES: dict[str, Format] = {"function": "openai", "function_call": "openai-responses", "tool_use": "anthropic"}
_KEYS: dict[str, Format] = {"functionCall": "gemini", "function_call": "gemini", "toolUse": "bedrock", "params": "mcp"}
_MEDIA_TYPES: dict[Format, frozenset[str]] = {
    "openai-responses": media.IMAGES_AND_PDF,
    "anthropic": media.IMAGES_AND_PDF,
    "gemini": media.IMAGES_AND_PDF - {"image/gif"},
    "bedrock": media.IMAGES_AND_PDF,
}
"""The media types that each provider takes in a tool's result."""


class ToolCall(NamedTuple):
    """One call, with its arguments as the model wrote them."""

    id: str | int | None
    name: str
    arguments: Any
    answerable: bool


@dataclass(slots=True)
class Batch:
    """The tool calls of one model turn, and their results.

    `results[n]` answers `calls[n]`. Replace a pending result with its outcome, and `messages` follows.
    """

    format: Format
    calls: list[ToolCall]
    results: list[Result]

    @property
    def messages(self) -> list[Json]:
        """What to add to the conversation, after the model's own message."""
        pairs = zip(self.calls, self.results, strict=True)
        answers = [_answer(call, result, self.format) for call, result in pairs if call.answerable]
        holder = {"anthropic": "content", "bedrock": "content", "gemini": "parts"}.get(self.format)
        return [{"role": "user", holder: answers}] if holder and answers else answers


def calls_in(given: object, format: Format) -> list[ToolCall]:
    """The tool calls in a message or a list, without text, reasoning and the tools that the provider runs itself.

    Raises ToolcribError for a mistake of the host program's, such as the wrong format, and never for the model's.
    """
    check_format(format)
    items = _items(given)
    for item in items:
        if (found := _format_of(item)) not in (None, format):
            raise ToolcribError(f"these tool calls are in the format {found}, not {format}")
    return [call for item in items if (call := _call(item, format))]


def _get(item: object, *names: str) -> Any:
    """The first of these fields that a dict, or an SDK's object, has."""
    values = (item.get(name) if isinstance(item, Mapping) else getattr(item, name, None) for name in names)
    return next((value for value in values if value is not None), None)


def _items(given: object) -> list[Any]:
    if given is None or isinstance(given, list | tuple):
        if any(isinstance(item, list) or any(map(_format_of, _items_in(item))) for item in given or ()):
            raise ToolcribError("expected one assistant message, not a list of messages")
        return list(given or ())
    if not (items := _items_in(given)) and not _get(given, "role") and _get(given, "output") != []:
        raise ToolcribError(
            f"expected a list of tool calls, or the assistant message that holds them, not this {type(given).__name__}"
        )
    return items


def _items_in(message: object) -> list[Any]:
    fields = (_get(message, name) for name in ("tool_calls", "content", "parts", "output"))
    return [item for field in fields if isinstance(field, list | tuple) for item in field]


def _format_of(item: object) -> Format | None:
    """The format of an item that is unmistakably a tool call, or None."""
    if isinstance(kind := _get(item, "type"), str):
        return _TYPES.get(kind)
    return next((format for key, format in _KEYS.items() if _get(item, key) is not None), None)


def _call(item: object, format: Format) -> ToolCall | None:
    body, id = item, _get(item, "id")
    match format:
        case "openai":
            body = _get(item, "function")
        case "openai-responses":
            id = _get(item, "call_id")
        case "gemini":
            body = _get(item, "functionCall", "function_call") or item
            id = _get(body, "id")
        case "bedrock":
            body = _get(item, "toolUse") or item
            id = _get(body, "toolUseId")
        case "mcp":
            body = _get(item, "params") or item
    name, kind = _get(body, "name"), _get(body, "type")
    if kind == "server_tool_use" or _get(item, "method") not in (None, "tools/call"):
        return None
    if not _format_of(item) and (kind is not None or (id is None and name is None)):
        return None
    if not id or type(id) is not str:
        id = id if format == "mcp" and type(id) in (int, str) else None
    arguments = _get(body, "arguments", "input", "args")
    return ToolCall(id, name if isinstance(name, str) else "", arguments, bool(id) or format in ("gemini", "mcp"))


def mcp_result(result: Result) -> Json:
    """A result as MCP's CallToolResult.

    Anything but `ok` is an error with no structured content, since clients check all else against the outputSchema.
    """
    content = [{"type": "text", "text": result.text}] if result.content is None else result.content
    shape: Json = {"content": content, "isError": result.status != "ok"}
    if result.status == "ok" and isinstance(result.value, dict):
        shape["structuredContent"] = result.value
    return shape


def _answer(call: ToolCall, result: Result, format: Format) -> Json:
    failed = result.status != "ok"
    if format == "mcp":
        plain = None if failed else to_jsonable_python(result.value, inf_nan_mode="strings")
        answer = mcp_result(replace(result, value=plain, content=result.content or None))
        return answer if call.id is None else {"jsonrpc": "2.0", "id": call.id, "result": answer}
    text, files = media.for_model(result, _MEDIA_TYPES.get(format, ()))
    text = text if text.strip() else "(no output)"  # Some providers refuse a blank text.
    blocks = [_block(file, format, f"{call.id}-{index}") for index, file in enumerate(files)]
    match format:
        case "openai":
            return {"role": "tool", "tool_call_id": call.id, "content": text}
        case "openai-responses":
            output = [{"type": "input_text", "text": text}, *blocks] if blocks else text
            return {"type": "function_call_output", "call_id": call.id, "output": output}
        case "anthropic":
            content = [{"type": "text", "text": text}, *blocks]
            return {"type": "tool_result", "tool_use_id": call.id, "content": content, "is_error": failed}
        case "gemini":
            optional = {key: value for key, value in (("id", call.id), ("parts", blocks)) if value}
            response = {"name": call.name or "unnamed", "response": {"error" if failed else "output": text}}
            return {"functionResponse": response | optional}
        case "bedrock":
            flag = {"status": "error"} if failed else {}
            return {"toolResult": {"toolUseId": call.id, "content": [{"text": text}, *blocks], **flag}}


def _block(file: File, format: Format, place: str) -> Json:
    is_pdf = file.media_type == PDF
    match format:
        case "openai-responses" if is_pdf:
            return {"type": "input_file", "filename": f"{file.name}.pdf", "file_data": file.url}
        case "openai-responses":
            return {"type": "input_image", "image_url": file.url}
        case "anthropic":
            source = {"type": "base64", "media_type": file.media_type, "data": file.base64}
            return {"type": "document" if is_pdf else "image", "source": source}
        case "bedrock" if is_pdf:  # Two documents in one conversation may not share a name, even if they are equal.
            name = f"file-{jsontext.digest(place, 12)}"
            return {"document": {"format": "pdf", "name": name, "source": {"bytes": file.data}}}
        case "bedrock":
            return {"image": {"format": file.format, "source": {"bytes": file.data}}}
        case _:
            return {"inlineData": {"mimeType": file.media_type, "data": file.base64}}
