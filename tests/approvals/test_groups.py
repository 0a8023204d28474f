"""`approval.groups`, and the verb `vouch`."""

import json
import os
import shlex
import sys

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from tests.admin.people import person
from tests.harness import ROOT, answers, names, policy, run, tool, until
from toolcrib import Caller, ToolcribError
from toolcrib.admin.local.home import AGENT
from toolcrib.admin.local.system import binding
from toolcrib.approvals import review, tally
from toolcrib.approvals.people import Person
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.errors import SpecError
from toolcrib.policy.quorums import as_one, quorums_of
from toolcrib.resources import yamltext
from toolcrib.resources.approval import ToolCallApprovalSpec, ToolCallApprovalStatus
from toolcrib.resources.kinds import APPROVAL, SERVER, TOOL
from toolcrib.resources.tool import ApprovalSettings

CAROL = Caller(user="carol")


def asks(when=None, **approval):
    return {"action": "RequireApproval", "approval": approval} | ({"when": when} if when else {})


@pytest.fixture
async def ask(space, box):
    """Puts `pay` under these rules, calls it, and returns the approval's name."""
    await space.approvers("alice", "bob", "carol", "dave")

    async def asking(*rules, **spec):
        await space.put(*([policy("p", *rules)] if rules else []), tool("pay", **spec))
        return (await answers(box, "pay", "pending", {"amount": 5}, CAROL)).approval

    return asking


async def patch(space, name, user, groups="", *, key=None, verdict="Approve", named=None, **fields):
    """Decides with kubectl as a user in these groups, and returns the refusal, if any."""
    decision = {"verdict": verdict, **fields} | ({} if named is None else {"groups": named})
    body = json.dumps({"spec": {"decisions": {key or user: decision}}})
    who = f"--as={user}", *(f"--as-group={group}" for group in groups.split())
    return (await space.kubectl("patch", "tca", name, *who, "--type=merge", "-p", body, check=False)).stderr


async def lacks(space, name):
    return review.summary(await review.find(space.cluster, name))["lacks"]


async def test_only_members_approve_and_their_patch_is_the_short_one(space, box, ask):
    name = await ask(approval={"groups": ["finance", "board"], "count": 2})
    assert "only members of board or finance" in await patch(space, name, "dave", "sales")
    assert "only groups that you are in" in await patch(space, name, "dave", "sales", named=["finance"])
    assert "only members of" in await patch(space, name, "dave", "sales", named=[])
    assert "your own call" in await patch(space, name, "carol", "finance")
    changed = await space.kubectl("patch", "tca", name, "--type=merge", "-p", '{"spec":{"quorums":null}}', check=False)
    assert "cannot be changed" in changed.stderr
    assert not await patch(space, name, "alice", "finance")
    assert await lacks(space, name) == [{"groups": ["board", "finance"], "count": 1}]
    assert "2 from board or finance; 1 so far" in (await box.resume(name, CAROL)).text
    assert not await patch(space, name, "bob", "board")
    assert (await box.resume(name, CAROL)).status == "ok"


async def test_a_servers_template_gives_its_tools_the_groups(space, box, upstream):
    async def document(_):
        operation = {"operationId": "ping", "summary": "Ping.", "responses": {}}
        return web.json_response({"openapi": "3.0.0", "paths": {"/ping": {"get": operation}}})

    upstream.answer, api = document, {"url": f"{upstream.url}/openapi.json", "baseUrl": upstream.url}
    await space.put(SERVER.new({"name": "api"}, spec={"openapi": api, "template": {"approval": {"groups": ["ops"]}}}))
    (called,) = await until(lambda: names(box))
    assert await lacks(space, (await box.call(called)).approval) == [{"groups": ["ops"], "count": 1}]


