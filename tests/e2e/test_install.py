"""The path that users take. The tests share one installation, and each leaves it working."""

import base64
import contextlib
import json
import uuid

import pytest

from tests.e2e.site import AGENTS, OTHER, SYSTEM
from tests.harness import inline, policy, until

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.timeout(900)]
REFUND = inline("refund", "def execute(order: str) -> str: return f'Refunded {order}.'", approval={"count": 1})
KINDS = "deployments,statefulsets,services,secrets,configmaps,roles,rolebindings,networkpolicies,tools"
GLOBAL_KINDS = "crds,validatingadmissionpolicies,validatingadmissionpolicybindings,clusterroles,clusterrolebindings"
REDIS = """
import json, os, sys, redis
url, *command = json.load(sys.stdin)
try:
    client = redis.from_url(url or os.environ["TOOLCRIB_REDIS_URL"], decode_responses=True)
    print(json.dumps(client.execute_command(*command)))
except redis.RedisError as error:
    print(json.dumps(type(error).__name__))
"""


async def redis(site, *command, url=None):
    return json.loads((await site.in_agent(REDIS, json.dumps([url, *command]))).stdout)


async def redis_url(site, namespace=AGENTS, name="toolcrib-redis"):
    return base64.b64decode((await site.get(f"secret/{name}", namespace=namespace))["data"]["url"]).decode()


async def greet_with(site, expression):
    source = f"def execute(name: str) -> str:\n    return {expression}\n"
    await site.kubectl(
        "patch", "tool/greet", "--type=merge", "-p", json.dumps({"spec": {"python": {"source": source}}})
    )


async def reloads(site):
    word = uuid.uuid4().hex
    await greet_with(site, repr(word))
    await site.agents_say(word)


async def lives(site, *arguments):
    pods = await site.pods(*arguments)
    return {(pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["restartCount"]) for pod in pods}


@contextlib.asynccontextmanager
async def no_call_fails(site):
    """The same two agents go on making calls, and every one succeeds."""
    agents, earlier = await lives(site), await site.results()
    yield
    assert await lives(site) == agents
    for before, after in zip(earlier, await site.results(), strict=True):
        calls = after[len(before) :]
        print(f"{len(calls)} calls")
        assert calls
        assert [call for call in calls if call["status"] != "ok"] == []


async def test_every_pod_is_ready_in_a_restricted_namespace_and_one_operator_leads(site):
    operators = await site.pods("operator", SYSTEM)
    groups = operators, await site.pods("redis", SYSTEM), await site.pods("gateway"), await site.pods()
    assert [len(group) for group in groups] == [2, 1, 2, 2]
    states = [pod["status"]["containerStatuses"][0] for group in groups for pod in group]
    assert {(state["ready"], state["restartCount"]) for state in states} == {(True, 0)}
    holder = (await site.get("lease/toolcrib-operator", namespace=SYSTEM))["spec"]["holderIdentity"]
    assert holder.split("/")[0] in [pod["metadata"]["name"] for pod in operators]


async def test_applying_the_same_manifests_again_changes_nothing(site):
    async def content():
        found = [await site.get(KINDS, namespace=name) for name in (SYSTEM, AGENTS)] + [await site.get(GLOBAL_KINDS)]
        fields = "spec", "data", "rules", "subjects"
        return {
            (item["kind"], *map(item["metadata"].get, ("name", "uid"))): [*map(item.get, fields)]
            for listing in found
            for item in listing["items"]
            if item.get("type") != "helm.sh/release.v1"
        }

    before, example = await content(), ("-k", site.folder / "examples/agent")
    release = site.folder / "release.yaml"
    release.write_text((await site.helm("get", "manifest", "toolcrib")).stdout)
    await site.page("helm upgrade")
    assert (await site.helm("get", "manifest", "toolcrib")).stdout == release.read_text()
    # Under its default name, a server-side kubectl would rewrite the annotation that the client-side one keeps.
    for side in ((), ("--server-side", "--field-manager=again")):
        for manifests in (("-f", release), example):
            assert (await site.run("kubectl", "diff", *manifests, *side)).stdout == ""
        await site.run("kubectl", "apply", *example, *side)
    assert await content() == before


