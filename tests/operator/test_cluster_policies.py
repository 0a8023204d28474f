"""ClusterToolPolicies and the stop for every namespace. They have their own system, since they reach all of it."""

import asyncio
import contextlib
import json
import os
import random
import sys
import uuid

import pytest

from tests.facts.shop import ANN, deny, remember
from tests.harness import ROOT, Space, System, answers, names, policy, run, tool, until
from tests.operator.test_crossing import DENY_NOBODY, calling, operator_paused
from tests.teams import cluster_policy, only
from toolcrib.admin import cluster_stops, stops
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.errors import ToolcribError
from toolcrib.resources import yamltext
from toolcrib.resources.kinds import CLUSTER_POLICY, CONFIG_MAP, LEASE, NAMESPACE, POLICY, SERVER, TOOL
from toolcrib.state.policies import POLICIES, encode_policies, lifted_in
from toolcrib_operator.reconcilers.policies.cluster_source import ClusterPolicySource

GUARDED = {"guarded": "yes"}


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    with contextlib.closing(System(tmp_path_factory.mktemp("cluster"))) as running:
        yield running


@pytest.fixture(autouse=True)
async def tidy(space):
    yield
    for kind in CLUSTER_POLICY, TOOL, POLICY, SERVER:
        for resource in (await space.cluster.list(kind, None))[0]:
            await space.cluster.delete(kind, resource, as_read=False)


@pytest.fixture
async def other(system):
    async with Cluster(system.kubeconfig, namespace=f"u-{uuid.uuid4().hex[:8]}") as cluster:
        await (space := Space(system, cluster)).open()
        yield space


async def label(space, **labels):
    await space.cluster.patch(NAMESPACE, space.name, {"metadata": {"labels": labels}})


async def delete(space, kind, name):
    await space.cluster.delete(kind, await space.cluster.get(kind, name), as_read=False)


async def counts(space, name, *expected):
    async def reached():
        status = (await space.cluster.get(CLUSTER_POLICY, name))["status"]
        return tuple(map(status.get, ("selectedNamespaces", "propagatedNamespaces", "selectedTools"))) == expected

    await until(reached)


def lease(name, **report):
    """That of a Toolbox which reports nothing further."""
    annotations = {"toolcrib.dev/report": json.dumps(report)}
    return LEASE.new({"name": name, "labels": {"toolcrib.dev/toolbox": "true"}, "annotations": annotations})


def called(box):
    return [call for call in box.ran if call]


async def test_status_counts_across_namespaces_and_names_who_lags(space, other, box):
    await label(space, **GUARDED)
    await space.put(tool("a"), tool("b"), tool("kept"))
    await other.put(tool("c"))
    await space.put(cluster_policy("p", labels=GUARDED, tools={"names": ["a", "b", "c"]}))
    await counts(space, "p", 1, 1, 2)
    assert names(box) == ["kept"]
    assert '"c" selects no Tool' in await space.reason("p", "NoMatch", CLUSTER_POLICY)
    async with other.connect() as second:
        assert names(second) == ["c"]
        await label(other, **GUARDED)
        await counts(space, "p", 2, 2, 3)
        assert (await second.check("c")).rule == "cluster:p/rules[0]"
        await space.reason("p", "Published", CLUSTER_POLICY)
        everywhere = json.loads((await space.toolcrib("status", "-A", "-o", "json")).stdout)
        assert {each["namespace"] for each in everywhere["toolboxes"]} == {space.name, other.name}
        assert [(each["name"], each["namespaces"]) for each in everywhere["clusterPolicies"]] == [
            ("clustertoolpolicy/p", "2/2")
        ]
        assert [line.split()[:2] for line in (await other.toolcrib("list", "-A")).stdout.splitlines()] == [
            ["NAMESPACE", "NAME"],
            [space.name, "kept"],
        ]
    await other.apply(lease("behind", position=1))
    assert f"{other.name} (behind)" in await space.reason("p", "Lagging", CLUSTER_POLICY, of="Propagated")
    await counts(space, "p", 2, 1, 3)
    await other.kubectl("delete", "lease", "behind")
    await space.edit("p", CLUSTER_POLICY, rules=[{"action": "Deny", "when": "args."}])
    await space.reason("p", "InvalidSpec", CLUSTER_POLICY)
    await space.edit("p", CLUSTER_POLICY, rules=DENY_NOBODY)
    await answers(box, "a", "ok")


