"""Searches the archive and the streams as one. The command, the console and `replay` all read it through `Trail`."""

import asyncio
import contextlib
import heapq
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple, Self

from toolcrib.admin.audit.archive import ARCHIVE, Archive
from toolcrib.admin.audit.query import Query
from toolcrib.admin.audit.records import Entry, Position, arrival, position_of
from toolcrib.admin.audit.search import NOTHING, Step, StreamSearch
from toolcrib.clients.audit_streams import KINDS, AuditStreams, Extent, Stream
from toolcrib.clients.redis import REDIS_URL
from toolcrib.core.errors import RedisUnavailable, ToolcribError

Warn = Callable[[str], None]
Ends = Mapping[Stream, str]
"""The id of each stream's newest entry, at one moment."""
Progress = Callable[[datetime], None]
"""Is told, as a search goes on, the time that it has reached."""

_END = 2**64 - 1
"""The largest that either part of an id can be."""


class Page(NamedTuple):
    """Records, newest first. `cursor` leads to the next page, and is None once nothing older could match."""

    entries: list[Entry]
    cursor: str | None


class Trail:
    """The audit trail of every namespace that the credentials in the environment may read.

    Records are in the order in which Redis took them. Methods raise ToolcribError if the trail cannot be read.
    """

    def __init__(self, redis: AuditStreams | None, archive: Archive | None, warn: Warn | None = None) -> None:
        self._redis, self._archive, self._warn, self._warned = redis, archive, warn, False

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, warn: Warn | None = None) -> AsyncIterator[Self]:
        """Connects to nothing until it is used, and connects again after an outage.

        With `warn`, a search does not fail when Redis is away and there is an archive. It says what it leaves out.
        """
        redis, archive = AuditStreams.configured(), Archive.configured()
        if not (redis or archive):
            raise ToolcribError(
                f"there is no audit trail to read. Set {REDIS_URL} to the address of Redis, "
                f"and {ARCHIVE} to that of the archive"
            )
        try:
            yield cls(redis, archive, warn)
        finally:
            if redis:
                await redis.aclose()

    async def namespaces(self) -> list[str]:
        """All that have records, deleted ones too."""
        names = set(await self._archive.namespaces() if self._archive else ())
        with self._without_redis():
            names |= {stream.namespace for stream in (await self._redis.streams() if self._redis else ())}
        return sorted(names)

    async def ends(self, query: Query) -> Ends:
        """Pass this to `page` or `scan`, and then to `follow`, to be given each record exactly once."""
        ends = {}
        for stream in query.streams:
            with self._without_redis():
                ends[stream] = await self._search(query, stream).newest()
        return {stream: ends.get(stream, NOTHING) for stream in query.streams}

    async def out_of_reach(self, query: Query) -> int:
        """With no archive, how many records have left Redis, unless they were all older than is wanted."""
        count = 0
        for stream in query.streams:
            with contextlib.suppress(RedisUnavailable):  # A user that may only read the records is still shown them.
                extent = await self._redis.extent(stream) if self._redis and not self._archive else Extent()
                if extent.first and arrival(extent.first).timestamp() >= query.since:
                    count += extent.added - extent.length
        return count

    async def page(
        self,
        query: Query,
        limit: int = 100,
        cursor: str | None = None,
        *,
        patience: float = math.inf,
        ends: Ends | None = None,
        progress: Progress | None = None,
    ) -> Page:
        """The newest `limit` matches before `cursor`, which is an earlier page's or an entry's.

        After `patience` seconds it gives what it has found, even nothing, with a cursor from which to go on.
        """
        searches = [self._search(query, each).backwards(_before(cursor, each, ends)) for each in query.streams]
        entries: list[Entry] = []
        give_up, reached = time.monotonic() + patience, cursor
        async with contextlib.aclosing(_merged(searches, progress, newest_first=True)) as steps:
            async for step in steps:
                if step.entry and len(entries) == limit:
                    return Page(entries, reached)
                entries += [step.entry] if step.entry else []
                reached = step.cursor
                if not step.entry and time.monotonic() >= give_up:
                    return Page(entries, reached)
        return Page(entries, None)

    async def scan(
        self, query: Query, *, ends: Ends | None = None, progress: Progress | None = None
    ) -> AsyncGenerator[Entry, None]:
        """Every match, oldest first, in memory that does not grow with their number."""
        searches = [self._search(query, each).forwards(_before(None, each, ends)) for each in query.streams]
        async with contextlib.aclosing(_merged(searches, progress, newest_first=False)) as steps:
            async for step in steps:
                if step.entry:
                    yield step.entry

    async def follow(
        self, query: Query, ends: Ends, report: Callable[[str | None], None]
    ) -> AsyncGenerator[list[Entry], None]:
        """New matches, for ever. `report` is given the cause when Redis goes away, and None when it is back."""
        if not self._redis:
            raise ToolcribError(f"new records are followed in Redis. Set {REDIS_URL} to its address")
        reached, away = dict(ends), False
        while True:
            try:
                pages = {stream: await self._redis.after(stream, id) for stream, id in reached.items()}
                if away:
                    report(None)
                away = False
            except RedisUnavailable as error:
                if not away:
                    report(str(error))
                pages, away = {}, True
            reached |= {stream: page[-1][0] for stream, page in pages.items() if page}
            steps = [step for stream, page in pages.items() for step in self._search(query, stream).among(page)]
            if steps:
                yield [step.entry for step in sorted(steps, key=_order) if step.entry]
            if not any(pages.values()):
                await asyncio.sleep(0.2)

    def _search(self, query: Query, stream: Stream) -> StreamSearch:
        return StreamSearch(query, stream, self._redis, self._archive, self._without_redis)

    @contextlib.contextmanager
    def _without_redis(self) -> Iterator[None]:
        """Lets a search go on with the archive alone, if there is someone to warn."""
        try:
            yield
        except RedisUnavailable as error:
            if not (self._archive and self._warn):
                raise
            if not self._warned:
                self._warn(f"Records that are not yet archived are left out: {error}")
            self._warned = True


