"""The audit streams in Redis, as readers, the operator and the archiver use them. Agents only add to them."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self

from toolcrib.clients.redis import REDIS_URL
from toolcrib.core.errors import RedisUnavailable, ToolcribError

Kind = Literal["calls", "events"]
KINDS: tuple[Kind, ...] = ("calls", "events")
Entries = list[tuple[str, bytes]]
"""Each entry's id in the stream, and its record. A record is whatever its writer sent, and may not be JSON."""

_SUFFIXES: dict[Kind, str] = {"calls": "audit", "events": "audit-events"}
_PAGE: dict[Kind, int] = {"calls": 1000, "events": 100}


class Stream(NamedTuple):
    """One of a namespace's two streams. Agents write `calls`. Only the operator writes `events`."""

    namespace: str
    kind: Kind

    @property
    def key(self) -> str:
        return f"toolcrib:{self.namespace}:{_SUFFIXES[self.kind]}"

    def __str__(self) -> str:
        return f"{self.namespace}/{self.kind}"


class Extent(NamedTuple):
    """How many entries a stream has ever had, how many it still has, and the id of the last that was added."""

    added: int = 0
    length: int = 0
    last: str = "0-0"


class AuditStreams:
    """A client of its own, since a reader may wait longer than a call may. Every method raises RedisUnavailable."""

    def __init__(self, url: str) -> None:
        from redis.asyncio import BlockingConnectionPool, Redis

        try:
            pool = BlockingConnectionPool.from_url(url, socket_timeout=10, socket_connect_timeout=2, max_connections=16)
        except ValueError:  # Its text could quote the password.
            raise ToolcribError(f"{REDIS_URL} must look like redis://[USER:PASSWORD@]HOST:PORT") from None
        self._client: Any = Redis.from_pool(pool)

    @classmethod
    def configured(cls) -> Self | None:
        return cls(url) if (url := os.environ.get(REDIS_URL)) else None

    async def aclose(self) -> None:
        await self._client.aclose()

    @contextlib.contextmanager
    def _using(self) -> Iterator[Any]:
        from redis import RedisError

        try:
            yield self._client
        except (RedisError, OSError) as error:
            raise RedisUnavailable(f"cannot use Redis: {error}") from None

    async def streams(self) -> list[Stream]:
        """Every namespace's. It needs the right to SCAN, which a namespace's own user lacks."""
        with self._using() as client:
            keys = {key async for key in client.scan_iter("toolcrib:*:audit*", count=5000, _type="stream")}
        named = (Stream(key.split(b":")[1].decode(errors="replace"), kind) for key in keys for kind in KINDS)
        return sorted({stream for stream in named if stream.key.encode() in keys})

    async def extent(self, stream: Stream) -> Extent:
        with self._using() as client:
            return _extent(await client.xinfo_stream(stream.key)) if await client.exists(stream.key) else Extent()

    async def after(self, stream: Stream, id: str, last: str = "+") -> Entries:
        """The next page after `id`, oldest first, as far as `last`."""
        with self._using() as client:
            return _entries(await client.xrange(stream.key, f"({id}", last, _PAGE[stream.kind]))

    async def before(self, stream: Stream, id: str, *, inclusive: bool = False, count: int | None = None) -> Entries:
        """The next page before `id`, newest first."""
        with self._using() as client:
            start = id if inclusive else f"({id}"
            return _entries(await client.xrevrange(stream.key, start, "-", count or _PAGE[stream.kind]))


def _extent(about: dict[str, Any]) -> Extent:
    return Extent(about["entries-added"], about["length"], about["last-generated-id"].decode())


def _entries(page: list[tuple[bytes, dict[bytes, bytes]]]) -> Entries:
    return [(id.decode(), fields.get(b"record", b"")) for id, fields in page]
