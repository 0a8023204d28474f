"""`ctx.fetch`: the agent makes the request for the sandbox, to the tool's egress hosts only."""

import base64
from collections.abc import Callable
from typing import Any

from yarl import URL

from toolcrib.clients.http import HttpClient, doubt_about, read_capped
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt
from toolcrib.resources.base import Model

MAX_RESPONSE_BYTES = 8 * 1024 * 1024
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
# With these a tool could reach another site behind the same address, or pass a second request off as a body.
_NOT_THE_TOOLS = ("host", "content-length", "transfer-encoding", "connection", "upgrade")


class _Request(Model):
    url: str
    method: str
    params: Json
    headers: dict[str, str]
    body: str


def permits(egress: list[str], url: URL) -> bool:
    host = (url.host_subcomponent or "").lower()
    for entry in egress:
        pattern, _, port = (entry if entry.rpartition(":")[2].isdigit() else f"{entry}:443").lower().rpartition(":")
        named = host.endswith(pattern[1:]) if pattern.startswith("*.") else host == pattern
        if named and url.port == int(port) and url.scheme in ("http", "https"):
            return True
    return False


async def fetch(
    http_client: HttpClient, egress: list[str], asked: Any, on_lost: Callable[[], None] = lambda: None
) -> Json:
    """`on_lost` is called for a write that may have taken effect, with no answer to say so."""
    try:
        request = _Request.model_validate(asked)
        url, method = URL(request.url), request.method.upper()
        if not permits(egress, url):
            return {"error": f"{url.scheme}://{url.host}:{url.port} is not among the tool's egress hosts"}
        if method not in _METHODS:
            return {"error": f"the method must be one of {', '.join(_METHODS)}"}
        options = {
            "headers": {name: value for name, value in request.headers.items() if name.lower() not in _NOT_THE_TOOLS},
            "params": {name: str(v).lower() if isinstance(v, bool) else v for name, v in request.params.items()},
            "data": base64.b64decode(request.body) or None,
        }
        if not all(name.replace("-", "_").isidentifier() for name in request.headers):
            return {"error": "a header's name may hold only letters, digits, - and _"}
        async with http_client.request(method, url, see_other=True, any_status=True, **options) as response:
            body = await read_capped(response, MAX_RESPONSE_BYTES)
    except Halt as halt:
        if halt.reason == Reason.OUTCOME_UNKNOWN:
            on_lost()
        over = halt.reason == Reason.OUTPUT_TOO_LARGE
        return {"error": "the response is over the limit of 8 MiB" if over else halt.cause.removesuffix(".")}
    except (ValueError, TypeError) as error:
        return {"error": f"the request is malformed ({type(error).__name__})"}
    if doubt_about(method, response):
        on_lost()
    headers = {name.lower(): value.encode(errors="replace").decode() for name, value in response.headers.items()}
    return {"status": response.status, "headers": headers, "body": base64.b64encode(body).decode()}
