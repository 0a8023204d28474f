"""The folder that holds one local system: its data, ports and credentials."""

import json
import secrets
import socket
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from toolcrib.admin.install import OPERATOR
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json

AGENT = "system:serviceaccount:default:toolcrib-agent"
GATEWAY = "system:serviceaccount:default:toolcrib-gateway"
# A kubeconfig's file name, and the user and groups behind it.
_USERS = {
    "kubeconfig": ("admin", "system:masters"),
    "agent.kubeconfig": (AGENT, "system:serviceaccounts"),
    "gateway.kubeconfig": (GATEWAY, "system:serviceaccounts"),
    "operator.kubeconfig": (OPERATOR, "system:serviceaccounts"),
}


class Home:
    """The folder of one local system. It remembers ports and secrets from one start to the next."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._file = self.path / "system.json"
        self._kept: Json = json.loads(self._file.read_text()) if self._file.exists() else {}

    def prepare(self) -> None:
        if not self._file.exists() and (self.path / "kubeconfig").exists():
            raise ToolcribError(f"{self.path} holds a kubeconfig that Toolcrib did not make: choose another --dir")
        if not self.path.exists():
            self.path.mkdir(0o700, parents=True)
            (self.path / ".gitignore").write_text("*\n")
        for folder in ("bin", "logs", "data", "audit"):
            (self.path / folder).mkdir(0o700, exist_ok=True)
        self._save()

    def _save(self) -> None:
        self.write(self._file.name, json.dumps(self._kept, indent=2))

    def write(self, name: str, text: str) -> Path:
        """Readable by the owner alone, and never seen half written."""
        draft = self.path / f"{name}.new"
        draft.touch(0o600)
        draft.write_text(text)
        return draft.replace(self.path / name)

    def port(self, service: str) -> int:
        """A free port: the same as last time if it can be, so that running agents find their way back."""
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind(("127.0.0.1", self._kept.get(f"{service} port", 0)))
            except OSError:
                probe.bind(("127.0.0.1", 0))
            port: int = probe.getsockname()[1]
        self._kept[f"{service} port"] = port
        self._save()
        return port

    def secret(self, purpose: str) -> str:
        if purpose not in self._kept:
            self._kept[purpose] = secrets.token_hex(24)
            self._save()
        return str(self._kept[purpose])

    def write_credentials(self, server: str) -> None:
        tokens = [f"{self.secret(user)},{user},{user},{group}\n" for user, group in _USERS.values()]
        self.write("data/tokens.csv", "".join(tokens))
        if not (self.path / "data/accounts.key").exists():
            key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
            )
            self.write("data/accounts.key", key.decode())
        cluster = {"server": server, "certificate-authority": str(self.path / "data/certs/apiserver.crt")}
        for file, (user, _) in _USERS.items():
            context = {"cluster": "toolcrib", "user": user, "namespace": "default"}
            kubeconfig = {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "toolcrib", "cluster": cluster}],
                "users": [{"name": user, "user": {"token": self.secret(user)}}],
                "contexts": [{"name": "toolcrib", "context": context}],
                "current-context": "toolcrib",
            }
            self.write(file, json.dumps(kubeconfig, indent=2))
