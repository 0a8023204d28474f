"""How a tool gets an OAuth access token for its upstream."""

import functools
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from toolcrib.core import jsontext
from toolcrib.resources.base import Model, Url, exactly_one, require_one, with_rules
from toolcrib.resources.references import ValueSource

_Text = Annotated[str, Field(pattern=r"^[ -~]+$", max_length=512)]
_Scope = Annotated[str, Field(pattern=r"^[!-~]+$", max_length=512)]


class OAuthClient(Model):
    """A client that is registered at an authorization server, and what it asks for."""

    token_url: Url
    """The authorization server's token endpoint."""
    client_id: _Text
    """The client's ID."""
    client_secret: ValueSource
    """The client's secret."""
    client_authentication: Literal["Basic", "Post"] = "Basic"
    """Whether the ID and the secret go in the Authorization header, or in the request's body."""
    scopes: list[_Scope] = Field(default=[], max_length=64)
    """The scopes to ask for."""
    audience: _Text | None = None
    """The authorization server's name for the upstream."""
    resource: _Text | None = None
    """The upstream's resource indicator (RFC 8707). An MCP server usually wants its own URL here."""

    @functools.cached_property
    def text(self) -> str:
        """All of its settings, as a key."""
        return self.model_dump_json()

    @functools.cached_property
    def digest(self) -> str:
        """Of all that says what a token is good for, and who may be sent one. Connections are named by it."""
        settings = self.wire() | {"scopes": sorted(self.scopes)}
        for name in ("clientSecret", "clientAuthentication", "discovery"):
            settings.pop(name, None)
        return jsontext.digest(settings, 32)


class PerUserClient(OAuthClient):
    """A client whose tokens each belong to one user."""

    discovery: Literal["Headers", "ClientCredentials"] = "Headers"
    """What a ToolServer's discovery and health checks send, having no user: only `headers`, or the client's token."""


class UserGrant(PerUserClient):
    """A client to which each user grants access in their browser."""

    authorization_url: Url
    """The authorization server's authorization endpoint."""
    revocation_url: Url | None = None
    """Its revocation endpoint (RFC 7009), which the console tells when a connection is revoked."""


class Auth(Model):
    """Whose token goes in the Authorization header."""

    model_config = with_rules(exactly_one("clientCredentials", "tokenExchange", "user"))

    client_credentials: OAuthClient | None = None
    """The client's own token."""
    token_exchange: PerUserClient | None = None
    """A token for the caller, got in exchange for the caller's own (RFC 8693)."""
    user: UserGrant | None = None
    """The token that the user granted in their browser. Only a gateway can call such a tool."""

    @model_validator(mode="after")
    def _one_grant(self) -> Self:
        require_one(self, "client_credentials", "token_exchange", "user")
        return self

    @functools.cached_property
    def client(self) -> OAuthClient:
        return next(filter(None, (self.client_credentials, self.token_exchange, self.user)))

    @property
    def urls(self) -> list[str]:
        """Where the client's secret is sent."""
        return list(filter(None, (self.client.token_url, self.user.revocation_url if self.user else None)))
