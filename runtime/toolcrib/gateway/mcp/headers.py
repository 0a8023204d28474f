"""Rewrites the harmless ways in which MCP clients' headers differ, so the direct route and the SDK see one form."""

import functools
import itertools

from mcp.server.streamable_http import check_accept_headers
from starlette.requests import Request
from starlette.types import Scope

JSON, EVENTS = "application/json", "text/event-stream"
_BOTH = f"{JSON}, {EVENTS}"


def normalise(scope: Scope, headers: dict[str, str]) -> None:
    """Changes `Accept` and `Content-Type` in both places. What a client really cannot take or send is left to fail."""
    if headers.get("accept") == _BOTH and headers.get("content-type") == JSON:
        return
    accept = b",".join(value for name, value in scope["headers"] if name == b"accept").decode("latin-1")
    # No header means any type. A client that reads event streams can read the JSON that each event holds.
    changed = {"accept": _BOTH if not accept.strip(", \t") or EVENTS in accepted(accept) else accept}
    if headers.get("content-type", "").partition(";")[0].strip().lower() in ("", JSON):
        changed["content-type"] = JSON
    headers |= changed
    kept = [pair for pair in scope["headers"] if pair[0].decode("latin-1") not in changed]
    scope["headers"] = kept + [(name.encode(), value.encode("latin-1")) for name, value in changed.items()]


@functools.lru_cache(maxsize=64)
def accepted(accept: str) -> frozenset[str]:
    """Which of JSON and EVENTS an `Accept` header allows, as the SDK reads it."""
    request = Request({"type": "http", "headers": [(b"accept", accept.encode("latin-1"))]})
    return frozenset(itertools.compress((JSON, EVENTS), check_accept_headers(request)))
