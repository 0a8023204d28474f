"""A gateway's use of users' connections: it follows them, and refreshes their tokens.

Many servers take each refresh token once, and revoke the whole grant if it comes again. So two replicas must never
refresh one connection together. A replica first writes `refreshingUntil`, which the API server lets only one of them
do, and the others wait for its new tokens. Gateways may update a connection but not create one, so a refresh that ends
after a revocation cannot bring the connection back.
"""

import asyncio
import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable

from yarl import URL

from toolcrib.clients.kubernetes.cluster import Cluster, slim
from toolcrib.clients.kubernetes.informer import Informer
from toolcrib.clients.oauth.server import AuthorizationServers, Refused, Token
from toolcrib.clients.oauth.vault import Contents, Vault
from toolcrib.core import clock
from toolcrib.core.background import Background
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, unavailable
from toolcrib.resources.auth import UserGrant
from toolcrib.resources.connection import CONNECTION

log = logging.getLogger("toolcrib")
CLAIM_SECONDS = 60
"""Longer than a claim's write, a token request and the write of its answer can take together."""
_STORE_SECONDS = 600
_POLL_SECONDS = 1


class Connections:
    """One namespace's ToolConnections. They are followed from the first call that needs one."""

    def __init__(self, cluster: Cluster, background: Background, console_url: str) -> None:
        self.cluster, self._background, self._console = cluster, background, URL(console_url)
        self.vault = Vault(cluster, cluster.namespace)
        self._informer = Informer(cluster, CONNECTION, cluster.namespace, lambda _: self._announce())
        self._starting, self._following = asyncio.Lock(), False
        self._changed = asyncio.Event()

    def link(self, tool: str, name: str, tenant: str | None) -> str:
        """It holds no secret. The console works out the name afresh for whoever signs in, and compares the two."""
        query = {"tool": tool} | ({"tenant": tenant} if tenant else {})
        return str((self._console / "connect" / self.cluster.namespace / name).with_query(query))

    def cached(self, name: str) -> Json | None:
        return self._informer.objects.get((self.cluster.namespace, name))

    def uid(self, name: str) -> str:
        """Empty if there is no such connection. Connecting again gives a new one."""
        return str(connection["metadata"]["uid"]) if (connection := self.cached(name)) else ""

    async def read(self, name: str) -> Json | None:
        """The connection as it is this moment."""
        async with self._starting:
            if not self._following:
                await self.vault.load()
                await self._informer.load()
                self._background.start(self._informer.follow())
                self._following = True
        known = self.cached(name)
        if found := await self.cluster.get(CONNECTION, name):
            self._informer.put(slim(found))
        elif known:
            self._informer.forget(known)
        return found

    async def write(self, connection: Json, **changes: str) -> Json:
        """Also ends any claim. Fails with 409 if the connection has changed since it was read."""
        spec = {key: value for key, value in connection["spec"].items() if key != "refreshingUntil"} | changes
        written = slim(await self.cluster.replace(CONNECTION, connection | {"spec": spec}))
        self._informer.put(written)
        return written

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def until(self, check: Callable[[], bool], seconds: float) -> None:
        """Waits for a change that makes `check` true, or for that long."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not check():
                    await self._changed.wait()


class Connected:
    """The Source of one user's tokens."""

    def __init__(self, connections: Connections, servers: AuthorizationServers, grant: UserGrant, name: str) -> None:
        self._connections, self._servers, self._grant, self._name = connections, servers, grant, name
        self._opened: tuple[Json, Token] | None = None

    def current(self) -> Token | None:
        """Each call looks at the followed copy, so a connection stops being used as soon as its deletion arrives."""
        if not (connection := self._connections.cached(self._name)):
            self._opened = None
        elif not self._opened or self._opened[0] is not connection:
            contents = self._connections.vault.open(connection)
            self._opened = (connection, contents.token) if contents else None
        return self._opened[1] if self._opened else None

    async def obtain(self, rejected: str | None) -> Token:
        try:
            while True:
                with ClusterError.ignoring(409):  # Another replica has claimed it first.
                    if token := await self._attempt(rejected):
                        return token
        except ClusterError as error:
            raise unavailable(Reason.CLUSTER, f"The user's connection cannot be used: {error}.") from None

    async def _attempt(self, rejected: str | None) -> Token | None:
        connections, vault = self._connections, self._connections.vault
        if not (connection := await connections.read(self._name)):
            raise _sign_in_needed()
        await vault.load()
        if not (contents := vault.open(connection)):
            raise _sign_in_needed()
        if (token := contents.token).is_fresh and token.access != rejected:
            return token
        if not token.refresh:
            raise _sign_in_needed()
        if (until := connection["spec"].get("refreshingUntil")) and clock.seconds_until(until) > 0:
            await connections.until(lambda: connections.cached(self._name) != connection, _POLL_SECONDS)
            return None
        with ClusterError.ignoring(404):
            claimed = await connections.write(connection, refreshingUntil=clock.stamp(CLAIM_SECONDS))
            return await self._refresh(claimed, token)
        return None

    async def _refresh(self, claimed: Json, old: Token) -> Token | None:
        try:
            new = await self._servers.token(self._grant, "refresh_token", refresh_token=old.refresh)
        except Halt as halt:
            with contextlib.suppress(ClusterError):  # The claim then runs out by itself.
                if isinstance(halt, Refused) and halt.grant_ended:
                    await self._connections.cluster.delete(CONNECTION, claimed)
                else:
                    await self._connections.write(claimed)
            raise _sign_in_needed() if isinstance(halt, Refused) else halt from None
        new = dataclasses.replace(new, refresh=new.refresh or old.refresh)
        return new if await self._store(claimed, Contents(new, self._grant)) else None

    async def _store(self, claimed: Json, contents: Contents) -> bool:
        """The old refresh token is spent, so this outlasts an outage. False if the connection was revoked meanwhile."""
        sealed, give_up = self._connections.vault.seal(self._name, contents), time.monotonic() + _STORE_SECONDS
        latest: Json | None = claimed
        while True:
            try:
                latest = latest or await self._connections.read(self._name)
                if not latest or latest["spec"]["sealed"] != claimed["spec"]["sealed"]:
                    return False
                await self._connections.write(latest, sealed=sealed)
                return True
            except ClusterError as error:
                if time.monotonic() > give_up or not (error.passing or error.code in (404, 409)):
                    log.warning("the new tokens of the connection %s are lost: %s", self._name, error)
                    raise
                latest = None
                await asyncio.sleep(_POLL_SECONDS if error.passing else 0)


def _sign_in_needed() -> Halt:
    return unavailable(Reason.SIGN_IN_NEEDED, "The user has to connect their account first.")