async def test_each_rules_group_must_be_satisfied(space, box, ask):
    name = await ask(asks(groups=["finance"]), asks(groups=["legal"]), asks(by="Caller"))
    refusal = await patch(space, name, "alice", "finance staff")
    await space.kubectl(*shlex.split(refusal.partition("Type: kubectl ")[2]), "--as=alice", "--as-group=finance")
    assert not await patch(space, name, "bob", "finance", named=["finance"])
    assert (await box.confirm(name, CAROL, approve=True)).status == "pending"
    assert (await review.find(space.cluster, name))["status"]["message"] == "Waiting for 1 from legal"
    assert not await patch(space, name, "dave", "legal", named=["legal"])
    assert (await box.resume(name, CAROL)).status == "ok"

    name = (await box.call("pay", {}, CAROL)).approval
    assert not await patch(space, name, "alice", "finance legal")
    assert (await box.resume(name, CAROL)).status == "ok"

    name = (await box.call("pay", {}, CAROL)).approval
    assert not await patch(space, name, "dave", verdict="Deny")
    assert (await box.resume(name, CAROL)).reason == "approval_denied"


async def test_an_outsider_counts_only_toward_a_rule_that_names_no_group(space, box, ask):
    name = await ask(asks(groups=["finance"]), asks(count=2))
    assert await lacks(space, name) == [{"groups": ["finance"], "count": 1}, {"groups": [], "count": 1}]
    assert '"groups":[]' in await patch(space, name, "bob")
    assert not await patch(space, name, "bob", named=[]) and not await patch(space, name, "dave", named=[])
    assert (await box.resume(name, CAROL)).status == "pending"
    assert not await patch(space, name, "alice", "finance")
    assert (await box.resume(name, CAROL)).status == "ok"


async def test_a_policy_that_gains_a_group_voids_the_approval_and_a_higher_count_does_not(space, box, ask):
    async def needs(**approval):
        before = box.catalogue.snapshot.policies
        await space.put(policy("p", asks(**approval)))
        await until(lambda: box.catalogue.snapshot.policies is not before)

    name = await ask(approval={})
    assert not await patch(space, name, "dave")
    await needs(groups=["finance"])
    result = await box.resume(name, CAROL)
    assert result.reason == "approval_cancelled" and "1 from finance" in result.text and "afresh" in result.text
    assert await space.phase(name) == "Cancelled" and box.ran == []

    name = (await box.call("pay", {"amount": 5}, CAROL)).approval
    assert not await patch(space, name, "alice", "finance")
    await needs(groups=["finance"], count=2)
    assert (await box.resume(name, CAROL)).status == "pending"
    assert await lacks(space, name) == [{"groups": ["finance"], "count": 1}]
    assert not await patch(space, name, "bob", "finance")
    assert (await box.resume(name, CAROL)).status == "ok"


async def test_an_edit_cannot_get_round_a_group(space, box, ask):
    name = await ask(asks(groups=["finance"]), asks("args.amount > 100", groups=["board"]))
    assert not await patch(space, name, "alice", "finance", arguments={"amount": 500})
    result = await box.resume(name, CAROL)
    assert result.status == "denied" and "1 from board" in result.text and box.ran == []


async def test_an_admission_policy_that_checks_no_groups_is_not_trusted_with_them(space, box, ask):
    name, guard = await ask(approval={"groups": ["finance"]}), ("validatingadmissionpolicy", "toolcrib-approvals")
    checks = json.loads((await space.kubectl("get", *guard, "-o", "json")).stdout)["spec"]["validations"]

    async def install(validations):
        await space.kubectl("patch", *guard, "--type=merge", "-p", json.dumps({"spec": {"validations": validations}}))

    async def let_in():
        return not await patch(space, name, "dave")

    await install([check for check in checks if "quorums" not in check["expression"]])
    try:
        await until(let_in)
        assert (await box.resume(name, CAROL)).reason == "admission_policy_missing" and box.ran == []
    finally:
        await install(checks)
        await answers(box, "pay", "pending", {"amount": 6}, CAROL)


