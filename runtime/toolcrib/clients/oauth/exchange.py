"""Token exchange (RFC 8693)."""

import contextlib
import dataclasses
import os
import time

from yarl import URL

from toolcrib.clients.oauth.server import AuthorizationServers, Token
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.core.result import denied
from toolcrib.resources.auth import OAuthClient

TRUSTED = "TOOLCRIB_TOKEN_EXCHANGE_URLS"
_GRANT = "urn:ietf:params:oauth:grant-type:token-exchange"
_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
_LONGEST_SECONDS = 300
"""An exchanged token is kept no longer, so that the server soon has its say about a user who has been removed."""


async def exchanged(servers: AuthorizationServers, client: OAuthClient, subject: str) -> Token:
    """A tool's author chooses the `tokenUrl`, and could collect callers' tokens with it. So a token goes only back to
    its own issuer, or to a URL that whoever runs this process has named.
    """
    claims = _claims(subject)
    if not (_is_at(client.token_url, claims.get("iss")) or client.token_url in os.environ.get(TRUSTED, "").split()):
        cause = f"The tool's tokenUrl is not at the issuer of the caller's token, and {TRUSTED} does not name it."
        raise denied(Reason.TOKEN_REFUSED, cause)
    token = await ask(servers, client, subject)
    if subject in token.access:
        raise denied(Reason.TOKEN_REFUSED, "The token endpoint gave back the caller's own token, which is not sent on.")
    ends = token.renew_at, claims.get("exp"), time.time() + _LONGEST_SECONDS
    return dataclasses.replace(token, renew_at=min(end for end in ends if isinstance(end, int | float)), refresh=None)


async def ask(servers: AuthorizationServers, client: OAuthClient, subject: str) -> Token:
    wanted = {"audience": client.audience, "scope": client.scopes, "requested_token_type": _ACCESS_TOKEN}
    return await servers.token(client, _GRANT, subject_token=subject, subject_token_type=_ACCESS_TOKEN, **wanted)


def _claims(token: str) -> Json:
    """Unchecked, and empty unless it is a JWT. The gateway or the host program has vouched for the token."""
    import jwt

    with contextlib.suppress(jwt.PyJWTError, ValueError):
        return dict(jwt.decode(token, options={"verify_signature": False}))
    return {}


def _is_at(token_url: str, issuer: object) -> bool:
    with contextlib.suppress(ValueError):
        return isinstance(issuer, str) and URL(issuer).origin() == URL(token_url).origin()
    return False
