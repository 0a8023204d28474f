"""Requests to an authorization server.

Authlib writes them. They are sent through HttpClient, which checks each address and knows the proxy. Nothing that the
server says is quoted but its status and a known error code, since a description may repeat a token or the secret.
"""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from typing import Any

from yarl import URL

from toolcrib.clients.http import HttpClient, read_capped, secret_value
from toolcrib.clients.kubernetes.secrets import Secrets
from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, unavailable
from toolcrib.resources.auth import OAuthClient, UserGrant

SECONDS = 10
MAX_TOKEN = 16 * 1024
_MAX_ANSWER = 128 * 1024
_EARLY_SECONDS = 30
# The last code of each of these two is GitHub's.
_ENDED = ("invalid_grant", "bad_refresh_token")
_FAULTS = (
    *("invalid_client", "unauthorized_client", "unsupported_grant_type", "invalid_scope", "invalid_target"),
    *("server_error", "temporarily_unavailable", "incorrect_client_credentials"),
)
"""These are the client's or the server's, and would meet any user's request."""
_KNOWN = (*_ENDED, *_FAULTS, "invalid_request", "invalid_token", "access_denied", "bad_verification_code")


@dataclass(frozen=True, repr=False)
class Token:
    """What a token endpoint gave. `renew_at` is shortly before it expires, by the wall clock, if that is known."""

    access: str
    renew_at: float | None = None
    refresh: str | None = None

    @property
    def is_fresh(self) -> bool:
        return self.renew_at is None or time.time() < self.renew_at


class Refused(Halt):
    """The server works, and will not give a token for this user's code or token."""

    def __init__(self, cause: str, code: object) -> None:
        super().__init__("denied", Reason.TOKEN_REFUSED, cause, advice=" The call did not run. Do not retry it.")
        self.grant_ended = code in _ENDED


class AuthorizationServers:
    """Sends requests as any client, with its secret as that is at the moment. Raises only Halt."""

    def __init__(self, http_client: HttpClient, secrets: Secrets) -> None:
        self._http_client, self._secrets = http_client, secrets
        self.failing: set[str] = set()
        """The digests of the clients whose latest request failed, other than by being Refused."""

    async def token(self, client: OAuthClient, grant_type: str, **parameters: Any) -> Token:
        from authlib.oauth2.rfc6749.parameters import prepare_token_request

        body = prepare_token_request(grant_type, resource=client.resource, **parameters)
        asked_at, fault = time.time(), None
        try:
            status, answer = await self._post(client, client.token_url, body)
        except Halt:
            self.failing.add(client.digest)
            raise
        said, code = f"The token endpoint at {URL(client.token_url).host} answered HTTP {status}", answer.get("error")
        if code or status != 200:  # GitHub gives its errors with a 200.
            fault = f"{said} ({code})." if code in _KNOWN else f"{said}."
            if code and code not in _FAULTS and status in (200, 400, 401, 403) and grant_type != "client_credentials":
                self.failing.discard(client.digest)
                raise Refused(fault, code)
        elif token := _read(answer, asked_at):
            self.failing.discard(client.digest)
            return token
        self.failing.add(client.digest)
        raise unavailable(Reason.TOKEN, fault or f"{said}, with no bearer token of up to {MAX_TOKEN // 1024} KiB.")

    async def revoke(self, grant: UserGrant, token: Token) -> None:
        from authlib.oauth2.rfc7009 import prepare_revoke_token_request

        assert grant.revocation_url
        hint = "refresh_token" if token.refresh else "access_token"
        body, _ = prepare_revoke_token_request(token.refresh or token.access, hint)
        if (status := (await self._post(grant, grant.revocation_url, body))[0]) >= 300:
            raise unavailable(Reason.TOKEN, f"The revocation endpoint answered HTTP {status}.")

    async def _post(self, client: OAuthClient, address: str, body: str) -> tuple[int, Json]:
        from authlib.oauth2 import ClientAuth
        from authlib.oauth2.client import DEFAULT_HEADERS

        secret, url = await secret_value(client.client_secret, self._secrets), URL(address)
        signer = ClientAuth(client.client_id, secret, f"client_secret_{client.client_authentication.lower()}")
        _, headers, body = signer.prepare("POST", address, dict(DEFAULT_HEADERS), body)
        options: Json = {"headers": headers, "data": body.encode(), "any_status": True, "allow_redirects": False}
        try:
            async with asyncio.timeout(SECONDS), self._http_client.request("POST", url, **options) as response:
                data = await read_capped(response, _MAX_ANSWER)
        except TimeoutError:
            why = f"It gave no answer within {SECONDS} s."
        except Halt as halt:
            why = "Its answer is too long." if halt.reason == Reason.OUTPUT_TOO_LARGE else halt.cause
        else:
            with contextlib.suppress(ValueError):
                if type(answer := jsontext.parse(data)) is dict:
                    return response.status, answer
            return response.status, {}
        raise unavailable(Reason.TOKEN, f"The authorization server at {url.host} cannot be used. {why}")


def _read(answer: Json, asked_at: float) -> Token | None:
    access, refresh = answer.get("access_token"), answer.get("refresh_token") or None
    if not _is_token(access) or (refresh and not _is_token(refresh)):
        return None
    if str(answer.get("token_type", "bearer")).lower() != "bearer":
        return None
    try:
        lifetime = float(answer["expires_in"])  # Some servers write it as text.
    except (KeyError, TypeError, ValueError, OverflowError):
        lifetime = 0
    renew_at = asked_at + lifetime - min(lifetime / 5, _EARLY_SECONDS) if 0 < lifetime < 2**32 else None
    return Token(str(access), renew_at, refresh)


def _is_token(text: Any) -> bool:
    return type(text) is str and 0 < len(text.strip()) <= MAX_TOKEN and text.isascii() and text.isprintable()
