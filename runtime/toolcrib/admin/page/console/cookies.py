"""The console's cookies, and the key that its replicas share."""

import base64
import hashlib
import os

from cryptography.fernet import Fernet, InvalidToken
from starlette.requests import Request
from starlette.responses import Response

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core import jsontext
from toolcrib.core.errors import ClusterError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import SECRET

KEY_SECRET = "toolcrib-console-key"


class Seal:
    """Encrypts and signs. What is sealed for one purpose opens for no other."""

    def __init__(self, key: str) -> None:
        self._fernet = Fernet(base64.urlsafe_b64encode(hashlib.sha256(key.encode()).digest()))

    @classmethod
    async def shared(cls, cluster: Cluster) -> "Seal":
        """Fills the Secret if it is empty. Of replicas that do so at once, one wins, and the others read its key."""
        while secret := await cluster.get(SECRET, KEY_SECRET):
            if key := secret.get("data", {}).get("key"):
                return cls(key)
            with ClusterError.ignoring(409):
                await cluster.replace(SECRET, secret | {"data": {"key": base64.b64encode(os.urandom(32)).decode()}})
        raise ToolcribError(f'the namespace {cluster.namespace} needs a Secret "{KEY_SECRET}", which may be empty')

    def seal(self, purpose: str, value: Json) -> str:
        return self._fernet.encrypt(jsontext.dump([purpose, value]).encode()).decode().rstrip("=")

    def open(self, purpose: str, text: str, seconds: int) -> Json | None:
        """None unless it was sealed with this key, for this purpose, in the last `seconds`."""
        try:
            sealed_for, value = jsontext.parse(self._fernet.decrypt(text + "=" * (-len(text) % 4), seconds))
        except (InvalidToken, ValueError):
            return None
        return value if sealed_for == purpose else None


class Cookies:
    """Sealed cookies that no script can read. With the prefix `__Host-`, no neighbouring subdomain can set one."""

    def __init__(self, seal: Seal, *, secure: bool) -> None:
        self._seal, self._secure = seal, secure
        self._prefix = "__Host-toolcrib-" if secure else "toolcrib-"

    def get(self, request: Request, name: str, seconds: int) -> Json | None:
        return self._seal.open(name, request.cookies.get(self._prefix + name, ""), seconds)

    def names(self, request: Request) -> list[str]:
        """Browsers send the oldest first."""
        return [name.removeprefix(self._prefix) for name in request.cookies if name.startswith(self._prefix)]

    def set(self, response: Response, name: str, value: Json, seconds: int) -> None:
        """SameSite is Lax, since the way back from the provider is a navigation from another site."""
        sealed = self._seal.seal(name, value)
        response.set_cookie(self._prefix + name, sealed, seconds, secure=self._secure, httponly=True, samesite="lax")

    def delete(self, response: Response, name: str) -> None:
        response.delete_cookie(self._prefix + name, secure=self._secure, httponly=True)
