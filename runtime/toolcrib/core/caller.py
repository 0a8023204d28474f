"""Who a call is made for."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Caller:
    """Who a call is made for. The host program vouches for every field. `agent` defaults to the Toolbox's own."""

    user: str | None = None
    tenant: str | None = None
    groups: Sequence[str] = ()
    permissions: Sequence[str] = ()
    session: str | None = None
    agent: str | None = None

    def __post_init__(self) -> None:
        # A value of another type would match no selector, and so slip past a Deny.
        for name in ("user", "tenant", "session", "agent"):
            if not isinstance(getattr(self, name), str | None):
                raise TypeError(f"Caller.{name} must be a string")
        for name in ("groups", "permissions"):
            given = getattr(self, name)
            values = tuple(given or ())
            if isinstance(given, str) or not all(isinstance(value, str) for value in values):
                raise TypeError(f"Caller.{name} must be a list of strings")
            object.__setattr__(self, name, values)


def in_share(key: str | None, salt: str, percent: int) -> bool:
    """Whether `key` is in a sticky share: the same in every process, and kept when the share grows."""
    if not key:
        return False
    hashed = hashlib.blake2b(f"{salt}\0{key}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(hashed) % 100 < percent
