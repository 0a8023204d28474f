"""A ledger in Redis, which all of a namespace's Toolboxes share. Times are by the server's clock.

An empty list permits calls, and so does an empty budget. So a Redis that has lost data must not pass for one that was
never given any. Each write raises a serial number, and each request says the highest that its process has seen. If
Redis has a lower one, it was emptied, or went back to a snapshot or a replica. The time of that is noted for everyone,
and a budget or list stays closed for as long as something from before then could still have counted.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

from toolcrib.clients import ledger
from toolcrib.clients.ledger import DataLost, Ledger, ListBusy, ListFull, ListRead, Mark, Shortfall, Spend
from toolcrib.clients.redis import NOW, REDIS_URL, RedisStore, milliseconds
from toolcrib.core import jsontext
from toolcrib.core.errors import RedisUnavailable

_WATCH_SECONDS = 1.0

# Every script starts with this, and answers with `reply`: one line of words, which is the quickest form to read.
_START = f"""{NOW}
local continuity, known, request = KEYS[1], tonumber(ARGV[1]), cjson.decode(ARGV[2])
local serial, lost = unpack(redis.call('HMGET', continuity, 'serial', 'lost'))
serial, lost = tonumber(serial) or 0, tonumber(lost) or 0
if serial < known or serial == 0 then
  if serial < known then lost = now end
  serial = math.max(known, 1)
  redis.call('HSET', continuity, 'serial', serial, 'lost', lost)
end
local function wrote() serial = redis.call('HINCRBY', continuity, 'serial', 1) end
local function reply(...) return string.format('%d ', serial) .. table.concat({{...}}, ' ') end
local function keep_until_last(set)
  redis.call('PEXPIREAT', set, redis.call('ZRANGE', set, -1, -1, 'WITHSCORES')[2])
end
"""

# A Redis that evicts keys when it is full loses data too, without the serial number showing it.
_WATCH = f"""{_START}
local info = redis.pcall('INFO', 'stats')
local evicted = type(info) == 'string' and info:match('\\nevicted_keys:(%d+)') or '0'
local before = redis.call('HGET', continuity, 'evicted')
if before ~= evicted then redis.call('HSET', continuity, 'evicted', evicted) end
if request.accept or (before and before ~= evicted and evicted ~= '0') then
  redis.call('HSET', continuity, 'lost', request.accept and 0 or now)
end
return reply('ok', lost)
"""

# A budget is a sorted set of "AMOUNT:CALL", each scored with the time when it stops counting, and a key with their sum.
# Lua's numbers are floats, so amounts stay text here: Redis adds them as 64-bit integers, and `over` compares digits.
_SPEND = f"""{_START}
local function over(a, b) return #a > #b or (#a == #b and a > b) end
for i, spend in ipairs(request.spends) do
  local set, sum = KEYS[2 * i], KEYS[2 * i + 1]
  if lost + spend.period > now then return reply('lost', lost + spend.period - now) end
  local ended = redis.call('ZRANGEBYSCORE', set, '-inf', now)
  for _, entry in ipairs(ended) do redis.call('DECRBY', sum, entry:match('^%d+')) end
  if #ended > 0 then redis.call('ZREMRANGEBYSCORE', set, '-inf', now) end
  local spent = redis.call('GET', sum) or '0'
  if tonumber(spend.room) < 0 or over(spent, spend.room) or redis.call('ZCARD', set) >= request.most then
    local oldest, excess = redis.call('ZRANGE', set, 0, 999, 'WITHSCORES'), spent - spend.room
    for j = 1, #oldest, 2 do
      excess = excess - oldest[j]:match('^%d+')
      if excess <= 0 then return reply('short', i - 1, spent, oldest[j + 1] - now) end
    end
    return reply('short', i - 1, spent, math.max(0, redis.call('PTTL', set)))
  end
end
if not request.commit then return reply('ok') end
for i, spend in ipairs(request.spends) do
  local set, sum = KEYS[2 * i], KEYS[2 * i + 1]
  redis.call('ZADD', set, now + spend.period, spend.amount .. ':' .. request.call)
  redis.call('INCRBY', sum, spend.amount)
  redis.call('PEXPIREAT', set, now + spend.period)
  redis.call('PEXPIREAT', sum, now + spend.period)
end
wrote()
return reply('ok')
"""

_REFUND = f"""{_START}
for i, amount in ipairs(request.amounts) do
  if redis.call('ZREM', KEYS[2 * i], amount .. ':' .. request.call) == 1 then
    redis.call('DECRBY', KEYS[2 * i + 1], amount)
  end
end
return reply('ok')
"""

# A list is a sorted set of values, and one of the calls that may add to it. Each is scored with the time when it ends.
_OPEN = f"""{_START}
local function live(set) return redis.call('ZRANGEBYSCORE', set, '(' .. now, '+inf') end
local function others(set)
  local count = 0
  for _, call in ipairs(live(set)) do count = count + (call == request.call and 0 or 1) end
  return count
