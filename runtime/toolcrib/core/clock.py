"""The clock that rules, rate limits, budgets, memory and approvals follow, and Kubernetes timestamps."""

import contextlib
import time
from collections.abc import Iterator
from datetime import UTC, datetime

_stopped_at: float | None = None


@contextlib.contextmanager
def stopped(moment: float) -> Iterator[None]:
    """Makes it this time in the whole process, for `toolcrib test`. Time-outs still follow the real clock."""
    global _stopped_at
    before, _stopped_at = _stopped_at, moment
    try:
        yield
    finally:
        _stopped_at = before


def epoch() -> float:
    return time.time() if _stopped_at is None else _stopped_at


def monotonic() -> float:
    return time.monotonic() if _stopped_at is None else _stopped_at


def now() -> datetime:
    return datetime.now(UTC) if _stopped_at is None else datetime.fromtimestamp(_stopped_at, UTC)


def stamp(after: float = 0, *, timespec: str = "seconds") -> str:
    """The time `after` seconds from now, in RFC 3339."""
    moment = datetime.fromtimestamp(epoch() + after, UTC)
    return moment.isoformat(timespec=timespec).replace("+00:00", "Z")


def seconds_until(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp() - epoch()
