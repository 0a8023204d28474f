"""The audit streams in Redis, as readers, the operator and the archiver use them. Agents only add to them."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

from toolcrib.clients.redis import REDIS_URL
from toolcrib.core.errors import RedisUnavailable, ToolcribError

Kind = Literal["calls", "events"]
KINDS: tuple[Kind, ...] = ("calls", "events")
Entries = list[tuple[str, bytes]]
"""Each entry's id in the stream, and its record. A record is whatever its writer sent, and may not be JSON."""

_SUFFIXES: dict[Kind, str] = {"calls": "audit", "events": "audit-events"}
_KEY = re.compile(rb"toolcrib:([a-z0-9_-]{1,63}):audit(-events)?")
PAGE: dict[Kind, int] = {"calls": 1000, "events": 100}
"""How many entries are read at once. An event can be far larger than a call's record."""

# The register is a hash that says, of each subject, what was last recorded. A fact is recorded only if it differs from
# that, and the register changes in the same step, so an operator that dies or is replaced neither misses nor repeats
# one. The register also numbers the records. A batch that is sent again, because its answer was lost, changes nothing.
_RECORD = """
local stream, register, batch = KEYS[1], KEYS[2], ARGV[1]
if redis.call('HGET', register, '.batch') == batch then return end
redis.call('HSETNX', register, '.writer', 'operator-' .. batch)
local writer = redis.call('HGET', register, '.writer')
for i = 2, #ARGV, 3 do
  local subject, state, record = ARGV[i], ARGV[i + 1], ARGV[i + 2]
  if (redis.call('HGET', register, subject) or '') ~= state then
    if record ~= '' then
      local number = redis.call('HINCRBY', register, '.number', 1)
      local numbered = string.format(',"writer":"%s","number":%d}', writer, number)
      redis.call('XADD', stream, '*', 'record', record:sub(1, -2) .. numbered)
    end
    if state == '' then redis.call('HDEL', register, subject) else redis.call('HSET', register, subject, state) end
  end
end
redis.call('HSET', register, '.batch', batch)
"""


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
    """How many entries a stream has ever had and still has, and the ids of its oldest and of the last one added."""

    added: int = 0
    length: int = 0
    first: str | None = None
    last: str = "0-0"


class Fact(NamedTuple):
    """The state that a subject is in, and the record to add if that is news. An empty state says that it is gone."""

    subject: str
    state: str
    record: bytes = b""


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
        named = filter(None, map(_KEY.fullmatch, keys))
        return sorted(Stream(name[1].decode(), "events" if name[2] else "calls") for name in named)

    async def extent(self, stream: Stream) -> Extent:
        with self._using() as client:
            return _extent(await client.xinfo_stream(stream.key)) if await client.exists(stream.key) else Extent()

    async def extent_and_page(self, stream: Stream, id: str) -> tuple[Extent, Entries]:
        """`extent` and `after`, of one moment."""
        with self._using() as client:
            if not await client.exists(stream.key):
                return Extent(), []
            both = client.pipeline().xinfo_stream(stream.key).xrange(stream.key, f"({id}", "+", PAGE[stream.kind])
            about, page = await both.execute()
        return _extent(about), _entries(page)

    async def after(self, stream: Stream, id: str, last: str = "+") -> Entries:
        """The next page after `id`, oldest first, as far as `last`."""
        with self._using() as client:
            return _entries(await client.xrange(stream.key, f"({id}", last, PAGE[stream.kind]))

    async def before(self, stream: Stream, id: str, floor: str, *, inclusive: bool) -> Entries:
        """The next page before `id`, newest first, of the entries after `floor`."""
        with self._using() as client:
            start = id if inclusive else f"({id}"
            return _entries(await client.xrevrange(stream.key, start, f"({floor}", PAGE[stream.kind]))

    async def latest(self, stream: Stream, up_to: str = "+") -> str | None:
        """The id of the newest entry that is not after `up_to`."""
        with self._using() as client:
            return next((id for id, _ in _entries(await client.xrevrange(stream.key, up_to, "-", 1))), None)

    async def trim(self, stream: Stream, archived: str, kept: int) -> None:
        """Removes the oldest entries beyond about `kept`, but none after the id `archived`."""
        with self._using() as client:
            if (surplus := await client.xlen(stream.key) - kept) > 0:
                await client.xtrim(stream.key, minid=archived, approximate=True, limit=surplus)

    async def sizes(self) -> dict[Stream, int]:
        """The bytes in each stream."""
        with self._using() as client:
            return {stream: await client.memory_usage(stream.key, samples=0) or 0 for stream in await self.streams()}

    async def shrink(self, stream: Stream) -> tuple[int, int]:
        """Removes the oldest sixteenth, archived or not. Gives how many records that was, and the bytes that remain."""
        with self._using() as client:
            trimmed = await client.xtrim(stream.key, await client.xlen(stream.key) * 15 // 16, approximate=False)
            return trimmed, await client.memory_usage(stream.key, samples=0) or 0

    async def record(self, namespace: str, facts: Sequence[Fact], batch: str) -> None:
        """Adds the records of those facts that are news to the namespace's `events`."""
        keys = Stream(namespace, "events").key, _register(namespace)
        with self._using() as client:
            await client.eval(_RECORD, 2, *keys, batch, *(part for fact in facts for part in fact))

    async def register(self, namespace: str) -> dict[str, str]:
        """The state in which each subject was last recorded."""
        with self._using() as client:
            fields = client.hscan_iter(_register(namespace), match="[^.]*", count=1000)
            return {subject.decode(): state.decode() async for subject, state in fields}

    async def checkpoint(self, archive: str) -> bytes | None:
        with self._using() as client:
            kept: bytes | None = await client.get(f"toolcrib-archiver:{archive}")
        return kept

    async def keep_checkpoint(self, archive: str, checkpoint: bytes) -> None:
        """A second copy of an archive's checkpoint, which someone who can write to the archive cannot reach."""
        with self._using() as client:
            await client.set(f"toolcrib-archiver:{archive}", checkpoint)


def _register(namespace: str) -> str:
    return f"toolcrib-operator:{namespace}:register"


def _extent(about: dict[str, Any]) -> Extent:
    first = about["first-entry"][0].decode() if about["length"] else None
    return Extent(about["entries-added"], about["length"], first, about["last-generated-id"].decode())


def _entries(page: list[tuple[bytes, dict[bytes, bytes]]]) -> Entries:
    return [(id.decode(), fields.get(b"record", b"")) for id, fields in page]
