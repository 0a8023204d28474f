"""Rate limits and budgets over recorded calls.

It may not be known whether an earlier call would have run, or what it would have spent. So each window has a least and
a most that it may hold, and a call is known to fit, or not to, only where both say the same.
"""

import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple

MAX_ENTRIES = 100_000
"""How many calls all windows may hold together. Past that, no window is known until those left out have expired."""


class Claim(NamedTuple):
    """What one call takes from one window, at least and at most, and for how long."""

    key: str
    least: int
    most: int
    limit: int
    seconds: float
    rule: str


class Windows:
    """The windows of one replay. Times must not go back."""

    def __init__(self) -> None:
        self._held: dict[str, tuple[int, int]] = {}
        self._ends: list[tuple[float, str, int, int]] = []
        self._now = self._unknown_until = 0.0

    def advance(self, now: float) -> None:
        self._now = now = max(now, self._now)
        while self._ends and self._ends[0][0] <= now:
            _, key, least, most = heapq.heappop(self._ends)
            self._change(key, -least, -most)

    def refusing(self, claims: Iterable[Claim]) -> Claim | None:
        """A claim that certainly does not fit."""
        return next((c for c in claims if c.least and self._held.get(c.key, (0, 0))[0] + c.least > c.limit), None)

    def doubtful(self, claims: Iterable[Claim]) -> Claim | None:
        """A claim that may not fit."""
        blind = self._now < self._unknown_until
        return next((c for c in claims if blind or self._held.get(c.key, (0, 0))[1] + c.most > c.limit), None)

    def take(self, claims: Sequence[Claim], *, certain: bool, delay: float = 0) -> None:
        """`delay` is how much later the call may take them."""
        for claim in claims:
            end, least = self._now + delay + claim.seconds, claim.least if certain else 0
            if len(self._ends) < MAX_ENTRIES:
                heapq.heappush(self._ends, (end, claim.key, least, claim.most))
                self._change(claim.key, least, claim.most)
            else:
                self._unknown_until = max(self._unknown_until, end)

    def _change(self, key: str, least: int, most: int) -> None:
        held = self._held.pop(key, (0, 0))
        if held[1] + most:
            self._held[key] = held[0] + least, held[1] + most