end
local lists = {{}}
for i, period in ipairs(request.periods) do
  if lost + period > now then return reply('lost', lost + period - now) end
  if request.wait and others(KEYS[2 * i + 1]) > 0 then return reply('busy') end
  lists[i] = table.concat(live(KEYS[2 * i]), ',')
end
local first_write = 2 * #request.periods + 2
for k = first_write, #KEYS, 2 do
  if redis.call('ZCOUNT', KEYS[k], '(' .. now, '+inf') + others(KEYS[k + 1]) >= request.most then
    return reply('full', (k - first_write) / 2)
  end
end
for k = first_write, #KEYS, 2 do
  redis.call('ZADD', KEYS[k + 1], now + request.hold, request.call)
  redis.call('ZREMRANGEBYSCORE', KEYS[k + 1], '-inf', now)
  keep_until_last(KEYS[k + 1])
end
return reply('ok', unpack(lists))
"""

_CLOSE = f"""{_START}
for i, mark in ipairs(request.marks) do
  redis.call('ZADD', KEYS[i + 1], 'GT', now + mark.period, mark.value)
  redis.call('ZREMRANGEBYSCORE', KEYS[i + 1], '-inf', now)
  keep_until_last(KEYS[i + 1])
  wrote()
end
for k = #request.marks + 2, #KEYS do redis.call('ZREM', KEYS[k], request.call) end
return reply('ok')
"""


class RedisLedger(Ledger):
    """A namespace's budgets and memory. With no Redis, every request fails as it does when Redis is away."""

    def __init__(self, redis: RedisStore | None, namespace: str) -> None:
        self._redis, self._namespace = redis, namespace
        self._serial = 0

    async def _ask(self, script: str, keys: Sequence[str], **request: Any) -> tuple[str, list[str]]:
        if not self._redis:
            raise RedisUnavailable(f"{REDIS_URL} is not set")
        arguments = self._serial, jsontext.dump(request)
        reply = await self._redis.evaluate(script, self._namespace, ["ledger", *keys], *arguments)
        serial, outcome, *words = reply.split(" ")
        self._serial = max(self._serial, int(serial))
        if outcome == "lost":
            raise DataLost(int(words[0]) / 1000)
        return outcome, words

    async def spend(self, call: str, spends: Sequence[Spend], *, commit: bool) -> Shortfall | None:
        terms = [
            {"amount": str(each.amount), "room": str(each.limit - each.amount), "period": milliseconds(each.seconds)}
            for each in spends
        ]
        keys = _budget_keys(spends)
        outcome, words = await self._ask(_SPEND, keys, call=call, spends=terms, commit=commit, most=ledger.MAX_SPENDS)
        return Shortfall(int(words[0]), int(words[1]), int(words[2]) / 1000) if outcome == "short" else None

    async def refund(self, call: str, spends: Sequence[Spend]) -> None:
        await self._ask(_REFUND, _budget_keys(spends), call=call, amounts=[str(each.amount) for each in spends])

    async def open(
        self, call: str, reads: Sequence[ListRead], writes: Sequence[str], hold: float, *, wait: bool
    ) -> list[list[str]]:
        keys = [
            f"{kind}:{key}" for key in (*(read.key for read in reads), *writes) for kind in ("list", "list-writers")
        ]
        periods = [milliseconds(read.seconds) for read in reads]
        outcome, words = await self._ask(
            _OPEN, keys, call=call, periods=periods, hold=milliseconds(hold), wait=wait, most=ledger.MAX_VALUES
        )
        if outcome != "ok":
            raise ListBusy if outcome == "busy" else ListFull(writes[int(words[0])])
        return [word.split(",") if word else [] for word in words]

    async def close(self, call: str, writes: Sequence[str], marks: Sequence[Mark]) -> None:
        keys = [f"list:{mark.key}" for mark in marks] + [f"list-writers:{key}" for key in writes]
        terms = [{"value": mark.value, "period": milliseconds(mark.seconds)} for mark in marks]
        await self._ask(_CLOSE, keys, call=call, marks=terms)

    async def watch(self) -> None:
        """A process that makes no calls must still notice a loss, since it may be the only one that can."""
        while self._redis:
            with contextlib.suppress(RedisUnavailable):
                await self._ask(_WATCH, ())
            await asyncio.sleep(_WATCH_SECONDS)

    async def accept_loss(self) -> bool:
        """Opens the budgets and lists that a loss of data has closed. Says whether one was on record."""
        return (await self._ask(_WATCH, (), accept=True))[1] != ["0"]


def _budget_keys(spends: Sequence[Spend]) -> list[str]:
    return [f"{kind}:{spend.key}" for spend in spends for kind in ("budget", "budget-sum")]
