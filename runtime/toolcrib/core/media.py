"""The images, sounds and documents in a result: their types, their MCP content blocks, and what a model is given."""

import base64
import hashlib
import re
from collections.abc import Container
from typing import NamedTuple

from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Result

PDF = "application/pdf"
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF.{4}WEBP",
    "audio/wav": rb"RIFF.{4}WAVE",
    "audio/mpeg": rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    PDF: rb"%PDF-\d",
}
_SIGNATURE = re.compile(b"|".join(b"(%s)" % start for start in _SIGNATURES.values()), re.DOTALL)
KNOWN = frozenset(_SIGNATURES)
IMAGES = frozenset(kind for kind in KNOWN if kind.startswith("image/"))
IMAGES_AND_PDF = IMAGES | {PDF}


class File(NamedTuple):
    """The bytes of one content block."""

    media_type: str
    data: bytes

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"

    @property
    def format(self) -> str:
        """Such as `png` or `pdf`."""
        return self.media_type.partition("/")[2]

    @property
    def name(self) -> str:
        """Providers want one for a document. It is made from the bytes, so a tool cannot put words in it."""
        return f"file-{hashlib.sha256(self.data).hexdigest()[:12]}"

    def block(self, uri: str | None = None) -> Json:
        """As an MCP content block. Anything but an image or a sound is an embedded resource, which needs a `uri`."""
        kind = self.media_type.partition("/")[0]
        if kind in ("image", "audio"):
            return {"type": kind, "mimeType": self.media_type, "data": self.base64}
        resource = {"uri": uri or f"urn:toolcrib:{self.name}", "mimeType": self.media_type, "blob": self.base64}
        return {"type": "resource", "resource": resource}


def sniff(data: bytes) -> str | None:
    """The media type that the first bytes of a file show, if it is one of KNOWN."""
    match = _SIGNATURE.match(data)
    return list(_SIGNATURES)[match.lastindex - 1] if match and match.lastindex else None


def file_fields(block: Json) -> tuple[object, object] | None:
    """The declared media type and the base64 of a block's file, both unchecked. None if the block holds no file."""
    if block["type"] in ("image", "audio"):
        return block.get("mimeType"), block.get("data")
    inner = block.get("resource") if block["type"] == "resource" else None
    return (inner.get("mimeType"), inner["blob"]) if isinstance(inner, dict) and "blob" in inner else None


def with_data(block: Json, data: bytes) -> Json:
    """A copy of a block that holds a file, with these bytes as the file."""
    encoded = base64.b64encode(data).decode()
    if block["type"] == "resource":
        return block | {"resource": block["resource"] | {"blob": encoded}}
    return block | {"data": encoded}


def decoded(encoded: object) -> bytes | None:
    """None for anything but base64, which may be broken into lines."""
    try:
        return base64.b64decode("".join(encoded.split()), validate=True) if isinstance(encoded, str) else None
    except ValueError:
        return None


def for_model(result: Result, accepted: Container[str]) -> tuple[str, list[File]]:
    """The result's files of the accepted media types, and its text, with a line for each file that is left out.

    A file's type is read from its bytes. A provider refuses the whole request for one file that is not as declared,
    and would go on refusing for as long as that file stayed in the conversation.
    """
    text, files = result.text, []
    for declared, encoded in filter(None, map(file_fields, result.content or ())):
        data = decoded(encoded) or b""
        kind = sniff(data)
        if kind and kind in accepted:
            files.append(File(kind, data))
        else:
            text += f"\n{left_out(kind or declared)}"
    return text, files


def left_out(media_type: object) -> str:
    """What a model reads in place of a file."""
    kind = jsontext.encodable(jsontext.clip(media_type, 100)) if isinstance(media_type, str) else "unknown"
    return f"[A file of the type {kind} is left out: it cannot be shown to you.]"