async def test_the_commands_name_the_persons_groups_and_show_the_facts(space, box, ask, tmp_path):
    facts = {"order": "{'total': args.amount * 8}", "long": json.dumps("x" * 5000)}
    variables = [{"name": name, "expression": expression, "show": True} for name, expression in facts.items()]
    await space.put(policy("facts", asks(), variables=variables))
    member, group = await person(space, tmp_path, "member"), f"system:serviceaccounts:{space.name}"
    name = await ask(asks(groups=[group]), asks(groups=["legal"]))
    shown = await run(sys.executable, "-m", "toolcrib", "approve", name, "--yes", *member.options)
    assert 'Fact:      order = {"total":40}' in shown.stdout and "Waiting for 1 from legal" in shown.stdout
    spec = (await space.cluster.get(APPROVAL, name))["spec"]
    assert spec["decisions"] == {member.name: {"verdict": "Approve", "groups": [group]}}
    assert 4000 < len(json.loads(spec["facts"]["long"])) <= 4096
    with pytest.raises(ToolcribError, match="only members of"):
        await review.decide(space.cluster, name, None, "Approve")


async def test_an_agent_that_knows_no_groups_refuses_the_tools_that_have_them(space, tmp_path):
    archive = tmp_path / "release.tar"
    if (await run("git", "-C", ROOT, "archive", "-o", archive, "d32616a", "runtime", check=False)).returncode:
        pytest.skip("this clone lacks the commit d32616a")
    await run("tar", "-C", tmp_path, "-xf", archive)
    ruled = policy("p", asks(groups=["finance"]), tools={"names": ["ruled"]})
    await space.put(ruled, tool("ruled"), tool("own", approval={"groups": ["finance"]}), tool("plain", approval={}))
    program = """
import asyncio, sys, toolcrib
async def main():
    async with toolcrib.Toolbox.connect(sys.argv[1], "bot", sys.argv[2]) as box:
        box.register(lambda: "ran", "echo")
        print(*[(await box.call(name)).status for name in ("ruled", "own", "plain")])
asyncio.run(main())
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "runtime")}
    done = await run(sys.executable, "-c", program, space.name, space.agent_kubeconfig, env=environment)
    assert done.stdout.split() == ["unavailable", "unavailable", "pending"]


async def test_groups_do_not_go_with_the_callers_own_confirmation(space):
    approval = {"by": "Caller", "groups": ["finance"]}
    assert "groups are for approvers" in (await space.apply(tool("t", approval=approval), check=False)).stderr
    with pytest.raises(SpecError, match="groups are for approvers"):
        ApprovalSettings.read(approval)


async def test_a_rollback_keeps_the_groups_that_both_specs_allow(space):
    await space.put(tool("pay", approval={"groups": ["finance", "board"]}))
    await space.put(tool("pay", description="New.", approval={"groups": ["finance", "legal"], "count": 2}))
    await space.toolcrib("rollback", "pay")
    assert (await space.cluster.get(TOOL, "pay"))["spec"]["approval"] == {"groups": ["finance"], "count": 2}
    assert as_one([ApprovalSettings(count=3), ApprovalSettings(groups=["a"])]).wire() == {"count": 3, "groups": ["a"]}
    with pytest.raises(ToolcribError, match="1 from a and 1 from b"):
        as_one([ApprovalSettings(groups=["a"]), ApprovalSettings(groups=["b"])])


GROUPS = st.lists(st.sampled_from("abc"), max_size=3, unique=True)


@given(st.lists(st.tuples(GROUPS, st.integers(1, 3)), min_size=1, max_size=4), st.lists(GROUPS, max_size=5))
def test_a_call_lacks_nothing_just_when_each_rule_has_its_people(rules, members):
    quorums = quorums_of(ApprovalSettings(groups=groups or None, count=count) for groups, count in rules)
    decisions = {f"u{n}": {"verdict": "Approve", "groups": groups} for n, groups in enumerate(members)}
    spec = {"requester": "bot", "caller": {}, "arguments": "{}", "count": max(count for _, count in rules)}
    approval = {"spec": spec | {"quorums": [each.wire() for each in quorums], "decisions": decisions}}
    met = (sum(not groups or bool({*groups} & {*own}) for own in members) >= count for groups, count in rules)
    assert (not tally.leading(approval)[1]) == all(met)


@pytest.fixture
async def console(space, tmp_path):
    """An account that may vouch, and may ask what RBAC allows others."""
    rule = {"apiGroups": ["toolcrib.dev"], "resources": ["toolcallapprovals"], "verbs": ["get", "patch", "vouch"]}
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "voucher"}}
    await space.apply(role | {"rules": [rule]})
    account = await person(space, tmp_path, "console", "voucher", "Role")
    await space.kubectl("apply", "-f", "-", stdin=yamltext.dump([binding("system:auth-delegator", account.name, None)]))
    return account


async def test_a_console_decides_for_a_person_whom_rbac_and_the_groups_allow(space, box, ask, console):
    await space.kubectl("create", "rolebinding", "staff", "--clusterrole=toolcrib-approver", "--group=staff")
    name, erin = await ask(approval={"groups": ["finance"], "count": 2}), Person("erin", ("staff", "finance"))
    async with Cluster(console.kubeconfig, namespace="elsewhere") as cluster:

        async def decide(who, verdict="Approve"):
            return await review.decide(cluster, name, None, verdict, "Fine", person=who, namespace=space.name)

        async def may(who):
            return (await review.eligibility(cluster, await review.find(cluster, name, namespace=space.name), who))[:3]

        for who, expected in {
            Person("frank", ("finance",)): (False, False, "no_right"),
            Person("frank", ("finance", "system:masters")): (False, False, "no_right"),
            Person("system:admin", erin.groups): (False, False, "no_right"),
            Person("frank", ("staff",)): (False, True, "not_in_group"),
            Person("carol", erin.groups): (False, True, "own_call"),
        }.items():
            assert await may(who) == expected
            with pytest.raises(ToolcribError):
                await decide(who)
        assert await may(erin) == (True, True, None) and await may(None) == (False, False, "no_right")
        (decision,) = review.details(await decide(erin))["decisions"]
        assert (decision["user"], decision["groups"], decision["vouchedBy"]) == ("erin", ["finance"], console.name)
        assert await may(erin) == (False, False, "decided")
        await decide(Person("alice", ("finance",)))
        assert (await box.resume(name, CAROL)).status == "ok"
        assert await may(Person("bob", ("finance",))) == (False, False, "ended")


async def test_the_api_server_holds_an_account_that_vouches_to_the_rules(space, box, ask, console):
    name, me = await ask(approval={"groups": ["finance"]}), console.name
    own = (await box.call("pay", {}, Caller(user=me))).approval
    await space.bind("voucher", AGENT, "Role")

    async def vouch(user, account=me, approval=name, **fields):
        return await patch(space, approval, account, key=user, **{"named": ["finance"], "vouchedBy": account} | fields)

    assert 'lacks the RBAC verb "vouch"' in await vouch("erin", "alice")
    assert "can ask for approvals cannot vouch" in await vouch("erin", AGENT)
    assert "can ask for approvals cannot vouch" in await vouch("erin", "root", groups="system:masters")
    assert "your own call" in await vouch("carol") and "your own call" in await vouch("erin", approval=own)
    for refusal in await vouch("erin", vouchedBy="another"), await vouch(me), await vouch("system:admin"):
        assert "vouch for a person" in refusal
    assert "your own user name" in await vouch("erin", vouchedBy=None)
    assert "only members of" in await vouch("erin", named=["sales"])
    assert "only members of" in await vouch("erin", named=None, groups="finance")
    assert not await vouch("erin") and "decisions are final" in await vouch("erin", verdict="Deny")
    assert (await box.resume(name, CAROL)).status == "ok"


def test_a_stored_approval_with_groups_opens_whole():
    approval = json.loads((ROOT / "tests/formats/approval-with-groups.json").read_text())
    assert ToolCallApprovalSpec.read(approval["spec"]).wire() == approval["spec"]
    assert ToolCallApprovalStatus.read(approval["status"]).wire() == approval["status"]
    ballot, lacking = tally.leading(approval)
    assert (ballot.approvers, lacking) == (["alice", "erin"], [(("legal",), 1)])
