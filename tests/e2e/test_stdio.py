"""A Node.js server and a Python server, each as a pod."""

import json
import os

import pytest

from tests.e2e.site import OTHER
from tests.harness import condition, until
from toolcrib.resources import yamltext
from toolcrib.resources.kinds import SERVER
from toolcrib.resources.stdio import WORKLOAD_LABEL
from toolcrib_operator.reconcilers.servers.workload import name_of

IMAGE = os.environ.get("TOOLCRIB_E2E_SERVERS_IMAGE")
pytestmark = [
    pytest.mark.asyncio(loop_scope="session"),
    pytest.mark.timeout(900),
    pytest.mark.skipif(not IMAGE, reason="set TOOLCRIB_E2E_SERVERS_IMAGE to an image from tests/e2e/servers.py"),
]
WITHOUT_TOKEN = """
import socket, sys
with socket.create_connection((sys.stdin.read(), 8080), timeout=8) as bridge:
    bridge.sendall(b"\\0\\0\\0\\6\\xa5wrong")
    print(bridge.recv(100))
"""


def server(name, *command, **stdio):
    return SERVER.new({"name": name}, spec={"mcp": {"stdio": {"command": list(command), "image": IMAGE} | stdio}})


async def says(site, name, text, **options):
    async def said():
        return text in (condition(await site.get(f"toolserver/{name}", **options)) or {}).get("message", "")

    await until(said, 120)


async def test_stdio_servers_run_as_restricted_pods_that_only_toolboxes_can_use(site):
    env = [
        {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "granted", "key": "key"}}},
        {"name": "PRICE", "value": "$$5 $(HOME)"},
    ]
    await site.apply(
        server("everything", "mcp-server-everything", env=env),
        server("time", "mcp-server-time"),
        server("broken", "node", "-e", "console.error('no licence file'); process.exit(3)"),
    )
    await site.kubectl("apply", "-f", "-", stdin=yamltext.dump([server("time", "mcp-server-time")]), namespace=OTHER)
    await says(site, "everything", "Tools are kept")
    await says(site, "time", "2 Tools are kept")
    await says(site, "broken", "exited with status 3. Its last words: no licence file")
    await says(site, "time", f"perNamespace.{OTHER}.stdioServers", namespace=OTHER)

    assert (await site.answers("everything_echo", "ok", message="between us"))["text"] == "Echo: between us"
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    assert "T21:00:00+09:00" in (await site.answers("time_convert_time", "ok", time="12:00", **zones))["text"]
    variables = json.loads((await site.answers("everything_get-env", "ok"))["text"])
    assert (variables["KEY"], variables["PRICE"]) == ("***", "$$5 $(HOME)")
    assert [name for name in variables if name.startswith("TOOLCRIB")] == []

    deployment = f"deployment/{name_of('everything')}"
    assert (await site.kubectl("logs", deployment, "--all-containers")).stdout == ""
    inside = "sh", "-c", "id -u; test -e /var/run/secrets || echo no token; touch /srv/a || echo read-only"
    assert (await site.kubectl("exec", deployment, "--", *inside)).stdout == "65532\nno token\nread-only\n"
    assert (await site.in_agent(WITHOUT_TOKEN, name_of("time"))).stdout == "b''\n"

    await site.kubectl("delete", "toolservers", "--all")
    await site.kubectl("wait", "pods", "-l", WORKLOAD_LABEL, "--for=delete", "--timeout=60s")
