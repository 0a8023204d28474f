"""The page acts as its user, so only that user's own tab may reach it."""

import hmac

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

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


class Guard:
    """Middleware that refuses any request without this launch's token, or from another origin.

    The token travels in a header, because a cookie would also go to every other port on this host.
    """

    def __init__(self, app: ASGIApp, port: int, token: str) -> None:
        self._app, self._credential = app, f"Bearer {token}".encode()
        self._hosts = [f"{host}:{port}".removesuffix(":80") for host in ("127.0.0.1", "localhost")]

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers, reading = Headers(scope=scope), scope["method"] in ("GET", "HEAD")
        if headers.get("host") not in self._hosts:
            return 403, f"this page answers only at {self._hosts[0]}"
        own = f"http://{headers['host']}"
        if headers.get("origin", own if reading else None) != own:
            return 403, "requests from other origins are refused"
        public = reading and (scope["path"] == "/" or scope["path"].startswith("/static/"))
        if not public and not hmac.compare_digest(headers.get("authorization", "").encode(), self._credential):
            return 401, "Open the link that `toolcrib ui` printed. Each launch has a new one."
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY:
            return 413, "a request must state its length, and be within the limit of 2 MiB"
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(scope)
        app = JSONResponse({"error": refusal[1]}, refusal[0]) if refusal else self._app
        await app(scope, receive, hardened)
