"""Finds the credential for a request, by the tool's `auth`, its origin and the caller."""

import asyncio
import contextlib
import functools
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Self

from yarl import URL

from toolcrib.clients.http import HttpClient, secret_value
from toolcrib.clients.kubernetes.secrets import Secrets
from toolcrib.clients.oauth import exchange
from toolcrib.clients.oauth.connections import Connected, Connections
from toolcrib.clients.oauth.credential import Credential, Fetched, Placeholder, Source
from toolcrib.clients.oauth.server import SECONDS, AuthorizationServers, Refused, Token
from toolcrib.core.caller import Caller
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, denied, unavailable
from toolcrib.resources.auth import Auth, OAuthClient, PerUserClient
from toolcrib.resources.connection import connection_name

MAX_CREDENTIALS = 10_000
_NO_TOKEN = "toolcrib-health-check"


@functools.lru_cache(maxsize=4096)
def origin_of(url: str) -> str:
    """A tool's URL has no placeholder before its path."""
    return str(URL(url).origin())


class Tokens(HttpClient):
    """An HttpClient that fills in the token where an Authorization header is a Placeholder."""

    def __init__(self, http_client: HttpClient, secrets: Secrets, connections: Connections | None = None) -> None:
        self._http_client, self._secrets, self.connections = http_client, secrets, connections
        self._servers = AuthorizationServers(http_client, secrets)
        self._credentials: OrderedDict[Hashable, Credential] = OrderedDict()
        self._obtaining: set[asyncio.Task[Token | Halt]] = set()
        self._closed = False

    def request(self, method: str, url: URL, proceed: Callable[[], None] | None = None, /, **options: Any) -> Any:
        if type(value := options.get("headers", {}).get("authorization")) is Placeholder:
            return value.credential.request(self._http_client, method, url, proceed, options)
        return self._http_client.request(method, url, proceed, **options)

    def authorizing(self, auth: Auth | None, url: str, caller: Caller | None, used: list[str]) -> "Authorization":
        """For requests to `url`. Discovery and health checks have no `caller`. Each token is added to `used`."""
        return Authorization(self, auth, url, caller, used)

    async def credential(self, auth: Auth, url: str, caller: Caller | None) -> Credential | None:
        """The key holds all that a token depends on, so no edit and no other caller can be given this one's."""
        client, origin = auth.client, origin_of(url)
        holder: tuple[str | None, ...]
        if not (caller and isinstance(client, PerUserClient)):
            if isinstance(client, PerUserClient) and client.discovery == "Headers":
                return None
            holder = ("client",)
        elif auth.user:
            if not caller.user or caller.user.startswith("system:"):
                raise denied(Reason.CALLER_UNIDENTIFIED, "This tool acts as a person, and the call names none.")
            holder = "user", caller.user, caller.tenant
        elif caller.token:
            holder = "exchange", caller.token
        else:
            raise denied(Reason.CALLER_UNIDENTIFIED, "This tool needs the user's own token, and the call has none.")
        secret = await secret_value(client.client_secret, self._secrets)
        key = client.text, secret, origin, holder
        if credential := self._credentials.get(key):
            self._credentials.move_to_end(key)
            return credential
        if len(self._credentials) >= MAX_CREDENTIALS:
            self._credentials.popitem(last=False)
        credential = self._credentials[key] = Credential(URL(origin), self._source(auth, origin, caller), self._start)
        return credential

    def _source(self, auth: Auth, origin: str, caller: Caller | None) -> Source:
        if caller and caller.user and auth.user:
            assert self.connections
            name = connection_name(auth.user, origin, caller.user, caller.tenant)
            return Connected(self.connections, self._servers, auth.user, name)
        if caller and caller.token and auth.token_exchange:
            return Fetched(functools.partial(exchange.exchanged, self._servers, auth.client, caller.token))
        return Fetched(functools.partial(self._own_token, auth.client))

    async def _own_token(self, client: OAuthClient) -> Token:
        return await self._servers.token(client, "client_credentials", scope=client.scopes, audience=client.audience)

    async def check(self, auth: Auth, url: str) -> None:
        """The health check of a token endpoint. Raises Halt.

        There is no user's token to try, so where tokens are users', nothing is sent until a real request has failed.
        From then on it sends a made-up token, until the server is well enough to refuse that.
        """
        if auth.client_credentials:
            async with self.authorizing(auth, url, None, []):
                return
        if auth.client.digest in self._servers.failing:
            with contextlib.suppress(Refused):
                if auth.user:
                    await self._servers.token(auth.user, "refresh_token", refresh_token=_NO_TOKEN)
                else:
                    await exchange.ask(self._servers, auth.client, _NO_TOKEN)

    def _start(self, obtain: Callable[[], Coroutine[Any, Any, Token | Halt]]) -> asyncio.Task[Token | Halt]:
        if self._closed:
            raise unavailable(Reason.CLOSED, "The Toolbox is closing.")
        self._obtaining.add(task := asyncio.create_task(obtain()))
        task.add_done_callback(self._obtaining.discard)
        return task

    async def close(self) -> None:
        """Lets requests for tokens end, since a refresh that is cut short loses the user's connection."""
        self._closed = True
        if self._obtaining:
            for late in (await asyncio.wait(self._obtaining, timeout=SECONDS))[1]:
                late.cancel()


class Authorization:
    """The span of one call. Entering it gets the token, so that a call without one ends before anything is sent."""

    def __init__(self, tokens: Tokens, auth: Auth | None, url: str, caller: Caller | None, used: list[str]) -> None:
        self._tokens, self._auth, self._url, self._caller, self._used = tokens, auth, url, caller, used
        self._credential: Credential | None = None

    async def __aenter__(self) -> Self:
        if self._auth and (credential := await self._tokens.credential(self._auth, self._url, self._caller)):
            self._used.append(credential.cached() or await credential.token())
            self._credential, credential.masks[id(self._used)] = credential, self._used
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if credential := self._credential:
            del credential.masks[id(self._used)]
            # An MCP handshake reports whatever stopped it as the upstream's failure, even the lack of a token.
            unsent = isinstance(error, Halt) and (error.status, error.reason) == ("unavailable", Reason.UPSTREAM)
            if unsent and credential.failure and not credential.cached():
                raise credential.failure.copy() from None

    def added_to(self, headers: dict[str, str]) -> dict[str, str]:
        """The token takes the place of any Authorization header."""
        if not self._credential:
            return headers
        others = {name: value for name, value in headers.items() if name.lower() != "authorization"}
        return others | {"authorization": self._credential.placeholder}
