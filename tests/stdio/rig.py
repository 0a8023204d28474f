"""ToolServers for the misbehaving server, and the reference servers, installed on first use."""

import asyncio
import fcntl
import os
import sys
from pathlib import Path

import psutil

from tests import node
from tests.harness import alive, run
from toolcrib.core import jsontext
from toolcrib.resources.kinds import SERVER

COMMAND = [sys.executable, "-S", str(Path(__file__).with_name("server.py"))]
NPM = [f"@modelcontextprotocol/server-{name}@2026.8.31" for name in ("everything", "filesystem", "memory")]
PYPI = ["mcp-server-git==2026.10.19", "mcp-server-time==2026.10.19", "mcp==2.4.1"]


def server(name="s", *arguments, spec=(), **stdio):
    return SERVER.new({"name": name}, spec={"mcp": {"stdio": {"command": [*COMMAND, *arguments]} | stdio}} | dict(spec))


def from_secret(name, secret="keys"):
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name}}}


def is_running(pid):
    return psutil.pid_exists(pid) and alive(psutil.Process(pid))


async def environment(*pinned_packages):
    """The `bin` of a virtual environment that holds these."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "toolcrib")
    folder, uv = cache / f"pypi-{jsontext.digest(pinned_packages, 8)}", Path(sys.executable).with_name("uv")
    cache.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            await run(uv, "venv", "--clear", "--python", sys.executable, folder)
            await run(uv, "pip", "install", "--compile-bytecode", "--python", folder, *pinned_packages)
            (folder / "complete").touch()
    return folder / "bin"


async def node_server(name):
    """The command of one of the reference servers from npm."""
    script = await node.installed(*NPM) / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js"
    return [str(await node.program()), str(script)]
