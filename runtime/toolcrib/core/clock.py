"""Kubernetes timestamps."""

import time
from datetime import UTC, datetime


def stamp(after: float = 0, *, timespec: str = "seconds") -> str:
    """The time `after` seconds from now, in RFC 3339."""
    moment = datetime.fromtimestamp(time.time() + after, UTC)
    return moment.isoformat(timespec=timespec).replace("+00:00", "Z")


def seconds_until(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp() - time.time()
