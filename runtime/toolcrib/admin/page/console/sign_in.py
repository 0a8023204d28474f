"""Signing in and out, and telling who is behind a request."""

import html
import logging
import re
from collections.abc import Awaitable, Callable
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from toolcrib.admin.page.console.cookies import Cookies
from toolcrib.admin.page.console.provider import Attempt, Provider
from toolcrib.admin.page.console.sessions import SIGN_OUT, Sessions
from toolcrib.admin.page.viewer import SignedOut, Viewer
from toolcrib.clients.oidc import BadToken, IssuerAway
from toolcrib.core import jsontext
from toolcrib.core.errors import ClusterError, ToolcribError

_SIGN_IN, _CALLBACK, _SIGNED_OUT = "/auth/sign-in", "/auth/callback", "/auth/signed-out"
_ATTEMPT_SECONDS = 600
_ATTEMPTS_KEPT = 5
"""Each tab may be signing in, and has a cookie of its own. Too many would make every request too large."""
_ASK_AGAIN_SECONDS = 30 * 86_400
_OWN_PATH = re.compile(r"/(?!/|auth/)[!-\[\]-~]{0,1500}")
"""Browsers read a backslash as a slash and skip tabs and line breaks, so with those a path could name another site."""
_MESSAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · Toolcrib</title>
<link rel="icon" href="/static/icon.svg">
<link rel="stylesheet" href="/static/style.css">
<main><div class="empty stack"><h1>{title}</h1><p>{text}</p><p><a href="{link}">{label}</a></p></div></main>
</html>"""
log = logging.getLogger("toolcrib")


def message(title: str, text: str, status: int = 200, link: str = "/", label: str = "Open the console") -> Response:
    """A page that says one thing, and offers one way on."""
    parts = {"title": title, "text": jsontext.encodable(text), "link": link, "label": label}
    return HTMLResponse(_MESSAGE.format(**{name: html.escape(part) for name, part in parts.items()}), status)


def own_path(text: str) -> str:
    return text if _OWN_PATH.fullmatch(text) else "/"


def _sign_in_for(path: str) -> str:
    return f"{_SIGN_IN}?{urlencode({'next': path})}"


def _failed(text: str, status: int, path: str = "/") -> Response:
    return message("You could not be signed in", text, status, _sign_in_for(path), "Try again")


def _outage(error: ToolcribError, path: str) -> Response:
    log.warning("a sign-in failed: %s", error)
    what = "Your session could not be stored" if isinstance(error, ClusterError) else "The provider could not be used"
    return _failed(f"{what}. The console's log has the cause.", 503, path)


class SignIn:
    """The routes under /auth. `origin` is where browsers reach the console."""

    def __init__(self, origin: str, provider: Provider, sessions: Sessions, cookies: Cookies) -> None:
        self.origin, self.cookies = origin, cookies
        self._provider, self._sessions, self._callback = provider, sessions, origin + _CALLBACK

    def routes(self) -> list[Route]:
        farewell = "You may still be signed in at your provider.", 200, _SIGN_IN, "Sign in again"
        return [
            Route(_SIGN_IN, self._begin),
            Route(_CALLBACK, self._finish),
            Route(SIGN_OUT, self._sign_out, methods=["POST"]),
            Route(_SIGNED_OUT, lambda _: message("You are signed out", *farewell)),
        ]

    async def identify(self, request: Request) -> Viewer:
        """A request that changes something never relies on what this replica remembers of the session."""
        name = self._session_of(request)
        if name and (viewer := await self._sessions.viewer(name, fresh=request.method == "POST")):
            return viewer
        raise SignedOut(_SIGN_IN)

    def page(self, path: str, endpoint: Callable[[Request, Viewer], Awaitable[Response]]) -> Route:
        """A route that browsers navigate to. Someone who is not signed in signs in first, and then comes back."""

        async def signed_in(request: Request) -> Response:
            try:
                return await endpoint(request, await self.identify(request))
            except SignedOut:
                return RedirectResponse(_sign_in_for(f"{request.url.path}?{request.url.query}"), 303)
            except ToolcribError as error:
                return message("That did not work", str(error), 503 if isinstance(error, ClusterError) else 422)

        return Route(path, signed_in)

    def _session_of(self, request: Request) -> str | None:
        return (self.cookies.get(request, "session", self._sessions.seconds) or {}).get("name")

    async def _begin(self, request: Request) -> Response:
        attempt, names = Attempt.new(), self.cookies.names(request)
        path = own_path(request.query_params.get("next", ""))
        try:
            address = await self._provider.address(attempt, self._callback, ask_again="signed-out" in names)
        except IssuerAway as error:
            return _outage(error, path)
        response = RedirectResponse(address, 303)
        for old in [name for name in names if re.fullmatch(r"attempt-[0-9a-f]+", name)][: 1 - _ATTEMPTS_KEPT]:
            self.cookies.delete(response, old)
        self.cookies.set(response, f"attempt-{attempt.state}", {"attempt": attempt, "next": path}, _ATTEMPT_SECONDS)
        return response

    async def _finish(self, request: Request) -> Response:
        cookie = f"attempt-{request.query_params.get('state')}"
        if not (began := self.cookies.get(request, cookie, _ATTEMPT_SECONDS)):
            return _failed(
                f"The sign-in took over ten minutes, or did not begin at {self.origin} in this browser.", 400
            )
        response = await self._admit(request, Attempt(*began["attempt"]), began["next"])
        self.cookies.delete(response, cookie)
        return response

    async def _admit(self, request: Request, attempt: Attempt, path: str) -> Response:
        if not (code := request.query_params.get("code")):
            said = jsontext.clip(request.query_params.get("error", "nothing"), 80)
            return _failed(f"The provider answered: {said}.", 403, path)
        try:
            person = await self._provider.person(attempt, self._callback, code)
            if old := self._session_of(request):  # Its cookie is about to go, so signing out could never end it.
                await self._sessions.end(old)
            name = await self._sessions.start(person)
        except BadToken as error:
            return _failed(str(error), 403, path)
        except (IssuerAway, ClusterError) as error:
            return _outage(error, path)
        log.info("%r signed in", person.name)
        response = RedirectResponse(self.origin + path, 303)
        self.cookies.set(response, "session", {"name": name}, self._sessions.seconds)
        self.cookies.delete(response, "signed-out")
        return response

    async def _sign_out(self, request: Request) -> Response:
        try:
            if name := self._session_of(request):
                await self._sessions.end(name)
        except ClusterError as error:
            log.warning("a session could not be ended: %s", error)
            return JSONResponse({"error": "You are still signed in: the session could not be ended. Try again."}, 503)
        response = JSONResponse({"location": _SIGNED_OUT})
        self.cookies.delete(response, "session")
        # Otherwise the provider's own session would let in the next person at this browser, with no question asked.
        self.cookies.set(response, "signed-out", {}, _ASK_AGAIN_SECONDS)
        return response
