"""Puts the console together, and serves it."""

import contextlib
from collections.abc import AsyncIterator

import uvicorn
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.types import ASGIApp

from toolcrib.admin.page.app import application
from toolcrib.admin.page.console.cookies import Cookies, Seal
from toolcrib.admin.page.console.provider import Provider
from toolcrib.admin.page.console.sessions import Sessions
from toolcrib.admin.page.console.sign_in import SignIn
from toolcrib.admin.page.guard import SameOrigin
from toolcrib.admin.page.live import Live
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.oidc import secure_url
from toolcrib.core.background import Background
from toolcrib.core.errors import ToolcribError
from toolcrib.resources.kinds import APPROVAL


def origin_of(url: str) -> str:
    """As a browser spells it in the header Origin."""
    with contextlib.suppress(ValueError):
        address = secure_url(url)
        if address.path_qs == "/" and not (address.user or address.fragment):
            return str(address.origin())
    raise ToolcribError(f"the console's URL must be https://HOST, with no path, or http on loopback. It is {url}")


@contextlib.asynccontextmanager
async def console(
    cluster: Cluster, namespaces: list[str] | None, url: str, provider: Provider, session_seconds: int
) -> AsyncIterator[ASGIApp]:
    """Its key and its sessions are in `cluster`'s namespace. It starts even while the provider is away."""
    origin, seal = origin_of(url), await Seal.shared(cluster)
    sessions = Sessions(cluster, seal, session_seconds)
    sign_in = SignIn(origin, provider, sessions, Cookies(seal, secure=origin.startswith("https:")))
    # A route that needs to know who is asking goes here, as `sign_in.page(path, endpoint)`.
    routes = [*sign_in.routes(), Route("/healthz", lambda _: PlainTextResponse("ok"))]
    live = Live(cluster, namespaces, origin)
    async with contextlib.aclosing(live), contextlib.aclosing(Background()) as background:
        background.start(sessions.sweep())
        for namespace in namespaces or (None,):  # Or the first person to come would wait for them.
            live.start(APPROVAL, namespace)
        yield SameOrigin(application(live, sign_in.identify, routes), origin)


async def serve(app: ASGIApp, host: str, port: int) -> None:
    """Runs until it is signalled. There is no access log, which would hold authorization codes."""
    config = uvicorn.Config(
        *(app, host, port), lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=10
    )
    await uvicorn.Server(config).serve()
