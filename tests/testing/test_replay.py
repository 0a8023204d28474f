import json
import logging
import random
from datetime import UTC, datetime

import pytest

from tests.facts.shop import ANN, budget, deny, only, remember
from tests.harness import policy, tool, toolcrib, until
from tests.testing.shop import ask, namespace, rate, resource, saved, within
from toolcrib import Caller
from toolcrib.admin.offline import Resources
from toolcrib.admin.replay import tally, windows
from toolcrib.admin.replay.tally import Replay
from toolcrib.core import clock

PAY = tool("pay", sensitive=["pin"], parameters={"properties": {"amount": {}, "note": {}, "pin": {"type": "integer"}}})
LOOK = tool("look", readOnly=True)
OPA = {"opa": {"url": "http://opa.invalid"}}
START = datetime(2030, 1, 7, tzinfo=UTC).timestamp()


@pytest.fixture
def recorded(caplog):
    """Waits for a number of real audit records, and takes them."""
    caplog.set_level(logging.INFO, "toolcrib.audit")

    async def take(count):
        def lines():
            return [each.message for each in caplog.records if each.name == "toolcrib.audit"]

        await until(lambda: len(lines()) >= count)
        records = list(map(json.loads, lines()))
        caplog.clear()
        return records

    return take


def record(at=0, user="u", **fields):
    """With only the fields that 0.1 wrote."""
    head = {"time": datetime.fromtimestamp(START + at, UTC).isoformat(), "tool": "t", "revision": None}
    return head | {"status": "ok", "reason": "ok", "rule": None, "caller": {"user": user}, "arguments": {}} | fields


def replayed(folder, records, *resources, labels=None, **period):
    replay = Replay(Resources([saved(folder, *resources)]), None, labels, **period)
    for each in records:
        replay.add(each)
    assert replay.calls == replay.unchanged + replay.changes.total() + replay.not_judged.total()
    return replay


def fate(replay):
    """Of the one call that would change or is not judged."""
    (row,) = [*replay.changes, *replay.not_judged] or [None]
    return row and (getattr(row, "now", None) or row.why)


LOOKUP = "lookup('look', {}).ok"
HIDDEN = "its arguments were masked or cut"


@pytest.mark.parametrize(
    ("arguments", "rules", "expected"),
    [
        ({"amount": 5}, [deny("args.amount > 9")], None),
        ({"amount": 5}, [deny("args.amount > 1")], "denied"),
        ({"amount": 5}, [deny("now > timestamp('2020-01-01T00:00:00Z')")], "denied"),
        ({"amount": 5, "pin": 1}, [ask("args.amount > 1")], "asked"),
        ({"amount": 5, "pin": 1}, [deny("args.pin == 1")], HIDDEN),
        ({"amount": 5, "pin": 1}, [deny("args.pin != '***'")], HIDDEN),
        ({"amount": 5, "pin": 1}, [deny("args.pin == 1"), deny("args.amount > 1")], "denied"),
        ({"amount": 5, "pin": 1}, [budget(9, "args.pin")], HIDDEN),
        ({"note": "x" * 9000}, [deny("has(args.note)")], HIDDEN),
        ({"note": "x" * 9000}, [deny("size(args) == 0")], HIDDEN),
        ({"note": "x" * 9000}, [ask("caller.user == 'ann'")], "asked"),
        ({"amount": 5}, [deny(LOOKUP)], "it depends on a lookup"),
        ({"amount": 5}, [deny(f"{LOOKUP} && args.amount > 9")], None),
        ({"amount": 5}, [deny(f"{LOOKUP} || args.amount > 1")], "denied"),
        ({"amount": 5}, [ask(LOOKUP), ask("args.amount > 1")], "asked"),
        ({"amount": 5}, [deny(LOOKUP), ask()], "it depends on a lookup"),
        ({"amount": 5}, [ask(LOOKUP), budget(9, "lookup('look', {}).price")], "it depends on a lookup"),
        ({"amount": 5}, [deny(LOOKUP), budget(9, "lookup('look', {}).price")], "it depends on a lookup"),
        ({"amount": 5}, [deny("size(memory.m) > 0"), remember("m")], "it depends on memory"),
        ({"amount": 5}, [remember("m", value="result.id")], None),
        ({"amount": 5}, [remember("m", by="user"), budget(9, by="tenant")], "denied"),
        ({"amount": 5}, [{"action": "Deny"} | OPA], "it depends on OPA"),
        ({"amount": 5}, [{"action": "RequireApproval"} | OPA, ask()], "asked"),
        ({"amount": 5}, [rate(1, when=LOOKUP)], None),
        ({"amount": 5}, [budget(4)], "limited"),
    ],
)
async def test_a_real_record_is_judged_only_as_far_as_it_tells(tmp_path, offline, recorded, arguments, rules, expected):
    assert (await (await offline(PAY)).call("pay", arguments, ANN)).status == "ok"
    (new,) = await recorded(1)
    old = {key: value for key, value in new.items() if key in record()}
    for each in new, old:
        assert fate(replayed(tmp_path, [each], PAY, LOOK, policy("p", *rules))) == expected
    assert fate(replayed(tmp_path, [new], PAY, LOOK, policy("p", *rules, mode="DryRun"))) is None


