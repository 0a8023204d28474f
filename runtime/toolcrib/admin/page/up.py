"""The page that `toolcrib up` serves."""

import secrets
import sys

import aiohttp

from toolcrib.admin.audit.archive import ARCHIVE
from toolcrib.admin.local.system import LocalSystem
from toolcrib.admin.page.guard import TOKEN
from toolcrib.clients.redis import REDIS_URL


async def start_page(system: LocalSystem) -> str:
    """Runs `toolcrib ui` as the local administrator, on every namespace, and gives its link."""
    port, token = system.home.port("page"), secrets.token_urlsafe(32)
    options = "--all-namespaces", f"--port={port}", f"--kubeconfig={system.kubeconfig}"
    variables = {REDIS_URL: system.redis_url, ARCHIVE: (system.home.path / "audit").as_uri(), TOKEN: token}
    system.processes.start("page", sys.executable, "-m", "toolcrib", "ui", *options, **variables)

    async def answers() -> bool:
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}") as response:
            return response.ok

    await system.processes.until("the web page", answers)
    return f"http://127.0.0.1:{port}/#token={token}"
