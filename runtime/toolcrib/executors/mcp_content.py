"""Turns the result of an MCP `tools/call` into content that any integration or client can take."""

import base64
import contextlib
import functools
import re
from typing import Any

from pydantic import TypeAdapter

from toolcrib.core import jsontext, media
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, failed
from toolcrib.executors.base import Content

_ESSENTIAL = ("type", "text", "data", "mimeType", "uri", "name", "resource")
# A float holds any number of up to 15 digits whose exponent has at most two.
_LONG_NUMBER = re.compile(rb"[0-9.]{16}|[0-9][eE][-+]?[0-9]{3}")


def content_of(result: Json, message: bytes) -> Content:
    """`message` is the JSON-RPC message that holds the result, as it was written."""
    if result.get("resultType") not in (None, "complete"):
        cause = "The MCP server wants input or another request before it answers, of a kind that is unsupported."
        raise failed(Reason.RESULT, cause)
    blocks, structured = result.get("content"), result.get("structuredContent")
    if blocks is None and (structured is not None or result.get("isError")):
        blocks = []
    if type(blocks) is not list or not all(map(_is_block, blocks)):
        raise failed(Reason.RESULT, "The MCP server's `content` is not a list of content blocks.")
    lacks_text = structured is not None and not any(block["type"] == "text" for block in blocks)
    blocks = [_well_formed(block) for block in blocks]
    texts = [_text(block) for block in blocks]
    if lacks_text:
        exact = rounded = jsontext.dump(structured)
        if _LONG_NUMBER.search(message):
            exact = jsontext.with_numbers_as_written(message, "result", "structuredContent")
        texts.append(exact)
        if exact != rounded:  # An MCP client gets the blocks and the value, and the value holds only floats.
            blocks.append({"type": "text", "text": exact})
    text = "\n".join(texts)
    if result.get("isError"):
        raise Halt("error", Reason.TOOL_ERROR, text or "The tool failed, and did not say why.")
    if structured is not None:
        return Content(structured, text, blocks)
    return Content(text if all(block["type"] == "text" for block in blocks) else blocks, text, blocks)


def resource_content_of(result: Json) -> Content:
    """The result of a `resources/read`, as one embedded resource for each of its contents."""
    contents = result.get("contents")
    if type(contents) is not list:
        raise failed(Reason.RESULT, "The MCP server's `contents` is not a list.")
    blocks = [_well_formed({"type": "resource", "resource": each}) for each in contents]
    return Content(blocks, "\n".join(map(_text, blocks)), blocks)


def _is_block(block: Any) -> bool:
    kind = block.get("type") if type(block) is dict else None
    return type(kind) is str and (kind != "text" or type(block.get("text")) is str)


def _well_formed(block: Json) -> Json:
    """The block as the protocol defines it, or else a note in its place. The tool ran, so the other blocks are kept."""
    if block["type"] == "text" and len(block) == 2:
        return block
    for attempt in (block, {key: block[key] for key in _ESSENTIAL if key in block}):
        with contextlib.suppress(ValueError):
            _block_type().validate_python(attempt, strict=True, by_name=False)
            file = media.file_fields(attempt)
            return media.with_data(attempt, _any_base64(file[1])) if file else attempt
    return {"type": "text", "text": f"{_text(block)} (The MCP server sent this as a malformed block.)"}


@functools.cache
def _block_type() -> TypeAdapter[Any]:
    from mcp_types import ContentBlock  # Slow to import, and plain text does not need it.

    return TypeAdapter(ContentBlock)


def _any_base64(written: object) -> bytes:
    """Decodes base64 that may be wrapped, unpadded or URL-safe. Raises ValueError for anything else."""
    if type(written) is not str:
        raise ValueError("not text")
    text = "".join(written.split()).rstrip("=").replace("-", "+").replace("_", "/")
    return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)


def _text(block: Json) -> str:
    """What a model that reads only text is given for a block."""
    inner = block.get("resource") if block["type"] == "resource" else None
    about = inner if type(inner) is dict else block
    if type(text := about.get("text")) is str:
        return text
    facts = [about[field] for field in ("name", "uri", "mimeType") if type(about.get(field)) is str]
    return f"[{' '.join(jsontext.clip(fact, 500) for fact in (block['type'], *facts))}]"
