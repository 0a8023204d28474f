"""An approval does not outlive a stop, its Tool, or the object that it was granted on."""

import contextlib
import json

import pytest
import yaml

from tests.admin.people import person
from tests.approvals.relay import is_claim, relayed
from tests.harness import answers, names, policy, tool, toolcrib, until
from toolcrib import Caller, Toolbox
from toolcrib.resources import yamltext
from toolcrib.resources.kinds import APPROVAL, POLICY, TOOL

CAROL, DAVE = Caller(user="carol", groups=["sales"]), Caller(user="dave", groups=["legal"])
APPROVE = {"spec": {"decisions": {"admin": {"verdict": "Approve"}}}}


def stop(name="stop", *rules, **spec):
    return policy(name, *rules, **spec) | {"metadata": {"name": name, "labels": {"toolcrib.dev/stop": "true"}}}


async def granted(space, box, name="pay", caller=CAROL, **arguments):
    approval = (await answers(box, name, "pending", arguments, caller)).approval
    await space.cluster.patch(APPROVAL, approval, APPROVE)
    return approval


async def as_an_earlier_release_stored_it(space, name):
    """Creates a granted approval of the same call with only the fields that the first release wrote."""
    approval = await space.cluster.get(APPROVAL, name)
    fields = "tool", "name", "revision", "arguments", "caller", "requester", "by", "count", "why", "expiresAt"
    metadata = {"name": f"old-{name}", "labels": approval["metadata"]["labels"]}
    old = APPROVAL.new(metadata, spec={field: approval["spec"][field] for field in fields})
    await space.kubectl("create", "-f", "-", "--as", old["spec"]["requester"], stdin=json.dumps(old))
    await space.cluster.patch(APPROVAL, metadata["name"], APPROVE)
    return metadata["name"]


async def test_a_stop_that_no_operator_and_no_toolbox_saw_ends_the_approvals_that_it_selects(space, tmp_path):
    author = await person(space, tmp_path, "olga", "toolcrib-author")
    await space.put(*(tool(name, approval={}) for name in ("pay", "mail", "print")))
    async with space.connect() as box:
        pay, mail, spared = [await granted(space, box, name) for name in ("pay", "mail", "print")]
        by_group, other_group = [await granted(space, box, "print", caller, n=1) for caller in (CAROL, DAVE)]
    async with space.system.without("operator"):
        await toolcrib("disable", "pay", *author.options)
        assert await space.phase(pay) == "Cancelled"
        await toolcrib("enable", "pay", *author.options)
        sales = stop("sales", {"action": "Deny", "when": "has(args.n)"}, callers={"groups": ["sales"]})
        for each in (stop(tools={"names": ["mail"]}), sales, stop("trial", mode="DryRun")):
            await space.cluster.delete(POLICY, await space.cluster.create(POLICY, each))
        async with space.connect() as box:
            later = await granted(space, box, "mail", n=2)
        async with space.connect() as box:
            for name in (pay, mail, by_group):
                result = await box.resume(name, CAROL)
                assert result.reason == "approval_cancelled" and "emergency stop" in result.text and not box.ran
                assert await space.phase(name) == "Cancelled"
            for name, caller in ((spared, CAROL), (later, CAROL), (other_group, DAVE)):
                assert (await box.resume(name, caller)).status == "ok"


async def test_the_operator_cancels_what_a_stop_or_a_change_to_the_tool_ends(space):
    await space.put(*(tool(name, approval={}) for name in ("pay", "mail", "print", "scan")))
    async with space.connect() as box:
        *ended, spared = [await granted(space, box, name) for name in ("pay", "mail", "print", "scan")]
    await space.cluster.delete(
        POLICY, await space.cluster.create(POLICY, stop(tools={"names": ["pay"]})), as_read=False
    )
    await space.edit("mail", enabled=False)
    await space.edit("mail", enabled=True)
    await space.cluster.delete(TOOL, await space.cluster.get(TOOL, "print"), as_read=False)
    await space.cluster.create(TOOL, tool("print", approval={}))
    for name in ended:
        await space.reaches(name, "Cancelled")
    async with space.connect() as box:
        later = [await granted(space, box, name) for name in ("pay", "mail", "print")]
    for name in (spared, *later):
        await space.reaches(name, "Approved")


@pytest.mark.parametrize("seen_by", ["operator", "toolbox"])
async def test_a_stop_that_names_an_alias_ends_the_tools_approvals(space, seen_by):
    await space.put(tool("pay", name="bank.pay", approval={}))
    async with contextlib.AsyncExitStack() as stack:
        async with space.connect() as box:
            name, (alias,) = await granted(space, box, "bank.pay"), box.tools(CAROL, "anthropic")
        if seen_by == "toolbox":
            await stack.enter_async_context(space.system.without("operator"))
            await (await stack.enter_async_context(space.connect())).approvals.follow()
        assert alias["name"] != "bank.pay"
        await space.cluster.create(POLICY, stop(tools={"names": [alias["name"]]}))
        await space.reaches(name, "Cancelled")


