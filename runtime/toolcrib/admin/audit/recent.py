"""Reads the audit stream that Toolboxes write to Redis."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from datetime import datetime
from typing import NamedTuple

from pydantic_core import from_json

from toolcrib.clients.redis import REDIS_URL, RedisStore
from toolcrib.core.errors import RedisUnavailable, ToolcribError
from toolcrib.core.jsontext import Json

_CLOCK_SKEW = 300
"""Seconds by which the clock of Redis, which orders the stream, may be behind the clocks that date the records."""


class AuditEntry(NamedTuple):
    """One audit record: its place in the stream, its JSON text, and that text parsed."""

    cursor: str
    text: str
    record: Json

    @property
    def time(self) -> float:
        return datetime.fromisoformat(self.record["time"]).timestamp()


class Filter(NamedTuple):
    """Which records are wanted. A field that is None matches every record."""

    tool: str | None = None
    user: str | None = None
    agent: str | None = None
    tenant: str | None = None
    status: str | None = None
    since: float = 0

    def passes(self, entry: AuditEntry) -> bool:
        record, caller = entry.record, entry.record["caller"]
        facts = record["tool"], caller.get("user"), caller.get("agent"), caller.get("tenant"), record["status"]
        fits = all(wanted in (None, fact) for wanted, fact in zip(self, facts, strict=False))
        return fits and (not self.since or entry.time >= self.since)


def _not_from_redis(line: logging.LogRecord) -> bool:
    """Drops RedisStore's warning that Redis is away. It speaks of rate limits, which mean nothing to a reader."""
    return line.module != "redis"


@contextlib.asynccontextmanager
async def connected() -> AsyncIterator[RedisStore]:
    redis = RedisStore.configured()
    if redis is None:
        raise ToolcribError(f"the audit trail is kept in Redis. Set {REDIS_URL} to the address that the agents use")
    logging.getLogger("toolcrib").addFilter(_not_from_redis)
    async with contextlib.aclosing(redis):
        yield redis


def _entries(page: list[tuple[str, str]], wanted: Filter) -> list[AuditEntry]:
    return list(filter(wanted.passes, (AuditEntry(cursor, text, from_json(text)) for cursor, text in page)))


async def recent(redis: RedisStore, namespace: str, wanted: Filter, limit: int) -> tuple[list[AuditEntry], str | None]:
    """The last `limit` matches, oldest first, and the cursor to follow from."""
    page = await redis.audit_before(namespace)
    newest, found = page[0][0] if page else None, []
    while page:
        found += _entries(page, wanted)
        oldest = page[-1][0]
        if len(found) >= limit or _written(oldest) < wanted.since - _CLOCK_SKEW:
            break
        page = await redis.audit_before(namespace, oldest)
    return found[:limit][::-1], newest


async def removed(redis: RedisStore, namespace: str, wanted: Filter) -> int:
    """How many records have been trimmed from the stream, unless they were all older than is wanted."""
    oldest = await redis.audit_after(namespace, count=1)
    if oldest and _written(oldest[0][0]) >= wanted.since:
        with contextlib.suppress(RedisUnavailable):  # A user that may only read the records is still shown them.
            return await redis.audit_removed(namespace)
    return 0


def _written(cursor: str) -> float:
    """A cursor begins with the time of writing, in milliseconds."""
    return int(cursor.partition("-")[0]) / 1000


async def follow(
    redis: RedisStore, namespace: str, wanted: Filter, cursor: str | None, report: Callable[[str | None], None]
) -> AsyncIterator[list[AuditEntry]]:
    """Never ends. `report` is given the cause when Redis goes away, and None when it is back."""
    away = False
    while True:
        try:
            page = await redis.audit_after(namespace, cursor)
            if away:
                report(None)
            away = False
        except RedisUnavailable as error:
            if not away:
                report(str(error))
            page, away = [], True
        if page:
            cursor = page[-1][0]
            yield _entries(page, wanted)
        else:
            await asyncio.sleep(0.2)
