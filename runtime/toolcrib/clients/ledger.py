"""The ledger: where budgets and memory are kept. `redis_ledger.py` shares one, and `local_ledger.py` does not."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

MAX_SPENDS = 100_000
"""How many calls one budget may hold at a time, however small their amounts."""
MAX_VALUES = 1000
"""How many values one list may hold."""


class Spend(NamedTuple):
    """An amount to take from the budget that has this key. Amounts are in millionths."""

    key: str
    amount: int
    limit: int
    seconds: float


class Shortfall(NamedTuple):
    """Says which spend does not fit, what its budget has spent, and the seconds until it would fit."""

    place: int
    spent: int
    wait: float


class ListRead(NamedTuple):
    """A list to read. `seconds` is the longest that any rule keeps a value in it."""

    key: str
    seconds: float


class Mark(NamedTuple):
    """A value to keep in the list that has this key."""

    key: str
    value: str
    seconds: float


class ListBusy(Exception):
    """Another call is running that may add to a list which was to be read."""


class ListFull(Exception):
    """A list has no room for what a call may add. The argument is its key."""


class DataLost(Exception):
    """The ledger has lost entries that would still count. The argument is the seconds until they no longer would."""


class Ledger(Protocol):
    """Each method is one atomic step. `call` is an id that no other call has. Any may raise RedisUnavailable."""

    async def spend(self, call: str, spends: Sequence[Spend], *, commit: bool) -> Shortfall | None:
        """Takes all the amounts, or none. Without `commit` it only tells whether they fit. Raises DataLost."""

    async def refund(self, call: str, spends: Sequence[Spend]) -> None:
        """Gives back what the call has spent, if it has. Doing so twice gives back nothing more."""

    async def open(
        self, call: str, reads: Sequence[ListRead], writes: Sequence[str], hold: float, *, wait: bool
    ) -> list[list[str]]:
        """Gives the values of `reads`, and notes for `hold` seconds that the call may add to `writes`.

        Raises ListFull or DataLost. With `wait`, it raises ListBusy if another call has such a note on one of `reads`.
        """

    async def close(self, call: str, writes: Sequence[str], marks: Sequence[Mark]) -> None:
        """Adds the marks, and removes the call's notes."""

    async def watch(self) -> None:
        """Looks out for a loss of data, for as long as one could happen."""
