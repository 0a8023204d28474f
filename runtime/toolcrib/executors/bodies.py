"""Turns the body of an HTTP response into a tool's result, without damaging it."""

import codecs
import contextlib
import re
from typing import Any

from toolcrib.core import jsontext, media
from toolcrib.executors.base import Content

_TEXT_TYPE = re.compile(r"text/.*|.*[/+](json|xml|yaml|x-ndjson|javascript|x-www-form-urlencoded)")
_BINARY_TYPE = re.compile(r"(image|audio|video|font)/.*|application/pdf")
_UNKNOWN_TYPE = "application/octet-stream"


def result_of(body: bytes, media_type: str, charset: str | None, tool: str) -> str | Content:
    """Text as it is, JSON parsed, and anything else as an MCP content block."""
    # File stores often declare no useful type. A sound's signature is not trusted, since text can begin as one does.
    if (sniffed := media.sniff(body)) in media.IMAGES_AND_PDF:
        return _binary(body, sniffed, tool)
    if (text := _decoded(body, media_type, charset)) is None:
        return _binary(body, _UNKNOWN_TYPE if _TEXT_TYPE.fullmatch(media_type) else media_type, tool)
    if media_type.endswith(("/json", "+json")):
        with contextlib.suppress(ValueError):
            value, compact = jsontext.parse_and_rewrite(text)
            exact = text if compact.decode() == text else jsontext.with_numbers_as_written(text)
            return value if type(value) is str else Content(value, exact, None)
    return text


def with_note(result: Any, note: str) -> Content:
    """Adds a note for the model. The value stays the body, and so does the first block, for clients that parse it."""
    if not isinstance(result, Content):
        result = Content(result, result, None)
    blocks = result.blocks or ([{"type": "text", "text": result.text}] if result.text else [])
    return Content(result.value, f"{result.text}\n{note}", [*blocks, {"type": "text", "text": note}])


def text_of(body: bytes, media_type: str, charset: str | None) -> str:
    """For the body of an error, which is only read."""
    text = _decoded(body, media_type, charset)
    return f"[{len(body):,} bytes that are not text]" if text is None else text


def _decoded(body: bytes, media_type: str, charset: str | None) -> str | None:
    """None if the body is not text."""
    declared_text = _TEXT_TYPE.fullmatch(media_type)
    if body and not declared_text and _BINARY_TYPE.fullmatch(media_type):
        return None
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        charset = charset or "utf-16"
    try:
        text = body.decode(charset or "utf-8")
    except LookupError:
        return _decoded(body, media_type, None)
    except ValueError:
        if not declared_text or b"\0" in body:
            return None
        # Text without a single UTF-8 sequence is most often Windows-1252. Otherwise, it is UTF-8 with a flaw.
        usual = "cp1252" if body.decode(errors="ignore").isascii() else "utf-8"
        text = body.decode(charset or usual, "replace")
    return text.removeprefix("\ufeff") if declared_text or "\0" not in text else None


def _binary(body: bytes, media_type: str, tool: str) -> Content:
    # The request's own address is not the model's to see: it may hold a credential.
    block = media.File(media_type, body).block(f"toolcrib://result/{tool}")
    return Content([block], f"[{block['type']} {media_type}, {len(body):,} bytes]", [block])
