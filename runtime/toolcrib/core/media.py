"""The images, sounds and documents in a result, for models that each take only some kinds."""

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
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"RIFF.{4}WEBP",
    "audio/wav": rb"RIFF.{4}WAVE",
    "audio/mpeg": rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    PDF: rb"%PDF-",
}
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

    def block(self) -> Json:
        """As MCP writes it."""
        kind = self.media_type.partition("/")[0]
        if kind in ("image", "audio"):
            return {"type": kind, "mimeType": self.media_type, "data": self.base64}
        resource = {"uri": f"urn:toolcrib:{self.name}", "mimeType": self.media_type, "blob": self.base64}
        return {"type": "resource", "resource": resource}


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
    for block in result.content or ():
        holder, field = (block.get("resource"), "blob") if block["type"] == "resource" else (block, "data")
        if not isinstance(holder, dict) or (field not in holder and block["type"] not in ("image", "audio")):
            continue
        data = decoded(holder.get(field)) or b""
        kind = next((kind for kind, start in _SIGNATURES.items() if re.match(start, data, re.DOTALL)), None)
        if kind and kind in accepted:
            files.append(File(kind, data))
        else:
            text += f"\n{left_out(kind or holder.get('mimeType'))}"
    return text, files


def left_out(media_type: object) -> str:
    """What a model reads in place of a file."""
    kind = jsontext.encodable(jsontext.clip(media_type, 100)) if isinstance(media_type, str) else "unknown"
    return f"[A file of the type {kind} is left out: it cannot be shown to you.]"
