"""Tells an MCP client where to sign in and what to ask for: OAuth's protected resource metadata (RFC 9728)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json

METADATA_PATH = "/.well-known/oauth-protected-resource/mcp"
_QUOTABLE = re.compile(r"[!#-\[\]-~]+")
"""The characters of a scope. They need no escape between quotation marks in a header."""
_BASE_URL = re.compile(r"https?://[^/?#]+(/[^?#]*)?")


@dataclass(frozen=True)
class Login:
    """The gateway's public URL, its issuer, and the scopes that clients should ask the issuer for."""

    url: str
    issuer: str
    scopes: Sequence[str] = ("openid",)

    def __post_init__(self) -> None:
        if not (_BASE_URL.fullmatch(self.url) and _QUOTABLE.fullmatch(self.url)):
            raise ToolcribError("--public-url must be an http or https URL with no query, such as https://example.com")
        if not self.scopes or not all(map(_QUOTABLE.fullmatch, self.scopes)):
            raise ToolcribError("--oidc-scopes must be one or more OAuth scopes, with spaces between them")

    @property
    def resource(self) -> str:
        """Clients ask for a token for this (RFC 8707), and the issuer makes it the token's audience."""
        return f"{self.url}/mcp"

    def metadata(self) -> Json:
        return {
            "resource": self.resource,
            "authorization_servers": [self.issuer],
            "scopes_supported": list(self.scopes),
            "bearer_methods_supported": ["header"],
        }

    def challenge(self) -> str:
        """The `WWW-Authenticate` header of a 401."""
        return f'Bearer resource_metadata="{self.url}{METADATA_PATH}", scope="{" ".join(self.scopes)}"'
