"""The pooled HTTP client behind every request that is made for a tool, and the guards on it."""

import asyncio
import contextlib
import ipaddress
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from toolcrib.clients.kubernetes.secrets import Secrets
from toolcrib.clients.proxies import Proxies
from toolcrib.core.caches import keep
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, failed, outcome_unknown, too_large, unavailable
from toolcrib.resources.http import Header
from toolcrib.resources.references import ValueSource

# Link-local ranges, and the cloud metadata services that live outside them.
_FORBIDDEN = [
    ipaddress.ip_network(network)
    for network in ("169.254.0.0/16", "fe80::/10", "fd00:ec2::/32", "fd20:ce::254/128", "100.100.100.200/32")
]
_REFUSED = "link-local and metadata addresses are refused"
READS = ("GET", "HEAD", "OPTIONS")
_LOOKUP_SECONDS = 1
_VETTED_SECONDS = 60


def is_forbidden(host: str) -> bool:
    address = ipaddress.ip_address(host)
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in network for network in _FORBIDDEN)


def _guarded_socket(info: aiohttp.AddrInfoType) -> socket.socket:
    """Sees the very address that is about to be dialled, so DNS cannot change its answer after the check."""
    family, kind, protocol, _, address = info
    if is_forbidden(address[0]):
        raise PermissionError(1, _REFUSED)
    return socket.socket(family, kind, protocol)