async def test_a_new_schema_or_a_grant_is_not_guessed_at_either(tmp_path, offline, recorded):
    await (await offline(PAY)).call("pay", {"pin": 1}, ANN)
    records = await recorded(1)
    stricter = tool("pay", parameters={"properties": {"pin": {"maximum": 0}}})
    assert fate(replayed(tmp_path, records, stricter)) == HIDDEN
    assert fate(replayed(tmp_path, records, stricter, policy("p"))) == "denied"
    assert fate(replayed(tmp_path, [record(tool="pay", arguments={"pin": 1})], stricter)) == "invalid"
    guarded, grant = tool("t", requiredPermissions=["x"]), {"action": "Grant", "permissions": ["x"], "when": LOOKUP}
    assert fate(replayed(tmp_path, [record()], guarded, LOOK, policy("p", grant))) == "it depends on a lookup"


def test_a_caller_who_can_have_no_memory_is_denied_whatever_it_would_hold(tmp_path):
    rules = policy("p", ask("size(memory.m) > 0"), ask()), policy("q", remember("m"), tools=only("look"))
    assert fate(replayed(tmp_path, [record()], tool("t"), LOOK, *rules)) == "denied"


async def test_lookups_and_resumes_are_no_calls_of_their_own_and_a_lifted_rule_is_named(tmp_path, offline, recorded):
    rules = policy("p", ask("lookup('look', {'ok': true}).ok", by="Caller"), tools=only("t"))
    box = await offline(tool("t"), tool("hidden"), LOOK, rules, policy("q", tools=only("hidden")))
    approval = (await box.call("t", {}, ANN)).approval
    await box.resume(approval, ANN)
    assert (await box.confirm(approval, ANN, approve=True)).status == "ok"
    await box.resume(approval, ANN)
    await box.call("hidden", '{"a": 1}', ANN)
    records = await recorded(8)  # Three of them are lookups.
    replay = replayed(tmp_path, records, tool("t"), tool("hidden"), LOOK, policy("all", deny("tool.name == 'look'")))
    assert replay.calls == 2
    assert [change[1:] for change in replay.changes] == [
        ("asked", "allowed", "p/rules[0]", "t", "ann"),
        ("denied", "allowed", "q/rules[0]", "hidden", "ann"),
    ]


@pytest.mark.parametrize("seed", range(12))
async def test_whatever_replay_says_of_a_call_is_what_the_call_path_does(tmp_path, offline, recorded, seed):
    chance = random.Random(seed)
    looked_up = "args.amount < 3 && lookup('look', {'x': args.amount}).x == 2"
    conditions = ["args.amount > 7", "has(args.pin) && args.pin == 1", looked_up, "now.getHours() == 1"]
    rules = [make(chance.choice(conditions)) for make in chance.choices([deny, ask], k=2)]
    rules += [rate(3, "1h", **chance.choice([{}, {"when": conditions[1]}])), budget(chance.choice([12, 20]), per="2h")]
    new = PAY, LOOK, policy("p", *rules, tools=only("pay"))
    before, after = await offline(PAY), await offline(*new)
    moment, calls = START, []
    for number in range(60):
        arguments = {"amount": chance.randrange(10), "note": number} | chance.choice([{}, {}, {"pin": number % 2}])
        calls.append((moment := moment + chance.randrange(900), arguments, Caller(user=chance.choice("ab"))))
        await before.call("pay", *calls[-1][1:])
    records, replay, judged = await recorded(60), Replay(Resources([saved(tmp_path, *new)]), None, None), 0
    for (moment, arguments, caller), its_record in zip(calls, records, strict=True):
        with clock.stopped(moment):
            status = (await after.call("pay", arguments, caller)).status
            unknown, change = replay.not_judged.total(), replay.add(its_record | {"time": clock.stamp()})
        if replay.not_judged.total() == unknown:
            judged += 1
            assert (change.now if change else "allowed") == {"ok": "allowed", "pending": "asked"}.get(status, status)
    assert judged


