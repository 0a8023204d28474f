"""The archive's signing key. The archiver makes it on first use, so it is never in a chart's values or in Git."""

import base64
import contextlib
import os
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from toolcrib.core.errors import ToolcribError

_PRIVATE, _PUBLIC = "audit.key", "audit.pub"


def _new_pair() -> dict[str, bytes]:
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    return {
        _PUBLIC: key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo),
        _PRIVATE: key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    }


def _private(pem: bytes, place: object) -> Ed25519PrivateKey:
    with contextlib.suppress(ValueError, TypeError):
        if isinstance(key := serialization.load_pem_private_key(pem, None), Ed25519PrivateKey):
            return key
    raise ToolcribError(f"{_PRIVATE} in {place} must be an Ed25519 private key in PEM, with no password")


def from_folder(folder: Path) -> Ed25519PrivateKey:
    """The private key is written last, and whole, so a start that dies half way is finished by the next."""
    try:
        if not (folder / _PRIVATE).exists():
            folder.mkdir(0o700, parents=True, exist_ok=True)
            for name, pem in _new_pair().items():
                (draft := folder / f"{name}.new").touch(0o600)
                with open(draft, "wb", buffering=0) as file:
                    file.write(pem)
                    os.fsync(file)
                draft.replace(folder / name)
        return _private((folder / _PRIVATE).read_bytes(), folder)
    except OSError as error:
        raise ToolcribError(f"cannot keep the signing key in {folder}: {error.strerror}") from None


async def from_secret(name: str, kubeconfig: Path | None) -> Ed25519PrivateKey:
    """The Secret must exist, so that the archiver needs no right to create any. Of two that fill it, one fails."""
    from toolcrib.clients.kubernetes.cluster import Cluster
    from toolcrib.resources.kinds import SECRET

    async with Cluster(kubeconfig) as cluster:
        if (secret := await cluster.get(SECRET, name)) is None:
            raise ToolcribError(f"there is no Secret {name} in {cluster.namespace}. Create it, with no data")
        if not secret.get("data"):
            data = {key: base64.b64encode(pem).decode() for key, pem in _new_pair().items()}
            secret = await cluster.replace(SECRET, secret | {"data": data})
    return _private(base64.b64decode(secret["data"].get(_PRIVATE, "")), f"the Secret {name}")


def public(file: Path) -> Ed25519PublicKey:
    try:
        if isinstance(key := serialization.load_pem_public_key(file.read_bytes()), Ed25519PublicKey):
            return key
    except OSError as error:
        raise ToolcribError(f"cannot read {file}: {error.strerror}") from None
    except ValueError:
        pass
    raise ToolcribError(f"{file} must be an Ed25519 public key in PEM, such as the archiver's {_PUBLIC}")
