"""Encrypts the tokens in a ToolConnection. Only gateways and the console can read the key."""

import base64
import dataclasses
import hashlib
import os

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.oauth.server import Token
from toolcrib.core import jsontext
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.resources.auth import UserGrant
from toolcrib.resources.connection import CONNECTION_KEY
from toolcrib.resources.kinds import SECRET

_NONCE = 12


@dataclasses.dataclass(frozen=True)
class Contents:
    """A connection's tokens, and the settings that they were granted under."""

    token: Token
    grant: UserGrant


class Vault:
    """AES-GCM under one namespace's key. What is sealed under one name opens under no other."""

    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self._cluster, self._namespace = cluster, namespace
        self._key = b""

    async def load(self) -> None:
        """Reads the key, which may have been replaced since the last time. Raises ClusterError."""
        secret = await self._cluster.get(SECRET, CONNECTION_KEY, self._namespace) or {}
        if not (key := secret.get("data", {}).get("key")):
            raise ClusterError(404, f'the operator has yet to create the Secret "{CONNECTION_KEY}"')
        self._key = hashlib.sha256(key.encode()).digest()

    def seal(self, name: str, contents: Contents) -> str:
        return self.encrypt(name, {"token": dataclasses.asdict(contents.token), "grant": contents.grant.wire()})

    def open(self, connection: Json) -> Contents | None:
        plain = self.decrypt(connection["metadata"]["name"], connection["spec"]["sealed"])
        return Contents(Token(**plain["token"]), UserGrant.read(plain["grant"])) if plain else None

    def encrypt(self, name: str, value: Json) -> str:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        nonce = os.urandom(_NONCE)
        sealed = AESGCM(self._key).encrypt(nonce, jsontext.dump(value).encode(), self._context(name))
        return base64.urlsafe_b64encode(nonce + sealed).decode()

    def decrypt(self, name: str, text: str) -> Json | None:
        """None if it was sealed under another name or another key, or no key has been loaded."""
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        try:
            data = base64.urlsafe_b64decode(text)
            return dict(jsontext.parse(AESGCM(self._key).decrypt(data[:_NONCE], data[_NONCE:], self._context(name))))
        except (InvalidTag, ValueError):
            return None

    def _context(self, name: str) -> bytes:
        return jsontext.dump([self._namespace, name]).encode()
