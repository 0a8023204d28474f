"""Two replicas of the console, with the rights that the chart gives them, and a real provider."""

import asyncio
import contextlib
import socket

import aiohttp
import pytest
import uvicorn

from tests import oidc
from tests.admin.people import person
from tests.chart.chart import helm
from tests.console.rig import SECRET, USERS, Visitor, values
from tests.harness import until
from toolcrib.admin.page.console.provider import Provider
from toolcrib.admin.page.console.server import console
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.oidc import Issuer, Naming

URL = "https://console.example"


@pytest.fixture(scope="session")
def provider():
    with oidc.running(users=USERS) as running:
        yield running


@pytest.fixture
async def account(space, provider, tmp_path):
    """The console's service account. The test's namespace is both the release's and the one that is served."""
    only = f"--namespace={space.name}", "--show-only=templates/console-access.yaml"
    access = (await helm("template", values(space.name, URL, provider.issuer), *only)).stdout
    await space.kubectl("apply", "-f", "-", stdin=access)
    return await person(space, tmp_path, "toolcrib-console", "toolcrib-console")


@contextlib.asynccontextmanager
async def replica(account, space, provider):
    naming = Naming(provider.issuer, "sub", "oidc:", "groups", "oidc:")
    client = Provider(Issuer(provider.issuer, None, 900), naming, "console", SECRET, ["groups"])
    async with (
        Cluster(account.kubeconfig, namespace=space.name) as cluster,
        console(cluster, [space.name], URL, client, 3600) as app,
    ):
        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, access_log=False))
        running = asyncio.create_task(server.serve([listener]))
        try:
            await until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = server.force_exit = True
            await running


@pytest.fixture
async def visitor(account, space, provider):
    """Makes a client whose requests go to each replica in turn."""
    await provider.add_client("console", client_secret=SECRET, redirect_uris=[f"{URL}/auth/callback"])
    async with contextlib.AsyncExitStack() as stack:
        starting = (stack.enter_async_context(replica(account, space, provider)) for _ in range(2))
        replicas = await asyncio.gather(*starting)
        http = await stack.enter_async_context(aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()))
        yield lambda: Visitor(http, URL, replicas)
