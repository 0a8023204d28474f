"""Redis, which holds what all Toolboxes share and what changes too often for etcd. Calls go on while it is away."""

import asyncio
import contextlib
import functools
import logging
import os
import time
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, NamedTuple

from toolcrib.core.background import Background
from toolcrib.core.errors import RedisUnavailable, ToolcribError

REDIS_URL = "TOOLCRIB_REDIS_URL"
_AUDIT_PART = 0.75
"""Audit streams grow only while Redis uses less than this part of its `maxmemory`. The rest is kept for counts."""
_AUDIT_BYTES = 128 * 2**20
"""The most that a stream holds where Redis has no `maxmemory`, or will not say."""
_CONNECTIONS = 16
_SECONDS = 1
log = logging.getLogger("toolcrib")

NOW = """
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
"""

# All the windows take the call, or none does. Times are by the server's clock. Each window has two keys. The sorted
# set holds each call's id and the time when it leaves the window, so a call can be sent again and still count once.
# The list holds the times of the latest calls, and is all that agents of earlier versions read and write.
_TAKE = f"""{NOW}
local waits, full = {{}}, false
for i = 1, #KEYS / 2 do
  local list, set, calls, period = KEYS[2 * i - 1], KEYS[2 * i], ARGV[2 * i], ARGV[2 * i + 1]
  local began = redis.call('LINDEX', list, calls - 1)
  local ends = redis.call('ZRANGE', set, -calls, -calls, 'WITHSCORES')[2]
  waits[i] = math.max(0, began and began + period - now or 0, ends and ends - now or 0)
  full = full or waits[i] > 0
end
if full then return waits end
for i = 1, #KEYS / 2 do
  local list, set, calls, period = KEYS[2 * i - 1], KEYS[2 * i], ARGV[2 * i], ARGV[2 * i + 1]
  redis.call('LPUSH', list, now)
  redis.call('LTRIM', list, 0, calls - 1)
  redis.call('PEXPIRE', list, period)
  redis.call('ZADD', set, 'NX', now + period, ARGV[1])
  redis.call('ZREMRANGEBYSCORE', set, '-inf', now)
  redis.call('PEXPIRE', set, period)
end
return waits
"""

_RESTORE = f"""{NOW}
for i, set in ipairs(KEYS) do
  redis.call('ZADD', set, 'NX', now + ARGV[2 * i], ARGV[2 * i - 1])
  redis.call('PEXPIRE', set, redis.call('ZRANGE', set, -1, -1, 'WITHSCORES')[2] - now)
end
"""

# Gives whether the batch is in the stream, and how many old records made way for it.
#
# A stream may be as large as the room that is left free. So streams together never pass their part of Redis, however
# many there are, and a new one always finds room. Trimming comes first because a full Redis refuses a script whose
# first write adds anything. Where Redis is past that part already, the cause may be another namespace's stream: this
# one then gives up only what it has beyond an eighth, and its records wait until the operator has trimmed the largest.
#
# Measuring a stream walks all of it, so the size is kept for a minute, and a trim frees a little more than is needed.
# A batch that is sent again, because its answer was lost, is not added twice.
_AUDIT = """
local stream, last_batch, kept_size = KEYS[1], KEYS[2], KEYS[3]
local lines, batch, part, most_bytes = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
if redis.call('GET', last_batch) == batch then return {1, 0} end

local function measure() return tonumber(redis.pcall('MEMORY', 'USAGE', stream, 'SAMPLES', 0)) or 0 end
local info = redis.pcall('INFO', 'memory')
local function reading(name) return type(info) == 'string' and tonumber(info:match('\\n' .. name .. ':(%d+)')) or 0 end
local pool = reading('maxmemory') * part
local free = pool - reading('used_memory') + reading('mem_not_counted_for_evict')
local function share(size) return pool > 0 and (free + size) / 2 or most_bytes end

local size, trimmed = tonumber(redis.call('GET', kept_size)), 0
local measured = not size or size + #lines > share(size)
if measured then size = measure() end
local room = share(size)
if size + #lines > room then
  local target = room * 15 / 16 - #lines
  if pool > 0 and (free < 0 or target < 0) then target = math.max(target, pool / 8) end
  while size > target do
    local length = redis.call('XLEN', stream)
    if length == 0 then break end
    -- Records differ in size, so no more than half go before it is measured again.
    trimmed = trimmed + redis.call('XTRIM', stream, 'MAXLEN', math.floor(length * math.max(target / size, 0.5)))
    size = measure()
  end
  if size + #lines > room then return {0, trimmed} end
end

for line in string.gmatch(lines, '[^\\n]+') do redis.call('XADD', stream, '*', 'record', line) end
redis.call('SET', last_batch, batch, 'EX', 3600)
if measured then
  redis.call('SET', kept_size, size + #lines, 'EX', 60)
else
  redis.call('SET', kept_size, size + #lines, 'KEEPTTL')
end
return {1, trimmed}
"""