async def test_a_namespaces_admin_finds_no_way_around_a_baseline(space, upstream):
    async def admin(*arguments, resources=()):
        return await space.kubectl(*arguments, "--as=mallory", stdin=yamltext.dump(resources), check=False)

    async def apply(*resources):
        done = await admin("apply", "-f", "-", resources=resources)
        assert not done.returncode, done.stderr
        for resource in resources:
            if kind := {"Tool": TOOL, "ToolPolicy": POLICY}.get(resource["kind"]):
                await space.settled(resource["metadata"]["name"], kind)

    async def refused(cause, *arguments, resources=()):
        done = await admin(*arguments, resources=resources)
        assert done.returncode and cause in done.stderr, done.stdout + done.stderr

    async def still_denied(name="refund"):
        """The new tool shows that the Toolbox has everything that came before it."""
        await apply(tool(witness := f"w{uuid.uuid4().hex[:8]}"))
        await answers(box, witness, "ok")
        assert (await box.check(name)).rule == "cluster:baseline/rules[0]"

    def refund(url=upstream.url, resource="refund", **spec):
        return tool(resource, http={"url": url}, **spec)

    await space.bind("cluster-admin", "mallory")  # Every verb on everything, in this one namespace.
    await label(space, **GUARDED)
    selectors = {"tools": {"types": ["http", "mcp", "python"], "hosts": ["*"]}, "exceptTools": {"hosts": ["ok.test"]}}
    baseline = cluster_policy("baseline", labels=GUARDED, **selectors)
    await space.put(baseline)
    await apply(refund())

    async def labels_are_guarded():
        return (await admin("label", "namespace", space.name, "guarded-", "--dry-run=server")).returncode

    await until(labels_are_guarded, 60)
    async with space.connect() as box, calling(box, "refund", "harmless", "spelt", "shop_refund"):
        await still_denied()

        # The baseline itself, with and without a Role that says that they may.
        rule = "--verb=*", "--resource=clustertoolpolicies,namespaces"
        assert not (await admin("create", "role", "mine", *rule)).returncode
        assert not (await admin("create", "rolebinding", "mine", "--role=mine", "--user=mallory")).returncode
        await refused("forbidden", "delete", "clustertoolpolicy", "baseline")
        await refused("forbidden", "patch", "ctpol", "baseline", "--type=merge", "-p", '{"spec":{"mode":"DryRun"}}')
        await refused("forbidden", "create", "clusterrolebinding", "mine", "--clusterrole=edit", "--user=mallory")
        await refused("forbidden", "delete", "validatingadmissionpolicybinding", "toolcrib-namespace-labels")

        # The namespace's labels.
        assert not (await admin("label", "namespace", space.name, "team=red")).returncode
        await refused("baseline selects by the label guarded", "label", "namespace", space.name, "guarded-")
        await refused("selects by the label", "label", "namespace", space.name, "guarded=no", "--overwrite")
        unlabel = "--type=merge", "-p", '{"metadata":{"labels":{"guarded":null}}}'
        await refused("selects by the label", "patch", "namespace", space.name, "--subresource=status", *unlabel)
        bare = await space.cluster.get(NAMESPACE, space.name)
        del bare["metadata"]["labels"]["guarded"]
        finalize = "replace", f"--raw=/api/v1/namespaces/{space.name}/finalize", "-f", "-", "--as=mallory"
        bare["metadata"].pop("resourceVersion")
        done = await space.kubectl(*finalize, stdin=json.dumps(bare), check=False)
        assert "selects by the label" in done.stderr

        # Policies of their own.
        await refused("Invalid value", "apply", "-f", "-", resources=[policy("cluster:baseline", mode="DryRun")])
        stop = policy("stop-baseline")
        stop["metadata"] |= {"labels": {"toolcrib.dev/stop": "true"}}
        grant = policy("grant", {"action": "Grant", "permissions": ["*", "baseline"]})
        await apply(policy("baseline", mode="DryRun"), grant, stop)
        await admin("delete", "toolpolicy", "baseline", "stop-baseline")
        await still_denied()

        # What the Tool says of itself.
        port = upstream.address.partition(":")[2]
        await apply(
            refund(name="harmless", group="docs", readOnly=True, labels={"toolcrib.dev/server": "docs"}),
            refund(f"http://localhost:{port}", "spelt"),
            refund("http://ok.test", "tried"),
        )
        await apply(refund(resource="tried", rollout={"percent": 99}))
        await still_denied("tried")
        await still_denied("harmless")
        await still_denied("spelt")
        await apply(refund("http://ok.test/{broken}", name="harmless"))
        await still_denied("harmless")
        server = SERVER.new({"name": "shop"}, spec={"mcp": {"url": f"{upstream.url}/discovery"}})
        await apply(server, tool("shop-refund", mcp={"server": "shop", "tool": "refund"}))
        await still_denied("shop_refund")

        # A rule that runs the tool as a lookup.
        front = policy("front", deny("lookup('looked_up', {}) == 1"), tools={"names": ["front"]})
        await apply(refund(resource="looked-up", readOnly=True), tool("front"), front)
        await still_denied("looked_up")
        assert 'the lookup of "looked_up" failed: denied' in (await box.call("front")).text

        # The state.
        empty = encode_policies([])[0]
        await refused("only the Toolcrib operator", "replace", "-f", "-", resources=[empty])
        await refused("only the Toolcrib operator", "label", "configmap", POLICIES, "toolcrib.dev/state-")
        with operator_paused(space):
            assert not (await admin("delete", "configmap", POLICIES)).returncode
            await refused("only the Toolcrib operator", "create", "-f", "-", resources=[empty])
            async with space.connect() as newcomer:
                assert (await newcomer.call("harmless")).reason == "policies_not_loaded"
        await still_denied("harmless")
        assert not (await admin("delete", "configmaps", "--all")).returncode
        await answers(box, "harmless", "policy")
    assert {request["target"] for request in upstream.requests} <= {"/discovery"}
    assert not [request for request in upstream.requests if "tools/call" in request["body"]]


