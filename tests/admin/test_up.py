import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import aiohttp
import psutil
import pytest

from tests.harness import ROOT, run, toolcrib, until

BIN = Path(sys.executable).parent


def processes_of(folder):
    recorded = [json.loads((folder / f"data/{name}.json").read_text()) for name in ("supervisor", "children")]
    return [psutil.Process(int(pid)) for part in recorded for pid in part]


def all_gone(processes):
    return not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes)


async def test_the_readme_takes_a_newcomer_through_a_call_a_stop_and_an_approval(tmp_path):
    tour = (ROOT / "README.md").read_text().split("## Try it")[1].split("\n## ")[0]
    start, *steps = re.findall(r"```(?:sh|console)\n(.*?)```", tour, re.S)
    lines = "".join(steps).splitlines()
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    recipe = (await run("make", "--no-print-directory", "-n", start.split()[1], cwd=ROOT)).stdout.splitlines()[-1]
    await run(BIN / "toolcrib", *recipe.split()[1:], "--detach", cwd=tmp_path)
    try:
        script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
        done = await run("bash", "-c", f"exec 2>&1\n{script}", cwd=tmp_path, check=False)
    finally:
        await toolcrib("down", cwd=tmp_path)
    shown = (re.escape(line).replace("…", ".*?") for line in lines if not line.startswith("$ "))
    assert re.search(".*?".join(shown), done.stdout, re.S), done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_up_works_outside_the_checkout_keeps_its_data_and_leaves_nothing(tmp_path, source):
    if source == "wheel":
        await run(BIN / "uv", "build", "-q", "--wheel", "-o", tmp_path, ROOT)
    package = next(tmp_path.glob("*.whl"), f"git+file://{ROOT}")
    await run(BIN / "uv", "venv", "-q", "-p", sys.executable, tmp_path / "venv")
    await run(BIN / "uv", "pip", "install", "-q", "-p", tmp_path / "venv", "-c", ROOT / "constraints.txt", package)
    command, folder = tmp_path / "venv/bin/kubectl-toolcrib", tmp_path / "system"
    where = {"cwd": tmp_path, "env": os.environ | {"KUBECONFIG": str(tmp_path / "mine")}}
    kubectl = folder / "bin/kubectl", "--kubeconfig", folder / "kubeconfig"
    try:
        said = await run(command, "up", "--dir", folder, "-d", "-f", ROOT / "examples/quickstart", **where)
        client = json.loads(re.search(r'{"mcpServers.*', said.stdout)[0])["mcpServers"]["toolcrib"]
        access = json.loads((folder / "gateway.json").read_text())
        assert (client["url"], client["headers"]) == (
            f"{access['url']}/mcp",
            {"Authorization": f"Bearer {access['token']}"},
        )
        assert (folder / "gateway.json").stat().st_mode & 0o077 == 0
        origin, token = re.search(r"(http://\S+)/#token=(\S+)", said.stdout).groups()
        async with aiohttp.request("GET", f"{origin}/api/tools", headers={"Authorization": f"Bearer {token}"}) as page:
            assert "refund" in await page.text()
        assert "already up" in (await run(command, "up", "--dir", folder, check=False, **where)).stderr
        processes = processes_of(folder)
        listening = [c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"]
        assert set(listening) == {"127.0.0.1"} and (folder / "kubeconfig").stat().st_mode & 0o077 == 0
        if source == "wheel":
            processes[0].send_signal(signal.SIGKILL)
            await until(lambda: all_gone(processes))
            await run(command, "up", "--dir", folder, "-d", **where)
            processes = processes_of(folder)
        assert "refund" in (await run(*kubectl, "get", "tools")).stdout
        async with aiohttp.request("GET", f"{access['url']}/v1/tools", headers=client["headers"]) as response:
            assert response.status == 200  # A configuration that was pasted once outlives a restart.
    finally:
        await run(command, "down", "--dir", folder, **where)
    assert all_gone(processes) and not (tmp_path / "mine").exists()