class Window(NamedTuple):
    """One subject's count under one rate limit."""

    key: str
    calls: int
    seconds: float


class Counted(NamedTuple):
    """A call in the window that has this key. It leaves at `end`, by this process's monotonic clock."""

    key: str
    id: str
    end: float


class RedisStore:
    """Rate limit windows, approval claims, canary counts and audit streams, each under its namespace.

    Every method raises RedisUnavailable while Redis is away. After the first failure it does so at once, without
    waiting for a time-out, until a ping in the background succeeds.
    """

    def __init__(self, url: str) -> None:
        from redis.asyncio import Redis
        from redis.asyncio.retry import Retry
        from redis.backoff import NoBackoff

        connect = functools.partial(
            Redis.from_url, url, socket_connect_timeout=_SECONDS, retry=Retry(NoBackoff(), 0), decode_responses=True
        )
        try:
            self._client: Any = connect(socket_timeout=_SECONDS)
            # With a socket time-out, the library starts a task for each command, which doubles its cost.
            self._untimed_client: Any = connect(socket_timeout=None)
        except ValueError:  # Its text could quote the password.
            raise ToolcribError(f"{REDIS_URL} must look like redis://[USER:PASSWORD@]HOST:PORT") from None
        self._restore = self._client.register_script(_RESTORE)
        self._audit, self._id = self._client.register_script(_AUDIT), uuid.uuid4().hex
        self._scripts: dict[str, Any] = {}
        self._connections = asyncio.Semaphore(_CONNECTIONS)
        self._background = Background()
        self.away: str | None = None
        self._warn_at = 0.0

    @classmethod
    def configured(cls, url: str | None = None) -> "RedisStore | None":
        url = os.environ.get(REDIS_URL) if url is None else url
        return cls(url) if url else None

    async def aclose(self) -> None:
        await self._background.aclose()
        await self._client.aclose()
        await self._untimed_client.aclose()

    @contextlib.asynccontextmanager
    async def _using(self) -> AsyncIterator[Any]:
        from redis import RedisError, ResponseError

        async with self._connections:
            if self.away:
                raise RedisUnavailable(self.away)
            try:
                yield self._client
            except ResponseError as error:  # It is there, and one refused command must not stop all the others.
                if time.monotonic() >= self._warn_at:
                    self._warn_at = time.monotonic() + 60
                    log.warning("Redis refused a command: %s", error)
                raise RedisUnavailable(f"cannot use Redis: {error}") from None
            except (RedisError, OSError) as error:
                cause = str(error) or f"no answer within {_SECONDS} s"
                if not self.away:
                    log.warning("Redis is away, so each process counts for itself until it is back: %s", cause)
                    self._background.start(self._await_return())
                self.away = f"cannot use Redis: {cause}"
                raise RedisUnavailable(self.away) from None

    async def _await_return(self) -> None:
        from redis import RedisError

        while self.away:
            await asyncio.sleep(0.5)
            with contextlib.suppress(RedisError, OSError):
                await self._client.ping()
                self.away = None

    async def evaluate(self, script: str, namespace: str, keys: Sequence[str], *arguments: str | int) -> Any:
        """Runs a Lua script on keys of the namespace."""
        if script not in self._scripts:
            self._scripts[script] = self._untimed_client.register_script(script)
        async with self._using(), asyncio.timeout(_SECONDS):
            return await self._scripts[script]([_key(namespace, key) for key in keys], arguments)

    async def take(self, namespace: str, windows: Sequence[Window], id: str | None = None) -> list[float]:
        """Counts one call, unless a window is full. Gives the seconds until each has room."""
        keys = [f"{kind}:{window.key}" for window in windows for kind in ("rate", "rate-calls")]
        sizes = [number for window in windows for number in (window.calls, milliseconds(window.seconds))]
        return [wait / 1000 for wait in await self.evaluate(_TAKE, namespace, keys, id or uuid.uuid4().hex, *sizes)]

    async def restore(self, namespace: str, calls: Sequence[Counted]) -> None:
        """Counts those of the calls that Redis does not have, whether or not their windows are full."""
        keys, now = [_key(namespace, "rate-calls", call.key) for call in calls], time.monotonic()
        async with self._using():
            await self._restore(keys, [each for call in calls for each in (call.id, milliseconds(call.end - now))])

    async def remembers(self, namespace: str) -> bool:
        """Whether Redis still has the mark that this left the last time, if that was within a minute."""
        async with self._using() as client:
            return bool(await client.set(_key(namespace, "mark", self._id), 1, ex=60, get=True))

    async def claim(self, namespace: str, approval_uid: str, seconds: float) -> bool:
        """Notes that an approval is used, and says whether that is the first time."""
        async with self._using() as client:
            return bool(await client.set(_key(namespace, "claim", approval_uid), 1, px=milliseconds(seconds), nx=True))

    async def add_links(self, namespace: str, whose: str, record: bytes, most: int, seconds: int) -> None:
        """Keeps the resource links of a result, among the latest `most` of one user's."""
        key = _key(namespace, "links", whose)
        async with self._using() as client, client.pipeline() as batch:
            await batch.lpush(key, record).ltrim(key, 0, most - 1).expire(key, seconds).execute()

    async def links(self, namespace: str, whose: str) -> list[str]:
        async with self._using() as client:
            return list(await client.lrange(_key(namespace, "links", whose), 0, -1))

    async def publish(self, namespace: str, message: str) -> int:
        """Sends a message to the namespace's gateways, and gives how many are listening."""
        async with self._using() as client:
            return int(await client.publish(_key(namespace, "gateways"), message))

    async def follow(self, namespace: str, subscribed: Callable[[], None], receive: Callable[[str], None]) -> None:
        """Receives what `publish` sends, until it is cancelled. What is sent while Redis is away is lost."""
        from redis import RedisError

        task = asyncio.current_task()
        assert task
        while not task.cancelling():  # The client can lose a cancellation that comes while it is connecting.
            with contextlib.suppress(RedisError, OSError):
                async with self._client.pubsub() as channel:
                    await channel.subscribe(_key(namespace, "gateways"))
                    pinged = False
                    while not task.cancelling() and ((message := await channel.get_message(timeout=5)) or not pinged):
                        if pinged := not message:  # Only an unanswered ping shows that a quiet connection is dead.
                            await channel.ping()
                        elif message["type"] == "message":
                            receive(message["data"])
                        else:
                            subscribed()
            await asyncio.sleep(0.5)

    async def add_outcomes(self, namespace: str, counts: dict[str, list[int]]) -> None:
        """Adds calls and errors to each canary's totals."""
        async with self._using() as client, client.pipeline() as batch:
            for canary_key, (calls, errors) in counts.items():
                key = _key(namespace, "trial", canary_key)
                batch.hincrby(key, "calls", calls).hincrby(key, "errors", errors).expire(key, 30 * 24 * 3600)
            await batch.execute()

    async def outcomes(self, namespace: str, canary_key: str) -> tuple[int, int]:
        async with self._using() as client:
            calls, errors = await client.hmget(_key(namespace, "trial", canary_key), ["calls", "errors"])
        return int(calls or 0), int(errors or 0)

    async def add_audit(self, namespace: str, records: Sequence[bytes], batch: str) -> tuple[bool, int]:
        """Gives whether there was room for the records, and how many old ones were trimmed to make it."""
        keys = [_key(namespace, "audit"), _key(namespace, "audit-batch", self._id), _key(namespace, "audit-size")]
        async with self._using():
            limits = _AUDIT_PART, _AUDIT_BYTES
            added, trimmed = await self._audit(keys, [b"\n".join(records), batch, *limits])
        return bool(added), trimmed

    async def audit_room(self) -> float | None:
        """The bytes left free for audit streams, which no one stream should exceed. None where none could."""
        async with self._using() as client:
            info = await client.info("memory")
        used = info["used_memory"] - info.get("mem_not_counted_for_evict", 0)
        free: float = info.get("maxmemory", 0) * _AUDIT_PART - used
        return free if info.get("maxmemory") and free < used else None


def milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000))


def _key(namespace: str, *parts: str) -> str:
    return ":".join(("toolcrib", namespace, *parts))