async def test_a_toolbox_cancels_what_a_stop_ends_and_knows_a_tool_from_its_successor(space, box):
    await space.put(tool("pay", approval={}), tool("mail", approval={}))
    pay, mail = await granted(space, box), await granted(space, box, "mail")
    async with space.system.without("operator"):
        made = await space.cluster.create(POLICY, stop(tools={"names": ["pay"]}))
        await space.reaches(pay, "Cancelled")
        assert (await box.resume(pay, CAROL)).reason == "policy"
        await space.cluster.delete(POLICY, made, as_read=False)
        await until(lambda: "pay" in names(box))
        assert (await box.resume(pay, CAROL)).reason == "approval_cancelled"
        spec = (approval := await space.cluster.get(APPROVAL, mail))["spec"] | {"toolUid": "of-its-predecessor"}
        del spec["decisions"], spec["askedAt"]
        copy = APPROVAL.new({"name": "earlier", "labels": approval["metadata"]["labels"]}, spec=spec)
        await space.kubectl("create", "-f", "-", "--as", spec["requester"], stdin=json.dumps(copy))
        await space.cluster.patch(APPROVAL, "earlier", APPROVE)
        assert "Tool was deleted" in (await box.resume("earlier", CAROL)).text and not box.ran
        assert (await box.resume(mail, CAROL)).status == "ok"


@pytest.mark.parametrize("meanwhile", [[], [tool("pay", enabled=False)], [tool("pay"), stop()]])
async def test_in_files_too_a_removal_or_a_stop_that_is_undone_ends_an_approval(tmp_path, meanwhile):
    def write(*resources):
        (tmp_path / "new").write_text(yamltext.dump([tool("other"), *resources]))
        (tmp_path / "new").rename(tmp_path / "tools.yaml")

    write(pay := tool("pay", approval={"by": "Caller"}))
    async with Toolbox.from_files(tmp_path / "tools.yaml") as box:
        box.register(lambda: None, "echo")
        name = (await box.call("pay")).approval
        write(*meanwhile)
        await until(lambda: "pay" not in names(box))
        write(pay)
        await until(lambda: "pay" in names(box))
        assert (await box.confirm(name, approve=True)).reason == "approval_cancelled"
        assert (await box.confirm((await box.call("pay")).approval, approve=True)).status == "ok"


@contextlib.asynccontextmanager
async def without_admission(space, probe):
    """A restore brings approvals back before it brings back the admission policy."""

    async def exempt(*namespaces):
        expressions = [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["none", *namespaces]}]
        change = json.dumps({"spec": {"matchResources": {"namespaceSelector": {"matchExpressions": expressions}}}})
        await space.kubectl(
            "patch", "validatingadmissionpolicybinding/toolcrib-approvals", "--type=merge", "-p", change
        )

        async def in_force():
            done = await space.kubectl("create", "--dry-run=server", "-f", "-", stdin=json.dumps(probe), check=False)
            return ("toolcrib-approvals" in done.stderr) != bool(namespaces)

        await until(in_force)

    await exempt(space.name)
    try:
        yield
    finally:
        await exempt()


async def test_a_restored_approval_never_runs_and_its_outcome_is_unknown(space, box):
    await space.put(tool("pay", approval={}), tool("mail", approval={"by": "Caller"}))
    used, with_status = await granted(space, box), await granted(space, box, n=1)
    old = await as_an_earlier_release_stored_it(space, used)
    confirmed, late, kept = [(await answers(box, "mail", "pending", {"n": n}, CAROL)).approval for n in range(3)]
    backup = {name: await space.cluster.get(APPROVAL, name) for name in (used, with_status, old, confirmed, late, kept)}
    for name in backup:
        assert (await box.confirm(name, CAROL, approve=True)).status == "ok"
        await space.cluster.delete(APPROVAL, backup[name], as_read=False)
    backup[late]["spec"]["askedAt"] = "2020-01-01T00:00:00Z"  # It is restored long after it was asked for.
    async with without_admission(space, APPROVAL.new({"name": "probe"}, spec=backup[used]["spec"])):
        for name, saved in backup.items():
            copy = APPROVAL.new({"name": name, "labels": saved["metadata"]["labels"]}, spec=saved["spec"])
            await space.cluster.create(APPROVAL, copy)
            if name in (with_status, kept):
                status = {key: value for key, value in saved["status"].items() if key in ("uid", "askedVersion")}
                await space.cluster.request("PATCH", f"{APPROVAL.path(space.name, name)}/status", {"status": status})
    async with space.connect() as after:
        for name, arguments in (("pay", {}), ("mail", {"n": 1})):
            assert (await after.call(name, arguments, CAROL)).reason == "outcome_unknown"
        for name in backup:
            assert (await after.confirm(name, CAROL, approve=True)).reason == "outcome_unknown", name
            assert await space.phase(name) == "Unknown"
        assert not after.ran


@pytest.mark.parametrize("lifted", [False, True])
async def test_a_stop_made_while_the_claim_is_on_its_way_keeps_the_call_from_starting(
    space, upstream, tmp_path, lifted
):
    async def stop_meanwhile(request, body):
        if is_claim(request, body):
            made = await space.cluster.create(POLICY, stop())
            await until(lambda: not names(box))
            if lifted:
                await space.cluster.delete(POLICY, made, as_read=False)
                await until(lambda: names(box))

    await space.put(tool("pay", approval={}))
    async with relayed(space, upstream, tmp_path, stop_meanwhile) as box:
        name = await granted(space, box)
        assert (await box.resume(name, CAROL)).status == "denied" and not box.ran
    assert await space.phase(name) == "Cancelled"


async def test_a_rollback_keeps_the_most_approvers_and_the_least_time(space):
    await space.put(tool("pay", approval={"count": 2, "expiresAfter": "24h"}))
    await space.put(tool("pay", description="New.", approval={"count": 1, "expiresAfter": "1m"}))
    manifest = yaml.safe_load((await space.toolcrib("rollback", "pay", "--print")).stdout)
    assert manifest["spec"]["approval"] == {"count": 2, "expiresAfter": "1m"}
