"""JSON-RPC messages as the bridge passes them on, and how they are picked out of a server's output."""

import itertools
import re
from collections.abc import Collection, Iterator

import msgspec
from msgspec import Raw, Struct

from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import mask_result, scrub
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Result
from toolcrib.core.stdio import MAX_BYTES

_ABSENT = Raw()
_START = re.compile(rb'\{\s*"(jsonrpc|id|result|error|method)"')
_ID = re.compile(rb'^\{\s*(?:"jsonrpc":\s*"2.0",\s*)?"id":\s*(\d+)|"id":\s*(\d+)\s*\}\s*$')
_EDGE = 64


class Message(Struct, omit_defaults=True):
    """A request, a notification or an answer. What the bridge need not read stays as it was written."""

    jsonrpc: str
    id: int | str | None = None
    method: str | None = None
    params: dict[str, Raw] | None = None
    result: Raw = _ABSENT
    error: Raw = _ABSENT


_decode = msgspec.json.Decoder(Message).decode
encode = msgspec.json.Encoder().encode


def raw(value: object) -> Raw:
    return Raw(encode(value))


def request(method: str, id: int | None = None, /, **params: object) -> Message:
    return Message("2.0", id, method, {name: raw(value) for name, value in params.items()} or None)


def failure(id: int | str | None, code: int, text: str) -> Message:
    return Message("2.0", id, error=raw({"code": code, "message": text}))


def parse(data: bytes) -> Message | None:
    try:
        message = _decode(data)
    except (ValueError, RecursionError):
        return None
    return message if message.jsonrpc == "2.0" and (message.method or message.result or message.error) else None


def as_line(message: object) -> bytes:
    """With no line break in it or after it. In JSON, one can only be white space between values."""
    return encode(message).replace(b"\n", b" ").replace(b"\r", b" ")


class Lines:
    """Finds the messages in a server's standard output, and drops everything else."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._cut = False

    def feed(self, data: bytes) -> Iterator[Message]:
        *ends, rest = data.split(b"\n")
        for line in ends:
            if self._line:
                self._add(line)
                line = bytes(self._line)
                self._line.clear()
            cut, self._cut = self._cut, False
            if message := _too_long(line) if cut else parse(line) or _after_rubbish(line):
                yield message
        self._add(rest)

    def _add(self, piece: bytes) -> None:
        """Of a line that is over the limit, only the two ends are kept."""
        self._line += piece
        if self._cut or len(self._line) > MAX_BYTES:
            self._cut = True
            del self._line[_EDGE:-_EDGE]


def _after_rubbish(line: bytes) -> Message | None:
    """A server that prints without a line break puts its next message on the same line."""
    starts = itertools.islice(_START.finditer(line, 1), 4)
    return next(filter(None, (parse(line[start.start() :]) for start in starts)), None)


def _too_long(ends: bytes) -> Message | None:
    """The SDKs write an answer's ID first or last, which is enough to tell its caller."""
    found = _ID.search(ends)
    cause = f"The answer is over the limit of {MAX_BYTES // 2**20} MiB."
    return failure(int(found[1] or found[2]), -32603, cause) if found else None


def mask(message: Message, secrets: Collection[str]) -> None:
    """Masks the Secrets of the server's environment. Toolboxes cannot, because they are never given them."""
    if message.params:
        message.params = {name: _masked(value, secrets) for name, value in message.params.items()}
    if message.result:
        message.result = _masked(message.result, secrets)
    if message.error:
        message.error = _masked(message.error, secrets, is_error=True)


def _masked(part: Raw, secrets: Collection[str], *, is_error: bool = False) -> Raw:
    try:
        value = jsontext.parse(written := bytes(part))
    except ValueError:
        return raw(None)  # What cannot be read cannot be masked.
    fields: Json = value if type(value) is dict else {}
    whole = Result("ok", Reason.OK, written.decode(), value)
    if type(blocks := fields.get("content")) is list and all(type(block) is dict for block in blocks):
        content = Result("ok", Reason.OK, "", None, content=blocks)  # Binary data is searched only in blocks.
        mask_result(content, secrets)
        blocks = content.content or []
        if fields.get("isError"):
            blocks = [_scrubbed(block, "text", secrets) for block in blocks]
        whole.value = fields | {"content": blocks}
    elif is_error:
        whole.value = _scrubbed(fields, "message", secrets)
    mask_result(whole, secrets)
    return part if whole.value == value else raw(whole.value)


def _scrubbed(fields: Json, key: str, secrets: Collection[str]) -> Json:
    """In an error, even a short value is masked."""
    return fields | {key: scrub(fields[key], secrets)} if type(fields.get(key)) is str else fields
