import asyncio
import json
import logging

import pytest
from prometheus_client import REGISTRY

from tests.facts.shop import ANN, Gate, budget, ending, own
from tests.harness import answers, policy, publish, tool, until
from toolcrib import Caller
from toolcrib.clients import ledger


async def pay(box, amount, caller=ANN, name="pay"):
    return await box.call(name, {"amount": amount}, caller)


async def test_amounts_add_up_as_decimals_and_the_model_is_told_what_is_left(either):
    box = await either(tool("pay"), policy("p", budget(0.6)))
    assert [(await pay(box, amount)).status for amount in (0.1, "0.2", [0.1, 0.1])] == ["ok"] * 3
    result = await pay(box, 0.100001)
    assert ending(result) == ("limited", "budget") and "0.6 per 24h for each user, of which 0.1 is left" in result.text
    assert 86_000 < result.retry_after <= 86_400
    assert [(await pay(box, amount)).status for amount in (0.3 - 0.2, 0, 1e-9)] == ["ok", "ok", "limited"]
    assert (await pay(box, 0.6, Caller(user="bob"))).status == "ok"
    result = await pay(box, 10**18, Caller(user="cy"))
    assert result.status == "limited" and result.retry_after is None and "will not help" in result.text


async def test_the_largest_budget_is_exact_to_a_millionth(either):
    box = await either(tool("pay"), policy("p", budget(10**12)))
    amounts = "999999999999.999998", "0.000001", "0.000002", "0.000001", "0.000001"
    assert [(await pay(box, amount)).status for amount in amounts] == ["ok", "ok", "limited", "ok", "limited"]


@pytest.mark.parametrize(
    "arguments", [{}, *({"amount": bad} for bad in (-1, -0.5, "-3", None, True, "NaN", "1e3", [5, -5], {}))]
)
async def test_a_negative_or_missing_amount_fails_closed(offline, arguments):
    box = await offline(tool("pay"), policy("p", budget(10)))
    decision = await box.check("pay", arguments, ANN)
    assert (*ending(decision), decision.rule) == ("denied", "rule_error", "p/rules[0]")


async def test_a_caller_who_lacks_the_attribute_has_no_budget(offline):
    box = await offline(tool("pay"), policy("p", budget(10, by="tenant")))
    assert ending(await pay(box, 1)) == ("denied", "caller_unidentified")


async def test_a_call_takes_from_all_its_budgets_or_from_none_and_they_slide(either):
    box = await either(tool("pay"), policy("p", budget(10), budget(4, per="1s")))
    assert [(await pay(box, amount)).status for amount in (3, 3)] == ["ok", "limited"]
    await answers(box, "pay", "ok", {"amount": 4}, ANN)
    assert "of which 3 is left" in (await pay(box, 4)).text


async def test_a_call_that_certainly_did_not_run_spends_nothing_and_one_that_may_have_does(either):
    closed = tool("closed", http={"url": "http://127.0.0.1:1/", "method": "POST"}, parameters={"type": "object"})
    box = await either(tool("pay"), own("fails"), closed, policy("spending", budget(10)))
    box.register(lambda amount: 1 / 0, "fails")
    before = REGISTRY.get_sample_value("toolcrib_budget_spent_total", {"rule": "spending/rules[0]"}) or 0
    assert (await pay(box, 10, name="closed")).status == "unavailable"
    assert (await box.check("pay", {"amount": 10}, ANN)).status == "ok"
    assert (await pay(box, 4, name="fails")).status == "error"
    assert "of which 6 is left" in (await box.check("pay", {"amount": 7}, ANN)).text
    assert REGISTRY.get_sample_value("toolcrib_budget_spent_total", {"rule": "spending/rules[0]"}) == before + 4


async def test_a_call_that_is_stopped_while_it_spends_gets_its_amount_back(replica, redis):
    box = await replica(tool("pay"), policy("p", budget(10)))
    await pay(box, 1)
    with redis.paused():
        call = asyncio.create_task(pay(box, 9))
        await until(lambda: box._path.concurrency.running)
        publish(box, tool("pay", enabled=False))
    assert ending(await call) == ("denied", "disabled")
    publish(box, tool("pay"))
    assert (await pay(box, 9)).status == "ok"


async def test_a_call_that_is_judged_again_spends_once(replica, redis):
    box = await replica(tool("pay"), policy("p", budget(10)))
    with redis.paused():
        call = asyncio.create_task(pay(box, 6))
        await until(lambda: box._path.concurrency.running)
        publish(box, tool("pay", group="new"))
    assert (await call).status == "ok" and "of which 4 is left" in (await pay(box, 5)).text


async def test_a_call_that_is_cancelled_as_it_runs_stays_spent(either):
    box = await either(own("pay"), policy("p", budget(10)))
    gate = Gate(box, "pay")
    call = asyncio.create_task(pay(box, 6))
    await until(lambda: gate.entered)
    call.cancel()
    await asyncio.wait([call])
    assert "of which 4 is left" in (await pay(box, 5)).text


async def test_asking_for_approval_spends_nothing_and_an_approval_outlasts_a_short_budget(either):
    asks = {"action": "RequireApproval", "when": "args.amount > 5", "approval": {"by": "Caller"}}
    box = await either(tool("pay"), policy("p", budget(10), asks))
    declined, approved, late = [(await pay(box, amount)).approval for amount in (8, 7, 6)]
    assert (await box.confirm(declined, ANN, approve=False)).status == "denied"
    assert (await box.confirm(approved, ANN, approve=True)).status == "ok"
    assert "of which 3 is left" in (await box.confirm(late, ANN, approve=True)).text
    assert (await box.resume(late, ANN)).status == "pending"
    result = await pay(box, 9)
    assert (result.status, result.approval) == ("limited", None)


async def test_tiny_amounts_cannot_fill_the_ledger(either, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_SPENDS", 3)
    box = await either(tool("pay"), policy("p", budget(10)))
    assert [(await pay(box, 0.01)).status for _ in range(4)] == ["ok"] * 3 + ["limited"]


async def test_a_budget_in_dry_run_only_records_what_it_would_refuse(either, caplog):
    caplog.set_level(logging.INFO, "toolcrib.audit")
    box = await either(tool("pay"), policy("p", budget(10), mode="DryRun"))
    assert [(await pay(box, amount)).status for amount in (6, 6, 4, -1)] == ["ok"] * 4
    await box.aclose()
    would = [json.loads(each.getMessage()).get("dryRun") for each in caplog.records if each.name == "toolcrib.audit"]
    assert would == [None, [{"rule": "p/rules[0]", "action": "Budget"}]] * 2


async def test_an_amount_that_redis_took_after_the_call_gave_up_is_given_back(replica, redis):
    box = await replica(tool("pay"), policy("p", budget(10)))
    await pay(box, 1)
    with redis.paused():
        assert ending(await pay(box, 9)) == ("unavailable", "redis")
    await answers(box, "pay", "ok", {"amount": 9}, ANN)
