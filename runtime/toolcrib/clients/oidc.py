"""An OpenID Connect issuer: its metadata and keys, and the person whom one of its tokens names."""

import asyncio
import math
import ssl
import time
from pathlib import Path
from typing import Any

import aiohttp
import jwt
from yarl import URL

from toolcrib.clients.proxies import Proxies
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json

LOOPBACK = ("localhost", "127.0.0.1", "::1")
REFETCH_SECONDS = 5.0
_KEYS_SECONDS = 300
_ALGORITHMS = [*(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA"]
_FAILURES = aiohttp.ClientError, OSError, ValueError, KeyError, TypeError, jwt.PyJWTError


class BadToken(ToolcribError):
    """A token is not the issuer's, or names nobody. The text never quotes it."""


class GroupsLeftOut(BadToken):
    """The user has groups, but the token does not say which."""


class IssuerAway(ToolcribError):
    """The issuer cannot be reached, or its answer cannot be used."""


class Issuer:
    """Caches the issuer's metadata and keys. During an outage they are used until they are `stale_seconds` old."""

    def __init__(self, url: str, ca_file: Path | None, stale_seconds: float) -> None:
        try:
            secure_url(url)
            self._tls = ssl.create_default_context(cafile=ca_file)
        except (ValueError, OSError) as error:
            raise ToolcribError(f"cannot use the OIDC issuer or its CA file: {error}") from None
        self.url, self._stale_seconds = url, stale_seconds
        self._metadata: Json = {}
        self._keys: list[jwt.PyJWK] = []
        self._fetched = self._tried = -math.inf
        self._failure: Exception | None = None
        self._fetching = asyncio.Lock()

    async def metadata(self) -> Json:
        await self._keys_named(None)
        return self._metadata

    async def claims(self, token: str, *audiences: str) -> Json:
        """Checks the signature, the issuer, the audience and the times."""
        cause = "the issuer has no such key"
        try:
            keys = await self._keys_named(jwt.get_unverified_header(token).get("kid"))
        except jwt.PyJWTError:
            keys = []
        for key in keys:
            try:
                return jwt.decode(token, key, _ALGORITHMS, audience=audiences, issuer=self.url, leeway=30)
            except jwt.PyJWTError as error:
                cause = str(error)
        raise BadToken(f"The token is not valid: {cause}.")

    async def post(self, url: str, headers: dict[str, str], body: str) -> Json:
        try:
            return await self._request("POST", url, headers=headers, data=body.encode())
        except _FAILURES as error:  # The repr of aiohttp's errors can hold the request's headers.
            raise IssuerAway(f"{self.url}: {type(error).__name__}: {error}") from None

    async def _keys_named(self, name: object) -> list[jwt.PyJWK]:
        def named() -> list[jwt.PyJWK]:
            return [key for key in self._keys if name in (None, key.key_id)]

        if not named() or time.monotonic() - self._fetched > _KEYS_SECONDS:
            async with self._fetching:
                if time.monotonic() - self._tried > REFETCH_SECONDS:  # Made-up key names must not flood the issuer.
                    await self._fetch()
            if self._failure and (not named() or time.monotonic() - self._fetched > self._stale_seconds):
                raise IssuerAway(f"{self.url}: {self._failure!r}")
        return named()

    async def _fetch(self) -> None:
        try:
            about = await self._request("GET", f"{self.url.rstrip('/')}/.well-known/openid-configuration")
            if about["issuer"] != self.url:
                raise ValueError(f"it calls itself {about['issuer']!r}")
            keys = jwt.PyJWKSet.from_dict(await self._request("GET", about["jwks_uri"]))
            self._keys = [key for key in keys if key.algorithm_name in _ALGORITHMS and key.public_key_use != "enc"]
            self._metadata, self._fetched, self._failure = about, time.monotonic(), None
        except _FAILURES as error:
            self._failure = error
        self._tried = time.monotonic()

    async def _request(self, method: str, url: str, **options: Any) -> Json:
        address = secure_url(url)
        options |= {"ssl": self._tls, "proxy": Proxies().route(address), "allow_redirects": False}
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5)) as session,
            session.request(method, address, **options) as response,
        ):
            if response.status != 200:
                raise ValueError(f"{url} answered {response.status}")
            return dict(await response.json(content_type=None))


class Naming:
    """The API server's own rules for its `--oidc-*` flags, so that the same settings give a person the same names."""

    def __init__(
        self, issuer: str, user_claim: str, user_prefix: str | None, groups_claim: str, groups_prefix: str
    ) -> None:
        usual = "" if user_claim == "email" else f"{issuer}#"
        self._user_claim, self._user_prefix = user_claim, "" if user_prefix == "-" else user_prefix or usual
        self._groups_claim, self._groups_prefix = groups_claim, groups_prefix

    def user(self, claims: Json) -> str:
        name = claims.get(self._user_claim)
        if not name or not isinstance(name, str):
            raise BadToken(f'The token has no text in the claim "{self._user_claim}".')
        if self._user_claim == "email" and claims.get("email_verified", True) is not True:
            raise BadToken("The token's email address is not verified.")
        if name.startswith("system:") or (self._user_prefix + name).startswith("system:"):
            raise BadToken('User names that begin with "system:" are kept for Kubernetes.')
        return self._user_prefix + name

    def groups(self, claims: Json) -> list[str]:
        if _overflowed(claims, self._groups_claim):
            cause = "The token lists no groups, because the user is in more than the issuer puts in a token."
            raise GroupsLeftOut(f"{cause} Have the issuer send only this application's groups, or use roles.")
        groups = (self._groups_prefix + group for group in texts(claims, self._groups_claim))
        return [group for group in groups if not group.startswith("system:")]


def secure_url(text: str) -> URL:
    url = URL(text)
    if url.scheme != "https" and (url.scheme != "http" or url.host not in LOOPBACK):
        raise ValueError(f"{text} is not an https URL")
    return url


def _overflowed(claims: Json, name: str) -> bool:
    """In place of too many groups, Entra sends `hasgroups`, or a pointer to where they could be fetched."""
    elsewhere = claims.get("_claim_names")
    pointer = isinstance(elsewhere, dict) and name in elsewhere
    return not claims.get(name) and (pointer or (name == "groups" and bool(claims.get("hasgroups"))))


def texts(claims: Json, name: str, *, spaced: bool = False) -> list[str]:
    value = claims.get(name) or []
    if isinstance(value, str):
        return value.split() if spaced else [value]
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise BadToken(f'The claim "{name}" must be text, or a list of texts.')
    return value
