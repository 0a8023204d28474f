"""A ledger in this process, for a Toolbox that has no cluster."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

from toolcrib.clients import ledger
from toolcrib.clients.ledger import Ledger, ListBusy, ListFull, ListRead, Mark, Shortfall, Spend
from toolcrib.core import clock


@dataclass
class _Budget:
    """Each call's amount and the time when it stops counting, oldest first, and their sum."""

    calls: OrderedDict[str, tuple[int, float]] = field(default_factory=OrderedDict)
    spent: int = 0

    def remove(self, call: str) -> None:
        self.spent -= self.calls.pop(call, (0, 0))[0]

    def expire(self, now: float) -> None:
        while self.calls and self.calls[oldest := next(iter(self.calls))][1] <= now:
            self.remove(oldest)

    def fits_at(self, spend: Spend) -> float:
        excess, end = self.spent + spend.amount - spend.limit, 0.0
        for amount, end in self.calls.values():
            if (excess := excess - amount) <= 0:
                return end
        return end


class LocalLedger(Ledger):
    """Budgets and memory that last as long as the process."""

    def __init__(self) -> None:
        self._budgets: dict[str, _Budget] = {}
        self._lists: dict[str, dict[str, float]] = {}
        """When each value ends."""
        self._writers: dict[str, set[str]] = {}
        self._sweep_at = 1024

    async def spend(self, call: str, spends: Sequence[Spend], *, commit: bool) -> Shortfall | None:
        now = self._swept()
        budgets = [self._budgets.setdefault(spend.key, _Budget()) for spend in spends]
        for place, (spend, budget) in enumerate(zip(spends, budgets, strict=True)):
            budget.expire(now)
            if budget.spent + spend.amount > spend.limit or len(budget.calls) >= ledger.MAX_SPENDS:
                return Shortfall(place, budget.spent, max(0, budget.fits_at(spend) - now))
        for spend, budget in zip(spends, budgets, strict=True) if commit else ():
            budget.calls[call] = spend.amount, now + spend.seconds
            budget.spent += spend.amount
        return None

    async def refund(self, call: str, spends: Sequence[Spend]) -> None:
        for spend in spends:
            self._budgets.get(spend.key, _Budget()).remove(call)

    async def open(
        self, call: str, reads: Sequence[ListRead], writes: Sequence[str], hold: float, *, wait: bool
    ) -> list[list[str]]:
        # While a call waits for Redis, the rest of its batch starts and says what it may write. So it must here too.
        # That takes one turn of the loop, and one more for a call that the call path makes give way before it begins.
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        now = self._swept()
        if wait and any(self._writers.get(read.key, set()) - {call} for read in reads):
            raise ListBusy
        for key in writes:
            if len(self._live(key, now)) + len(self._writers.get(key, set()) - {call}) >= ledger.MAX_VALUES:
                raise ListFull(key)
        for key in writes:
            self._writers.setdefault(key, set()).add(call)
        return [list(self._live(read.key, now)) for read in reads]

    async def close(self, call: str, writes: Sequence[str], marks: Sequence[Mark]) -> None:
        now = clock.monotonic()
        for key, value, seconds in marks:
            values = self._lists[key] = self._live(key, now)
            values[value] = max(values.get(value, 0), now + seconds)
        for key in writes:
            if others := self._writers.pop(key, set()) - {call}:
                self._writers[key] = others

    async def watch(self) -> None:
        """It cannot lose anything without the Toolbox ending too."""

    def _live(self, key: str, now: float) -> dict[str, float]:
        return {value: end for value, end in self._lists.get(key, {}).items() if end > now}

    def _swept(self) -> float:
        """The time. Whenever the keys have doubled in number, those that have run out are dropped first."""
        now = clock.monotonic()
        if len(self._budgets) + len(self._lists) > self._sweep_at:
            for budget in self._budgets.values():
                budget.expire(now)
            self._budgets = {key: budget for key, budget in self._budgets.items() if budget.calls}
            self._lists = {key: live for key in self._lists if (live := self._live(key, now))}
            self._sweep_at = 1024 + 2 * (len(self._budgets) + len(self._lists))
        return now
