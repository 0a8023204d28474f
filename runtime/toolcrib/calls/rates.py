"""Rate limits: exact sliding windows, shared through Redis and also kept in this process."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Sequence

from toolcrib.backends.fleet import Fleet, Window
from toolcrib.calls.call import Call
from toolcrib.core import jsontext
from toolcrib.core.errors import FleetError
from toolcrib.core.result import Halt
from toolcrib.resources.base import seconds
from toolcrib.rules.decide import sentence
from toolcrib.rules.policy import BoundRule


class Rates:
    def __init__(self, fleet: Fleet | None, namespace: str) -> None:
        self._fleet, self._namespace = fleet, namespace
        self._ends: dict[str, deque[float]] = {}
        """When each of this process's calls leaves its window. Always kept, so that losing Redis resets nothing."""
        self._sweep_at = 1024

    async def charge(self, call: Call) -> None:
        """Counts the call, once. Raises Halt if it is over a limit, and then it counts against none."""
        if call.charged:
            return
        limits = call.verdict.limits
        if full := await self._take([rule for rule in limits if rule.enforced], call):
            wait, rule = full
            limit, call.rule = rule.spec.rate_limit, rule.id
            assert limit
            text = f'"{call.name}" is limited to {limit.calls} calls per {limit.per} for each {limit.by} by '
            text += f"{sentence(rule)} The call did not run. Retry in {math.ceil(wait)} s."
            raise Halt("limited", "rate_limit", text, wait)
        call.charged = frozenset(_window(rule, call).key for rule in limits)
        if full := await self._take([rule for rule in limits if not rule.enforced], call):
            call.would_limit = [full[1]]

    async def _take(self, rules: list[BoundRule], call: Call) -> tuple[float, BoundRule] | None:
        if not rules:
            return None
        # Where two rules share their counts, the lower limit is the one that is kept.
        ranked = sorted(((_window(rule, call), rule) for rule in rules), key=lambda pair: -pair[0].calls)
        windows, rules = map(list, zip(*{pair[0].key: pair for pair in ranked}.values(), strict=True))
        waits = None
        if self._fleet:
            with contextlib.suppress(FleetError):
                waits = await self._fleet.take(self._namespace, windows)
        waits = waits or [self._wait(window) for window in windows]
        if any(waits):
            return max(waits), rules[waits.index(max(waits))]
        self._count(windows)
        return None

    def _wait(self, window: Window) -> float:
        ends = self._ends.get(window.key, ())
        return max(0, ends[-window.calls] - time.monotonic()) if len(ends) >= window.calls else 0

    def _count(self, windows: Sequence[Window]) -> None:
        now = time.monotonic()
        for window in windows:
            ends = self._ends.setdefault(window.key, deque())
            ends.append(now + window.seconds)
            while len(ends) > window.calls or ends[0] < now:
                ends.popleft()
        if len(self._ends) > self._sweep_at:
            self._ends = {key: ends for key, ends in self._ends.items() if ends[-1] > now}
            self._sweep_at = 1024 + 2 * len(self._ends)


def _window(rule: BoundRule, call: Call) -> Window:
    limit, caller = rule.spec.rate_limit, call.caller
    assert limit
    user = caller.user and (caller.tenant, caller.user)
    subject = {"user": user, "tenant": caller.tenant, "agent": caller.agent, "tool": call.name}[limit.by]
    return Window(f"{rule.counter}:{jsontext.digest(subject or None)}", limit.calls, seconds(limit.per))
