import json

import yaml

from tests.harness import answers, inline, names, policy, samples, tool, toolcrib, until
from toolcrib.core.names import alias
from toolcrib.resources.base import STOP_LABEL
from toolcrib.resources.kinds import POLICY

PAGED = {"type": "object", "properties": {"page_size": {"type": "integer"}}}


async def test_status_counts_tools_and_flags_an_argument_that_none_has(space):
    rule = {"action": "Deny", "when": "args.pagesize > 100"}
    await space.put(tool("db-a", parameters=PAGED), tool("other"), policy("p", rule, tools={"names": ["db_*"]}))
    message = await space.reason("p", "UnknownArgument", POLICY)
    assert "args.pagesize" in message and "page_size" in message
    await space.put(tool("db-b", parameters={"type": "object", "properties": {"pagesize": {}}}))
    await space.reason("p", "Published", POLICY)
    assert (await space.cluster.get(POLICY, "p"))["status"]["selectedTools"] == 2


async def test_a_rule_that_does_not_compile_stalls_its_policy_and_denies(space, box):
    await space.put(policy("p", {"action": "Deny", "when": "args.x >"}), tool("t"))
    assert "spec.rules[0].when" in await space.reason("p", "InvalidSpec", POLICY)
    await answers(box, "t", "rule_error")


async def test_the_stop_works_with_the_operator_down_and_outlasts_a_sync(space, box):
    tools = tool("pay-out", group="money"), tool("refund", group="money"), tool("look")
    await space.put(*tools)
    await until(lambda: len(names(box)) == 3)
    async with space.system.without("operator"):
        await space.toolcrib("disable", "pay_out", "--reason", "it pays twice")
        assert "it pays twice" in (await answers(box, "pay_out", "denied")).text
        await space.toolcrib("disable", "--group", "money")
        await until(lambda: names(box) == ["look"])
    notes = (await space.cluster.get(POLICY, "stop-pay-out"))["metadata"]["annotations"]
    assert notes["toolcrib.dev/stop-by"] == "admin" and notes["toolcrib.dev/stop-reason"] == "it pays twice"
    await space.kubectl("delete", "tool", "pay-out")
    await space.put(*tools)
    assert "stop-pay-out still stands" in (await space.toolcrib("enable", "--group", "money")).stdout
    await until(lambda: names(box) == ["look", "refund"])
    await answers(box, "pay_out", "policy")
    await space.toolcrib("enable", "pay-out")
    await answers(box, "pay_out", "ok")
    await space.toolcrib("disable", "--all")
    await until(lambda: not names(box))
    slip = await space.toolcrib("disable", "--group", "mony", check=False)
    assert slip.returncode == 1 and "The groups: money" in slip.stderr


async def test_list_call_and_explain_see_tools_as_the_given_caller(space):
    source = "def execute(sql: str, page_size: int = 20): return sql + '\\x1b[2J'"
    (rules,) = map(yaml.safe_load, samples("docs/reference/toolpolicy.md", "yaml"))
    await space.put(rules, inline("database-query", source, requiredPermissions=["db_read"]))
    assert json.loads((await space.toolcrib("list", "-o", "json")).stdout) == []
    who = "--agent", "support-bot", "--user", "u", "--user-group", "support"
    assert "depends on the call" in (await space.toolcrib("list", *who)).stdout
    called = await space.toolcrib("call", "database_query", '{"sql": "SELECT 1"}', *who)
    assert called.stdout == "ok: SELECT 1\\u001b[2J\n"
    told = await space.toolcrib("explain", "database_query", '{"sql": "DROP TABLE t"}', *who)
    assert told.stdout.startswith("denied") and "Decided by database-rules/rules[0]" in told.stdout
    told = await space.toolcrib("explain", "database_query", '{"sql": "SELECT 1", "page_size": "101"}', *who, "-ojson")
    assert (
        json.loads(told.stdout)["decision"] == "pending"
        and "No resources" in (await space.kubectl("get", "tca")).stderr
    )


async def test_call_works_on_files_and_fails_unless_the_result_is_ok():
    done = await toolcrib("call", "calculator", "{", "-f", "examples/quickstart", check=False)
    assert done.returncode == 1 and done.stdout.startswith("invalid")


async def test_enable_names_a_stop_that_selects_the_tool_by_an_alias(space):
    stop = policy("by-hand", tools={"names": [alias("mail.send")]})
    stop["metadata"]["labels"] = {STOP_LABEL: "true"}
    await space.put(tool("mail", name="mail.send"), stop)
    assert "by-hand still stands" in (await space.toolcrib("enable", "mail")).stdout