async def test_an_inline_tool_is_reloaded_in_its_sandbox_and_nothing_restarts(site):
    async with no_call_fails(site):
        await reloads(site)
    token = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
    assert (await site.in_agent(f"print(open({token!r}).read())")).stdout.strip() == AGENTS
    await greet_with(site, f"open({token!r}).read()")
    await site.agents_say("PermissionError")
    await reloads(site)


async def test_a_call_through_the_gateway_is_approved_by_kubectl_patch(site):
    await site.apply(REFUND)
    approval = (await site.answers("refund", "pending", order="A-1"))["approval"]
    await site.approve(approval)
    result = await site.post(f"approvals/{approval}/resume", wait=20)
    assert (result["status"], result["value"]) == ("ok", "Refunded A-1.")
    await site.kubectl("wait", f"tca/{approval}", "--for=jsonpath={.status.phase}=Succeeded")


async def test_the_gateway_can_use_only_the_secrets_that_the_values_name(site):
    source = "def execute() -> str: return 'ran'"
    await site.apply(*(inline(name, source, {"secrets": [name]}) for name in ("withheld", "granted")))
    await site.kubectl("wait", "tool/withheld", "--for=condition=Ready")
    await site.answers("granted", "ok")
    assert "withheld" in (await site.answers("withheld", "unavailable"))["text"]


async def test_each_namespace_has_its_own_keys_in_the_bundled_redis(site):
    rule = {"action": "RateLimit", "rateLimit": {"calls": 1, "per": "1h"}}
    await site.apply(policy("once", rule, tools={"names": ["rare"]}), inline("rare", "def execute() -> int: return 1"))
    await site.answers("rare", "limited")
    latest = "XREVRANGE", f"toolcrib:{AGENTS}:audit", "+", "-", "COUNT", 2000

    async def audited():
        records = json.dumps(await redis(site, *latest, url=await redis_url(site, name="toolcrib-audit-redis")))
        return "support-bot" in records and "limited" in records

    await until(audited)
    assert await redis(site, *latest, url=await redis_url(site, OTHER)) == "NoPermissionError"
    assert await redis(site, *latest, url="redis://" + (await redis_url(site)).split("@")[1]) == "AuthenticationError"


async def test_an_upgrade_under_load_fails_no_call_in_the_agents(site):
    async def replaceable():
        return await lives(site, "operator", SYSTEM) | await lives(site, "gateway")

    old, url = await replaceable(), await redis_url(site)
    site.values |= {part: {"podAnnotations": {"upgraded": "yes"}} for part in ("operator", "gateway")}
    async with no_call_fails(site):
        await site.page("helm upgrade")
        await reloads(site)
    new = await replaceable()
    assert len(new) == 4 and not new & old
    assert await redis_url(site) == url
    await site.answers("greet", "ok", name="Ada")


async def test_uninstalling_and_reinstalling_loses_no_tool_approval_or_audit_record(site):
    async def resources():
        return {item["metadata"]["uid"]: item["spec"] for item in (await site.get("tools,toolpolicies,tca"))["items"]}

    await site.apply(REFUND)
    approval = (await site.answers("refund", "pending", order="B-2"))["approval"]
    oldest = "XRANGE", f"toolcrib:{AGENTS}:audit", "-", "+", "COUNT", 3
    reader = await redis_url(site, name="toolcrib-audit-redis")
    before, audit = await resources(), await redis(site, *oldest, url=reader)
    login = (await redis_url(site)).split("@")[0]
    async with no_call_fails(site):
        await site.page("helm uninstall")
        await site.kubectl("wait", "pods", "--all", "--for=delete", "--timeout=90s", namespace=SYSTEM)
        assert await resources() == before
        forged = json.dumps({"spec": {"decisions": {"alice": {"verdict": "Approve"}}}})
        refusal = await site.kubectl("patch", "tca", approval, "--type=merge", "-p", forged, check=False)
        assert "decide under your own user name" in refusal.stderr
        await site.install()
        await reloads(site)
    assert (await resources()).keys() == before.keys()
    assert (await redis_url(site)).split("@")[0] == login
    assert (
        len(audit) == 3 and await redis(site, *oldest, url=await redis_url(site, name="toolcrib-audit-redis")) == audit
    )
    await site.approve(approval)
    assert (await site.post(f"approvals/{approval}/resume", wait=20))["value"] == "Refunded B-2."