def test_limits_start_from_the_calls_before_the_period_and_are_bounded(tmp_path, monkeypatch):
    records, files = [record(at) for at in (0, 10, 20, 61, 62)], (tool("t"), policy("p", rate(2)))
    replay = replayed(tmp_path, records, *files, since=START + 20, until=START + 62)
    assert (replay.calls, replay.unchanged, fate(replay)) == (2, 1, "limited")
    monkeypatch.setattr(windows, "MAX_ENTRIES", 1)
    assert "limit" in fate(replayed(tmp_path, [record(0, "a"), record(1, "b"), record(2, "b"), record(99)], *files))


def test_odd_records_are_counted_apart(tmp_path):
    server = resource("ToolServer", "gh", mcp={"url": "http://gh.invalid"})
    for odd, why in [
        (record(status="unavailable", reason="unhealthy"), "for another reason (unavailable)"),
        (record(caller={"groups": "all"}), "its record cannot be read"),
        (record(tool="gh_push"), "--server gh=FILE"),
        (record(approval="a", edited=True, arguments={"x": 1}), HIDDEN),
    ]:
        assert why in fate(replayed(tmp_path, [odd], tool("t"), server, policy("p", deny("args.x > 1"))))
    assert "no Tool for its namespace" in fate(replayed(tmp_path, [record()], policy("p")))
    assert replayed(tmp_path, [{"event": "loss", "stream": "calls"}, {"event": "stop"}], tool("t")).lost == 1


def test_each_namespace_has_its_own_resources_labels_and_limits(tmp_path):
    selector = {"matchLabels": {"stage": "prod"}}
    baseline = resource("ClusterToolPolicy", "base", namespaceSelector=selector, rules=[rate(1)])
    records = [record(namespace=name) for name in "aabcc"]
    spaces = namespace("a", stage="prod"), namespace("b", stage="prod"), namespace("c")
    replay = replayed(tmp_path, records, baseline, *spaces, tool("t"), within("c", policy("p", ask())))
    assert {change[:4]: calls for change, calls in replay.changes.items()} == {
        ("a", "allowed", "limited", "cluster:base/rules[0]"): 1,
        ("c", "allowed", "asked", "p/rules[0]"): 2,
    }
    assert "labels are not known" in fate(replayed(tmp_path, records[:2], baseline, tool("t")))
    assert fate(replayed(tmp_path, records[:2], baseline, tool("t"), labels={"stage": "prod"})) == "limited"


def test_rows_are_bounded_and_still_add_up(tmp_path, monkeypatch):
    monkeypatch.setattr(tally, "MAX_ROWS", 10)
    records = [record(user=f"u{n}", tool=f"t{n}", status=status) for n in range(99) for status in ("ok", "odd")]
    replay = replayed(tmp_path, records, tool("t"))
    assert (len(replay.changes), replay.changes.total(), len(replay.not_judged)) == (21, 99, 11)


async def test_the_command_reads_a_file_of_records(tmp_path):
    files = saved(tmp_path, tool("t"), LOOK, policy("p", deny("args.x > 1"), ask(f"args.x == 1 && {LOOKUP}")))
    records = [
        record(user=user, arguments={"x": x}) for user, x in [("a\x1b", 2), ("b", 2), ("b", 3), ("b", 1), ("b", 0)]
    ]
    lines = "\ufeff" + "".join(f"{json.dumps(each)}\r\n\r\n" for each in records)
    done = await toolcrib("replay", "-f", files, "--records=-", "--strict", stdin=lines, check=False)
    assert done.returncode == 1 and [" ".join(line.split()) for line in done.stdout.splitlines() if line] == [
        "CALLS WAS NOW RULE TOOL CALLERS",
        "3 allowed denied p/rules[0] t b (2), a\\u001b (1)",
        "Not judged:",
        "CALLS TOOL RULE WHY",
        "1 t p/rules[1] it depends on a lookup",
        "Calls: 5. Would change: 3. Unchanged: 1. Not judged: 1.",
    ]
    done = await toolcrib("replay", "-f", files, "--records=-", "--each", stdin=lines)
    assert [json.loads(line)["record"] for line in done.stdout.splitlines()] == records[:3]
    for text, said in (lines + "{", "-:11: not an audit record"), ("", "no recorded call"):
        assert said in (await toolcrib("replay", "-f", files, "--records=-", stdin=text, check=False)).stderr
