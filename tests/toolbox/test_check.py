import logging
import random

import pytest

from tests.harness import policy, publish, tool
from toolcrib import Caller, Reason
from toolcrib.executors.base import Progress

AMOUNT = {"type": "object", "properties": {"amount": {"type": "integer"}, "note": {"type": "string", "default": "-"}}}
RULES = (
    {"action": "Deny", "when": "args.amount > 1000"},
    {"action": "RequireApproval", "when": "args.amount > 100"},
    {"action": "Deny", "when": "has(caller.user) && caller.user == 'barred'"},
)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("t", {"amount": 1}, ("ok", "ok", None)),
        ("t", {"amount": 101}, ("pending", "approval", "p/rules[1]")),
        ("t", {"amount": 1001}, ("denied", "policy", "p/rules[0]")),
        ("t", {}, ("denied", "rule_error", "p/rules[0]")),
        ("t", {"amount": "many"}, ("invalid", "arguments", None)),
        ("nothing", {}, ("denied", "unknown_tool", None)),
    ],
)
async def test_check_says_how_a_call_would_be_judged(offline, name, arguments, expected):
    box = await offline(tool("t", parameters=AMOUNT), policy("p", *RULES))
    decision = await box.check(name, arguments)
    assert (decision.status, decision.reason, decision.rule) == expected
    assert isinstance(decision.reason, Reason)


async def test_a_rule_that_had_no_part_in_a_refusal_is_not_named(offline):
    box = await offline(tool("t", approval={"by": "Caller"}))
    assert [(await box.check("t", text)).rule for text in ("{}", "{broken")] == ["spec.approval", None]


async def test_check_gives_the_arguments_that_the_tool_would_get(offline):
    box = await offline(tool("t", parameters=AMOUNT))
    assert (await box.check("t", '{"amount": "7"}')).arguments == {"amount": 7, "note": "-"}


async def test_check_spends_and_changes_nothing(offline, caplog):
    limit = {"action": "RateLimit", "rateLimit": {"calls": 1, "per": "1h"}}
    box = await offline(tool("t", parameters=AMOUNT), policy("p", *RULES, limit))
    with caplog.at_level(logging.INFO, "toolcrib.audit"):
        statuses = [(await box.check("t", {"amount": amount})).status for amount in (1, 1, 101, 1001)]
        assert statuses == ["ok", "ok", "pending", "denied"]
        assert box.ran == [] and await box.cancel_pending() == []
        assert [(await box.call("t", {"amount": 1})).status for _ in range(2)] == ["ok", "limited"]
        await box.aclose()
    assert len([record for record in caplog.records if record.name == "toolcrib.audit"]) == 2


async def test_check_agrees_with_the_call(offline):
    box, chance = await offline(tool("t", parameters=AMOUNT), policy("p", *RULES)), random.Random(7)
    seen = set()
    for serial in range(300):
        amount = chance.choice([chance.randint(0, 100), chance.randint(90, 1500), "12", "x", None, 1.5, [1]])
        caller = Caller(chance.choice([f"user-{serial}", "barred"]))
        call = chance.choice(["t", "t", "t", "u"]), {"amount": amount}, caller
        decision, result = await box.check(*call), await box.call(*call)
        assert (decision.status, decision.reason) == (result.status, result.reason)
        assert decision.status in ("ok", "pending") or decision.text == result.text
        seen.add(decision.status)
    assert seen == {"ok", "pending", "denied", "invalid"}


async def test_a_decision_does_not_show_arguments_or_follow_later_changes(offline):
    box = await offline(tool("t", parameters=AMOUNT, sensitive=["note"]))
    decision = await box.check("t", {"note": "hunter2"})
    publish(box, tool("t", enabled=False))
    assert decision.status == "ok" and "hunter2" not in repr(decision)
    assert (await box.check("t")).reason == "disabled"


async def test_an_executors_progress_reaches_the_caller_masked_and_only_before_the_result(offline, monkeypatch):
    box, jobs, heard = await offline(tool("t", parameters=AMOUNT, sensitive=["note"])), [], []
    builtins = box.catalogue.executors["builtin"]
    run = builtins.run

    async def reporting(job):
        jobs.append(job)
        job.report(Progress(1, 2, "sending hunter2"))
        return await run(job)

    monkeypatch.setattr(builtins, "run", reporting)
    assert (await box.call("t", {"note": "hunter2"}, on_progress=heard.append)).status == "ok"
    jobs[0].report(Progress(2, 2))
    assert heard == [(1, 2, "sending ***")]
