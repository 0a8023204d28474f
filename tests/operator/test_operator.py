import asyncio
import json

from tests.harness import answers, condition, corpus_tools, names, needs_corpus, policy, tool, until
from toolcrib.admin.install import OPERATOR
from toolcrib.resources import yamltext
from toolcrib.resources.kinds import CONFIG_MAP, EVENT, POLICY, TOOL
from toolcrib.state.format import STATE_LABEL, map_name
from toolcrib.state.policies import POLICIES

BROKEN = {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}


async def versions(space):
    everything = [item for kind in (TOOL, POLICY, CONFIG_MAP, EVENT) for item in await space.all(kind)]
    return {item["metadata"]["uid"]: item["metadata"]["resourceVersion"] for item in everything}


@needs_corpus
async def test_the_corpus_of_real_tools_is_served_but_for_two_dangling_references(space, box):
    resources = list(corpus_tools())
    await space.put(*resources)
    tools = await space.all(TOOL)
    stalled = [condition(item, "Stalled")["message"] for item in tools if condition(item, "Stalled")]
    assert len(resources) == 334 and sum(condition(item)["status"] == "True" for item in tools) == 332
    assert len(stalled) == 2 and all('$ref "#/components/schemas/' in message for message in stalled)
    await until(lambda: len(names(box)) == 332)


async def test_of_two_tools_with_one_name_the_older_serves_until_it_goes(space, box):
    await space.put(tool("zebra", name="search", description="Older."))
    message = condition(await space.put(tool("aardvark", name="search", description="Newer.")), "Stalled")["message"]
    assert '"zebra"' in message and '"aardvark"' in message
    await until(lambda: [entry["description"] for entry in box.tools(format="mcp")] == ["Older."])
    await space.kubectl("delete", "tool", "zebra")
    await until(lambda: [entry["description"] for entry in box.tools(format="mcp")] == ["Newer."])


async def test_two_tools_can_trade_names(space):
    await space.put(tool("a", name="x"), tool("b", name="y"))
    await space.put(tool("a", name="y"), tool("b", name="x"))
    assert '"y"' in await space.reason("a", "Serving") and '"x"' in await space.reason("b", "Serving")


async def test_a_broken_edit_leaves_the_last_good_revision_serving_and_says_why(space, box):
    good = (await space.put(tool("t")))["status"]["revision"]
    broken = await space.put(tool("t", parameters=BROKEN))
    assert "#/nowhere" in condition(broken, "Stalled")["message"] and broken["status"]["revision"] == good
    assert (await answers(box, "t", "ok")).revision == good

    async def warned():
        return [event for event in await space.all(EVENT) if event["type"] == "Warning"]

    assert (await until(warned))[0]["reason"] == "InvalidSpec"


async def test_a_broken_edit_still_applies_its_restrictions_and_lifts_none(space, box):
    await space.put(policy("no-risk", tools={"groups": ["risky"]}), tool("a"), tool("b"), tool("c", approval={}))
    await space.put(
        tool("a", parameters=BROKEN, enabled=False),
        tool("b", parameters=BROKEN, group="risky"),
        tool("c", parameters=BROKEN),
    )
    await answers(box, "a", "disabled")
    await answers(box, "b", "policy")
    await until(lambda: box.catalogue.snapshot.tools["c"].state.unserved)
    assert (await box.call("c")).status == "pending"


async def test_deleted_state_is_rebuilt_and_meanwhile_no_policy_is_lifted(space, box):
    await space.put(policy("no", tools={"names": ["a"]}), tool("a"), tool("b"))
    await answers(box, "b", "ok")
    async with space.system.without("operator"):
        await space.kubectl("delete", "configmap", POLICIES, map_name("b"))
        await answers(box, "b", "unknown_tool")
        assert (await box.call("a")).reason == "policy"
        async with space.connect() as newcomer:
            assert names(newcomer) == [] and (await newcomer.call("a")).reason == "policies_not_loaded"
    await answers(box, "b", "ok")
    await space.kubectl("delete", "configmap", "-l", STATE_LABEL)

    async def rebuilt():
        return len(await space.all(CONFIG_MAP, labelSelector=STATE_LABEL)) == 3

    await until(rebuilt)


