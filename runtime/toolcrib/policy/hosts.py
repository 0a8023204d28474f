"""The hosts that a tool connects to, and how they compare with those in a selector.

Both are patterns: a name or an address in its one spelling, `*.domain`, or `*` for a host that is not known.
"""

import functools
from collections.abc import Collection, Iterable

from toolcrib.resources.http import Header
from toolcrib.state.format import Revision

ANY = "*"


@functools.lru_cache(maxsize=2**14)
def canonical(authority: str) -> str:
    """The pattern for a host, which may have a port. A host that clients would read differently could be any."""
    from toolcrib.policy.url import facts  # Only policies that select by host pay for this import.

    wild = authority.startswith("*.")
    try:
        host: str = facts(f"http://{'x' + authority[1:] if wild else authority}")["host"]
    except ValueError:
        return ANY
    return f"*{host[1:]}" if wild else host


def hosts_of(revision: Revision | None) -> Collection[str]:
    """A registered function, or a server with no URL, may connect anywhere."""
    if revision and (python := revision.definition.python):
        return [canonical(entry) for entry in python.egress]
    if revision and (target := revision.definition.http or revision.endpoint) and target.url:
        urls = [target.url, *(target.auth.urls if target.auth else ())]
        return [*(canonical(url.split("/", 3)[2].partition("?")[0]) for url in urls), *_virtual_hosts(target.headers)]
    return [ANY]


def _virtual_hosts(headers: Iterable[Header]) -> list[str]:
    """With a `Host` header, a request to one site reaches another that shares its address."""
    given = (header for header in headers if header.name.lower() == "host")
    return [ANY if header.value is None else canonical(header.prefix + header.value) for header in given]


def includes(outer: str, inner: str) -> bool:
    """Whether every host that `inner` stands for is one that `outer` stands for."""
    return outer == inner or (outer.startswith("*") and inner.endswith(outer[1:]))


def overlap(one: str, other: str) -> bool:
    return includes(one, other) or includes(other, one)


def listed(entry: str) -> str:
    """The pattern for a selector's entry. One that is no valid host stays as it is: ANY would widen an exception."""
    return entry if (host := canonical(entry)) == ANY else host


def among(entry: str, reached: Iterable[str]) -> bool:
    return any(overlap(listed(entry), host) for host in reached)