async def test_filling_the_state_closes_a_namespaces_own_tools(space, box):
    noise = random.Random(0)
    await space.put(
        tool("t"), cluster_policy("p", exceptCallers={"users": [noise.randbytes(99).hex() for _ in range(900)]})
    )
    for number in range(12):
        users = [noise.randbytes(99).hex() for _ in range(800)]
        await space.cluster.create(POLICY, policy(f"filler-{number}", tools={"names": ["x"]}, callers={"users": users}))
    assert space.name in await space.reason("p", "TooLarge", CLUSTER_POLICY)
    await answers(box, "t", "policy_unreadable")


async def test_with_its_watches_silent_the_operator_serves_no_tool_before_its_baseline(space, box, tmp_path):
    """A new policy and a new label each come before a tool, but only the tool's event arrives."""
    await space.put(cluster_policy("labelled", labels=GUARDED, tools={"names": ["b"]}), tool("first"))
    async with space.system.relayed_operator(space.name, tmp_path) as relay:
        await space.put(tool("a", enabled=False), tool("b", enabled=False))
        changes = {
            "a": lambda: space.cluster.create(CLUSTER_POLICY, cluster_policy("new", tools={"names": ["a"]})),
            "b": lambda: label(space, **GUARDED),
        }
        silent = set()
        for name, change in changes.items():
            await space.reason("labelled", "Loaded", CLUSTER_POLICY, of="Propagated")
            await quiet(relay, silent)
            # A watch is the connection that has the first word after a change.
            heard = []
            relay.lag = lambda number, heard=heard: (heard.append(number), 30 * (number in {heard[0], *silent}))[1]
            async with calling(box, name):
                await change()
                await until(lambda heard=heard: heard)
                silent.add(heard[0])
                await space.edit(name, enabled=True)
                await answers(box, name, "policy")
    assert not box.ran


async def quiet(relay, silent):
    """Waits until the operator has had no answer for a moment."""
    loop = asyncio.get_running_loop()
    heard = [loop.time()]
    relay.lag = lambda number: (heard.append(loop.time()), 30 * (number in silent))[1]
    await until(lambda: loop.time() - heard[-1] > 0.4)


async def test_policies_and_labels_are_read_as_of_one_moment(space):
    async def now():
        return (await space.cluster.list(POLICY, space.name))[1]

    source = ClusterPolicySource(space.cluster, [], lambda *_: None)
    await space.cluster.create(CLUSTER_POLICY, cluster_policy("p", labels=GUARDED))
    await label(space, **GUARDED)
    guarded = await now()
    await label(space, guarded=None)
    unlabelled = await now()
    await delete(space, CLUSTER_POLICY, "p")
    assert [list(await source.at(version, space.name)) for version in (guarded, unlabelled)] == [["cluster:p"], []]


