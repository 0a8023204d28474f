"""The process behind `toolcrib up`, and how `toolcrib down` finds it."""

import asyncio
import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from toolcrib.admin.local.home import Home
from toolcrib.admin.local.processes import end_recorded
from toolcrib.admin.local.system import LocalSystem
from toolcrib.admin.page.up import start_page
from toolcrib.core.errors import ToolcribError
from toolcrib.resources import manifests
from toolcrib.state.freshness import is_observed

_READY = "Toolcrib is up."


async def supervise(folder: Path, paths: list[Path]) -> None:
    """Runs until a signal comes, or one of the system's processes ends."""
    files = manifests.find(paths)
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    print("Starting a local Kubernetes API server, Redis, the operator and the gateway", flush=True)
    with contextlib.suppress(asyncio.CancelledError):
        async with LocalSystem.running(folder) as system:
            system.home.write("data/supervisor.json", json.dumps({os.getpid(): psutil.Process().create_time()}))
            gateway, page = await asyncio.gather(system.start_gateway(), start_page(system))
            if files:
                wanted = (file for file in files if file.stem != "kustomization")
                print(await system.kubectl("apply", *(f"--filename={file}" for file in wanted)), end="")
            await system.processes.until("the operator", lambda: _reconciled(system))
            print(_next_steps(folder, page, **gateway), flush=True)
            while True:
                await asyncio.sleep(0.5)
                system.processes.check()


async def _reconciled(system: LocalSystem) -> bool:
    items = json.loads(await system.kubectl("get", "tools,toolpolicies", "--all-namespaces", "-o=json"))["items"]
    return all(map(is_observed, items))


def _next_steps(folder: Path, page: str, url: str, token: str) -> str:
    server = {"type": "http", "url": f"{url}/mcp", "headers": {"Authorization": f"Bearer {token}"}}
    option = "" if folder == Path(".toolcrib") else f" --dir {shlex.quote(str(folder))}"
    return f"""
MCP clients connect with this. REST is at {url}/v1, and {folder / "gateway.json"} holds the URL and the token.

  {json.dumps({"mcpServers": {"toolcrib": server}})}

The web page, for approvals and more. Whoever has this link acts as the administrator.

  {page}

In another terminal:

  source {shlex.quote(str(folder / "env"))}
  kubectl get tools
  toolcrib down{option}

Agents connect with {folder / "agent.kubeconfig"}.
{_READY}"""


def detach(folder: Path, paths: list[Path]) -> None:
    """Starts the supervisor in the background, and relays what it says until it is ready."""
    Home(folder).prepare()
    command = [sys.executable, "-m", "toolcrib", "up", f"--dir={folder}", *(f"--filename={path}" for path in paths)]
    file = folder / "logs/up.log"
    with open(file, "ab") as sink, open(file, errors="replace") as log:
        log.seek(0, os.SEEK_END)
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, start_new_session=True)
        said = ""
        try:
            while _READY not in said:
                time.sleep(0.1)
                ended = child.poll() is not None
                print(news := log.read(), end="", flush=True)
                said += news
                if ended:
                    raise ToolcribError("the local system did not start")
        except KeyboardInterrupt:
            child.terminate()
            raise


def stop(folder: Path) -> bool:
    """Says whether anything was running."""
    supervised = end_recorded(folder / "data/supervisor.json")
    return end_recorded(folder / "data/children.json") or supervised
