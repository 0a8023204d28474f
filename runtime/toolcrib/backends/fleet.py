"""Redis: what the whole fleet shares, and what is too hot for etcd. Nothing stops when it is away."""

import asyncio
import contextlib
import logging
import os
import uuid
from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

from toolcrib.core.background import Background
from toolcrib.core.errors import FleetError, ToolcribError

REDIS_URL = "TOOLCRIB_REDIS_URL"
AUDIT_RECORDS = 100_000
_CONNECTIONS = 16
log = logging.getLogger("toolcrib")

# Each key lists the times of its latest calls, by the server's clock. All the windows take the call, or none does.
_TAKE = """
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local waits, full = {}, false
for i, key in ipairs(KEYS) do
  local oldest = redis.call('LINDEX', key, ARGV[2 * i - 1] - 1)
  waits[i] = oldest and math.max(0, oldest + ARGV[2 * i] - now) or 0
  full = full or waits[i] > 0
end
if not full then
  for i, key in ipairs(KEYS) do
    redis.call('LPUSH', key, now)
    redis.call('LTRIM', key, 0, ARGV[2 * i - 1] - 1)
    redis.call('PEXPIRE', key, ARGV[2 * i])
  end
end
return waits
"""


# A batch that is sent again, because its answer was lost, is not added twice.
_AUDIT = """
if redis.call('GET', KEYS[2]) == ARGV[3] then return end
for line in string.gmatch(ARGV[1], '[^\\n]+') do redis.call('XADD', KEYS[1], '*', 'record', line) end
redis.call('XTRIM', KEYS[1], 'MAXLEN', '~', ARGV[2])
redis.call('SET', KEYS[2], ARGV[3], 'EX', 3600)
"""


class Window(NamedTuple):
    key: str
    calls: int
    seconds: float


class Fleet:
    """Every method raises FleetError while Redis is away, at once after the first failure."""

    def __init__(self, url: str) -> None:
        from redis.asyncio import Redis
        from redis.asyncio.retry import Retry
        from redis.backoff import NoBackoff

        try:
            self._redis: Any = Redis.from_url(
                url, socket_timeout=1, socket_connect_timeout=1, retry=Retry(NoBackoff(), 0), decode_responses=True
            )
        except ValueError:  # Its text could quote the password.
            raise ToolcribError(f"{REDIS_URL} must look like redis://[USER:PASSWORD@]HOST:PORT") from None
        self._take = self._redis.register_script(_TAKE)
        self._audit, self._id = self._redis.register_script(_AUDIT), uuid.uuid4().hex
        self._turns = asyncio.Semaphore(_CONNECTIONS)
        self._background = Background()
        self.away: str | None = None

    @classmethod
    def configured(cls, url: str | None = None) -> "Fleet | None":
        url = os.environ.get(REDIS_URL) if url is None else url
        return cls(url) if url else None

    async def aclose(self) -> None:
        await self._background.aclose()
        await self._redis.aclose()

    @contextlib.asynccontextmanager
    async def _using(self) -> AsyncIterator[Any]:
        from redis import RedisError

        async with self._turns:
            if self.away:
                raise FleetError(self.away)
            try:
                yield self._redis
            except (RedisError, OSError) as error:
                if not self.away:
                    log.warning("Redis is away, so each process counts for itself until it is back: %s", error)
                    self._background.start(self._await_return())
                self.away = f"cannot use Redis: {error}"
                raise FleetError(self.away) from None

    async def _await_return(self) -> None:
        from redis import RedisError

        while self.away:
            await asyncio.sleep(0.5)
            with contextlib.suppress(RedisError, OSError):
                await self._redis.ping()
                self.away = None

    async def take(self, namespace: str, windows: Sequence[Window]) -> list[float]:
        """Counts one call, unless a window is full. Gives the seconds until each has room."""
        keys = [_key(namespace, "rate", window.key) for window in windows]
        sizes = [number for window in windows for number in (window.calls, max(1, round(window.seconds * 1000)))]
        async with self._using():
            return [wait / 1000 for wait in await self._take(keys, sizes)]

    async def add_outcomes(self, namespace: str, counts: dict[str, list[int]]) -> None:
        """Adds calls and errors to each trial's totals."""
        async with self._using() as redis, redis.pipeline() as batch:
            for trial, (calls, errors) in counts.items():
                key = _key(namespace, "trial", trial)
                batch.hincrby(key, "calls", calls).hincrby(key, "errors", errors).expire(key, 30 * 24 * 3600)
            await batch.execute()

    async def outcomes(self, namespace: str, trial: str) -> tuple[int, int]:
        async with self._using() as redis:
            calls, errors = await redis.hmget(_key(namespace, "trial", trial), ["calls", "errors"])
        return int(calls or 0), int(errors or 0)

    async def add_audit(self, namespace: str, records: Sequence[bytes], batch: str) -> None:
        keys = [_key(namespace, "audit"), _key(namespace, "audit-batch", self._id)]
        async with self._using():
            await self._audit(keys, [b"\n".join(records), AUDIT_RECORDS, batch])

    async def audit_before(self, namespace: str, cursor: str | None = None, count: int = 1000) -> list[tuple[str, str]]:
        """Records as JSON text, each after its cursor, newest first. With no cursor, from the very newest."""
        async with self._using() as redis:
            entries = await redis.xrevrange(_key(namespace, "audit"), f"({cursor}" if cursor else "+", "-", count)
        return [(position, fields["record"]) for position, fields in entries]

    async def audit_after(self, namespace: str, cursor: str | None = None, count: int = 1000) -> list[tuple[str, str]]:
        """The same, oldest first. With no cursor, from the very oldest."""
        async with self._using() as redis:
            entries = await redis.xrange(_key(namespace, "audit"), f"({cursor}" if cursor else "-", "+", count)
        return [(position, fields["record"]) for position, fields in entries]


def _key(namespace: str, *parts: str) -> str:
    return ":".join(("toolcrib", namespace, *parts))
