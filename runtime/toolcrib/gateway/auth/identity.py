"""Who a token stands for. The answer is cached briefly, and for longer while the token cannot be checked."""

import asyncio
import functools
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

import jwt

from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json

FRESH_SECONDS = 30.0
OUTAGE_SECONDS = 900.0
_RETRY_SECONDS = 5
_MAX_KEPT, _MAX_CHECKS, _MAX_TOKEN = 20_000, 1000, 16_384
log = logging.getLogger("toolcrib")


class Refusal(Exception):
    """Ends a request with an HTTP status. The text never quotes a token."""

    def __init__(self, code: int, text: str) -> None:
        super().__init__(text)
        self.code = code


class Outage(Refusal):
    """Whoever vouches for a token cannot be asked."""

    def __init__(self, cause: object) -> None:
        super().__init__(503, "The token cannot be checked just now. Try again.")
        self.cause = cause


@dataclass(frozen=True, slots=True)
class Identity:
    """An authenticated caller, and when its token expires."""

    caller: Caller
    person: bool
    """Whether its word counts as the user's confirmation."""
    expires: float = math.inf
    recheck: Callable[[], Awaitable[object]] | None = field(default=None, repr=False)
    """Raises Refusal once the token is no longer accepted. It holds the token, so `repr` leaves it out."""


Check = Callable[[str, Json], Awaitable[Caller]]
"""Takes a token and its claims, which are not yet verified."""
AccountCheck = Callable[[str, Json, bool], Awaitable[Caller]]
"""Also takes whether the account is vouching for a user, which needs a right of its own."""
_Key = tuple[str, bool]
"""An `Authorization` header, and whether it is vouching. An account may be accepted for one use and not the other."""


@dataclass(slots=True)
class _Accepted:
    """A cached identity. It is checked again after `fresh_until`, and serves in an outage until `usable_until`."""

    identity: Identity
    fresh_until: float
    usable_until: float


class Identities:
    """Authenticates tokens. One from any of `issuers` is a person's, and any other must be a service account's."""

    def __init__(self, accounts: AccountCheck, issuers: Mapping[str, Check]) -> None:
        self._accounts, self._issuers = accounts, issuers
        self._accepted: dict[_Key, _Accepted] = {}
        self._checking: dict[_Key, asyncio.Task[Identity | Refusal]] = {}

    async def of(self, authorization: str, vouching: bool = False) -> Identity:
        """The identity for an `Authorization` header. Raises Refusal.

        Requests with the same token share one check, or each expiry of the cache would send a burst to the API server.
        The check is a task of its own, so that a client who leaves does not cancel it for the others.
        """
        key = authorization, vouching
        known, now = self._accepted.get(key), time.time()
        if known and now < known.fresh_until:
            return known.identity
        if key not in self._checking and len(self._checking) < _MAX_CHECKS:
            self._checking[key] = asyncio.create_task(self._check(key))
        check = self._checking.get(key)
        if check:
            await asyncio.wait([check], timeout=1 if known and now < known.usable_until else None)
        outcome = check.result() if check and check.done() else Outage("no answer yet")
        if isinstance(outcome, Outage) and known and time.time() < known.usable_until:
            known.fresh_until = min(time.time() + _RETRY_SECONDS, known.usable_until)
            return known.identity
        if isinstance(outcome, Refusal):
            raise outcome
        return outcome

    async def _check(self, key: _Key) -> Identity | Refusal:
        try:
            identity = await self._identify(*key)
        except Outage as outage:
            log.warning("cannot check a token: %s", outage.cause)
            return outage
        except Refusal as refusal:
            self._accepted.pop(key, None)
            return refusal
        finally:
            del self._checking[key]
        self._accepted.pop(key, None)
        if len(self._accepted) >= _MAX_KEPT:
            del self._accepted[next(iter(self._accepted))]
        limits = (min(time.time() + seconds, identity.expires) for seconds in (FRESH_SECONDS, OUTAGE_SECONDS))
        self._accepted[key] = _Accepted(identity, *limits)
        return identity

    async def _identify(self, authorization: str, vouching: bool) -> Identity:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise Refusal(401, "Send a token, as `Authorization: Bearer TOKEN`.")
        if len(token) > _MAX_TOKEN:
            raise Refusal(401, "The token is over the limit of 16 KiB.")
        try:
            claims = jwt.decode(token, options={"verify_signature": False})
        except jwt.PyJWTError:
            raise Refusal(401, "The token is not a JWT.") from None
        expires, issuer = claims.get("exp"), claims.get("iss")
        if not isinstance(expires, int | float) or not abs(expires) < 2**53:
            raise Refusal(401, "The token has no expiry.")
        if expires <= time.time():
            raise Refusal(401, "The token has expired.")
        personal = self._issuers.get(issuer) if isinstance(issuer, str) else None
        caller = await (personal(token, claims) if personal else self._accounts(token, claims, vouching))
        return Identity(caller, bool(personal), expires, functools.partial(self.of, authorization, vouching))
