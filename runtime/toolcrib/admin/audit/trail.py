"""Searches the audit trail. The command, the console and `replay` all read it through `Trail`."""

import asyncio
import contextlib
import heapq
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple, Self

import msgspec

from toolcrib.admin.audit.query import Query
from toolcrib.admin.audit.records import Entry, Position, arrival, completed, position_of
from toolcrib.clients.audit_streams import KINDS, AuditStreams, Entries, Stream
from toolcrib.clients.redis import REDIS_URL
from toolcrib.core.errors import RedisUnavailable, ToolcribError

Ends = Mapping[Stream, str]
"""The id of each stream's newest entry, at one moment."""
Progress = Callable[[datetime], None]
"""Is told, as a search goes on, the time that it has reached."""

_CLOCK_SKEW = 300
"""Seconds by which the clock of Redis, which orders the records, may be behind the clocks that date them."""
_END = 2**64 - 1
"""The largest that either part of an id can be."""


class Page(NamedTuple):
    """Records, newest first. `cursor` leads to the next page, and is None once nothing older could match."""

    entries: list[Entry]
    cursor: str | None


class _Step(NamedTuple):
    """A place that a search of one stream has reached, and the record there if it matches.

    Steps without a record let streams be searched side by side. Otherwise the first result would have to wait until
    each stream had given a match, which may take all of its history.
    """

    position: str
    stream: Stream
    entry: Entry | None = None


class Trail:
    """The audit trail of every namespace that the credentials in the environment may read.

    Records are in the order in which Redis took them. Methods raise ToolcribError if the trail cannot be read.
    """

    def __init__(self, redis: AuditStreams) -> None:
        self._redis = redis

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls) -> AsyncIterator[Self]:
        """Connects to nothing until it is used, and connects again after an outage."""
        redis = AuditStreams.configured()
        if redis is None:
            raise ToolcribError(f"the audit trail is kept in Redis. Set {REDIS_URL} to the address that the agents use")
        async with contextlib.aclosing(redis):
            yield cls(redis)

    async def namespaces(self) -> list[str]:
        """All that have records, deleted ones too."""
        return sorted({stream.namespace for stream in await self._redis.streams()})

    async def ends(self, query: Query) -> Ends:
        """Pass this to `page` or `scan`, and then to `follow`, to be given each record exactly once."""
        newest = [await self._redis.before(stream, "+", inclusive=True, count=1) for stream in query.streams]
        return {stream: page[0][0] if page else "0-0" for stream, page in zip(query.streams, newest, strict=True)}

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
        searches = [self._backwards(query, stream, _before(cursor, stream, ends)) for stream in query.streams]
        entries: list[Entry] = []
        give_up, reached = time.monotonic() + patience, cursor
        async with contextlib.aclosing(_merged(searches, progress, newest_first=True)) as steps:
            async for step in steps:
                if step.entry and len(entries) == limit:
                    return Page(entries, reached)
                entries += [step.entry] if step.entry else []
                reached = _cursor(step.position, step.stream)
                if not step.entry and time.monotonic() >= give_up:
                    return Page(entries, reached)
        return Page(entries, None)

    async def scan(
        self, query: Query, *, ends: Ends | None = None, progress: Progress | None = None
    ) -> AsyncGenerator[Entry, None]:
        """Every match, oldest first, in memory that does not grow with their number."""
        ends = ends or await self.ends(query)
        searches = [self._forwards(query, stream, "0-0", ends[stream]) for stream in query.streams]
        async with contextlib.aclosing(_merged(searches, progress, newest_first=False)) as steps:
            async for step in steps:
                if step.entry:
                    yield step.entry

    async def follow(
        self, query: Query, ends: Ends, report: Callable[[str | None], None]
    ) -> AsyncGenerator[list[Entry], None]:
        """New matches, for ever. `report` is given the cause when Redis goes away, and None when it is back."""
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
            steps = [step for stream, page in pages.items() for step in _matches(query, stream, _lines(stream, page))]
            if steps:
                yield [step.entry for step in sorted(steps, key=_order) if step.entry]
            if not any(pages.values()):
                await asyncio.sleep(0.2)

    async def _forwards(self, query: Query, stream: Stream, after: str, last: str) -> AsyncGenerator[_Step, None]:
        after = max(after, f"{int(max(0, query.since - _CLOCK_SKEW) * 1000)}-0", key=position_of)
        while page := await self._redis.after(stream, after, last):
            for step in _matches(query, stream, _lines(stream, page)):
                yield step
            yield _Step(after := page[-1][0], stream)

    async def _backwards(self, query: Query, stream: Stream, before: Position) -> AsyncGenerator[_Step, None]:
        while page := await self._redis.before(stream, f"{before[0]}-{before[1]}", inclusive=before[2] > 1):
            for step in reversed(list(_matches(query, stream, _lines(stream, page[::-1])))):
                yield step
            yield _Step(page[-1][0], stream)
            before = position_of(page[-1][0])
            if arrival(page[-1][0]).timestamp() < query.since - _CLOCK_SKEW:
                return


def _lines(stream: Stream, page: Entries) -> bytes:
    return b"".join(completed(line, stream, id)[0] + b"\n" for id, line in page)


def _matches(query: Query, stream: Stream, lines: bytes) -> Iterator[_Step]:
    for line in query.candidates(lines):
        if query.matches(record := msgspec.json.decode(line)):
            position = record["position"]
            yield _Step(position, stream, Entry(_cursor(position, stream), line.decode(), record))


def _cursor(position: str, stream: Stream) -> str:
    return f"{position}/{stream}"


def _before(cursor: str | None, stream: Stream, ends: Ends | None) -> Position:
    """The position in `stream` that a page's records must come before."""
    if cursor is None:
        milliseconds, sequence, _ = position_of(ends[stream]) if ends else (_END, _END, 1)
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


def _order(step: _Step) -> tuple[Position, Stream]:
    return position_of(step.position), step.stream


async def _merged(
    searches: list[AsyncGenerator[_Step, None]], progress: Progress | None, *, newest_first: bool
) -> AsyncGenerator[_Step, None]:
    """One order for the steps of several streams, whose searches are given in the order of their names."""
    sign = -1 if newest_first else 1
    heap: list[tuple[int, int, int, int, _Step]] = []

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
