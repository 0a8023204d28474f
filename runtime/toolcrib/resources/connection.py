"""ToolConnection: the access that one user has granted to one upstream."""

from pydantic import Field

from toolcrib.core import jsontext
from toolcrib.resources.auth import UserGrant
from toolcrib.resources.base import API_VERSION, GROUP, Model, Timestamp
from toolcrib.resources.kinds import Kind

CONNECTION = Kind(API_VERSION, "ToolConnection", "toolconnections")
CONNECTION_KEY = "toolcrib-connection-key"
USER_LABEL = f"{GROUP}/user"
"""A digest of the user's name."""


class ToolConnectionSpec(Model):
    """The access that one user has granted to one upstream. The console creates it. Delete it to revoke it."""

    user: str = Field(max_length=1024)
    """Who granted it."""
    tenant: str | None = Field(default=None, max_length=1024)
    """The tenant of the calls that it serves."""
    origin: str = Field(max_length=2048)
    """The only scheme, host and port that its access token is sent to."""
    scopes: list[str] = Field(default=[], max_length=64)
    """What was asked for."""
    sealed: str = Field(max_length=65_536)
    """The tokens, encrypted with the key in the Secret `toolcrib-connection-key`."""
    refreshing_until: Timestamp | None = None
    """Set while one gateway uses the refresh token. The others wait for it until this time."""


def connection_name(grant: UserGrant, origin: str, user: str, tenant: str | None) -> str:
    """A change to any of these gives another name, so the tokens that were granted before it are not found."""
    return jsontext.digest([grant.digest, origin, user, tenant or None], 32)