async def test_a_restart_and_a_second_apply_write_nothing(space):
    resources = policy("p", tools={"names": ["a"]}), tool("a"), tool("b"), tool("c", parameters=BROKEN)
    await space.put(*resources)
    await space.put(tool("b", parameters=BROKEN), *resources)

    async def quiet():
        first = await versions(space)
        await asyncio.sleep(1.5)
        return first == await versions(space) and first

    before = await until(quiet)
    async with space.system.without("operator"):
        await space.apply(*resources, tool("marker"))
        await space.kubectl("apply", "--server-side", "--dry-run=server", "-f", "-", stdin=yamltext.dump(resources))
    await space.settled("marker")
    after = await until(quiet)
    assert before.items() <= after.items()
    added = [item for item in await space.all(EVENT) if item["metadata"]["uid"] not in before]
    assert {event["involvedObject"]["name"] for event in added} == {"marker"}
    await space.kubectl("diff", "-f", "-", stdin=yamltext.dump(resources))


async def test_the_operator_writes_only_the_status_of_what_users_own(space):
    await space.cluster.create(TOOL, tool("t"))
    settled = await space.settled("t")
    assert settled["spec"] == tool("t")["spec"]
    assert not {"finalizers", "annotations"} & settled["metadata"].keys()
    await space.kubectl("create", "configmap", "theirs")
    for kind, name in (("tool", "t"), ("configmap", "theirs")):
        assert "its own" in (await space.kubectl("delete", kind, name, "--as", OPERATOR, check=False)).stderr
    for verb, resource in (("patch", "tools"), ("patch", "toolpolicies"), ("list", "secrets")):
        answer = await space.kubectl("auth", "can-i", verb, resource, "--as", OPERATOR, check=False)
        assert answer.stdout.strip() == "no"


async def test_only_the_operator_may_write_state(space):
    await space.put(tool("t"))
    forged = CONFIG_MAP.new({"name": "mine", "labels": {STATE_LABEL: "tool"}})
    attempts = [
        await space.apply(forged, check=False),
        await space.kubectl("create", "configmap", map_name("future"), check=False),
        await space.kubectl("patch", "cm", map_name("t"), "-p", json.dumps({"data": {"name": "x"}}), check=False),
        await space.kubectl("label", "cm", POLICIES, f"{STATE_LABEL}-", check=False),
    ]
    assert all("only the Toolcrib operator" in attempt.stderr for attempt in attempts)
    await space.kubectl("create", "configmap", "ordinary")
    await space.kubectl("annotate", "configmap", POLICIES, "a=b")


async def test_a_policy_created_before_a_tool_covers_its_first_call(space, box):
    slipped = []
    box.catalogue.observers.append(lambda: slipped.extend(names(box)))
    for number in range(40):
        await space.cluster.create(POLICY, policy(f"p{number}", tools={"names": [f"t{number}"]}))
        await space.cluster.create(TOOL, tool(f"t{number}"))
    await until(lambda: len(box.catalogue.snapshot.tools) == 40)
    assert slipped == []


async def test_a_tool_waits_for_its_required_policies(space, box):
    await space.put(tool("t", requiredPolicies=["rules"]))
    assert "rules" in await space.reason("t", "PolicyMissing")
    await answers(box, "t", "policy_missing")
    await space.put(policy("rules", callers={"agents": ["other"]}))
    await answers(box, "t", "ok")
    await space.reason("t", "Serving")


async def test_unquoted_booleans_in_a_schema_are_named_as_the_cause(space):
    schema = {"properties": {"y": {"type": "string", "enum": ["on", "off"]}}}
    text = yamltext.dump([tool("t", parameters=schema)])
    await space.kubectl("apply", "-f", "-", stdin=text)
    assert (await space.settled("t"))["spec"]["parameters"] == schema
    await space.kubectl("apply", "-f", "-", stdin=text.replace('"on"', "on"))
    assert "in quotes" in await space.reason("t", "InvalidSpec")


async def test_a_namespace_can_be_deleted_while_the_operator_is_down(space):
    await space.put(policy("p"), tool("t"))
    async with space.system.without("operator"):
        await space.kubectl("delete", "namespace", space.name, "--timeout=100s")
    assert (await space.kubectl("get", "namespace", space.name, check=False)).returncode
