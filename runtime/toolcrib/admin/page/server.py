"""Serves the page on loopback to one person, whose kubeconfig makes every request to Kubernetes."""

import contextlib
import os
import secrets
import socket
from collections.abc import Callable

import uvicorn
from starlette.requests import Request

from toolcrib.admin.page.app import application
from toolcrib.admin.page.guard import TOKEN, LaunchGuard
from toolcrib.admin.page.live import Live
from toolcrib.admin.page.viewer import Viewer, kubeconfig_user
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.errors import ToolcribError
from toolcrib.resources.kinds import APPROVAL


async def serve(cluster: Cluster, namespaces: list[str] | None, port: int, announce: Callable[[str], None]) -> None:
    """Runs until it is signalled. The token is in the link's fragment, which browsers do not send."""
    viewer = await kubeconfig_user(cluster)

    async def identify(_: Request) -> Viewer:
        return viewer

    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ToolcribError(f"cannot listen on 127.0.0.1:{port}: {error.strerror}") from None
    port, token = listener.getsockname()[1], os.environ.get(TOKEN) or secrets.token_urlsafe(32)
    async with contextlib.aclosing(Live(cluster, namespaces)) as live:
        for namespace in namespaces or (None,):  # The first view needs these, so they load while the browser opens.
            if await viewer.may("list", APPROVAL, namespace):
                live.start(APPROVAL, namespace)
        app = LaunchGuard(application(live, identify), port, token)
        config = uvicorn.Config(app, lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=3)
        announce(f"http://127.0.0.1:{port}/#token={token}")
        await uvicorn.Server(config).serve([listener])
