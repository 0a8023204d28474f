"""The public port's front door: the origin, the token and the size are checked here, for every route."""

import dataclasses
import functools
import logging
import re
from collections.abc import Sequence

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from toolcrib.core.errors import ClusterError
from toolcrib.gateway.auth.identity import Identities, Identity, Refusal
from toolcrib.gateway.mcp.http import McpHttp
from toolcrib.gateway.request import KEY, AuthenticatedRequest
from toolcrib.gateway.rest import SESSION, Rest, json_response
from toolcrib.gateway.streams import Streams
from toolcrib.toolbox.toolbox import Toolbox

_LOCAL_ORIGIN = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_SESSION = re.compile(r"[!-~]{1,128}")
_METADATA = "/.well-known/oauth-protected-resource"
log = logging.getLogger("toolcrib")


class Gateway:
    """An ASGI application, to be served inside `mcp.sdk.run()`. `login` is its public URL and its OIDC issuer."""

    def __init__(
        self,
        box: Toolbox,
        identities: Identities,
        wait: float,
        origins: Sequence[str] = (),
        login: tuple[str, str] | None = None,
    ) -> None:
        self._box, self._identities, self.origins = box, identities, origins
        self.streams = Streams(box)
        self.mcp = McpHttp(box, self.streams, wait)
        self._rest = Router(Rest(box, self.streams).routes, redirect_slashes=False)
        self._open = {"/healthz": lambda: json_response({"alive": True}), "/readyz": self._readiness}
        self._challenge = "Bearer"
        if login:
            metadata = {"resource": f"{login[0]}/mcp", "authorization_servers": [login[1]]}
            self._open[f"{_METADATA}/mcp"] = lambda: json_response(metadata)
            self._challenge += f' resource_metadata="{login[0]}{_METADATA}/mcp"'

    def _readiness(self) -> Response:
        """Old state is no reason to leave the Service: every replica would leave it at once."""
        snapshot = self._box.catalogue.snapshot
        ready = not self.streams.closing and not (snapshot.tools and snapshot.policies.denial)
        return json_response({"ready": ready, "stateAgeSeconds": round(self._box.age(), 1)}, 200 if ready else 503)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["path"] = scope["path"].removesuffix("/") or "/"
        try:
            if answer := self._open.get(scope["path"]):
                return await answer()(scope, receive, send)
            headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
            origin = headers.get("origin")
            if origin is not None and origin not in self.origins and not _LOCAL_ORIGIN.fullmatch(origin):
                raise Refusal(403, "Requests from this origin are not allowed.")
            who = await self._identities.of(headers.get("authorization", ""))
            if SESSION in headers:
                who = _in_session(who, headers[SESSION])
            return await self._serve(AuthenticatedRequest(who, headers, self._box.memory), scope, receive, send)
        except ClientDisconnect:
            return None
        except ClusterError as error:
            log.warning("cannot reach approvals: %s", error)
            response = json_response({"error": "Approvals cannot be reached just now. Try again."}, 503)
        except Refusal as refusal:
            extra = {401: {"www-authenticate": self._challenge}, 429: {"retry-after": "1"}}.get(refusal.code)
            response = json_response({"error": str(refusal)}, refusal.code, extra)
        return await response(scope, receive, send)

    async def _serve(self, visit: AuthenticatedRequest, scope: Scope, receive: Receive, send: Send) -> None:
        scope[KEY] = visit
        try:
            await visit.read_body(receive)
            if scope["path"] == "/mcp":
                return await self.mcp(visit, scope, receive, send)
            return await self._rest(scope, receive, send)
        finally:
            visit.memory.release(visit)
            visit.body = b""  # uvicorn keeps the scope for as long as the connection is idle.


@functools.lru_cache(maxsize=4096)
def _in_session(who: Identity, session: str) -> Identity:
    if not _SESSION.fullmatch(session):
        raise Refusal(400, "Toolcrib-Session must be 1 to 128 visible ASCII characters.")
    return dataclasses.replace(who, caller=dataclasses.replace(who.caller, session=session))
