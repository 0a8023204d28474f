import asyncio
import json

import pytest

from tests.harness import answers, names, policy, tool, until
from toolcrib import Caller
from toolcrib.admin.local.home import AGENT
from toolcrib.approvals.service import MAX_PENDING
from toolcrib.resources.kinds import APPROVAL

CAROL = Caller(user="carol", session="chat-1")


@pytest.fixture
async def ask(space, box):
    """Makes `pay` need this approval, calls it, and returns the pending approval's name."""
    await space.approvers("alice", "bob", "carol")

    async def asking(**approval):
        await space.put(tool("pay", approval=approval))
        return (await answers(box, "pay", "pending", {"to": "a"}, CAROL)).approval

    return asking


async def test_a_patch_wakes_the_waiting_call_which_runs_once(space, box, ask):
    name = await ask()
    waiting = asyncio.create_task(box.resume(name, CAROL, wait=30))
    await space.decide(name, "alice")
    assert (await waiting).value == {"to": "a"} and await space.phase(name) == "Succeeded"
    again = await box.resume(name, CAROL)
    assert again.reason == "already_ran" and "already ran" in again.text and len(box.ran) == 1


async def test_of_replicas_that_resume_at_once_one_runs_it(space, ask):
    name = await ask()
    await space.decide(name, "alice")
    async with space.connect() as one, space.connect() as two:
        results = await asyncio.gather(*(replica.resume(name, CAROL) for replica in (one, two) * 3))
        assert sorted(result.reason for result in results) == ["already_ran"] * 5 + ["ok"]
        assert len(one.ran + two.ran) == 1


async def test_the_same_call_from_several_replicas_shares_one_approval(space, box, ask):
    await ask()
    async with space.connect() as other:
        results = await asyncio.gather(*(each.call("pay", {"to": "b"}, CAROL) for each in (box, other, box)))
    assert {(result.status, result.approval) for result in results} == {("pending", results[0].approval)}
    assert len(await space.all(APPROVAL)) == 2


async def test_nothing_runs_until_it_is_resumed_and_sending_it_again_collects_it(space, box, ask):
    name = await ask()
    await space.decide(name, "alice")
    await space.reaches(name, "Approved")
    assert (await box.call("pay", {"to": "b"}, CAROL)).status == "pending" and box.ran == []
    assert (await box.call("pay", {"to": "a"}, CAROL)).status == "ok"
    assert (await box.call("pay", {"to": "a"}, CAROL)).approval != name and box.ran == [{"to": "a"}]


async def test_parallel_calls_with_mixed_decisions_get_one_result_each(space, box, ask):
    first, second = await ask(), (await box.call("pay", {"to": "b"}, CAROL)).approval
    waiting = asyncio.gather(box.resume(first, CAROL, wait=30), box.resume(second, CAROL, wait=30))
    await space.decide(first, "alice")
    await space.decide(second, "bob", "Deny", reason="Wrong account")
    approved, refused = await waiting
    assert (approved.status, refused.status) == ("ok", "denied") and "bob: Wrong account" in refused.text


async def test_a_denial_is_collected_once_and_then_the_call_may_be_asked_anew(space, box, ask):
    await space.decide(await ask(), "alice", "Deny")
    assert [(await box.call("pay", {"to": "a"}, CAROL)).status for _ in range(2)] == ["denied", "pending"]


async def test_a_quorum_needs_distinct_people_and_one_deny_ends_it(space, box, ask):
    name = await ask(count=2)
    await space.decide(name, "alice")
    await space.decide(name, "alice")
    assert "1 of 2" in (await box.resume(name, CAROL)).text
    await space.decide(name, "bob")
    await space.decide(name, "carol", "Deny")
    assert (await box.resume(name, CAROL)).reason == "approval_denied" and box.ran == []


async def test_decisions_count_against_the_policy_now_in_force(space, box, ask):
    name = await ask()
    await space.decide(name, "alice")
    await space.put(policy("two", {"action": "RequireApproval", "approval": {"count": 2}}))
    await until(lambda: box.catalogue.snapshot.policies.all)
    assert (await box.resume(name, CAROL)).status == "pending"
    await space.reaches(name, "Pending")
    waiting = asyncio.create_task(box.resume(name, CAROL, wait=30))
    await space.kubectl("delete", "toolpolicy", "two")
    assert (await waiting).status == "ok"


@pytest.mark.parametrize(
    ("edit", "reason"), [({"enabled": False}, "disabled"), ({"description": "New."}, "revision_changed")]
)
async def test_an_earlier_approval_does_not_survive_a_stop_or_a_new_revision(space, box, ask, edit, reason):
    name, before = await ask(), box.tools(format="mcp")
    await space.decide(name, "alice")
    await space.edit("pay", **edit)
    await until(lambda: box.tools(format="mcp") != before)
    assert (await box.resume(name, CAROL)).reason == reason and box.ran == []
    assert await space.phase(name) == "Cancelled"


async def test_expiry_ends_an_approval_that_was_granted_and_never_used(space, box, ask):
    name = await ask(expiresAfter="3s")
    await space.decide(name, "alice")
    await space.reaches(name, "Expired")
    assert (await box.resume(name, CAROL)).reason == "approval_expired" and box.ran == []