def _before(cursor: str | None, stream: Stream, ends: Ends | None) -> Position:
    """The position in `stream` that a page's records must come before."""
    if cursor is None:
        milliseconds, sequence, _ = position_of(ends[stream]) if ends and ends[stream] != NOTHING else (_END, _END, 1)
        return milliseconds, sequence, 2
    try:
        position, namespace, kind = cursor.split("/")
        milliseconds, sequence, rank = position_of(position)
        if kind not in KINDS or not (0 <= milliseconds <= _END and 0 <= sequence <= _END):
            raise ValueError
    except ValueError:
        raise ToolcribError("that is not a cursor of the audit trail") from None
    # Two streams can each have a record at one position. Then the streams' names say which comes first.
    return milliseconds, sequence, rank + (stream < (namespace, kind))


def _order(step: Step) -> tuple[Position, Stream]:
    return position_of(step.position), step.stream


async def _merged(
    searches: list[AsyncGenerator[Step, None]], progress: Progress | None, *, newest_first: bool
) -> AsyncGenerator[Step, None]:
    """One order for the steps of several streams, whose searches are given in the order of their names."""
    sign = -1 if newest_first else 1
    heap: list[tuple[int, int, int, int, Step]] = []

    async def advance(index: int) -> None:
        if step := await anext(searches[index], None):
            milliseconds, sequence, rank = position_of(step.position)
            heapq.heappush(heap, (sign * milliseconds, sign * sequence, sign * rank, sign * index, step))

    try:
        for index in range(len(searches)):
            await advance(index)
        while heap:
            *_, index, step = heapq.heappop(heap)
            if progress and not step.entry:
                progress(arrival(step.position))
            yield step
            await advance(abs(index))
    finally:
        for search in searches:
            await search.aclose()
