"""People: a JWT from one OpenID Connect issuer."""

import asyncio
import math
import ssl
import time
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import jwt
from yarl import URL

from toolcrib.clients.proxies import Proxies
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.gateway.auth.identity import OUTAGE_SECONDS, Outage, Refusal

LOOPBACK = ("localhost", "127.0.0.1", "::1")
REFETCH_SECONDS = 5.0
_KEYS_SECONDS = 300
_ALGORITHMS = [*(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA"]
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
    """Checks people's tokens against the issuer's keys, which it fetches and caches."""

    def __init__(self, provider: Provider) -> None:
        if not provider.required_group:
            raise ToolcribError("--oidc-issuer needs --oidc-required-group: the group that may call tools")
        try:
            _secure_url(provider.issuer)
            self._tls = ssl.create_default_context(cafile=provider.ca_file)
        except (ValueError, OSError) as error:
            raise ToolcribError(f"cannot use the OIDC issuer or its CA file: {error}") from None
        # The API server's own rule, so that the same settings give a person the same name in both.
        usual = "" if provider.user_claim == "email" else f"{provider.issuer}#"
        self._prefix = "" if provider.user_prefix == "-" else provider.user_prefix or usual
        self._provider = provider
        self._audiences = [each for each in (provider.audience, provider.resource) if each]
        self._keys: list[jwt.PyJWK] = []
        self._fetched = self._tried = -math.inf
        self._failure: Exception | None = None
        self._fetching = asyncio.Lock()

    async def check(self, token: str, _: Json) -> Caller:
        provider, cause = self._provider, "the issuer has no such key"
        try:
            keys = await self._keys_named(jwt.get_unverified_header(token).get("kid"))
        except jwt.PyJWTError:
            keys = []
        for key in keys:
            try:
                claims = jwt.decode(
                    token, key, _ALGORITHMS, audience=self._audiences, issuer=provider.issuer, leeway=30
                )
                return self._caller(claims, token)
            except jwt.PyJWTError as error:
                cause = str(error)
        raise Refusal(401, f"The token is not valid: {cause}.")

    def _caller(self, claims: Json, token: str) -> Caller:
        provider = self._provider
        name, tenant = claims.get(provider.user_claim), claims.get(provider.tenant_claim or "")
        if not name or not isinstance(name, str):
            raise Refusal(401, f'The token has no text in the claim "{provider.user_claim}".')
        if provider.user_claim == "email" and claims.get("email_verified", True) is not True:
            raise Refusal(401, "The token's email address is not verified.")
        if name.startswith("system:") or (self._prefix + name).startswith("system:"):
            raise Refusal(401, 'User names that begin with "system:" are kept for Kubernetes.')
        if not isinstance(tenant, str | None):
            raise Refusal(401, f'The claim "{provider.tenant_claim}" must be text.')
        if _overflowed(claims, provider.groups_claim):
            cause = "The token lists no groups, because the user is in more than the issuer puts in a token."
            raise Refusal(403, f"{cause} Have the issuer send only this application's groups, or use roles.")
        groups = _texts(claims, provider.groups_claim)
        if provider.required_group not in groups:
            raise Refusal(403, f'Only the group "{provider.required_group}" may call tools here.')
        groups = [provider.groups_prefix + group for group in groups]
        permissions = _texts(claims, provider.permissions_claim or "", spaced=True)
        return Caller(
            user=self._prefix + name,
            tenant=tenant,
            groups=[group for group in groups if not group.startswith("system:")],
            permissions=permissions,
            agent=f"oidc/{_client(claims)}",  # No service account has a "/".
            token=token,
        )

    async def _keys_named(self, name: object) -> list[jwt.PyJWK]:
        def named() -> list[jwt.PyJWK]:
            return [key for key in self._keys if name in (None, key.key_id)]

        if not named() or time.monotonic() - self._fetched > _KEYS_SECONDS:
            async with self._fetching:
                if time.monotonic() - self._tried > REFETCH_SECONDS:  # Made-up key names must not flood the issuer.
                    await self._fetch()
            if self._failure and (not named() or time.monotonic() - self._fetched > OUTAGE_SECONDS):
                raise Outage(f"{self._provider.issuer}: {self._failure!r}")
        return named()

    async def _fetch(self) -> None:
        issuer = self._provider.issuer
        try:
            async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5)) as session:
                about = await self._get(session, f"{issuer.rstrip('/')}/.well-known/openid-configuration")
                if about["issuer"] != issuer:
                    raise ValueError(f"it calls itself {about['issuer']!r}")
                keys = jwt.PyJWKSet.from_dict(await self._get(session, about["jwks_uri"]))
            self._keys = [key for key in keys if key.algorithm_name in _ALGORITHMS and key.public_key_use != "enc"]
            self._fetched, self._failure = time.monotonic(), None
        except (aiohttp.ClientError, OSError, ValueError, KeyError, TypeError, jwt.PyJWTError) as error:
            self._failure = error
        self._tried = time.monotonic()

    async def _get(self, session: aiohttp.ClientSession, url: str) -> Json:
        address = _secure_url(url)
        proxy = Proxies().route(address)
        async with session.get(address, ssl=self._tls, proxy=proxy, allow_redirects=False) as response:
            if response.status != 200:
                raise ValueError(f"{url} answered {response.status}")
            return dict(await response.json(content_type=None))


def _secure_url(text: str) -> URL:
    url = URL(text)
    if url.scheme != "https" and (url.scheme != "http" or url.host not in LOOPBACK):
        raise ValueError(f"{text} is not an https URL")
    return url


def _client(claims: Json) -> str:
    """Who holds the token. In an `act` claim (RFC 8693) the outermost actor does, and any within it are history."""
    if (actor := claims.get("act")) is None:
        return _first_text(claims, *_CLIENT_CLAIMS) or "unknown"
    if isinstance(actor, dict) and (name := _first_text(actor, "sub", *_CLIENT_CLAIMS)):
        return name
    raise Refusal(401, 'The claim "act" must be an object that names the agent in "sub".')


def _first_text(claims: Json, *names: str) -> str | None:
    return next((value for value in map(claims.get, names) if value and isinstance(value, str)), None)


def _overflowed(claims: Json, name: str) -> bool:
    """In place of too many groups, Entra sends `hasgroups`, or a pointer to where they could be fetched."""
    elsewhere = claims.get("_claim_names")
    pointer = isinstance(elsewhere, dict) and name in elsewhere
    return not claims.get(name) and (pointer or (name == "groups" and bool(claims.get("hasgroups"))))


def _texts(claims: Json, name: str, *, spaced: bool = False) -> list[str]:
    value = claims.get(name) or []
    if isinstance(value, str):
        return value.split() if spaced else [value]
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise Refusal(401, f'The claim "{name}" must be text, or a list of texts.')
    return value
