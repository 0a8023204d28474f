"""Making and revoking a user's connection. The console does this, for a person who has signed in."""

import contextlib
import logging
import secrets
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

from toolcrib.clients.http import HttpClient
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.kubernetes.secrets import usable
from toolcrib.clients.oauth.server import AuthorizationServers
from toolcrib.clients.oauth.tokens import origin_of
from toolcrib.clients.oauth.vault import Contents, Vault
from toolcrib.core import jsontext
from toolcrib.core.errors import ClusterError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt
from toolcrib.resources.auth import UserGrant
from toolcrib.resources.connection import CONNECTION, USER_LABEL, connection_name
from toolcrib.resources.kinds import CONFIG_MAP, SECRET
from toolcrib.state.format import STATE_LABEL, ToolState, decode_tool, map_name

log = logging.getLogger("toolcrib")
MAX_PER_USER = 100
STATE_SECONDS = 600
_NOT_RESTORED = {"velero.io/exclude-from-backup": "true"}
"""A restore would bring back connections that have been revoked, with refresh tokens that have been spent."""


class Link(NamedTuple):
    """What a gateway's link says. `name` is that of the connection which the call lacked."""

    name: str
    tool: str
    tenant: str | None


class Connector:
    """Acts for one person in the namespace of `cluster`. Raises ToolcribError, with text for that person."""

    def __init__(self, cluster: Cluster, user: str) -> None:
        self._cluster, self._user = cluster, user
        self._vault = Vault(cluster, cluster.namespace)

    async def asked(self, link: Link) -> tuple[UserGrant, str]:
        """The settings and the origin that a link is for.

        A connection's name is a digest of those and of the user. So it comes out the same only for the person whom the
        link was made for, and only while the tool's address and `auth` are as they were.
        """
        selectors: Json = {"labelSelector": STATE_LABEL, "fieldSelector": f"metadata.name={map_name(link.tool)}"}
        found, _ = await self._cluster.list(CONFIG_MAP, self._cluster.namespace, **selectors)
        states = [state for state in map(decode_tool, found) if isinstance(state, ToolState)]
        for revision in states[0].revisions if states else ():
            if grant := revision.auth and revision.auth.user:
                origin = origin_of(revision.url)
                if connection_name(grant, origin, self._user, link.tenant) == link.name:
                    return grant, origin
        raise ToolcribError(
            f"This link is not for {self._user}. It was made for someone else, or the tool has changed since. "
            "Ask your agent to try again, and use the link that it gives you."
        )

    async def begin(self, link: Link, redirect_uri: str) -> str:
        """Gives the address at the provider. `state` carries the rest, sealed for this user, so any replica can end."""
        from authlib.oauth2 import OAuth2Client

        grant, _ = await self.asked(link)
        await self._check_room(link)
        await self._vault.load()
        verifier = secrets.token_urlsafe(48)
        state = self._vault.encrypt(self._state_name, {"link": link, "verifier": verifier, "at": time.time()})
        client = OAuth2Client(None, grant.client_id, scope=grant.scopes, code_challenge_method="S256")
        more = {"redirect_uri": redirect_uri, "audience": grant.audience, "resource": grant.resource}
        return str(client.create_authorization_url(grant.authorization_url, state, verifier, **more)[0])

    async def finish(self, state: str, code: str, redirect_uri: str) -> Json:
        """Redeems the provider's code, and gives the connection. It replaces any that the user had there."""
        await self._vault.load()
        begun = self._vault.decrypt(self._state_name, state)
        if not begun or time.time() > begun["at"] + STATE_SECONDS:
            raise ToolcribError(f"{self._user} did not begin this in the last 10 minutes. Open the link again.")
        grant, origin = await self.asked(link := Link(*begun["link"]))
        await self._check_room(link)
        async with self._servers() as servers:
            redeemed = {"code": code, "redirect_uri": redirect_uri, "code_verifier": begun["verifier"]}
            token = await servers.token(grant, "authorization_code", **redeemed)
        spec = {"user": self._user, "origin": origin, "scopes": grant.scopes}
        spec |= {"sealed": self._vault.seal(link.name, Contents(token, grant))}
        spec |= {"tenant": link.tenant} if link.tenant else {}
        labels = {USER_LABEL: jsontext.digest(self._user)} | _NOT_RESTORED
        if old := await self._cluster.get(CONNECTION, link.name):
            await self._cluster.delete(CONNECTION, old, as_read=False)
        made = await self._cluster.create(CONNECTION, CONNECTION.new({"name": link.name, "labels": labels}, spec=spec))
        log.info("%r connected their account at %s, as %s", self._user, origin, _address(made))
        return made

    async def revoke(self, connection: Json) -> str | None:
        """Deletes a connection, which is what stops its use, and then tells the provider. Gives why that failed."""
        await self._cluster.delete(CONNECTION, connection, as_read=False)
        log.info("%r revoked the connection %s of %r", self._user, _address(connection), connection["spec"]["user"])
        try:
            await self._vault.load()
            # These are the settings that it was made under. A tool's present ones may name another server.
            if (contents := self._vault.open(connection)) and contents.grant.revocation_url:
                async with self._servers() as servers:
                    await servers.revoke(contents.grant, contents.token)
        except ToolcribError as error:
            return str(error)
        return None

    async def read(self, name: str) -> dict[str, str]:
        """The data of a Secret. This is how AuthorizationServers gets a client's secret."""
        try:
            return usable(name, await self._cluster.get(SECRET, name))
        except ClusterError as error:
            raise ToolcribError(f'The console needs `get` on the Secret "{name}": {error}') from None

    @property
    def _state_name(self) -> str:
        return f"state of {self._user}"

    async def _check_room(self, link: Link) -> None:
        own = f"{USER_LABEL}={jsontext.digest(self._user)}"
        held, _ = await self._cluster.list(CONNECTION, self._cluster.namespace, metadata_only=True, labelSelector=own)
        if sum(each["metadata"]["name"] != link.name for each in held) >= MAX_PER_USER:
            raise ToolcribError(f"You are at the limit of {MAX_PER_USER} connections. Revoke one first.")

    @contextlib.asynccontextmanager
    async def _servers(self) -> AsyncIterator[AuthorizationServers]:
        http_client = HttpClient()
        try:
            yield AuthorizationServers(http_client, self)
        except Halt as halt:
            raise ToolcribError(halt.cause) from None
        finally:
            await http_client.close()


def _address(connection: Json) -> str:
    return "{namespace}/{name}".format_map(connection["metadata"])
