"""What the operator records, on a real cluster."""

import contextlib
import csv
import io
import json
import os
import signal

import pytest

from tests.admin.people import running
from tests.harness import answers, inline, policy, tool, toolcrib, until
from tests.toolbox.own_redis import own_redis
from toolcrib import Caller
from toolcrib.admin import stops
from toolcrib.admin.audit import Query, Trail
from toolcrib.clients.audit_streams import AuditStreams, Fact, Stream
from toolcrib.core import clock
from toolcrib.resources.kinds import APPROVAL, ROLE, SERVER

CAROL = Caller(user="carol")


@pytest.fixture(autouse=True)
def environment(system, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_REDIS_URL", system.local.redis_url)
    monkeypatch.setenv("TOOLCRIB_AUDIT_ARCHIVE", (system.folder / "audit").as_uri())


async def recorded(space, count, *events, keep=lambda _: True, **wanted):
    """Waits until there are at least `count`."""

    async def enough():
        async with Trail.open() as trail:
            found = [
                each.record async for each in trail.scan(Query([space.name], events, **wanted)) if keep(each.record)
            ]
        return len(found) >= count and found

    return await until(enough, 40)


def told(records, *fields):
    return [tuple(record.get(field) for field in fields) for record in records]


async def ask(box, name="pay", caller=CAROL, **arguments):
    return (await answers(box, name, "pending", arguments, caller)).approval


async def test_one_command_says_what_a_users_agents_did_and_who_decided(space, box):
    await space.approvers("alice", "bob")
    hidden = {"sensitive": ["pin"], "parameters": {"type": "object", "properties": {"pin": {}, "n": {}}}}
    await space.put(tool("pay", approval={}, **hidden), tool("brief", approval={"expiresAfter": "1s"}))
    edited, denied, unanswered = await ask(box, n=1, pin="PLANTED"), await ask(box, n=2), await ask(box, "brief")
    await ask(box, caller=Caller(user="dave"))
    await space.decide(edited, "alice", arguments='{"n": 10}')
    assert (await box.resume(edited, CAROL, arguments={"pin": "PLANTED"})).status == "ok"
    await space.decide(denied, "bob", "Deny", reason="=too much", arguments='{"pin": "PLANTED"}')
    await recorded(space, 3, "approval")

    done = await space.toolcrib("audit", "-A", "--user=carol", "--since=90d", "-o", "csv")
    rows = [row for row in csv.DictReader(io.StringIO(done.stdout)) if row["namespace"] == space.name]
    fields = "event", "status", "approvers", "edit"
    assert {
        name: set(told([row for row in rows if row["approval"] == name], *fields))
        for name in (edited, denied, unanswered)
    } == {
        edited: {
            ("call", "pending", "", ""),
            ("decision", "Approve", "alice", '{"n":10}'),
            ("call", "ok", "alice", ""),
            ("approval", "Succeeded", "alice", ""),
        },
        denied: {
            ("call", "pending", "", ""),
            ("decision", "Deny", "bob", '{"pin":"***"}'),
            ("approval", "Denied", "", ""),
        },
        unanswered: {("call", "pending", "", ""), ("approval", "Expired", "", "")},
    }
    assert "PLANTED" not in done.stdout and "'=too much" in done.stdout
    assert {row["user"] for row in rows} == {"carol"}
    assert told(await recorded(space, 1, approver="bob"), "approval", "reason", "arguments") == [
        (denied, "=too much", {"n": 2})
    ]
    assert len(await recorded(space, 3, approval=denied)) == 3


async def test_a_decision_keeps_nothing_that_a_redact_rule_masks_or_that_a_lookup_returned(space, box):
    await space.approvers("alice")
    redact = {"action": "Redact", "when": "has(args.ssn)", "redact": {"fields": ["ssn"], "detect": ["email"]}}
    asks = {"action": "RequireApproval", "when": "variables.found.said != ''"}
    found = {"name": "found", "expression": "lookup('look', {})", "show": True}
    await space.put(
        *(tool("pay"), tool("other", approval={}), tool("look", builtin={}, parameters={}, readOnly=True)),
        policy("p", redact, asks, tools={"names": ["pay"]}, variables=[found]),
    )
    box.register(lambda: {"said": "PLANTED-0"}, "look")
    hidden, shown = await ask(box, ssn="PLANTED-1", n=1), await ask(box, "other", ssn="shown")
    await space.decide(
        hidden, "alice", "Deny", reason="PLANTED-1 is of PLANTED@example.com", arguments={"ssn": "PLANTED-2"}
    )
    await space.decide(shown, "alice", "Deny")
    await recorded(space, 2, "approval")
    assert told(await recorded(space, 2, "decision"), "arguments") == [({"n": 1, "ssn": "***"},), ({"ssn": "shown"},)]
    assert "PLANTED" not in json.dumps(await recorded(space, 1))
    call = (await recorded(space, 1, "call", approval=hidden))[0]
    lookups = await recorded(space, 1, "call", tool="look", text=call["lookups"])
    assert call["masked"] and set(told(lookups, "lookupFor", "result")) == {(call["lookups"], "***")}


async def test_a_decision_keeps_who_vouched_for_the_approver(space, box):
    await space.approvers("alice")
    rule = {"apiGroups": ["toolcrib.dev"], "resources": ["toolcallapprovals"], "verbs": ["get", "patch", "vouch"]}
    await space.apply(ROLE.new({"name": "console"}, rules=[rule]))
    await space.bind("console", "console", "Role")
    await space.put(tool("pay", approval={}))
    await space.decide(await ask(box), "console", key="alice", vouchedBy="console", groups=["finance"])
    decisions = await recorded(space, 1, "decision")
    assert told(decisions, "approver", "vouchedBy", "groups") == [("alice", "console", ["finance"])]


async def test_changes_that_took_effect_are_recorded_and_name_the_policies_that_judged_each_call(space, box, upstream):
    await space.put(inline("t", "def execute(): return 1"))
    first = await answers(box, "t", "ok")
    await space.put(policy("p", {"action": "Deny", "when": "has(args.x)"}))
    await space.put(policy("p"))
    await answers(box, "t", "denied")
    await space.put(SERVER.new({"name": "s"}, spec={"mcp": {"url": upstream.url}}))
    await stops.disable(space.cluster, stops.Target("tool", "t"), "a leak")
    await box.call("t")
    await stops.enable(space.cluster, stops.Target("tool", "t"))
    await space.put(inline("t", "def execute(): return 2", rollout={"percent": 5}))
    await space.kubectl("delete", "tool/t", "toolpolicy/p", "toolserver/s")

    changes = await recorded(space, 8, "change", keep=lambda record: record["kind"] != "PolicySet")
    by_kind = {
        kind: [each for each in changes if each["kind"] == kind] for kind in ("Tool", "ToolPolicy", "ToolServer")
    }
    assert {kind: told(records, "action", "generation") for kind, records in by_kind.items()} == {
        "Tool": [("added", 1), ("changed", 2), ("removed", 2)],
        "ToolPolicy": [("added", 1), ("changed", 2), ("removed", 2)],
        "ToolServer": [("added", 1), ("removed", 1)],
    }
    assert by_kind["Tool"][1]["revision"] == first.revision and by_kind["Tool"][1]["canary"]["rollout"] == {
        "percent": 5
    }
    assert by_kind["ToolPolicy"][1]["spec"]["rules"] == [{"action": "Deny"}]
    assert told(await recorded(space, 2, "stop"), "action", "tool", "by", "reason") == [
        ("stopped", "t", "admin", "a leak"),
        ("lifted", "t", None, None),
    ]
    sets = await recorded(space, 1, "change", keep=lambda record: record["kind"] == "PolicySet")
    members = {each["policies"]: told(each["members"], "name", "generation") for each in sets}
    calls = await recorded(space, 3, "call", keep=lambda record: record["reason"] in ("ok", "policy"))
    assert members[calls[0]["policies"]] == [] and ("p", 2) in members[calls[-1]["policies"]]
    assert (await recorded(space, 1, rule="p/rules[0]"))[0]["status"] == "denied"
    table = (await space.toolcrib("audit")).stdout
    assert "ToolPolicy p, generation 2" in table and "admin: a leak" in table


async def test_what_happened_while_the_operator_was_down_is_recorded_once(space, box):
    await space.approvers("alice")
    await space.put(tool("pay", approval={}), tool("t"), tool("old"))
    kept, deleted = await ask(box, n=1), await ask(box, n=2)
    await stops.disable(space.cluster, stops.Target("tool", "old"))
    before = await recorded(space, 1, "stop")
    async with space.system.without("operator"):
        for name in (kept, deleted):
            await space.decide(name, "alice", "Deny")
        await space.kubectl("delete", "tca", deleted)
        await stops.enable(space.cluster, stops.Target("tool", "old"))
        await stops.disable(space.cluster, stops.Target("tool", "t"))
        await stops.enable(space.cluster, stops.Target("tool", "t"))
        await space.kubectl("delete", "tool/old")
    await recorded(space, 1, "change", keep=lambda record: record["action"] == "removed")
    await recorded(space, 2, "approval")
    everything = await recorded(space, 1, "decision", "approval", "stop", "change")
    assert [record["number"] for record in everything] == list(range(1, len(everything) + 1))
    since = [each for each in everything if each["number"] > before[0]["number"] and each.get("kind") != "PolicySet"]
    assert sorted(told(since, "event", "approval", "phase", "tool", "action"), key=str) == sorted(
        [
            ("decision", kept, None, "pay", None),
            ("decision", deleted, None, "pay", None),
            ("approval", kept, "Denied", "pay", None),
            ("approval", deleted, "Cancelled", "pay", None),
            ("stop", None, None, "old", "lifted"),
            ("stop", None, None, "t", "stopped"),
            ("stop", None, None, "t", "lifted"),
            ("change", None, None, "old", "removed"),
        ],
        key=str,
    )


async def test_an_approval_outlives_its_retention_until_redis_has_its_story(space, box, tmp_path, monkeypatch):
    await space.approvers("alice")
    await space.put(tool("pay", approval={}))
    async with own_redis(tmp_path) as redis, space.system.without("operator", signal.SIGTERM):
        monkeypatch.setenv("TOOLCRIB_REDIS_URL", redis.url)
        monkeypatch.delenv("TOOLCRIB_AUDIT_ARCHIVE")
        await redis.stop()
        async with space.system.operator("-n", space.name, "--retention=1ms", TOOLCRIB_REDIS_URL=redis.url):
            denied, lost = await ask(box, n=1), await ask(box, n=2)
            await space.decide(denied, "alice", "Deny")
            await space.reaches(denied, "Denied")
            # As a process leaves it that dies while the call runs. The operator notices two seconds later.
            status = json.dumps({"status": {"phase": "Running", "runDeadline": clock.stamp(2)}})
            await space.kubectl("patch", "tca", lost, "--subresource=status", "--type=merge", "-p", status)
            await space.reaches(lost, "Unknown")
            assert await space.cluster.get(APPROVAL, denied)
            await redis.start()

            async def is_deleted():
                return not await space.cluster.get(APPROVAL, denied)

            await until(is_deleted)
            assert told(await recorded(space, 3, "decision", "approval"), "approval", "phase", "arguments") == [
                (denied, None, {"n": 1}),
                (denied, "Denied", {"n": 1}),
                (lost, "Unknown", {"n": 2}),
            ]


async def test_a_batch_that_is_sent_again_or_by_a_second_operator_adds_nothing(space):
    facts = [Fact("a", "1", b'{"n":1}'), Fact("a", "2", b'{"n":2}')]
    async with contextlib.aclosing(AuditStreams.configured()) as streams:
        for batch, sent in (("x", facts), ("x", facts), ("y", facts[1:])):
            await streams.record(space.name, sent, batch)
        assert [json.loads(line)["n"] for _, line in await streams.after(Stream(space.name, "events"), "0-0")] == [1, 2]


async def test_the_command_filters_and_follows_through_a_redis_restart(space, box):
    bare = {name: value for name, value in os.environ.items() if not name.startswith("TOOLCRIB")}
    assert "Set TOOLCRIB_REDIS_URL" in (await toolcrib("audit", env=bare, check=False)).stderr
    await space.put(tool("look"))
    await answers(box, "look", "ok")
    await box.call("look", {"n": 2**70 + 1, "text": "\u202e\x9b"}, CAROL)
    await box.call("nothing", {}, CAROL)
    await recorded(space, 1, tool="nothing")
    table = await space.toolcrib("audit", "--limit=2", "--event=call")
    assert [line.split()[2] for line in table.stdout.splitlines()] == ["TOOL", "look", "nothing"]
    assert "These are the last 2" in table.stderr
    async with running("audit", "--user=carol", "--status=ok", "-f", "-o", "json", *space.options) as follow:
        line = await follow.line("look")
        assert line.isascii() and json.loads(line)["arguments"] == {"n": 2**70 + 1, "text": "\u202e\x9b"}
        async with space.system.without("redis"):
            await follow.line("still trying")
        await follow.line("Redis is back")
        await box.call("look", {"n": "afterwards"}, CAROL)
        assert "afterwards" in await follow.line("look")
