"""Names for tools whose own name a provider would refuse."""

import base64
import functools
import hashlib
import re

PORTABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
MCP = re.compile(r"[A-Za-z0-9_.-]{1,128}")
_ALIAS = re.compile(r"[A-Za-z0-9_-]{1,47}_[a-z2-7]{16}")


def _hash(text: str, length: int) -> str:
    return base64.b32encode(hashlib.sha256(text.encode()).digest()[:10]).decode().lower()[:length]


@functools.lru_cache(maxsize=32_768)
def alias(name: str) -> str:
    """A readable stem, a hash of the name, and a checksum that tells an alias from a name that only looks like one."""
    stem = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name)
    if len(stem) > 47:
        stem = f"{stem[:15]}_{stem[-31:]}"  # Long names tend to differ at the end.
    body = f"{stem}_{_hash(name, 13)}"
    return body + _hash(body, 3)


def is_alias(name: str) -> bool:
    return name[-17:-16] == "_" and _ALIAS.fullmatch(name) is not None and name[-3:] == _hash(name[:-3], 3)


def exported(name: str, accepted: re.Pattern[str] = PORTABLE) -> str:
    """A tool that is named as an alias gets an alias too, so that no exported name can mean two tools."""
    return name if accepted.fullmatch(name) and not is_alias(name) else alias(name)
