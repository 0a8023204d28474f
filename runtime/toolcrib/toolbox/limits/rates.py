"""Rate limits: exact sliding windows, shared through Redis and also kept in this process."""

import asyncio
import itertools
import math
import secrets
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from toolcrib.clients.redis import Counted, RedisStore, Window
from toolcrib.core import clock
from toolcrib.core.background import Background
from toolcrib.core.errors import RedisUnavailable
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt
from toolcrib.policy.access import sentence
from toolcrib.policy.decision import Decision, Request
from toolcrib.policy.policy import BoundRule
from toolcrib.policy.subjects import ANONYMOUS, subject
from toolcrib.resources.base import seconds

_CHECK_SECONDS = 1.0
_RESTORED_AT_ONCE = 1000


class Charges(NamedTuple):
    """The windows that a call has been counted in, and the limits in DryRun that would have refused it."""

    windows: frozenset[str] = frozenset()
    dry_run: tuple[BoundRule, ...] = ()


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

    async def charge(self, decision: Decision, charges: Charges) -> Charges:
        """Counts the call against the limits that have yet to. Raises Halt if it is over one, and then none do."""
        limits = ((window_of(rule, decision.request), rule) for rule in decision.verdict.limits)
        owed = [(window, rule) for window, rule in limits if window.key not in charges.windows]
        if full := await self._take([pair for pair in owed if pair[1].enforced]):
            wait, rule = full
            limit, name = rule.spec.rate_limit, decision.request.name
            assert limit
            cause = (
                f'"{name}" is limited to {limit.calls} calls per {limit.per} for each {limit.by} by {sentence(rule)}'
            )
            advice = f" The call did not run. Retry in {math.ceil(wait)} s."
            raise Halt("limited", Reason.RATE_LIMIT, cause, wait, advice=advice, rule=rule.id)
        full = await self._take([pair for pair in owed if not pair[1].enforced])
        return Charges(
            charges.windows | {window.key for window, _ in owed}, charges.dry_run + (full[1:] if full else ())
        )

    def waive(self, decision: Decision, charges: Charges) -> Charges:
        """Marks the call's present limits as paid. An approved call was counted when it asked, perhaps elsewhere."""
        paid = {window_of(rule, decision.request).key for rule in decision.verdict.limits}
        return charges._replace(windows=charges.windows | paid)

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
            return max(0, calls[-window.calls].end - clock.monotonic()) if len(calls) >= window.calls else 0

        return [wait(window) for window in windows]

    def _count(self, windows: Sequence[Window], id: str) -> None:
        now = clock.monotonic()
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
        while clock.monotonic() < self._busy_until:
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
        now = clock.monotonic()
        return (call for calls in list(self._calls.values()) for call in list(calls) if call.end > now)


def window_of(rule: BoundRule, request: Request) -> Window:
    limit = rule.spec.rate_limit
    assert limit
    whose = subject(limit.by, request.caller, request.name) or ANONYMOUS
    return Window(f"{rule.counter}:{whose}", limit.calls, seconds(limit.per))
