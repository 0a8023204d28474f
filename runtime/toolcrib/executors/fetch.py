"""`ctx.fetch`: the agent makes the request for the sandbox, to the tool's egress hosts only."""

import base64
from dataclasses import dataclass
from typing import Any

from yarl import URL

from toolcrib.clients.http import READS, HttpClient, doubt_about, read_capped
from toolcrib.core.jsontext import Json, encodable
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt
from toolcrib.resources.base import Model

MAX_RESPONSE_BYTES = 8 * 1024 * 1024
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
# With these a tool could reach another site behind the same address, or pass a second request off as a body.
_RESERVED_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "upgrade")


class _FetchRequest(Model):
    """What a worker sends for one `ctx.fetch`. `body` is in base64."""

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


@dataclass
class Fetcher:
    """Makes the requests of one call, and notes what they may have changed."""

    http_client: HttpClient
    egress: list[str]
    wrote: bool = False
    """Whether the tool asked for anything but a read."""
    lost_write: bool = False
    """Whether a write may have taken effect, with no answer to say so."""

    async def fetch(self, asked: Any) -> Json:
        """The reply to send to the worker: a response, or an error for `ctx.fetch` to raise."""
        try:
            return await self._send(_FetchRequest.model_validate(asked))
        except Halt as halt:
            self.lost_write |= halt.reason == Reason.OUTCOME_UNKNOWN
            over = halt.reason == Reason.OUTPUT_TOO_LARGE
            return {"error": "the response is over the limit of 8 MiB" if over else halt.cause.removesuffix(".")}
        except (ValueError, TypeError) as error:
            return {"error": f"the request is malformed ({type(error).__name__})"}

    async def _send(self, request: _FetchRequest) -> Json:
        url, method = URL(request.url), request.method.upper()
        self.wrote |= method not in READS
        if not permits(self.egress, url):
            return {"error": f"{url.scheme}://{url.host}:{url.port} is not among the tool's egress hosts"}
        if method not in _METHODS:
            return {"error": f"the method must be one of {', '.join(_METHODS)}"}
        if not all(name.replace("-", "_").isidentifier() for name in request.headers):
            return {"error": "a header's name may hold only letters, digits, - and _"}
        options = {
            "headers": {name: text for name, text in request.headers.items() if name.lower() not in _RESERVED_HEADERS},
            "params": {name: str(v).lower() if isinstance(v, bool) else v for name, v in request.params.items()},
            "data": base64.b64decode(request.body) or None,
        }
        async with self.http_client.request(method, url, see_other=True, any_status=True, **options) as response:
            body = await read_capped(response, MAX_RESPONSE_BYTES)
        self.lost_write |= doubt_about(method, response) is not None
        headers = {name.lower(): encodable(value) for name, value in response.headers.items()}
        return {"status": response.status, "headers": headers, "body": base64.b64encode(body).decode()}
