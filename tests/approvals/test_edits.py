import json

import pytest

from tests.harness import answers, policy, tool
from toolcrib import Caller
from toolcrib.resources.kinds import APPROVAL

CAROL = Caller(user="carol")
PAY = {
    "type": "object",
    "properties": {"amount": {"type": "integer"}, "pin": {"type": "string", "minLength": 4}},
    "additionalProperties": False,
}
SECRET = {"amount": 500, "pin": "pin-8231"}


@pytest.fixture
async def ask(space, box):
    await space.approvers("alice", "bob", "dave")

    async def asking(*rules, arguments=None, **spec):
        rules = rules or [{"action": "RequireApproval"}]
        await space.put(policy("p", *rules), tool("pay", parameters=PAY, **spec))
        return (await answers(box, "pay", "pending", arguments or {"amount": 500}, CAROL)).approval

    return asking


def over(amount, count):
    return {"action": "RequireApproval", "when": f"args.amount > {amount}", "approval": {"count": count}}


async def test_an_edit_is_normalised_and_runs_in_place_of_the_call_and_the_model_is_told(space, box, ask):
    name = await ask()
    await space.decide(name, "alice", arguments={"amount": "7234567890123456789012"})
    result = await box.resume(name, CAROL)
    assert box.ran == [{"amount": 7234567890123456789012}] and "An approver changed the arguments" in result.text


async def test_only_approvals_of_the_same_arguments_count_together(space, box, ask):
    name = await ask(over(100, 2))
    await space.decide(name, "alice", arguments={"amount": 50})  # This needs no approval, but the call needed two.
    await space.decide(name, "bob")
    assert (await box.resume(name, CAROL)).status == "pending"
    await space.decide(name, "dave", arguments='{ "amount" : 50 }')
    assert (await box.resume(name, CAROL)).value == {"amount": 50}


async def test_an_edit_meets_the_policy_for_its_own_arguments(space, box, ask):
    name = await ask(over(100, 1), over(1000, 2), {"action": "Deny", "when": "args.amount > 9000"})
    await space.decide(name, "alice", arguments={"amount": 2000})
    assert "1 of 2" in (await box.resume(name, CAROL)).text
    await space.decide(name, "bob")
    assert (await box.resume(name, CAROL)).value == {"amount": 500}
    for edit, reason in (({"amount": 9001}, "policy"), ({"amount": "lots"}, "invalid_edit"), ("{", "invalid_edit")):
        name = (await box.call("pay", {"amount": 500}, CAROL)).approval
        await space.decide(name, "alice", arguments=edit)
        assert (await box.resume(name, CAROL)).reason == reason and await space.phase(name) == "Cancelled"
    assert len(box.ran) == 1


async def test_approved_for_one_thing_and_resumed_with_another_never_runs_the_other(space, box, ask):
    name = await ask()
    await space.decide(name, "alice")
    assert (await box.resume(name, CAROL, arguments={"amount": 501})).reason == "arguments_differ"
    assert (await box.resume(name, CAROL, arguments='{"amount": "500"}')).status == "ok"
    assert box.ran == [{"amount": 500}]


async def test_sensitive_arguments_are_masked_bound_and_sent_again_to_any_replica(space, box, ask):
    name = await ask(arguments=SECRET, sensitive=["pin"])
    assert json.loads((await space.cluster.get(APPROVAL, name))["spec"]["arguments"]) == {"amount": 500, "pin": "***"}
    await space.decide(name, "alice", arguments={"amount": 5})
    async with space.connect() as other:
        assert (await other.call("pay", SECRET | {"pin": "0000"}, CAROL)).approval != name
        for wrong in (None, {"pin": "0000"}, {"pin": "***!"}, SECRET | {"amount": 1}):
            assert (await other.resume(name, CAROL, arguments=wrong)).reason == "arguments_differ"
        await other.resume(name, CAROL, arguments=SECRET)
        assert other.ran == [{"amount": 5, "pin": "pin-8231"}]


@pytest.mark.parametrize("arguments", [SECRET, {"amount": 500}])
async def test_a_sensitive_argument_cannot_be_edited_or_added(space, box, ask, arguments):
    name = await ask(arguments=arguments, sensitive=["pin"])
    refused = await space.decide(name, "alice", arguments={"pin": "0000"}, check=False)
    assert "sensitive arguments cannot be edited" in refused.stderr
    await space.decide(name, "alice", arguments='{"pin": "0000"}' if "pin" in arguments else {"pin": "***"})
    assert (await box.resume(name, CAROL, arguments=arguments)).reason == "invalid_edit" and not box.ran


async def test_a_misspelt_sensitive_name_is_refused_and_the_operator_can_make_no_other_secret(space):
    await space.put(tool("pay", parameters=PAY, sensitive=["pn"]))
    assert '"pn" is not among the parameters' in await space.reason("pay", "InvalidSpec")
    operator = f"--kubeconfig={space.system.folder / 'operator.kubeconfig'}"
    assert "its own" in (await space.kubectl(operator, "create", "secret", "generic", "x", check=False)).stderr
