"""The pooled HTTP client behind every request that is made for a tool, and the guards on it."""

import contextlib
import ipaddress
import socket
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from toolcrib.backends.secrets import Secrets
from toolcrib.core.result import Halt, failed, too_large, unavailable
from toolcrib.resources.http import Header

# Link-local ranges, and the cloud metadata services that live outside them.
_FORBIDDEN = [
    ipaddress.ip_network(network)
    for network in ("169.254.0.0/16", "fe80::/10", "fd00:ec2::/32", "fd20:ce::254/128", "100.100.100.200/32")
]


def is_forbidden(host: str) -> bool:
    address = ipaddress.ip_address(host)
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in network for network in _FORBIDDEN)


def _guarded_socket(info: aiohttp.AddrInfoType) -> socket.socket:
    """Sees the very address that is about to be dialled, so DNS cannot change its answer after the check."""
    family, kind, protocol, _, address = info
    if is_forbidden(address[0]):
        raise PermissionError(1, "link-local and metadata addresses are refused")
    return socket.socket(family, kind, protocol)


_proceed: ContextVar[Callable[[], None] | None] = ContextVar("toolcrib_proceed", default=None)


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        """Connecting can take long, and the tool may be stopped meanwhile."""
        connection = await super().connect(*arguments, **options)
        try:
            if proceed := _proceed.get():
                proceed()
        except Halt:
            connection.release()
            raise
        return connection


class Outbound:
    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    @contextlib.asynccontextmanager
    async def request(
        self, method: str, url: URL, proceed: Callable[[], None] | None = None, /, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Asks `proceed` once connected. Follows redirects within the origin, never sends twice, raises only Halt."""
        sent = False

        async def hop(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
            nonlocal sent
            if _origin(request.url) != _origin(url):
                raise failed("redirect", "The upstream redirected to another host, which is refused.")
            asking = _proceed.set(None if sent else proceed)
            try:
                response = await send(request)
            except aiohttp.ClientConnectorError as error:
                cause = error.os_error.strerror or type(error.os_error).__name__
                why = f"Cannot connect to {url.host}:{url.port} ({cause})."
                raise failed("upstream", why) if sent else unavailable("upstream", why) from None
            except aiohttp.ClientError as error:  # Left as it is, aiohttp would send the request again.
                raise _broke(error) from None
            finally:
                _proceed.reset(asking)
            sent = True
            return response

        try:
            async with self._pool().request(method, url, middlewares=[hop], **options) as response:
                yield response
        except aiohttp.ClientError as error:
            raise _broke(error) from None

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


def _broke(error: Exception) -> Halt:
    # The error's own text would quote the URL, and with it the arguments.
    return failed("upstream", f"The exchange with the upstream broke ({type(error).__name__}).")


async def read_capped(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit:
            raise too_large(limit)
    return bytes(body)


async def header_values(headers: list[Header], secrets: Secrets, used: list[str]) -> dict[str, str]:
    """Adds each secret value to `used`."""
    values = {}
    for header in headers:
        value = header.value or ""
        if header.value_from:
            source = header.value_from.secret_key_ref
            data = await secrets.read(source.name)
            if source.key not in data:
                raise unavailable("secret", f'The Secret "{source.name}" has no key "{source.key}".')
            value = str(data[source.key]).strip()  # A Secret made from a file usually ends in a newline.
            if not value.isprintable():
                raise unavailable("secret", f'"{source.key}" in Secret "{source.name}" cannot be a header.')
            used += [
                value,
                value.rpartition(" ")[2],
            ]  # An upstream may echo just the token of "Bearer token".
        values[header.name] = header.prefix + value
    return values
