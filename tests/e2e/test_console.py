"""The console from the chart, through its Service. An agent's pod plays the browser and the Ingress."""

import json
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.e2e.site import AGENTS, CONSOLE, OIDC, SYSTEM
from tests.harness import inline, until
from toolcrib.resources import yamltext

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.timeout(900)]
SERVICE = f"http://toolcrib-console.{SYSTEM}.svc:8080"
REQUEST = """
import http.client, json, ssl, sys, urllib.parse
url, headers, body, ca = json.load(sys.stdin)
parts = urllib.parse.urlsplit(url)
if parts.scheme == "https":
    connection = http.client.HTTPSConnection(parts.netloc, timeout=20, context=ssl.create_default_context(cadata=ca))
else:
    connection = http.client.HTTPConnection(parts.netloc, timeout=20)
connection.request("POST" if body else "GET", f"{parts.path}?{parts.query}", body and json.dumps(body), headers)
answer = connection.getresponse()
cookies = answer.headers.get_all("Set-Cookie", [])
print(json.dumps([answer.status, answer.getheader("Location"), cookies, answer.read().decode()]))
"""


async def start_provider(site):
    container = {
        "name": "provider",
        "image": site.image,
        "command": ["python", "-c", Path(__file__).with_name("provider.py").read_text(), OIDC["issuer"]],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "readinessProbe": {"tcpSocket": {"port": 8443}, "periodSeconds": 1},
        "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
    }
    spec = {
        "containers": [container],
        "terminationGracePeriodSeconds": 0,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "volumes": [{"name": "tls", "secret": {"secretName": "provider"}}],
    }
    named = {"apiVersion": "v1", "metadata": {"name": "provider", "labels": {"app": "provider"}}}
    resources = [
        named | {"kind": "Service", "spec": {"selector": {"app": "provider"}, "ports": [{"port": 8443}]}},
        named | {"kind": "Pod", "spec": spec},
    ]
    await site.kubectl("apply", "-f", "-", stdin=yamltext.dump(resources), namespace=SYSTEM)


async def test_a_person_signs_in_and_approves_and_both_replicas_know_the_session(site):
    await start_provider(site)
    ca, jar = (site.folder / "ca.crt").read_text(), {}

    async def send(url, body=None):
        headers = {"Cookie": "; ".join(jar.values()), "Origin": CONSOLE}
        answer = await site.in_agent(REQUEST, json.dumps([url.replace(CONSOLE, SERVICE), headers, body, ca]))
        status, location, cookies, text = json.loads(answer.stdout)
        jar.update({cookie.split("=")[0]: cookie.split(";")[0] for cookie in cookies})
        return status, location or text

    async def redirected(url):
        status, location = await send(url)
        return status == 303 and location

    try:
        await site.apply(inline("wire", "def execute() -> str: return 'Sent.'", approval={"groups": ["oidc:finance"]}))
        approval = (await site.answers("wire", "pending"))["approval"]
        roles = "--clusterrole=toolcrib-approver", "--clusterrole=toolcrib-auditor"
        for index, role in enumerate(roles):
            await site.kubectl("create", "rolebinding", f"finance-{index}", role, "--group=oidc:finance")
        await site.kubectl("wait", "pod/provider", "--for=condition=Ready", "--timeout=60s", namespace=SYSTEM)

        path = f"/approvals/{AGENTS}/{approval}"
        assert (await send(f"{CONSOLE}/api{path}"))[0] == 401
        replicas = [f"http://{pod['status']['podIP']}:8080" for pod in await site.pods("console", SYSTEM)]
        for replica in replicas:  # One that asked before the provider's Service was routed waits before it asks again.
            await until(lambda replica=replica: redirected(f"{replica}/auth/sign-in"), 60)
        provider = await redirected(f"{CONSOLE}/auth/sign-in?next={path}")
        assert urlsplit(await redirected(await redirected(provider))).path == path
        (uid, same) = [json.loads((await send(f"{replica}/api{path}"))[1])["uid"] for replica in replicas]
        assert uid == same
        assert (await send(f"{CONSOLE}/api{path}", {"uid": uid, "verdict": "Approve"}))[0] == 200
        assert (await site.post(f"approvals/{approval}/resume", wait=20))["value"] == "Sent."
        decision = (await site.get(f"tca/{approval}"))["spec"]["decisions"]["oidc:fay"]
        assert decision["vouchedBy"] == f"system:serviceaccount:{SYSTEM}:toolcrib-console"
        status, text = await send(f"{CONSOLE}/api/calls/{AGENTS}?tool=greet")
        assert status == 200 and json.loads(text)["rows"]
    finally:
        await site.kubectl("delete", "pod/provider", namespace=SYSTEM)
