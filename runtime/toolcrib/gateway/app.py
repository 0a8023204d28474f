"""The gateway's ASGI application. It checks the origin, the token and the body's size for every route."""

import dataclasses
import functools
import logging
import re
from collections.abc import Sequence

from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from toolcrib.core.errors import ClusterError
from toolcrib.gateway.auth.delegation import USER, USER_TOKEN, for_user
from toolcrib.gateway.auth.identity import Identities, Identity, Refusal
from toolcrib.gateway.auth.login import METADATA_PATH, Login
from toolcrib.gateway.mcp.http import McpHttp
from toolcrib.gateway.request import SCOPE_KEY, AuthenticatedRequest, send_json
from toolcrib.gateway.rest import SESSION, Rest
from toolcrib.gateway.streams import Streams
from toolcrib.toolbox.toolbox import Toolbox

_LOCAL_ORIGIN = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_SESSION = re.compile(r"[!-~]{1,128}")
log = logging.getLogger("toolcrib")


class Gateway:
    """An ASGI application, to be served inside `mcp.running()`. `login` tells clients where to sign in."""

    def __init__(
        self,
        box: Toolbox,
        identities: Identities,
        wait: float,
        origins: Sequence[str] = (),
        login: Login | None = None,
        tool_search: bool = False,
    ) -> None:
        self._box, self._identities, self.origins = box, identities, origins
        self.streams = Streams(box)
        self.mcp = McpHttp(box, self.streams, wait, tool_search)
        self._rest = Rest(box, self.streams).router
        self._public = {"/healthz": to_json({"alive": True})}
        """The fixed documents that need no token, by path."""
        challenge = "Bearer"
        if login:
            self._public[METADATA_PATH], challenge = to_json(login.metadata()), login.challenge()
        self._refusal_headers = {401: [(b"www-authenticate", challenge.encode())], 429: [(b"retry-after", b"1")]}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"] = scope["path"].removesuffix("/") or "/"
        try:
            if path == "/readyz":
                await self._report_readiness(send)
            elif path in self._public:
                await send_json(send, self._public[path])
            else:
                await self._serve(scope, receive, send)
        except ClientDisconnect:
            pass
        except ClusterError as error:
            log.warning("cannot reach approvals: %s", error)
            await send_json(send, to_json({"error": "Approvals cannot be reached just now. Try again."}), 503)
        except Refusal as refusal:
            headers = self._refusal_headers.get(refusal.code, ())
            await send_json(send, to_json({"error": str(refusal)}), refusal.code, *headers)

    async def _report_readiness(self, send: Send) -> None:
        """Old state does not make a replica unready. If it did, every replica would leave the Service at once."""
        snapshot = self._box.catalogue.snapshot
        ready = not self.streams.closing and not (snapshot.tools and snapshot.policies.denial)
        report = {"ready": ready, "stateAgeSeconds": round(self._box.age(), 1)}
        await send_json(send, to_json(report), 200 if ready else 503)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The token is checked before the body is read, so a stranger cannot make the gateway hold one."""
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        origin = headers.get("origin")
        if origin is not None and origin not in self.origins and not _LOCAL_ORIGIN.fullmatch(origin):
            raise Refusal(403, "Requests from this origin are not allowed.")
        if USER in headers or USER_TOKEN in headers:
            who = await for_user(self._identities, headers)
        else:
            who = await self._identities.of(headers.get("authorization", ""))
        if SESSION in headers:
            who = _in_session(who, headers[SESSION])
        request = scope[SCOPE_KEY] = AuthenticatedRequest(who, headers, self._box.memory)
        try:
            await request.read_body(receive)
            await (self.mcp.serve if scope["path"] == "/mcp" else self._rest)(scope, receive, send)
        finally:
            request.memory.release(request)
            request.body = b""  # uvicorn keeps the scope for as long as the connection is idle.


@functools.lru_cache(maxsize=4096)
def _in_session(who: Identity, session: str) -> Identity:
    if not _SESSION.fullmatch(session):
        raise Refusal(400, "Toolcrib-Session must be 1 to 128 visible ASCII characters.")
    return dataclasses.replace(who, caller=dataclasses.replace(who.caller, session=session))
