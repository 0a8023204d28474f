"""Checks an archive against the public key, and says what is missing or changed."""

import math
from collections.abc import AsyncGenerator, Callable, Iterator
from datetime import datetime

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from msgspec import Struct

from toolcrib.admin.audit import seals
from toolcrib.admin.audit.archive import CHECKPOINT, Archive, ahead
from toolcrib.admin.audit.records import day_of
from toolcrib.admin.audit.seals import Checkpoint, Damaged, Head, Name
from toolcrib.clients.audit_streams import KINDS, Stream


class _Numbered(Struct, gc=False):
    """The parts of a record that show a loss."""

    time: datetime
    event: str
    writer: str = ""
    number: int = 0


_decode = msgspec.json.Decoder(_Numbered).decode


class Verification:
    """One check of an archive. The totals are complete once `problems` has ended.

    With `since`, earlier days are not read, and earlier losses are not reported. The archive must reach `until`.
    """

    def __init__(self, archive: Archive, key: Ed25519PublicKey, since: float, until: float) -> None:
        self._archive, self._key, self._since, self._until = archive, key, since, until
        self._first_day = day_of(str(int(max(0, since) * 1000)))
        self.segments = self.records = 0
        self.checkpoint: Checkpoint | None = None
        self.namespaces: set[str] = set()

    async def problems(self, namespace: str | None, progress: Callable[[Name], None]) -> AsyncGenerator[str, None]:
        """Of one namespace, or of all. Each is a sentence that names a file."""
        # The checkpoint is read first, since a running archiver adds segments and then moves the checkpoint on.
        if problem := await self._read_checkpoint():
            yield problem
        heads = self.checkpoint.by_stream() if self.checkpoint else {}
        known = {*await self._archive.namespaces(), *(stream.namespace for stream in heads)}
        self.namespaces = known & {namespace} if namespace else known
        for stream in (Stream(name, kind) for name in sorted(self.namespaces) for kind in KINDS):
            async for problem in self._chain(stream, heads.get(stream, Head()), progress):
                yield problem
        async for path in self._archive.strays(namespace):
            yield f"{path} was added: it is not a segment"

    async def _read_checkpoint(self) -> str | None:
        if (signed := await self._archive.checkpoint()) is None:
            return f"{CHECKPOINT} is missing, so nothing shows where the archive should end"
        try:
            self.checkpoint = seals.read_signed(signed, Checkpoint, self._key)
        except Damaged as damage:
            return f"{CHECKPOINT} {damage}"
        if self.checkpoint.time.timestamp() < self._until:
            return (
                f"{CHECKPOINT} is of {stamp(self.checkpoint.time)}, so anything later may have been cut from the end. "
                "If the archiver has been stopped since, or this is a copy, give that time as --until"
            )
        return None

    async def _chain(self, stream: Stream, end: Head, progress: Callable[[Name], None]) -> AsyncGenerator[str, None]:
        reached, head = 0, None
        numbers: dict[str, int] = {}
        async for name, segment in ahead(self._archive.names(stream, self._first_day), self._archive.read, 16):
            progress(name)
            self.segments += 1
            try:
                seal, its_head = seals.checked(segment, name, self._key)
            except Damaged as damage:
                yield f"{name} {damage}"
                reached, head = name.number, None
                continue
            previous = seal.previous
            if previous.number > reached and previous.day >= self._first_day:
                yield f"{self._span(stream, reached, previous)} removed"
            elif head and head != previous:
                yield f"{name} does not follow the segment before it: one of them is of another archive"
            elif name.number == end.number and its_head != end:
                yield f"{name} is not the segment that the checkpoint names"
            reached, head = name.number, its_head
            self.records += seal.records
            for problem in self._losses(name, seals.lines_of(segment), numbers):
                yield problem
        if end.number > reached and end.day >= self._first_day:
            yield f"{self._span(stream, reached, end)} cut from the end"

    def _span(self, stream: Stream, reached: int, last: Head) -> str:
        """Names the segments after `reached`, up to `last`. Only the day of the last is known."""
        name, before = Name(stream, last.day, last.number), last.number - reached - 1
        if before and not reached and self._since > -math.inf:
            return f"{name}, and perhaps segments before it, was"
        return f"{name} and the {before} before it were" if before else f"{name} was"

    def _losses(self, name: Name, lines: bytes, numbers: dict[str, int]) -> Iterator[str]:
        """`numbers` has the last number of each writer, and is brought up to date."""
        from_the_start = self._since == -math.inf
        for line in lines.splitlines():
            record = _decode(line)
            problem = None
            if record.event == "loss":
                problem = _explained(msgspec.json.decode(line))
            elif writer := record.writer:
                last = numbers.get(writer, 0 if from_the_start else record.number - 1)
                numbers[writer] = max(last, record.number)
                if record.number > last + 1:
                    problem = f"records {last + 1} to {record.number - 1} of the writer {writer} are missing"
                elif record.number <= last:
                    problem = f"record {record.number} of the writer {writer} is repeated or out of order"
            if problem and record.time.timestamp() >= self._since:
                yield f"{name}, at {stamp(record.time)}: {problem}"


def _explained(loss: dict[str, object]) -> str:
    return {
        "removed": f"{loss['count']} records left Redis before they were archived",
        "reset": "Redis lost its data, and with it any records that were not yet archived",
        "unreadable": "the stream held something that is not a record",
    }[str(loss["cause"])]


def stamp(time: datetime) -> str:
    return time.isoformat(timespec="seconds").replace("+00:00", "Z")
