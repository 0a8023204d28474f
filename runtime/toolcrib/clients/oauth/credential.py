"""One holder's access token for one upstream, and the requests that carry it."""

import asyncio
import contextlib
import dataclasses
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Protocol

import aiohttp
from yarl import URL

from toolcrib.clients.http import READS, HttpClient
from toolcrib.clients.oauth.server import Token
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, denied

PAUSE_SECONDS = 1.0
"""After a failure, or after a 401 has had a token replaced, this long goes by before the next such request."""


class Source(Protocol):
    """Where one holder's tokens come from."""

    def current(self) -> Token | None:
        """The latest token, found without I/O."""

    async def obtain(self, rejected: str | None) -> Token:
        """Gets a token in place of one that is missing, old or `rejected`. Raises Halt."""


@dataclasses.dataclass(repr=False)
class Fetched:
    """A Source whose token is kept only in this process."""

    fetch: Callable[[], Awaitable[Token]]
    _token: Token | None = None

    def current(self) -> Token | None:
        return self._token

    async def obtain(self, rejected: str | None) -> Token:
        self._token = await self.fetch()
        return self._token


class Placeholder(str):
    """The value of an Authorization header whose token is filled in as each request is sent.

    An MCP session is found by its headers, and keeps them. With this in the token's place, a session outlives its first
    token, and is never shared with another credential. The text itself is random, and good for nothing.
    """

    credential: "Credential"


class Credential:
    """Gives its holder's token, which concurrent calls wait for together, and sends it to one origin."""

    def __init__(self, origin: URL, source: Source, start: Callable[[Any], "asyncio.Task[Token | Halt]"]) -> None:
        self._origin, self._source, self._start = (origin.scheme, origin.raw_host, origin.port), source, start
        self.placeholder = Placeholder(secrets.token_hex(16))
        self.placeholder.credential = self
        self.masks: dict[int, list[str]] = {}
        """The values to mask for each call under way, by the list's id. A token is added to them before it is sent."""
        self.failure: Halt | None = None
        self._obtaining: asyncio.Task[Token | Halt] | None = None
        self._rejected: str | None = None
        self._replacement: str | None = None
        self._failed_at = self._replaced_at = 0.0

    def cached(self) -> str | None:
        token = self._source.current()
        return token.access if token and token.is_fresh and token.access != self._rejected else None

    async def token(self) -> str:
        if token := self.cached():
            return token
        if self.failure and time.monotonic() < self._failed_at + PAUSE_SECONDS:
            raise self.failure.copy()
        # A task of its own, so that one call's time-out does not end it for the others, or lose a new refresh token.
        if not self._obtaining or self._obtaining.done():
            self._obtaining = self._start(self._obtain)
        outcome = await asyncio.shield(self._obtaining)
        if isinstance(outcome, Halt):
            raise outcome.copy()
        return outcome.access

    async def _obtain(self) -> Token | Halt:
        rejected = self._rejected
        try:
            token = await self._source.obtain(rejected)
        except Halt as halt:
            self.failure, self._failed_at = halt.copy(), time.monotonic()
            if halt.reason == Reason.SIGN_IN_NEEDED:  # Some providers give the same token when a user connects again.
                self._rejected = None
            return self.failure
        self.failure = None
        if rejected and rejected == self._rejected:
            self._rejected, self._replacement, self._replaced_at = None, token.access, time.monotonic()
        return token

    def _reject(self, token: str) -> None:
        """An upstream that answers 401 to every token must not have each call ask for another."""
        just_replaced = token == self._replacement and time.monotonic() < self._replaced_at + PAUSE_SECONDS
        if token == self.cached() and not just_replaced:
            self._rejected = token

    @contextlib.asynccontextmanager
    async def request(
        self, http_client: HttpClient, method: str, url: URL, proceed: Callable[[], None] | None, options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """As `HttpClient.request`, which follows no redirect to another origin. A 401 has the token replaced, and the
        request sent once more if it certainly did not run.
        """
        if (url.scheme, url.raw_host, url.port) != self._origin:
            raise denied(Reason.TOKEN_REFUSED, "The token is for another host.")
        token, may_repeat = self.cached() or await self.token(), True
        while True:
            for values in self.masks.values():
                if token not in values:
                    values.append(token)
            headers = options["headers"].copy()
            headers["authorization"] = f"Bearer {token}"
            async with http_client.request(method, url, proceed, **options | {"headers": headers}) as response:
                if refused := response.status == 401:
                    self._reject(token)
                if not (refused and may_repeat and _was_turned_away(method, response) and self.cached() != token):
                    yield response
                    return
            token, may_repeat = await self.token(), False


def _was_turned_away(method: str, response: aiohttp.ClientResponse) -> bool:
    """A server that refuses a token sends a challenge with its 401. Without one, the 401 may have been passed on from
    a service behind it, after a part of the write was done.
    """
    return method in READS or ("www-authenticate" in response.headers and response.method == method)
