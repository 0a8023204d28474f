"""Rate limits: exact sliding windows, shared through Redis and also kept in this process."""

import asyncio
import functools
import itertools
import math
import secrets
import time
from collections import deque
from collections.abc import Hashable, Iterator, Sequence

from toolcrib.clients.redis import Counted, RedisStore, Window
from toolcrib.core import jsontext
from toolcrib.core.background import Background
from toolcrib.core.errors import RedisUnavailable
from toolcrib.core.result import Halt, Result
from toolcrib.policy.access import sentence
from toolcrib.policy.policy import BoundRule
from toolcrib.resources.base import seconds
from toolcrib.toolbox.call import Call
from toolcrib.toolbox.deadlines import Deadlines
from toolcrib.toolbox.execute import execute

_CHECK_SECONDS = 1.0
_RESTORED_AT_ONCE = 1000


class RateLimiter:
    """Counts calls against their limits. A call needs room both in this process's own count and in Redis's.

    Redis alone would not do: it misses the calls that run while it is away, and a restart may empty it. The process's
    own count keeps it within the limit through both, and is what Redis is brought up to date from.
    """

    def __init__(self, redis: RedisStore | None, namespace: str, background: Background) -> None:
        self._redis, self._namespace, self._background = redis, namespace, background
        self._calls: dict[str, deque[Counted]] = {}
        """This process's calls in each window, oldest first."""
        self._sweep_at = 1024
        process = secrets.token_urlsafe(8)
        self._ids = (f"{process}{serial:x}" for serial in itertools.count())
        self._missed = False
        """Whether Redis may lack some of them."""
        self._checking: asyncio.Task[None] | None = None
        self._busy_until = 0.0

    async def charge(self, call: Call) -> None:
        """Counts the call against the limits that have yet to. Raises Halt if it is over one, and then none do."""
        owed = [
            pair for rule in call.verdict.limits if (pair := (_window(rule, call), rule))[0].key not in call.charged
        ]
        if full := await self._take([pair for pair in owed if pair[1].enforced]):
            wait, rule = full
            limit, call.rule = rule.spec.rate_limit, rule.id
            assert limit
            cause = f'"{call.name}" is limited to {limit.calls} calls per {limit.per} for each {limit.by} by '
            advice = f" The call did not run. Retry in {math.ceil(wait)} s."
            raise Halt("limited", "rate_limit", cause + sentence(rule), wait, advice=advice)
        call.charged |= {window.key for window, _ in owed}
        if full := await self._take([pair for pair in owed if not pair[1].enforced]):
            call.would_limit = [*call.would_limit, full[1]]

    def waive(self, call: Call) -> None:
        """Marks the call's present limits as paid. An approved call was counted when it asked, perhaps elsewhere."""
        call.charged |= {_window(rule, call).key for rule in call.verdict.limits}

    async def execute(self, call: Call, deadlines: Deadlines) -> Result:
        """Runs a call that has its turn, once every limit that was added while it waited has counted it.

        An executor may wait again, for a worker or a connection. If a limit is added then, `Call.proceed` ends that
        attempt before the tool acts, since it cannot wait for Redis itself. The call is counted here, and tried again.
        """
        while True:
            if call.verdict.limits:
                await self.charge(call)
                try:
                    call.proceed()  # Counting may have taken time.
                except Halt as halt:
                    if halt.result.reason != "limit_added":
                        raise
                    continue
            result = await execute(call, deadlines)
            if result.reason != "limit_added":
                return result
            call.ran = False

    async def _take(self, limits: list[tuple[Window, BoundRule]]) -> tuple[float, BoundRule] | None:
        """Counts one call in all the windows, or else gives the longest wait and its rule."""
        if not limits:
            return None
        # Where two rules share their counts, the lower limit is the one that is kept.
        ranked = sorted(limits, key=lambda pair: -pair[0].calls)
        windows, rules = zip(*{pair[0].key: pair for pair in ranked}.values(), strict=True)
        waits, id, missed = self._waits(windows), next(self._ids), False
        if self._redis and not any(waits):
            try:
                waits = await self._redis.take(self._namespace, windows, id)
            except RedisUnavailable:
                missed = True
            if not any(waits):  # Other calls of this process may have taken the room while this one asked.
                waits = self._waits(windows)
        if any(waits):
            return max(waits), rules[waits.index(max(waits))]
        self._count(windows, id)
        self._missed |= missed
        return None

    def _waits(self, windows: Sequence[Window]) -> list[float]:
        def wait(window: Window) -> float:
            calls = self._calls.get(window.key, ())
            return max(0, calls[-window.calls].end - time.monotonic()) if len(calls) >= window.calls else 0

        return [wait(window) for window in windows]

    def _count(self, windows: Sequence[Window], id: str) -> None:
        now = time.monotonic()
        for window in windows:
            calls = self._calls.setdefault(window.key, deque())
            calls.append(Counted(window.key, id, now + window.seconds))
            while calls[0].end < now:
                calls.popleft()
            self._busy_until = max(self._busy_until, now + window.seconds)
        if len(self._calls) > self._sweep_at:
            self._calls = {key: calls for key, calls in self._calls.items() if calls[-1].end > now}
            self._sweep_at = 1024 + 2 * len(self._calls)
        if self._redis and not self._checking:
            self._checking = self._background.start(self._check(self._redis))

    async def _check(self, redis: RedisStore) -> None:
        """Runs while any call is in a window, since Redis can restart while this process makes no calls at all."""
        while time.monotonic() < self._busy_until:
            try:
                if not await redis.remembers(self._namespace):
                    self._missed = True
            except RedisUnavailable:
                self._missed = True
            await self.flush()
            await asyncio.sleep(_CHECK_SECONDS)
        self._checking = None

    async def flush(self) -> None:
        """If Redis may lack any of this process's calls, sends them all. It counts an id once, however often told."""
        if not (self._redis and self._missed) or self._redis.away:
            return
        self._missed, calls = False, self._in_windows()
        try:
            while batch := list(itertools.islice(calls, _RESTORED_AT_ONCE)):
                await self._redis.restore(self._namespace, batch)
        except RedisUnavailable:
            self._missed = True

    def _in_windows(self) -> Iterator[Counted]:
        now = time.monotonic()
        return (call for calls in list(self._calls.values()) for call in list(calls) if call.end > now)


def _window(rule: BoundRule, call: Call) -> Window:
    limit, caller = rule.spec.rate_limit, call.caller
    assert limit
    user = caller.user and (caller.tenant, caller.user)
    subject = {"user": user, "tenant": caller.tenant, "agent": caller.agent, "tool": call.name}[limit.by]
    return Window(f"{rule.counter}:{_digest(subject or None)}", limit.calls, seconds(limit.per))


@functools.lru_cache(maxsize=4096)
def _digest(subject: Hashable) -> str:
    return jsontext.digest(subject)