async def test_approvals_need_only_the_api_server(space, box, ask):
    await ask()
    async with space.system.without("operator"):
        name = (await box.call("pay", {"to": "b"}, CAROL)).approval
        await space.decide(name, "alice")
        assert (await box.resume(name, CAROL)).status == "ok"


async def test_only_the_caller_can_resume_confirm_or_cancel(space, box, ask):
    name = await ask(by="Caller")
    for other in (Caller(user="dave", session="chat-1"), Caller(user="carol", session="chat-2"), None):
        assert (await box.resume(name, other)).reason == "unknown_approval"
        assert (await box.confirm(name, other, approve=True)).reason == "unknown_approval"
        assert await box.cancel_pending(other) == []
    assert (await box.confirm(name, CAROL, approve=True)).status == "ok"


async def test_a_caller_can_decline_or_cancel_but_never_stands_in_for_an_approver(space, box, ask):
    name = await ask()
    assert (await box.confirm(name, CAROL, approve=True)).status == "pending"
    assert (await box.confirm(name, CAROL, approve=False)).reason == "approval_denied"
    name = (await box.call("pay", {"to": "a"}, CAROL)).approval
    async with space.connect() as replica:
        assert await replica.cancel_pending(CAROL) == [name]
    assert (await box.resume(name, CAROL)).reason == "approval_cancelled" and box.ran == []


async def test_a_looping_model_cannot_flood_the_cluster(space, box, ask):
    await ask()
    callers = (Caller(user="carol", session=str(number)) for number in range(MAX_PENDING + 20))
    results = await asyncio.gather(*(box.call("pay", {}, caller) for caller in callers))
    assert {result.reason for result in results} == {"approval", "too_many_pending"}
    assert len(await space.all(APPROVAL)) <= MAX_PENDING
    assert (await box.call("pay", {"text": "x" * 210_000})).reason == "arguments_too_large"


async def test_the_api_server_refuses_every_way_round_the_rules(space, box, ask):
    name = await ask(count=2)
    await space.approvers(AGENT)
    await space.kubectl("create", "role", "patcher", "--verb=get,patch", "--resource=tca")
    await space.bind("patcher", "mallory", "Role")
    await space.decide(name, "alice")

    async def patch(spec):
        return await space.kubectl("patch", "tca", name, "--type=merge", "-p", json.dumps({"spec": spec}), check=False)

    async def create(**changes):
        spec = (await space.cluster.get(APPROVAL, name))["spec"] | {"requester": "admin", "decisions": {}}
        return await space.apply(APPROVAL.new({"name": "forged"}, spec=spec | changes), check=False)

    refusals = [
        (await space.decide(name, "carol", check=False), "cannot approve your own call"),
        (await space.decide(name, AGENT, check=False), "cannot approve your own call"),
        (await space.decide(name, "alice", key="bob", check=False), '{"decisions":{"alice":{"verdict":"Approve"}}}'),
        (await space.decide(name, "mallory", check=False), 'lacks the RBAC verb "approve"'),
        (await space.decide(name, "alice", "Deny", check=False), "decisions are final"),
        (await patch({"decisions": None}), "decisions are final"),
        (await patch({"decisions": {"alice": None}}), "decisions are final"),
        (await patch({"arguments": "{}"}), "cannot be changed"),
        (await patch({"caller": {"user": None}}), "cannot be changed"),
        (await patch({"expiresAt": "2999-01-01T00:00:00Z"}), "cannot be changed"),
        (await create(decisions={"admin": {"verdict": "Approve"}}), "cannot be created with decisions"),
        (await create(requester=AGENT), "must be your own user name"),
    ]
    for done, cause in refusals:
        assert done.returncode and cause in done.stderr, done.stderr
    assert (await box.resume(name, CAROL)).status == "pending"


async def test_writing_status_gets_no_run_and_resets_nothing(space, box, ask):
    async def write(status):
        body = json.dumps({"status": status})
        return await space.kubectl(
            "patch", "tca", name, "--subresource=status", "--type=merge", "-p", body, check=False
        )

    name = await ask()
    await write({"phase": "Approved", "approvers": ["alice"], "required": 0})
    assert (await box.resume(name, CAROL)).status == "pending"
    await space.decide(name, "alice")
    assert (await box.resume(name, CAROL)).status == "ok"
    for status in ({"phase": "Approved"}, {"phase": "Running"}, {"phase": None}, None):
        assert "used once" in (await write(status)).stderr
    assert "too late" in (await space.decide(name, "bob", check=False)).stderr
    assert (await box.resume(name, CAROL)).reason == "already_ran" and len(box.ran) == 1


async def test_without_the_admission_policy_calls_that_need_approval_are_refused(space, box, ask):
    name = await ask()
    guard = "validatingadmissionpolicybinding", "toolcrib-approvals"
    selector = {
        "matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [space.name]}]
    }
    exempt = {"spec": {"matchResources": {"namespaceSelector": selector}}}
    await space.kubectl("patch", *guard, "--type=merge", "-p", json.dumps(exempt))

    async def forged():
        return (await space.decide(name, "carol", key="alice", check=False)).returncode == 0

    await until(forged)
    assert (await box.resume(name, CAROL)).reason == "admission_policy_missing"
    assert (await box.call("pay", {"to": "b"}, CAROL)).reason == "admission_policy_missing"
    assert box.ran == [] and names(box) == ["pay"]
