"""Request bodies that hold files. A file's bytes are in the call's arguments: no path or address is ever opened."""

import re
import secrets
from collections.abc import Iterable
from typing import Any, NamedTuple

from toolcrib.core import media
from toolcrib.core.result import Halt, invalid

_FILE_KEYS = {"text", "base64", "filename", "contentType"}
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}( ?; ?[\w-]{1,40}=[\w.+-]{1,60}){0,4}", re.ASCII)


class Part(NamedTuple):
    """One part of a multipart form, or a whole binary body."""

    name: str
    data: bytes
    media_type: str | None = None
    filename: str | None = None


def is_file(value: Any) -> bool:
    """In a field that takes a file or something else, such as an address, whether this is meant as the file."""
    return isinstance(value, dict) and bool(value) and value.keys() <= _FILE_KEYS


def file(name: str, value: Any, media_type: str | None) -> Part:
    """`value` is the file's text, or an object with a file's keys. The Tool's `media_type` overrules the model's."""
    given = {"text": value} if isinstance(value, str) else value
    given = {key: each for key, each in given.items() if each is not None} if is_file(given) else {}
    if ("text" in given) == ("base64" in given) or not all(isinstance(each, str) for each in given.values()):
        raise _invalid(f'{name} is a file, and needs its content as a string in either "text" or "base64"')
    data = given["text"].encode() if "text" in given else media.decoded(given["base64"])
    if data is None:
        raise _invalid(f"{name}.base64 is not base64")
    if "contentType" in given and not _MEDIA_TYPE.fullmatch(given["contentType"]):
        raise _invalid(f"{name}.contentType must be a media type, such as image/png")
    filename = given.get("filename") or name
    if filename.startswith("/") or ".." in filename.split("/"):
        raise _invalid(f'{name}.filename cannot start with "/" or hold ".."')
    return Part(name, data, media_type or given.get("contentType") or "application/octet-stream", filename)


def multipart(parts: Iterable[Part]) -> tuple[str, bytes]:
    """The boundary and the body. Files go last, since a server that streams them wants the other fields first."""
    boundary = secrets.token_hex(16)  # The model cannot know it, so no content can end its part and begin another.
    pieces = []
    for part in sorted(parts, key=lambda part: part.filename is not None):
        head = f"--{boundary}\r\nContent-Disposition: form-data; name={_quoted(part.name)}"
        head += "" if part.filename is None else f"; filename={_quoted(part.filename)}"
        head += f"\r\nContent-Type: {part.media_type}" if part.media_type else ""
        pieces += [head.encode(), b"\r\n\r\n", part.data, b"\r\n"]
    return boundary, b"".join([*pieces, f"--{boundary}--\r\n".encode()])


def _quoted(name: str) -> str:
    """Servers disagree on how these characters are escaped, so one could end the name early and pose as another."""
    if not name.isprintable() or '"' in name or "\\" in name or len(name) > 255:
        raise _invalid("a field's or file's name has at most 255 characters, and no quote, backslash or control one")
    return f'"{name}"'


def _invalid(cause: str) -> Halt:
    return invalid(f"Invalid arguments: {cause}.")
