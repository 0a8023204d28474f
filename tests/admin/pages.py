"""The page as a service runs it: one account reads everything, and each viewer has only their own rights."""

import asyncio
import contextlib
import socket

import pytest
import uvicorn

from toolcrib.admin.page.app import application
from toolcrib.admin.page.live import Live
from toolcrib.admin.page.viewer import kubeconfig_user
from toolcrib.clients.redis import REDIS_URL

HOSTILE = "<img src=x onerror=alert(1)></pre>\x1b[2J\u202egnp\u200b\ufe0f\U000e0041"
SPELLED = r"<img src=x onerror=alert(1)></pre>\u001b[2J\u202egnp\u200b\ufe0f\udb40\udc41"


@contextlib.asynccontextmanager
async def serving(cluster, namespaces, identify):
    """Gives the page's origin."""
    listener = socket.create_server(("127.0.0.1", 0))
    async with contextlib.aclosing(Live(cluster, namespaces)) as live:
        config = uvicorn.Config(application(live, identify), lifespan="off", log_config=None, access_log=False)
        server = uvicorn.Server(config)
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = server.force_exit = True
            await running
            for request in server.server_state.tasks:
                request.cancel()


def always(someone):
    async def identify(_):
        return someone

    return identify


@pytest.fixture
async def site(space, monkeypatch):
    """The origin of a page for the test's namespace, as its administrator sees it."""
    monkeypatch.setenv(REDIS_URL, space.system.local.redis_url)
    async with serving(space.cluster, [space.name], always(await kubeconfig_user(space.cluster))) as origin:
        yield origin


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def section(page, name):
    return page.get_by_role("navigation").get_by_role("link", name=name)


async def press(page, *keys):
    for key in keys:
        await page.keyboard.press(key)
