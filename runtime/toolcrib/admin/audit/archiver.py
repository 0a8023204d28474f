"""Copies records from the streams to the archive, each exactly once, and then lets Redis forget them.

The archive itself says how far each stream has been copied: a segment's seal holds the id of its last entry. So an
archiver that dies has nothing to undo, and the next one carries on from the last segment. A segment is written only
if none of its name exists. So of two archivers that run at once, one writes it, and the other takes it as its own.
"""

import asyncio
import contextlib
import hashlib
import logging
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from prometheus_client import Counter, Gauge

from toolcrib.admin.audit import seals
from toolcrib.admin.audit.archive import Archive, naming
from toolcrib.admin.audit.records import completed, day_of, loss, position_of
from toolcrib.admin.audit.seals import Checkpoint, Damaged, Head, Seal
from toolcrib.clients.audit_streams import PAGE, AuditStreams, Entries, Extent, Stream
from toolcrib.core import jsontext
from toolcrib.core.errors import ToolcribError

KEPT_IN_REDIS = 100_000
"""Archived records stay in each stream up to this number, for readers who have only Redis."""
CHECKPOINT_SECONDS = 300
_ROUND_SECONDS = 2
_ENOUGH_RECORDS = 5000
_STREAMS_AT_ONCE = 4

ARCHIVED = Counter("toolcrib_archiver_records", "Records that were written to the archive.")
LOSSES = Counter("toolcrib_archiver_losses", "Times that records had left Redis before they were archived.")
SUCCEEDED = Gauge("toolcrib_archiver_success_timestamp_seconds", "When a round last ended without a failure.")
log = logging.getLogger("toolcrib")


class Draft:
    """The next segment of one stream, while it is being filled. No I/O."""

    def __init__(self, stream: Stream, head: Head) -> None:
        self.stream, self.head = stream, head
        self.last, self._added = head.last, head.added
        self.lines: list[bytes] = []
        self.losses = self._bytes = 0
        self._first = self._day = ""
        self._times: list[datetime] = []

    def take(self, extent: Extent, page: Entries) -> bool:
        """Takes the entries after `last`, and notes any that are gone. Says whether to go on with another page."""
        at_end = len(page) < PAGE[self.stream.kind]
        if missing := self._missing(extent, page, at_end):
            if self.lines:  # A loss begins a segment.
                return False
            self._note_loss(extent, page, missing)
        for id, line in page:
            if self._bytes >= seals.SEGMENT_BYTES or (self.lines and day_of(id) != self._day):
                return False
            self._append(id, *completed(line, self.stream, id))
            self.last, self._added = id, self._added + 1
        return not at_end

    def _missing(self, extent: Extent, page: Entries, at_end: bool) -> int:
        """Redis counts every entry that a stream was ever given. Below zero, it has forgotten some of that count."""
        if at_end:
            return extent.added - self._added - len(page)
        return extent.added - self._added - extent.length if extent.first == page[0][0] else 0

    def _note_loss(self, extent: Extent, page: Entries, missing: int) -> None:
        self._added += missing
        if not self.head.number and page and b'"writer":' not in page[0][1]:
            return  # The stream is of a release that kept only its latest records. The trail begins here.
        if page:
            before = page[0][0]
        elif position_of(extent.last) > position_of(self.last):
            before = self.last = extent.last
        else:
            milliseconds, sequence, _ = position_of(self.last)
            before = f"{milliseconds}-{sequence + 1}"
        cause, count = ("removed", missing) if missing > 0 else ("reset", None)
        self._append(f"{before}-loss", *loss(self.stream, f"{before}-loss", cause, count))
        self.losses += 1

    def _append(self, position: str, line: bytes, when: datetime) -> None:
        if not self.lines:
            self._first, self._day = position, day_of(position)
        self.lines.append(line)
        self._times.append(when)
        self._bytes += len(line) + 1

    def sealed(self, key: Ed25519PrivateKey) -> tuple[Seal, bytes]:
        body = seals.compress(b"\n".join([*self.lines, b""]))
        seal = Seal(
            namespace=self.stream.namespace,
            kind=self.stream.kind,
            day=self._day,
            previous=self.head,
            sha256=hashlib.sha256(body).hexdigest(),
            records=len(self.lines),
            first=self._first,
            last=self.last,
            added=self._added,
            earliest=min(self._times).timestamp(),
            latest=max(self._times).timestamp(),
        )
        return seal, seals.header(seals.sign(seal, key)) + body


