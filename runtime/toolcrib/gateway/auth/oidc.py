"""People: a JWT from one OpenID Connect issuer."""

from dataclasses import dataclass
from pathlib import Path

from toolcrib.clients.oidc import BadToken, GroupsLeftOut, Issuer, IssuerAway, Naming, texts
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.gateway.auth.identity import OUTAGE_SECONDS, Outage, Refusal

_CLIENT_CLAIMS = ("azp", "client_id", "cid", "appid")
"""OpenID's name for the client, OAuth's, Okta's, and that of Entra's version 1 tokens."""


@dataclass(frozen=True)
class Provider:
    """The `--oidc-*` options: an issuer, and how to read its tokens' claims."""

    issuer: str
    audience: str
    required_group: str
    user_claim: str = "sub"
    user_prefix: str | None = None
    groups_claim: str = "groups"
    groups_prefix: str = ""
    tenant_claim: str | None = None
    permissions_claim: str | None = None
    ca_file: Path | None = None
    resource: str | None = None
    """The URL by which MCP clients know the gateway. A token for it is as good as one for `audience`."""


class People:
    """Checks people's tokens against the issuer's keys."""

    def __init__(self, provider: Provider) -> None:
        if not provider.required_group:
            raise ToolcribError("--oidc-issuer needs --oidc-required-group: the group that may call tools")
        self._provider, self._issuer = provider, Issuer(provider.issuer, provider.ca_file, OUTAGE_SECONDS)
        self._audiences = [each for each in (provider.audience, provider.resource) if each]
        self._naming = Naming(
            provider.issuer, provider.user_claim, provider.user_prefix, provider.groups_claim, provider.groups_prefix
        )

    async def check(self, token: str, _: Json) -> Caller:
        try:
            return self._caller(await self._issuer.claims(token, *self._audiences), token)
        except BadToken as error:
            raise Refusal(403 if isinstance(error, GroupsLeftOut) else 401, str(error)) from None
        except IssuerAway as error:
            raise Outage(str(error)) from None

    def _caller(self, claims: Json, token: str) -> Caller:
        provider = self._provider
        user, tenant = self._naming.user(claims), claims.get(provider.tenant_claim or "")
        if not isinstance(tenant, str | None):
            raise Refusal(401, f'The claim "{provider.tenant_claim}" must be text.')
        groups = self._naming.groups(claims)
        if provider.required_group not in texts(claims, provider.groups_claim):
            raise Refusal(403, f'Only the group "{provider.required_group}" may call tools here.')
        return Caller(
            user=user,
            tenant=tenant,
            groups=groups,
            permissions=texts(claims, provider.permissions_claim or "", spaced=True),
            agent=f"oidc/{_client(claims)}",  # No service account has a "/".
            token=token,
        )


def _client(claims: Json) -> str:
    """Who holds the token. In an `act` claim (RFC 8693) the outermost actor does, and any within it are history."""
    if (actor := claims.get("act")) is None:
        return _first_text(claims, *_CLIENT_CLAIMS) or "unknown"
    if isinstance(actor, dict) and (name := _first_text(actor, "sub", *_CLIENT_CLAIMS)):
        return name
    raise Refusal(401, 'The claim "act" must be an object that names the agent in "sub".')


def _first_text(claims: Json, *names: str) -> str | None:
    return next((value for value in map(claims.get, names) if value and isinstance(value, str)), None)
