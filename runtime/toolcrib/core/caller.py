"""Who a call is made for."""

import hashlib
from collections.abc import Sequence
from dataclasses import InitVar, dataclass
from typing import TYPE_CHECKING, Self


@dataclass(frozen=True)
class Caller:
    """Who a call is made for. The host program vouches for every field. `agent` defaults to the Toolbox's own.

    `token` is the user's own access token, for tools with `auth.tokenExchange`. It is a credential, so it is not one
    of the dataclass's fields: `repr`, `asdict` and pickling leave it out, and `dataclasses.replace` keeps it. Callers
    with different tokens are unequal, so that no cache can hand one of them the other's.
    """

    user: str | None = None
    tenant: str | None = None
    groups: Sequence[str] = ()
    permissions: Sequence[str] = ()
    session: str | None = None
    agent: str | None = None
    if TYPE_CHECKING:
        token: str | None = None
    else:
        token: InitVar[str | None] = None

    def __post_init__(self, token: str | None) -> None:  # type: ignore[override]
        object.__setattr__(self, "token", token)
        # A value of another type would match no selector, and so slip past a Deny.
        for name in ("user", "tenant", "session", "agent", "token"):
            if not isinstance(getattr(self, name), str | None):
                raise TypeError(f"Caller.{name} must be a string")
        for name in ("groups", "permissions"):
            given = getattr(self, name)
            values = tuple(given or ())
            if isinstance(given, str) or not all(isinstance(value, str) for value in values):
                raise TypeError(f"Caller.{name} must be a list of strings")
            object.__setattr__(self, name, values)
        object.__setattr__(self, "_hash", hash((self._fields(), token)))

    def _fields(self) -> tuple[object, ...]:
        return self.user, self.tenant, self.groups, self.permissions, self.session, self.agent

    @property
    def identity(self) -> tuple[str | None, ...]:
        """What tells one caller from another. Groups and permissions may differ from one token to the next."""
        return self.agent, self.tenant, self.user, self.session

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Caller) and self._fields() == other._fields() and self.token == other.token

    def __hash__(self) -> int:
        """Worked out once, since each call looks its caller up several times, and a caller may have many groups."""
        return self._hash  # type: ignore[attr-defined, no-any-return]

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self._fields()  # A hash is good only in the process that made it.

    def __copy__(self) -> Self:
        return self  # Or a copy would go through `__reduce__`, and lose the token.

    def __deepcopy__(self, _: object) -> Self:
        return self


def in_share(key: str | None, salt: str, percent: int) -> bool:
    """Whether `key` is in a sticky share: the same in every process, and kept when the share grows."""
    if not key:
        return False
    hashed = hashlib.blake2b(f"{salt}\0{key}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(hashed) % 100 < percent


class VouchedCaller(Caller):
    """A caller whose user an agent named to the gateway, with no token of that user's.

    An agent can name any number of users, so what callers share is divided by agent for these, and not by user.
    """
