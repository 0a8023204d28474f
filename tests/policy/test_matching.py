"""A restriction matches under any name of a tool's, and one that matches nothing says so."""

import pytest

from tests.harness import answers, names, policy, tool, toolcrib, until
from toolcrib import Caller
from toolcrib.resources import yamltext
from toolcrib.resources.kinds import EVENT, POLICY, SERVER

GRANT = {"action": "Grant", "permissions": ["use"]}
ASK = {"action": "RequireApproval", "when": "args.amount > 100"}
GITHUB = SERVER.new({"name": "gh"}, spec={"mcp": {"url": "http://127.0.0.1:1"}, "template": {"group": "github"}})


@pytest.fixture
def lint(tmp_path):
    async def run(*resources):
        (tmp_path / "all.yaml").write_text(yamltext.dump(resources))
        return await toolcrib("lint", "--strict", tmp_path / "all.yaml", check=False)

    return run


async def test_a_restriction_matches_the_resources_name_the_providers_and_the_upstreams(offline):
    mail, remote = tool("mail", name="mail.send"), tool("remote", name="gh_drop", mcp={"server": "gh", "tool": "drop"})
    alias = (await offline(mail)).tools()[0]["function"]["name"]
    deny = policy("p", tools={"names": ["delete-user", alias, "drop"]})
    box = await offline(GITHUB, deny, tool("delete-user"), mail, remote, tool("other"))
    assert names(box) == ["other"]
    assert {(await box.call(name)).reason for name in ("delete_user", "mail.send", "gh_drop")} == {"policy"}


async def test_a_grant_opens_only_the_name_that_models_call(offline):
    limit = {"action": "RateLimit", "rateLimit": {"calls": 9, "per": "1m"}}
    tools = tool("a", name="b", requiredPermissions=["use"]), tool("c", requiredPermissions=["use"])
    box = await offline(policy("p", GRANT, limit, tools={"names": ["a", "c"]}), *tools)
    assert [(await box.call(name)).reason for name in "bc"] == ["permission", "ok"]


async def test_a_stop_for_one_tool_leaves_a_namesake_alone(space, box):
    await space.put(tool("first", name="search"), tool("search", name="find"))
    await space.toolcrib("disable", "first")
    await until(lambda: names(box) == ["find"])


async def test_a_grant_for_an_edited_spec_does_not_open_the_revision_that_still_serves(space, box):
    ann = Caller(user="ann")
    await space.put(
        policy("g", GRANT, tools={"groups": ["open"]}), tool("t", group="shut", requiredPermissions=["use"])
    )
    await space.put(tool("t", group="open", requiredPermissions=["use"], parameters={"type": "nonsense"}))
    await space.put(tool("witness", group="open", requiredPermissions=["use"]))
    await answers(box, "witness", "ok", caller=ann)
    assert (await box.call("t", {}, ann)).reason == "permission"


async def test_a_required_policy_must_select_the_tool_and_be_enforced(space, box, lint):
    rules, refund = policy("p", ASK, tools={"names": ["refund"]}), tool("pay", name="refund", requiredPolicies=["p"])
    await space.put(rules, refund)
    await answers(box, "refund", "pending", {"amount": 5000})
    await space.put(renamed := tool("pay", name="pay_back", requiredPolicies=["p"]))
    await answers(box, "pay_back", "policy_missing", {"amount": 5000})
    assert "does not select this tool" in await space.reason("pay", "PolicyMissing")
    assert "does not select this tool" in (await lint(rules, renamed, tool("refund"))).stdout
    await space.put(trial := policy("p", ASK, mode="DryRun"))
    await space.reason("p", "Loaded", POLICY, of="Propagated")
    assert "DryRun" in (await box.call("pay_back", {"amount": 5000})).text
    assert "DryRun" in (await lint(trial, renamed)).stdout
    assert not box.ran


async def test_what_matches_nothing_is_said_in_status_an_event_and_lint(space, lint):
    resources = tool("refund"), policy("p", tools={"names": ["refund", "refnud"]}), policy("q", tools={"groups": ["x"]})
    await space.put(*resources)

    async def warned():
        events = await space.all(EVENT, fieldSelector="type=Warning,involvedObject.name=p")
        return any('"refnud" selects no Tool' in event["message"] for event in events)

    await until(warned)
    assert "selects no Tool" in await space.reason("q", "NoMatch", POLICY)
    found = await lint(*resources)
    assert found.returncode == 1 and 'names[1]: "refnud" selects no Tool' in found.stdout
    await space.put(tool("refnud"))
    await space.reason("p", "Published", POLICY)


async def test_lint_knows_which_policies_a_servers_tools_will_fall_under(lint):
    fitting = policy("p", ASK, tools={"groups": ["github"]}), policy("q", tools={"names": ["gh_delete_*"]})
    assert (await lint(GITHUB, *fitting)).returncode == 0
    stray = await lint(GITHUB, policy("p", tools={"groups": ["gitlab"]}), policy("q", tools={"names": ["gl_*"]}))
    assert stray.returncode == 1 and stray.stdout.count("selects no Tool") == 2