class _Exchange:
    """One request and the redirects that follow it. It knows how far they got, and so what a failure means."""

    def __init__(self, method: str, url: URL, proceed: Callable[[], None] | None, see_other: bool) -> None:
        self._writes = method not in READS
        self._url, self._proceed, self._see_other = url, proceed, see_other
        self._sent = False
        self._answers: list[aiohttp.ClientResponse] = []

    def connected(self) -> None:
        """Connecting can take long, and the tool may be stopped meanwhile. After this, the request is on its way."""
        if self._proceed and not self._sent:
            self._proceed()
        self._sent = True

    async def hop(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        if self._answers:
            self._check_redirect(request.url)
        current = _exchange.set(self)
        try:
            response = await send(request)
        except aiohttp.ClientError as error:  # Left as it is, aiohttp would send the request again.
            raise self.broke(error) from None
        finally:
            _exchange.reset(current)
        self._answers.append(response)
        return response

    def _check_redirect(self, target: URL) -> None:
        """A read follows any redirect within its origin. A write must neither become a read nor be repeated.

        301, 307 and 308 say that the upstream did not act here, and only the last two ask for the same request
        elsewhere. That is granted once. 303 says that it acted, and that the result is there for a GET. Servers use
        302 in both senses, so it leaves the outcome unknown.
        """
        last = self._answers[-1]
        if _origin(target) != _origin(self._url):
            refusal = "to another host, which is refused"
        elif last.method in READS or (last.status == 303 and self._see_other):
            return
        elif last.status not in (307, 308):
            refusal = f"the {last.method} with HTTP {last.status}, which is not followed"
        elif len(self._answers) > 1 or target.raw_path_qs == last.url.raw_path_qs:
            refusal = f"the {last.method} in a loop or more than once, which is not followed"
        else:
            return
        cause = f"The upstream redirected {refusal}."
        may_have_acted = self._writes and any(answer.status in (302, 303) for answer in self._answers)
        raise outcome_unknown(cause) if may_have_acted else failed(Reason.REDIRECT, cause)

    def broke(self, error: aiohttp.ClientError) -> Halt:
        # The error's own text would quote the URL, and with it the arguments.
        if self._sent:
            cause = f"The exchange with the upstream broke ({type(error).__name__})."
            return outcome_unknown(cause) if self._writes else failed(Reason.UPSTREAM, cause)
        why = type(error).__name__
        if isinstance(error, aiohttp.ClientHttpProxyError):
            why = f"the proxy answered {error.status}"
        elif isinstance(error, aiohttp.ClientConnectorError):
            why = error.os_error.strerror or type(error.os_error).__name__
            why = f"the proxy: {why}" if isinstance(error, aiohttp.ClientProxyConnectionError) else why
        return _unreachable(self._url, why)


_exchange: ContextVar[_Exchange] = ContextVar("toolcrib_exchange")


class _Connector(aiohttp.TCPConnector):
    """Tells the current exchange when it has a connection, which is the last moment before anything is sent."""

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        connection = await super().connect(*arguments, **options)
        try:
            _exchange.get().connected()
        except Halt:
            connection.release()
            raise
        return connection


class HttpClient:
    """Makes requests through one pool of connections, by way of the environment's proxy if it has one."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None
        self._proxies = Proxies()
        self._vetted: dict[str, float] = {}
        """Until when each host that is reached through a proxy counts as checked."""

    @contextlib.asynccontextmanager
    async def request(
        self,
        method: str,
        url: URL,
        proceed: Callable[[], None] | None = None,
        /,
        *,
        see_other: bool = False,
        any_status: bool = False,
        **options: Any,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Asks `proceed` once connected. Never retries, and raises only Halt.

        A write whose outcome is lost raises `outcome_unknown`. That includes a 502 or 504, unless `any_status` asks
        for the response whatever it is. With `see_other`, a 303 to a write is followed with a GET.
        """
        exchange = _Exchange(method, url, proceed, see_other)
        try:
            proxy = self._proxies.route(url)
        except ValueError as error:
            raise _unreachable(url, str(error)) from None
        if proxy:
            await self._vet(url)
        try:
            async with self._pool().request(
                method, url, middlewares=[exchange.hop], proxy=proxy, **options
            ) as response:
                if not any_status and (doubt := doubt_about(method, response)):
                    raise outcome_unknown(doubt)
                yield response
        except aiohttp.ClientError as error:
            raise exchange.broke(error) from None

    async def _vet(self, url: URL) -> None:
        """A proxy does the dialling, so the guard on our sockets sees only the proxy's address.

        The host is therefore looked up here as well. Where egress needs a proxy, outside names often do not resolve,
        or not soon, and those are left to the proxy.
        """
        host = url.raw_host or ""
        if self._vetted.get(host, 0) > time.monotonic():
            return
        try:
            found = socket.getaddrinfo(host.rstrip("."), None, flags=socket.AI_NUMERICHOST)
        except (OSError, ValueError):
            found = []
            with contextlib.suppress(OSError, ValueError):
                async with asyncio.timeout(_LOOKUP_SECONDS):
                    found = await asyncio.get_running_loop().getaddrinfo(host, None)
        if any(is_forbidden(str(address[0])) for *_, address in found):
            raise _unreachable(url, _REFUSED)
        keep(self._vetted, host, time.monotonic() + _VETTED_SECONDS, 1024)

    def _pool(self) -> aiohttp.ClientSession:
        if self._session is None:
            # Idle connections go before the 5 s at which common servers drop them under a request.
            connector = _Connector(limit=0, keepalive_timeout=4, socket_factory=_guarded_socket)
            self._session = aiohttp.ClientSession(
                connector=connector,
                cookie_jar=aiohttp.DummyCookieJar(),  # One caller's cookies must not ride on another's call.
                timeout=aiohttp.ClientTimeout(total=None),
                headers={"User-Agent": "toolcrib"},
            )
        return self._session

    async def close(self) -> None:
        if self._session:
            await self._session.close()


def _origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port


def doubt_about(method: str, response: aiohttp.ClientResponse) -> str | None:
    """Why the response does not say what became of a write, if it does not."""
    if method in READS:
        return None
    if response.status in (502, 504):
        return f"The upstream answered HTTP {response.status}: a gateway got no answer from it."
    if response.status >= 300 and response.method != method:
        return f"The upstream took the request, but the address of its result answered HTTP {response.status}."
    return None


def _unreachable(url: URL, why: str) -> Halt:
    return unavailable(Reason.UPSTREAM, f"Cannot connect to {url.host}:{url.port} ({why}).")


async def read_capped(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit:
            raise too_large(limit)
    return bytes(body)


async def secret_value(value_from: ValueSource, secrets: Secrets) -> str:
    source = value_from.secret_key_ref
    data = await secrets.read(source.name)
    if source.key not in data:
        raise unavailable(Reason.SECRET, f'The Secret "{source.name}" has no key "{source.key}".')
    value = str(data[source.key]).strip()  # A Secret made from a file usually ends in a newline.
    if not value.isprintable():
        raise unavailable(Reason.SECRET, f'"{source.key}" in Secret "{source.name}" cannot be a header.')
    return value


async def header_values(headers: list[Header], secrets: Secrets, used: list[str]) -> dict[str, str]:
    """The headers, with values read from Secrets. Each such value is added to `used`, so that it can be masked."""
    values = {}
    for header in headers:
        value = header.value or ""
        if header.value_from:
            value = await secret_value(header.value_from, secrets)
            used += value, value.rpartition(" ")[2]  # An upstream may echo just the token of "Bearer token".
        values[header.name] = header.prefix + value
    return values
