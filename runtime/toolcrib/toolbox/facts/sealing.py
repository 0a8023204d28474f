"""Encrypts what memory holds, so that Redis never has a value in clear."""

import asyncio
import base64
import hmac
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING

from toolcrib.core.errors import ClusterError
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, unavailable
from toolcrib.resources.base import DIGEST_KEY

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV


class Sealer:
    """AES-SIV under the namespace's key. Equal values in one list seal alike, so the list holds each only once."""

    def __init__(self, key: Callable[[], Awaitable[bytes]]) -> None:
        self._key = key
        self._cipher: AESSIV | None = None

    async def cipher(self) -> "AESSIV":
        """The key is read once, so memory goes on working while the API server is away. Raises Halt."""
        if not self._cipher:
            from cryptography.hazmat.primitives.ciphers.aead import AESSIV

            try:
                self._cipher = AESSIV(hmac.digest(await self._key(), b"memory", "sha256"))
            except ClusterError as error:
                cause = f"A policy on this call uses memory, whose key cannot be read: {error}."
                raise unavailable(Reason.CLUSTER, cause) from None
        return self._cipher

    async def prepare(self) -> None:
        """Reads the key before a call needs it, since the API server may be away by then."""
        while not self._cipher:
            try:
                await self.cipher()
            except Halt:
                await asyncio.sleep(5)

    async def seal(self, key: str, text: str) -> str:
        return base64.b64encode((await self.cipher()).encrypt(text.encode(), [key.encode()])).decode()

    async def unseal(self, key: str, sealed: Iterable[str]) -> list[bytes]:
        from cryptography.exceptions import InvalidTag

        cipher, context = await self.cipher(), [key.encode()]
        try:
            return [cipher.decrypt(base64.b64decode(each), context) for each in sealed]
        except (InvalidTag, ValueError):
            self._cipher = None  # This process may be the one that has the old key.
            cause = f'A policy on this call uses memory that was written under another Secret "{DIGEST_KEY}".'
            raise unavailable(Reason.DIGEST_KEY_MISSING, cause) from None
