"""The archive's two formats, segments and the checkpoint, and how they are signed. No I/O.

A segment is a gzip file of JSON Lines. Its seal travels in the gzip header's extra field, which other readers pass
over. So one write stores both, and no crash can leave records without their seal, or a seal without its records.

Each seal names the one before it, which shows a segment that is missing from the middle. Nothing in a chain shows that
its end was cut off, so the checkpoint names the last segment of every chain, and says when that was so.
"""

import base64
import hashlib
import re
import struct
from datetime import datetime
from typing import NamedTuple, TypeVar

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from isal import isal_zlib
from msgspec import Struct

from toolcrib.admin.audit.records import MAX_RECORD
from toolcrib.clients.audit_streams import Kind, Stream
from toolcrib.core.errors import ToolcribError

SEGMENT_BYTES = 4 * 2**20
"""A segment ends with the record that takes its text past this size."""
HEADER_BYTES = 2048
"""This much of a segment's start holds its seal."""
PATH = re.compile(
    r"records/namespace=([a-z0-9_-]+)/day=([0-9]{4}-[0-9]{2}-[0-9]{2})/(calls|events)-([0-9]{12})\.jsonl\.gz"
)
_GZIP_WITH_EXTRA = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff"
_HEADER = struct.Struct("<10sH2sH")
"""gzip's fixed header and the length of its extra field, then the name and length of the one subfield in that."""


class Damaged(ToolcribError):
    """A file in the archive is not as it was written. The message continues a sentence that begins with its name."""


class Name(NamedTuple):
    """Where a segment is kept. It follows from the chain alone, so two archivers that race choose the same one."""

    stream: Stream
    day: str
    number: int

    def __str__(self) -> str:
        return f"records/namespace={self.stream.namespace}/day={self.day}/{self.stream.kind}-{self.number:012}.jsonl.gz"


class Head(Struct, frozen=True):
    """The end of one stream's chain. The default is that of a chain with no segments."""

    number: int = 0
    day: str = ""
    seal: str = ""
    """The SHA-256 of the segment's seal."""
    last: str = "0-0"
    """The id in the stream up to which everything is archived or known to be lost."""
    added: int = 0
    """How many entries the stream had been given, up to that id."""


class Seal(Struct, frozen=True, tag="toolcrib.dev/segment/1"):
    """What is signed of a segment."""

    namespace: str
    kind: Kind
    day: str
    previous: Head
    sha256: str
    """Of all that follows the gzip header."""
    records: int
    first: str
    """The position of the first record."""
    last: str
    added: int
    earliest: float
    latest: float
    """The range of the records' own times."""

    @property
    def name(self) -> Name:
        return Name(Stream(self.namespace, self.kind), self.day, self.previous.number + 1)


class Checkpoint(Struct, frozen=True, tag="toolcrib.dev/checkpoint/1"):
    """The end of every chain at one time, by the stream's name."""

    time: datetime
    heads: dict[str, Head]

    def by_stream(self) -> dict[Stream, Head]:
        return {Stream._make(name.split("/")): head for name, head in self.heads.items()}


Signed = TypeVar("Signed", Seal, Checkpoint)


def sign(value: Seal | Checkpoint, key: Ed25519PrivateKey) -> bytes:
    """A line of JSON, and after it the signature of that line in base64."""
    text = msgspec.json.encode(value)
    return text + b"\n" + base64.b64encode(key.sign(text))


def read_signed(signed: bytes, kind: type[Signed], key: Ed25519PublicKey | None) -> Signed:
    """Without a key, the signature is not checked."""
    text, _, signature = signed.partition(b"\n")
    try:
        if key:
            key.verify(decoded := base64.b64decode(signature), text)
            if base64.b64encode(decoded) != signature:  # Several texts decode alike.
                raise InvalidSignature
        return msgspec.json.decode(text, type=kind)
    except (InvalidSignature, ValueError, msgspec.DecodeError):
        raise Damaged("was changed, or signed with another key") from None


def compress(lines: bytes) -> bytes:
    """The part of a segment that follows its header."""
    return isal_zlib.compress(lines, 2, wbits=-15) + struct.pack("<II", isal_zlib.crc32(lines), len(lines))


def header(signed: bytes) -> bytes:
    return _HEADER.pack(_GZIP_WITH_EXTRA, len(signed) + 4, b"TC", len(signed)) + signed


def _signed_part(segment: bytes) -> bytes:
    length = int.from_bytes(segment[_HEADER.size - 2 : _HEADER.size], "little")
    signed = segment[_HEADER.size : _HEADER.size + min(length, HEADER_BYTES)]
    if not segment.startswith(header(signed)):
        raise Damaged("was changed: it has no seal")
    return signed


def seal_of(segment: bytes) -> Seal:
    """Unchecked. The segment's first `HEADER_BYTES` are enough."""
    return read_signed(_signed_part(segment), Seal, None)


def checked(segment: bytes, name: Name, key: Ed25519PublicKey) -> tuple[Seal, Head]:
    """The seal of a segment that is whole and in its place, and the head of the chain that it ends."""
    signed = _signed_part(segment)
    seal = read_signed(signed, Seal, key)
    if hashlib.sha256(memoryview(segment)[_HEADER.size + len(signed) :]).hexdigest() != seal.sha256:
        raise Damaged("was changed: its records are not those that were sealed")
    if seal.name != name:
        raise Damaged(f"was moved or reordered: it was sealed as {seal.name}")
    return seal, Head(name.number, name.day, hashlib.sha256(signed).hexdigest(), seal.last, seal.added)


def lines_of(segment: bytes) -> bytes:
    inflater = isal_zlib.decompressobj(wbits=31)
    try:
        lines = inflater.decompress(segment, SEGMENT_BYTES + 2 * MAX_RECORD)
    except isal_zlib.error:  # type: ignore[misc]  # Its stub does not say that it is an exception.
        raise Damaged("was changed: it cannot be decompressed") from None
    if not inflater.eof or not lines.endswith(b"\n"):
        raise Damaged("was changed: it is cut short, or too large")
    return lines
