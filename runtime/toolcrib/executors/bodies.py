"""Turns the body of an HTTP response into a tool's result, without damaging it."""

import base64
import codecs
import contextlib
import re

from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.executors.base import Content

_TEXT_TYPE = re.compile(r"text/.*|.*[/+](json|xml|yaml|x-ndjson|javascript|x-www-form-urlencoded)")
_BINARY_TYPE = re.compile(r"(image|audio|video|font)/.*|application/pdf")
_UNKNOWN_TYPE = "application/octet-stream"
# File stores often declare no useful type for these.
_SIGNATURES = re.compile(
    rb"(?P<image_png>\x89PNG\r\n)|(?P<image_jpeg>\xff\xd8\xff)|(?P<image_gif>GIF8[79]a)|(?P<image_webp>RIFF....WEBP)"
    rb"|(?P<application_pdf>%PDF-\d)",
    re.DOTALL,
)


def result_of(body: bytes, media_type: str, charset: str | None, tool: str) -> str | Content:
    """Text as it is, JSON parsed, and anything else as an MCP content block."""
    signed = _signed_type(body)
    text = None if signed else _decoded(body, media_type, charset)
    if text is None:
        return _binary(body, signed or (_UNKNOWN_TYPE if _TEXT_TYPE.fullmatch(media_type) else media_type), tool)
    if media_type.endswith(("/json", "+json")):
        with contextlib.suppress(ValueError):
            value, exact = jsontext.parse_keeping_numbers(text)
            return value if type(value) is str else Content(value, exact, None)
    return text


def text_of(body: bytes, media_type: str, charset: str | None) -> str:
    """For the body of an error, which is only read."""
    text = _decoded(body, media_type, charset)
    return f"[{len(body):,} bytes that are not text]" if text is None else text


def _signed_type(body: bytes) -> str | None:
    found = _SIGNATURES.match(body)
    return str(found.lastgroup).replace("_", "/") if found else None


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
    data, kind = base64.b64encode(body).decode(), media_type.partition("/")[0]
    block: Json = {"type": kind, "data": data, "mimeType": media_type}
    if kind not in ("image", "audio"):
        # The request's own address is not the model's to see: it may hold a credential.
        resource = {"uri": f"toolcrib://result/{tool}", "mimeType": media_type, "blob": data}
        block = {"type": "resource", "resource": resource}
    return Content([block], f"[{block['type']} {media_type}, {len(body):,} bytes]", [block])
