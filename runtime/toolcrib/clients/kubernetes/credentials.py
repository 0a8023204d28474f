"""Puts a kubeconfig's credentials on each request, and renews them."""

import asyncio
import logging
import math
import ssl
import tempfile
import time
from ssl import SSLContext
from typing import NamedTuple

import aiohttp
from aiohttp.client_reqrep import ConnectionKey

from toolcrib.clients.kubernetes import exec_plugin, kubeconfig
from toolcrib.core.background import Background
from toolcrib.core.errors import ToolcribError

log = logging.getLogger("toolcrib")
_REREAD_SECONDS = 60
_RETRY_SECONDS = 2


class TlsRequest(aiohttp.ClientRequest):
    """A request that brings its own TLS context, and uses only the connections that were opened with it.

    A client certificate is shown once, when a connection opens. Without this, a session would go on acting under the
    old certificate for as long as it lived.
    """

    tls: SSLContext

    @property
    def ssl(self) -> SSLContext:
        return self.tls

    @property
    def connection_key(self) -> ConnectionKey:
        return super().connection_key._replace(ssl=self.tls)


class _Identity(NamedTuple):
    """All that tells the API server who is asking."""

    headers: tuple[tuple[str, str], ...]
    tls: kubeconfig.Tls


class Credentials:
    """The credentials of one context, shared by all the sessions that use it.

    The files are read again every minute. A plugin runs again only when what it issued has expired. A 401 renews
    both at once. If renewing fails, the credentials in hand stay in use, and the API server judges them.
    """

    context: kubeconfig.KubeContext

    def __init__(self, files: str | None) -> None:
        self._files = files
        self._identity: _Identity | None = None
        self._issued: exec_plugin.Issued | None = None
        self._read_at = self._quiet_until = -math.inf
        self._background = Background()
        self._renewal: asyncio.Task[None] | None = None

    async def load(self, context: str | None) -> None:
        await self._adopt(await kubeconfig.read(self._files, context), run_plugin=True)

    async def aclose(self) -> None:
        await self._background.aclose()

    async def authenticate(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """A middleware, for a session whose request class is TlsRequest."""
        assert isinstance(request, TlsRequest)
        if self._expired() or time.monotonic() - self._read_at > _REREAD_SECONDS:
            await self._renew(refused=False)
        used = self._sign(request)
        response = await send(request)
        if response.status != 401:
            return response
        await response.read()
        if self._identity == used:
            await self._renew(refused=True)
        if self._identity == used:
            return response
        self._sign(request)  # The API server does nothing with a request that it cannot authenticate.
        return await send(request)

    def _sign(self, request: TlsRequest) -> _Identity:
        assert self._identity
        for name in {name for name in request.headers if name.startswith(("Authorization", "Impersonate-"))}:
            del request.headers[name]
        request.headers.extend(self._identity.headers)
        request.tls, request.server_hostname = self._tls, self.context.server_name
        return self._identity

    def _expired(self) -> bool:
        return self._issued is not None and self._issued.expires_at <= time.time()

    async def _renew(self, *, refused: bool) -> None:
        """Requests share one renewal. It outlives those that give up, or a slow plugin would never finish."""
        if self._renewal is None or self._renewal.done():
            if time.monotonic() < self._quiet_until:
                return
            self._renewal = self._background.start(self._reread(refused))
        await asyncio.wait([self._renewal])

    async def _reread(self, refused: bool) -> None:
        before, context, needed = self._identity, self.context, refused or self._expired()
        try:
            # By name, and for the same server: `kubectl config use-context` and the like must not move a process.
            if (fresh := await kubeconfig.read(self._files, context.name)).server == context.server:
                context = fresh
        except ToolcribError as error:
            log.debug("keeping the last known kubeconfig: %s", error)
        try:
            await self._adopt(context, run_plugin=needed or context.plugin != self.context.plugin)
        except ToolcribError as error:
            log.warning("keeping the last known credentials: %s", error)
            self._read_at = time.monotonic()
        if needed and self._identity == before:
            self._quiet_until = time.monotonic() + _RETRY_SECONDS

    async def _adopt(self, context: kubeconfig.KubeContext, *, run_plugin: bool) -> None:
        issued, authorization, tls = None, context.authorization, context.tls
        if context.plugin:
            issued = self._issued if self._issued and not run_plugin else await exec_plugin.run(*context.plugin)
            authorization, tls = issued.token and f"Bearer {issued.token}", tls._replace(certificate=issued.certificate)
        if not self._identity or self._identity.tls != tls:
            self._tls = _ssl_context(tls)
        headers = (("Authorization", authorization),) if authorization else ()
        self._identity = _Identity((*headers, *context.impersonation), tls)
        self.context, self._issued, self._read_at = context, issued, time.monotonic()


def _ssl_context(tls: kubeconfig.Tls) -> SSLContext:
    try:
        context = ssl.create_default_context(cadata=tls.authority.decode("ascii", "ignore") or None)
        if tls.files:
            context.load_cert_chain(*tls.files)
        elif tls.certificate:
            with tempfile.NamedTemporaryFile() as file:  # `ssl` takes a key from nothing but a file.
                file.write(tls.certificate)
                file.flush()
                context.load_cert_chain(file.name)
    except OSError as error:
        raise ToolcribError(f"cannot use the kubeconfig's certificates: {error}") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # As lenient as kubectl with the CAs of older clusters.
    if not tls.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