class Archiver:
    """Archives every namespace's streams. A record waits up to `delay` seconds for others to share its segment.

    `export` is given the records of each segment that this archiver wrote.
    """

    def __init__(
        self,
        redis: AuditStreams,
        archive: Archive,
        key: Ed25519PrivateKey,
        delay: float,
        export: Callable[[list[bytes]], None] | None = None,
    ) -> None:
        self._redis, self._archive, self._key, self._delay, self._export = redis, archive, key, delay, export
        self._id = jsontext.digest(archive.address)
        self._heads: dict[Stream, Head] = {}
        self._checkpointed: dict[Stream, Head] = {}
        self._checkpointed_at = -math.inf
        self._recovered = False
        self._current: set[Stream] = set()
        """The streams whose heads were compared with the archive, and have had no failure since."""
        self._waiting_since: dict[Stream, float] = {}
        self._slots = asyncio.Semaphore(_STREAMS_AT_ONCE)

    async def run(self, stop: asyncio.Event) -> None:
        """Goes on through any outage. Once `stop` is set, it archives what is waiting, and returns."""
        trouble = None
        while True:
            last_round, busy = stop.is_set(), False
            try:
                busy = await self.round(hurry=last_round)
                SUCCEEDED.set_to_current_time()
                if trouble:
                    log.info("archiving again")
                trouble = None
            except ToolcribError as error:
                if last_round:
                    raise
                if not trouble:
                    log.warning("records wait in Redis: %s", error)
                trouble = error
            if last_round and not busy:
                return
            if not busy:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), min(_ROUND_SECONDS, self._delay))

    async def round(self, *, hurry: bool = False) -> bool:
        """Writes one segment for each stream that is due one, so that none starves the rest. Says if it wrote any."""
        if not self._recovered:
            await self._recover()
        streams = sorted({*await self._redis.streams(), *self._heads})
        results = await asyncio.gather(*(self._advance(each, hurry) for each in streams), return_exceptions=True)
        if self._heads != self._checkpointed or hurry or time.monotonic() - self._checkpointed_at > CHECKPOINT_SECONDS:
            await self._checkpoint()
        busy = any(result is True for result in results)
        if not busy and (failures := [result for result in results if isinstance(result, BaseException)]):
            raise failures[0]
        return busy

    async def _recover(self) -> None:
        """Takes each chain's end from the checkpoint in the archive or from its copy in Redis, whichever is further.

        Someone who cuts segments from the end can also put an earlier checkpoint back. An archiver that believed it
        would sign a new end for the chain, and the cut would never show.
        """
        stored, copy = await self._archive.checkpoint(), await self._redis.checkpoint(self._id)
        genuine = []
        for signed in filter(None, (stored, copy)):
            with contextlib.suppress(Damaged):
                genuine.append(seals.read_signed(signed, Checkpoint, self._key.public_key()))
        if stored and not genuine:
            raise ToolcribError(
                f"{self._archive.address} was signed with another key. Restore it, or use a new archive"
            )
        heads = (pair for checkpoint in genuine for pair in checkpoint.by_stream().items())
        self._heads = dict(sorted(heads, key=lambda pair: pair[1].number))
        self._recovered = True

    async def _advance(self, stream: Stream, hurry: bool) -> bool:
        async with self._slots:
            try:
                if stream not in self._current:
                    await self._catch_up(stream)
                return self._is_due(stream, await self._redis.extent(stream), hurry) and await self._write(stream)
            except BaseException:
                self._current.discard(stream)  # A write whose answer was lost may have been stored.
                raise

    async def _catch_up(self, stream: Stream) -> bool:
        """Takes in the segments that lie beyond the head that is known here. Says whether there were any."""
        before = self._heads.get(stream, Head())
        async for name in self._archive.names(stream, before.day, before.number):
            with naming(name):
                _, self._heads[stream] = seals.checked(await self._archive.read(name), name, self._key.public_key())
        self._current.add(stream)
        return self._heads.get(stream, before) is not before

    def _is_due(self, stream: Stream, extent: Extent, hurry: bool) -> bool:
        head = self._heads.get(stream, Head())
        vanished = head.added and not extent.added
        if position_of(extent.last) <= position_of(head.last) and not vanished:
            self._waiting_since.pop(stream, None)
            return False
        waiting, now = extent.added - head.added, time.monotonic()
        # A stream that has lost entries, and is half made of waiting ones, may be about to be trimmed for room.
        crowded = extent.length < extent.added and waiting * 2 > extent.length
        waited = now - self._waiting_since.setdefault(stream, now)
        return hurry or crowded or waiting >= _ENOUGH_RECORDS or waited >= self._delay

    async def _write(self, stream: Stream) -> bool:
        draft = Draft(stream, self._heads.get(stream, Head()))
        while draft.take(*await self._redis.extent_and_page(stream, draft.last)):
            pass
        if not draft.lines:
            return False
        # What looks like a loss may be the work of another archiver, which has stored the records and trimmed them.
        if draft.losses and await self._catch_up(stream):
            return True
        seal, segment = draft.sealed(self._key)
        if not await self._archive.add(seal.name, segment):
            return await self._catch_up(stream)
        _, self._heads[stream] = seals.checked(segment, seal.name, self._key.public_key())
        self._waiting_since.pop(stream, None)
        ARCHIVED.inc(len(draft.lines))
        if draft.losses:
            LOSSES.inc()
            log.error("records of %s left Redis before they were archived. %s says so", stream, seal.name)
        if self._export:
            self._export(draft.lines)
        return True

    async def _checkpoint(self) -> None:
        heads = dict(self._heads)
        signed = seals.sign(Checkpoint(datetime.now(UTC), {str(each): heads[each] for each in heads}), self._key)
        await self._archive.keep_checkpoint(signed)
        # Trimming comes before the copy, which a full Redis would refuse.
        for stream, head in heads.items():
            if head != self._checkpointed.get(stream):
                await self._redis.trim(stream, head.last, KEPT_IN_REDIS)
        await self._redis.keep_checkpoint(self._id, signed)
        self._checkpointed, self._checkpointed_at = heads, time.monotonic()
