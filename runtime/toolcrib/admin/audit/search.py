"""Searches the history of one stream: what is in the archive, and after that what is only in Redis.

Where both have a record, the archive's is the one that is read, since nobody can have touched it unseen.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from datetime import datetime
from typing import NamedTuple

import msgspec

from toolcrib.admin.audit import seals
from toolcrib.admin.audit.archive import Archive, ahead, naming
from toolcrib.admin.audit.query import Query
from toolcrib.admin.audit.records import Entry, Position, completed, day_of, position_of
from toolcrib.admin.audit.seals import Name, Seal
from toolcrib.clients.audit_streams import AuditStreams, Entries, Stream
from toolcrib.core.errors import ToolcribError

NOTHING = "0-0"
"""The id that comes before every entry."""
_FETCHED_AT_ONCE = 32
"""Shared among the streams of one query."""


class Step(NamedTuple):
    """A place that a search of one stream has reached, and the record there if it matches.

    Steps without a record let streams be searched side by side. Otherwise the first result would have to wait until
    each stream had given a match, which may take all of its history.
    """

    position: str
    stream: Stream
    entry: Entry | None = None

    @property
    def cursor(self) -> str:
        return f"{self.position}/{self.stream}"


class StreamSearch:
    """One query on one stream. What is done with Redis is done inside `with guard()`."""

    def __init__(
        self,
        query: Query,
        stream: Stream,
        redis: AuditStreams | None,
        archive: Archive | None,
        guard: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._query, self._stream, self._redis, self._archive, self._guard = query, stream, redis, archive, guard

    async def newest(self) -> str:
        """The id of the newest entry in Redis."""
        return (await self._redis.latest(self._stream) if self._redis else None) or NOTHING

    async def forwards(self, before: Position) -> AsyncGenerator[Step, None]:
        """Oldest first. The archiver may store and trim records while this runs, so it may go back to the archive."""
        reached, day, number, last = self._query.start, day_of(self._query.start), 0, NOTHING
        with self._guard():
            last = min(await self.newest(), f"{before[0]}-{before[1]}", key=position_of)
        while True:
            if self._archive:
                async with contextlib.aclosing(self._read(self._archive.names(self._stream, day, number))) as segments:
                    async for name, seal, lines in segments:
                        passed, day, number = position_of(reached), name.day, name.number
                        for step in self._matches(lines):
                            if passed < position_of(step.position) < before:
                                yield step
                        if position_of(seal.last) >= before:
                            return
                        if position_of(seal.last) > passed:
                            yield Step(reached := seal.last, self._stream)
            overtaken = False
            with self._guard():
                while self._redis and position_of(reached) < position_of(last):
                    page = await self._redis.after(self._stream, reached, last)
                    if (overtaken := await self._is_overtaken(reached, day, number)) or not page:
                        break
                    for step in self.among(page):
                        yield step
                    yield Step(reached := page[-1][0], self._stream)
            if not overtaken:
                return

    async def _is_overtaken(self, reached: str, day: str, number: int) -> bool:
        """Whether entries after `reached` may have left Redis, for segments that have not been read."""
        if not (self._redis and self._archive) or await self._redis.latest(self._stream, reached):
            return False
        async with contextlib.aclosing(self._archive.names(self._stream, day, number)) as newer:
            return await anext(newer, None) is not None

    async def backwards(self, before: Position) -> AsyncGenerator[Step, None]:
        """Newest first. The archive is listed again after Redis is read, for what has moved there meanwhile."""
        floor = self._query.start
        if self._archive:
            async with contextlib.aclosing(self._names_before(self._archive, None)) as names:
                if newest := await anext(names, None):
                    floor = max(floor, (await self._archive.seal(newest)).last, key=position_of)
        with self._guard():
            while self._redis and before > position_of(floor):
                id, inclusive = f"{before[0]}-{before[1]}", before[2] > 1
                if not (page := await self._redis.before(self._stream, id, floor, inclusive=inclusive)):
                    break
                for step in reversed(list(self.among(page[::-1]))):
                    yield step
                yield Step(page[-1][0], self._stream)
                before = position_of(page[-1][0])
        if self._archive:
            async with contextlib.aclosing(self._read(self._names_before(self._archive, before))) as segments:
                async for _, seal, lines in segments:
                    for step in self._matches(reversed(lines)):
                        if position_of(step.position) < before:
                            yield step
                    yield Step(seal.first, self._stream)

    async def _names_before(self, archive: Archive, before: Position | None) -> AsyncGenerator[Name, None]:
        """The segments that begin before a position, newest first, back to the day on which the query starts."""
        first_day, last_day = day_of(self._query.start), day_of(str(before[0])) if before else "~"
        for day in reversed(await archive.days(self._stream.namespace)):
            names = await archive.names_on(self._stream, day) if first_day <= day <= last_day else []
            low, high = 0, len(names)
            while before and day == last_day and low < high:  # A binary search, by the seals.
                middle = (low + high) // 2
                begins_before = position_of((await archive.seal(names[middle])).first) < before
                low, high = (middle + 1, high) if begins_before else (low, middle)
            for name in reversed(names[:high]):
                yield name

    async def _read(self, names: AsyncIterable[Name]) -> AsyncGenerator[tuple[Name, Seal, list[bytes]], None]:
        """Each segment's seal, and those of its lines that may match."""
        most = max(2, _FETCHED_AT_ONCE // len(self._query.streams))
        async with contextlib.aclosing(ahead(names, self._fetch, most)) as fetched:
            async for name, (seal, segment) in fetched:
                with naming(name):
                    lines = list(self._query.candidates(seals.lines_of(segment))) if segment else []
                yield name, seal, lines
                await asyncio.sleep(0)  # A long search must not hold up the console's other requests.

    async def _fetch(self, name: Name) -> tuple[Seal, bytes | None]:
        """Leaves out a segment whose times are not wanted. One from after the period is not even downloaded."""
        assert self._archive
        query, segment = self._query, None
        if datetime.fromisoformat(f"{name.day}T00:00Z").timestamp() >= query.until:
            seal = await self._archive.seal(name)
        else:
            with naming(name):
                seal = seals.seal_of(segment := await self._archive.read(name))
        if seal.latest < query.since or seal.earliest >= query.until:
            return seal, None
        return seal, segment or await self._archive.read(name)

    def among(self, page: Entries) -> Iterator[Step]:
        """The matches in a page from Redis."""
        lines = b"".join(completed(line, self._stream, id)[0] + b"\n" for id, line in page)
        return self._matches(self._query.candidates(lines))

    def _matches(self, lines: Iterable[bytes]) -> Iterator[Step]:
        for line in lines:
            try:
                if self._query.matches(record := msgspec.json.decode(line)):
                    position = record["position"]
                    yield Step(position, self._stream, Entry(f"{position}/{self._stream}", line.decode(), record))
            except (msgspec.DecodeError, KeyError):
                cause = f"the archive of {self._stream} has a line that is no record"
                raise ToolcribError(f"{cause}. `toolcrib audit verify` says which segment was changed") from None
