"""The console as a client of the OIDC provider: the authorization code flow, with PKCE. Authlib writes the requests."""

import secrets
from dataclasses import dataclass, field
from typing import NamedTuple

from authlib.oauth2 import ClientAuth
from authlib.oauth2.client import DEFAULT_HEADERS
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from toolcrib.approvals.people import Person
from toolcrib.clients.oidc import BadToken, Issuer, IssuerAway, Naming


class Attempt(NamedTuple):
    """The secrets of one sign-in. The browser that began it keeps them in a cookie, and no other can finish it."""

    state: str
    nonce: str
    verifier: str

    @classmethod
    def new(cls) -> "Attempt":
        return cls(secrets.token_hex(16), secrets.token_urlsafe(16), secrets.token_urlsafe(48))


@dataclass(frozen=True)
class Provider:
    """An issuer, and the console's registration there. Without a secret, the console is a public client."""

    issuer: Issuer
    naming: Naming
    client_id: str
    client_secret: str = field(repr=False)
    scopes: list[str]

    async def address(self, attempt: Attempt, callback: str, *, ask_again: bool) -> str:
        """Where the browser goes. With `ask_again`, the provider is told not to rely on its own session."""
        endpoint, scopes = await self._endpoint("authorization_endpoint"), sorted({"openid", *self.scopes})
        challenge = create_s256_code_challenge(attempt.verifier)
        extra = {"nonce": attempt.nonce, "code_challenge": challenge, "code_challenge_method": "S256"}
        extra |= {"prompt": "login"} if ask_again else {}
        return str(prepare_grant_uri(endpoint, self.client_id, "code", callback, scopes, attempt.state, **extra))

    async def person(self, attempt: Attempt, callback: str, code: str) -> Person:
        """Redeems the code. The ID token is read once, and no token is kept."""
        endpoint = await self._endpoint("token_endpoint")
        offered = (await self.issuer.metadata()).get("token_endpoint_auth_methods_supported")
        method = "client_secret_post" if offered and "client_secret_basic" not in offered else "client_secret_basic"
        client = ClientAuth(self.client_id, self.client_secret, method if self.client_secret else "none")
        body = prepare_token_request("authorization_code", "", callback, code=code, code_verifier=attempt.verifier)
        _, headers, body = client.prepare("POST", endpoint, dict(DEFAULT_HEADERS), body)
        answer = await self.issuer.post(endpoint, dict(headers), body)
        claims = await self.issuer.claims(str(answer.get("id_token")), self.client_id)
        if claims.get("nonce") != attempt.nonce or claims.get("azp", self.client_id) != self.client_id:
            raise BadToken("The ID token was issued for another sign-in.")
        return Person(self.naming.user(claims), tuple(self.naming.groups(claims)))

    async def _endpoint(self, name: str) -> str:
        if not (address := (await self.issuer.metadata()).get(name)):
            raise IssuerAway(f"{self.issuer.url} names no {name}")
        return str(address)
