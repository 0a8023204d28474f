"""Middleware: what every response carries, and who may reach a page that acts as its user."""

import hmac

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

TOKEN = "TOOLCRIB_UI_TOKEN"
"""How `up` hands `ui` the token for its link. Other users of the machine could read one in the command line."""
MAX_BODY = 2 * 1024 * 1024
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _refusal(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": message}, status, _HEADERS)


class Hardened:
    """Middleware that limits the size of requests, and adds the security headers to responses."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app, headers = self._app, Headers(raw=scope.get("headers", []))
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY:
            app = _refusal(413, "a request must state its length, and be within the limit of 2 MiB")
        await app(scope, receive, hardened)


class LaunchGuard:
    """Middleware that refuses a request from another origin, or one to the API without this launch's token.

    The token travels in a header, because a cookie would also go to every other port on this host.
    """

    def __init__(self, app: ASGIApp, port: int, token: str) -> None:
        self._app, self._credential = app, f"Bearer {token}".encode()
        self._hosts = [f"{host}:{port}".removesuffix(":80") for host in ("127.0.0.1", "localhost")]

    def _refused(self, scope: Scope) -> JSONResponse | None:
        headers, reading = Headers(scope=scope), scope["method"] in ("GET", "HEAD")
        if headers.get("host") not in self._hosts:
            return _refusal(403, f"this page answers only at {self._hosts[0]}")
        own = f"http://{headers['host']}"
        if headers.get("origin", own if reading else None) != own:
            return _refusal(403, "requests from other origins are refused")
        public = reading and not scope["path"].startswith("/api/")
        if not public and not hmac.compare_digest(headers.get("authorization", "").encode(), self._credential):
            return _refusal(
                401, "Open the link that `toolcrib ui` or `toolcrib up` printed. Each launch has a new one."
            )
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._refused(scope) or self._app)(scope, receive, send)


class SameOrigin:
    """Middleware against cross-site request forgery, for a page that knows people by a cookie.

    Browsers name the sending page's origin on every request that can change something. A SameSite cookie would not be
    enough alone, since it is also sent from the other subdomains of a company.
    """

    def __init__(self, app: ASGIApp, origin: str) -> None:
        self._app, self._origin = app, origin

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["method"] not in ("GET", "HEAD") and Headers(scope=scope).get("origin") != self._origin:
            app = _refusal(403, f"only a page of {self._origin} may send this")
        await app(scope, receive, send)
