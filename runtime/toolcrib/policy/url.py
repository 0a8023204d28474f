"""The facts that a rule gets from `url(text)`.

The URL is read as browsers read it, and refused if one of Python's clients would go somewhere else.
"""

import contextlib
import ipaddress
import re
import socket
from typing import Any
from urllib.parse import urlsplit

import yarl
from pydantic_core import Url

MAX_LENGTH = 16_384
_MAX_AUTHORITY = 1024
_SHAPE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*+://(?P<authority>[^/?#]++)")
_UNSAFE = re.compile(r"[\x00-\x1f\x7f]|\s\Z")
_NAME = re.compile(r"[a-z0-9_-]++(?:\.[a-z0-9_-]++)*+")


def facts(text: str) -> dict[str, Any]:
    """Has no `port` if the URL gives none and its scheme has no default. Errors never quote the text."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"url() reads at most {MAX_LENGTH:,} characters")
    if not (shape := _SHAPE.match(text)):
        raise ValueError("the URL must start with a scheme and a host, as in https://example.com")
    if len(shape["authority"]) > _MAX_AUTHORITY:
        raise ValueError(f"the URL's user, host and port may have at most {_MAX_AUTHORITY:,} characters")
    if _UNSAFE.search(text) or re.search(r"[\\\s]", shape["authority"]):
        raise ValueError("the URL has a control character, or a space or backslash that clients read differently")
    try:
        browser, standard, aiohttp = Url(text), urlsplit(text), yarl.URL(text)
        hosts = browser.host, (standard.hostname or "").encode("idna").decode(), aiohttp.raw_host
        host, *others = (_canonical(name or "") for name in hosts)
        ports = {browser.port if port is None else port for port in (standard.port, aiohttp.explicit_port)}
    except (ValueError, IndexError):  # yarl raises IndexError for some misplaced brackets.
        raise ValueError("the URL has no valid host and port") from None
    if set(others) != {host} or ports != {browser.port}:
        raise ValueError("clients disagree on the URL's host or port: write it in plain ASCII")
    return {"scheme": browser.scheme, "host": host} | ({} if browser.port is None else {"port": browser.port})


def _canonical(host: str) -> str:
    """One spelling for each address or name. Looks nothing up."""
    if ":" in host:
        address = ipaddress.IPv6Address(host.strip("[]"))
        return str(address.ipv4_mapped or address)
    name = host.lower().removesuffix(".")
    if not _NAME.fullmatch(name):
        raise ValueError
    with contextlib.suppress(OSError):
        # Decimal, octal, hex and short forms, as resolvers take them.
        dotted = socket.inet_ntoa(socket.inet_aton(name))
        if host.endswith("."):  # An address to a browser, and a name to a resolver.
            raise ValueError
        return dotted
    return name