async def test_a_baseline_loosens_only_after_a_policy_that_came_before(space, box, tmp_path):
    await space.put(cluster_policy("p"), tool("t"), tool("witness"))
    async with space.system.relayed_operator(space.name, tmp_path) as relay:
        await space.put(tool("started"))
        await space.reason("p", "Loaded", CLUSTER_POLICY, of="Propagated")
        await counts(space, "p", 1, 1, 3)
        await quiet(relay, ())
        heard = []
        relay.lag = lambda number: (heard.append(number), 30 * (number == heard[0]))[1]
        async with calling(box, "t"):
            await space.cluster.create(POLICY, policy("own", tools={"names": ["t"]}))
            await until(lambda: heard)
            await space.edit("p", CLUSTER_POLICY, rules=DENY_NOBODY)
            await answers(box, "witness", "ok")
    assert not called(box)


async def test_a_stop_that_the_operator_never_saw_holds_until_the_baseline_is_known(space, box):
    await space.put(cluster_policy("p", *DENY_NOBODY), tool("t"), tool("witness"))
    await space.reason("p", "Loaded", CLUSTER_POLICY, of="Propagated")
    await answers(box, "witness", "ok")
    async with contextlib.AsyncExitStack() as stack:
        async with space.system.without("operator"):
            await stops.disable(space.cluster, stops.Target("all"))
            await answers(box, "t", "policy")
            await stack.enter_async_context(calling(box, "t"))
            await space.edit("p", CLUSTER_POLICY, rules=[{"action": "Deny"}], tools={"names": ["t"]})
            await stops.enable(space.cluster, stops.Target("all"))
        await answers(box, "witness", "ok", timeout=60)
    assert not called(box)

    # A Toolbox may also ask when the operator has been back for long.
    async def answered():
        return "some/1" in lifted_in(await space.cluster.get(CONFIG_MAP, POLICIES))

    await space.apply(lease("late", position=1, lifted=["some/1"]))
    await until(answered)
    await space.kubectl("delete", "lease", "late")


async def test_a_baselines_memory_is_its_own_and_a_stop_ends_its_lookups(space, box):
    reads, writes = deny("!memory.seen.exists(each, each)"), remember("seen")
    await space.put(
        cluster_policy("p", reads, deny("lookup('find', {}) != {}"), tools={"names": ["pay"]}),
        policy("own", reads, deny("lookup('gone', {}) != {}"), tools={"names": ["other"]}),
        *map(tool, ("pay", "other", "identify", "forge", "find")),
    )

    async def warned(name, kind, *expected):
        async def reached():
            warnings = (await space.cluster.get(kind, name))["status"].get("warnings", [])
            return len(warnings) == len(expected) and all(map(str.__contains__, warnings, expected))

        await until(reached)

    await warned("own", POLICY, 'looks up "gone"', "reads memory.seen")
    await space.put(policy("writer", writes, tools={"names": ["forge"]}))
    await warned("own", POLICY, 'looks up "gone"')
    await warned("p", CLUSTER_POLICY, f"readOnly: true in {space.name}", "reads memory.seen")
    await space.put(tool("find", readOnly=True), cluster_policy("writer", writes, tools={"names": ["identify"]}))
    await warned("p", CLUSTER_POLICY)
    await space.reason("writer", "Loaded", CLUSTER_POLICY, of="Propagated")
    await answers(box, "forge", "ok", caller=ANN)
    assert (await answers(box, "pay", "policy", caller=ANN)).status == "denied"
    await answers(box, "identify", "ok", caller=ANN)
    assert (await box.call("pay", {}, ANN)).status == "ok"
    stop = cluster_policy("stop", tools={"names": ["find"]})
    stop["metadata"]["labels"] = {"toolcrib.dev/stop": "true"}
    await space.put(stop)
    await answers(box, "pay", "rule_error", caller=ANN)


async def test_a_stop_for_every_namespace_holds_though_one_deletes_its_copy(space, other, box, upstream):
    pay = tool("pay", http={"url": upstream.url}, approval={})
    await space.put(pay, tool("asks", approval={}), tool("free"))
    await other.put(tool("other-name", http={"url": f"{upstream.url}/a"}))
    ended, kept = [(await answers(box, name, "pending")).approval for name in ("pay", "asks")]
    waiting = (await other.toolcrib("approvals", "-A")).stdout.splitlines()[1:]
    assert sorted(line.split()[:2] for line in waiting) == sorted([[space.name, ended], [space.name, kept]])
    for target, cause in ("host/pay.test", "The hosts: 127.0.0.1"), ("host/a:1", "no port"), ("tool/pai", "no Tool"):
        with pytest.raises(ToolcribError, match=cause):
            await cluster_stops.disable(space.cluster, stops.Target(*target.split("/")))
    async with other.connect() as second:
        said = (await space.toolcrib("disable", "-A", "--host=127.0.0.1", "--reason=Leak")).stdout
        assert [line.split() for line in said.splitlines()[-2:]] == [[each.name, "1/1", "-"] for each in (space, other)]
        assert "Leak" in (await second.call("other_name")).text and names(box) == ["asks", "free"]
        assert [await space.phase(name) for name in (ended, kept)] == ["Cancelled", "Pending"]
        async with calling(second, "other_name"):
            await other.kubectl("delete", "toolpolicies", "--all")
            await until(lambda: len(second.catalogue.snapshot.policies.all) == 1)
        assert not upstream.requests
        assert "Deleted cluster-stop-host" in (await space.toolcrib("enable", "-A", "--host=127.0.0.1")).stdout
        await answers(second, "other_name", "ok", timeout=4)
        await answers(box, "pay", "pending")
    assert not await space.all(POLICY)


async def test_it_works_with_the_operator_away_and_fails_without_proof(space, other, box):
    await space.put(tool("send-mail"), tool("free"))
    await other.put(tool("mailer", name="send_mail"))
    await answers(box, "send_mail", "ok")
    with operator_paused(space):
        done = await space.toolcrib("disable", "-A", "send_mail", "--timeout=1500ms")
        assert "the operator has not confirmed" in done.stdout and names(box) == ["free"]
        await other.apply(lease("deaf"))
        done = await space.toolcrib("disable", "-A", "--all", "--timeout=1s", check=False)
        assert done.returncode and done.stderr.endswith(f"confirmed it in: {other.name}\n") and "deaf" in done.stdout
        await other.kubectl("delete", "lease", "deaf")
    _, (remaining,) = await cluster_stops.enable(space.cluster, stops.Target("all"))
    assert remaining.startswith("cluster-stop-send-mail")
    await space.put(tool("send-mail", name="renamed"))
    await answers(box, "renamed", "policy")
    await answers(box, "free", "ok")


OLD_AGENT = """
import asyncio, sys, toolcrib

async def main(namespace, kubeconfig, source):
    assert toolcrib.__file__.startswith(source)
    async with toolcrib.Toolbox.connect(namespace, "bot", kubeconfig, redis_url="") as box:
        box.register(lambda **arguments: "ran", "echo")
        for name in ("open", "denied", "stopped", "newer", "excepted"):
            print((await box.call(name)).status)

asyncio.run(main(*sys.argv[1:]))
"""


async def test_an_older_agent_obeys_what_it_can_read_and_fails_closed_on_the_rest(space, tmp_path):
    async def statuses(release):
        archive, source = tmp_path / f"{release}.tar", tmp_path / release / "runtime"
        git = "git", "-C", ROOT, "archive", f"--prefix={release}/", "-o", archive, release, "runtime"
        if (await run(*git, check=False)).returncode:
            pytest.skip(f"this clone lacks the commit {release}")
        await run("tar", "-C", tmp_path, "-xf", archive)
        command = sys.executable, "-c", OLD_AGENT, space.name, space.agent_kubeconfig, source
        return (await run(*command, env=os.environ | {"PYTHONPATH": str(source)})).stdout.split()

    stop = cluster_policy("stop", tools={"names": ["stopped"]})
    stop["metadata"]["labels"] = {"toolcrib.dev/stop": "true"}
    await space.put(
        cluster_policy("plain", labels=only(space), tools={"names": ["denied"]}),
        cluster_policy("newer", tools={"names": ["newer", "excepted"]}, exceptTools={"names": ["excepted"]}),
        stop,
        *map(tool, ("open", "denied", "stopped", "newer", "excepted")),
    )
    for release in "88f3b8f", "d32616a":
        assert await statuses(release) == ["ok", "denied", "denied", "unavailable", "unavailable"]
