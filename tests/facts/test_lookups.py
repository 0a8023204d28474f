import asyncio
import json
import logging

import pytest
from aiohttp import web

from tests.facts.shop import ANN, Gate, deny, ending, only, own, remember
from tests.harness import answers, names, policy, publish, tool, until
from toolcrib.policy import evaluation
from toolcrib.resources.kinds import APPROVAL
from toolcrib.toolbox import path
from toolcrib.toolbox.facts import inquiry

ORDER = {"name": "order", "expression": "lookup('orders', {'id': args.order})", "show": True}
DELIVERED = deny("variables.order.status != 'delivered'", message="Only delivered orders.")
ORDERS = own("orders", readOnly=True)


def refunds(*rules, variables=(ORDER,), **spec):
    return policy("refunds", *rules or [DELIVERED], tools=only("refund"), variables=list(variables), **spec)


def serve(box, **orders):
    """Registers `orders`, and keeps the ids that it is asked for in `box.asked`."""
    box.asked, box.orders = [], orders

    async def get(id):
        box.asked.append(id)
        return {"status": box.orders[id], "next": f"{id}x"}

    box.register(get, "orders")
    return box


async def test_a_rule_decides_on_what_a_lookup_returns_and_the_model_never_sees_it(offline):
    box = serve(await offline(tool("refund"), ORDERS, refunds()), a="delivered", b="in-transit")
    assert (await box.call("refund", {"order": "a"})).status == "ok"
    result = await box.call("refund", {"order": "b"})
    assert ending(result) == ("denied", "policy") and "Only delivered" in result.text and "transit" not in result.text
    assert (box.asked, box.ran) == (["a", "b"], [{"order": "a"}])


@pytest.mark.parametrize(
    "when",
    [
        "{'x': true}[variables.order.status]",
        "timestamp(variables.order.status) < now",
        "lookup('orders', {'id': variables.order.status}).status == 'x'",
        "lookup('orders', {'wrong': variables.order.status}).status == 'x'",
    ],
)
async def test_no_error_text_quotes_a_looked_up_value(offline, when):
    box = serve(await offline(tool("refund"), ORDERS, refunds(deny(when))), a="hush-hush")
    result = await box.call("refund", {"order": "a"})
    assert ending(result) == ("denied", "rule_error") and "hush" not in result.text and not box.ran


async def test_a_variable_is_evaluated_only_when_it_is_read_and_equal_lookups_run_once(offline):
    again = deny("args.check && lookup('orders', {'id': args.order}).status == 'lost'")
    rules = deny("args.check && variables.order.status == 'x'"), deny("args.check && has(variables.order.y)"), again
    box = serve(await offline(tool("refund"), ORDERS, refunds(*rules)), a="delivered")
    assert (await box.call("refund", {"order": "a", "check": False})).status == "ok" and box.asked == []
    assert (await box.call("refund", {"order": "a", "check": True})).status == "ok" and box.asked == ["a"]


async def test_a_call_that_another_rule_denies_outright_looks_nothing_up(offline):
    box = serve(await offline(tool("refund"), ORDERS, refunds(DELIVERED, deny("args.order == 'b'"))), b="delivered")
    assert (await box.check("refund", {"order": "b"})).rule == "refunds/rules[1]" and box.asked == []


@pytest.mark.parametrize(
    ("expression", "when"),
    [
        ("timestamp('2020-01-01T00:00:00Z')", "variables.v < now"),
        ("duration('1h')", "variables.v > duration('1m')"),
        ("[1, 2].map(n, n * 2)", "4 in variables.v"),
        ("variables.later + 1", "variables . v == 3 // variables.nothing"),
        ("'variables.later'", "variables.v == r'variables' + \".later\""),
        ("1", "[{'size': 2}].all(memory, memory.size == 2) && [1].all(result, result == variables.v)"),
        ("args.?memory.x.orValue(7)", "variables.v == 7"),
    ],
)
async def test_variables_keep_their_values_and_other_uses_of_their_words_keep_their_meaning(offline, expression, when):
    variables = {"name": "v", "expression": expression}, {"name": "later", "expression": "2"}
    box = await offline(tool("refund"), refunds(deny(when), variables=variables))
    assert ending(await box.call("refund")) == ("denied", "policy")


async def test_independent_lookups_run_at_once_inside_a_macro(offline):
    rule = deny("!args.orders.all(id, has(lookup('orders', {'id': id}).id))")
    box = await offline(tool("refund"), ORDERS, refunds(rule))
    gate = Gate(box, "orders")
    call = asyncio.create_task(box.call("refund", {"orders": ["a", "b", "c", "a"]}))
    await until(lambda: gate.entered == 3)
    gate.opened.set()
    assert (await call).status == "ok" and gate.entered == 3


async def test_lookups_are_limited_in_number_depth_and_time(offline, monkeypatch):
    many = deny("args.orders.exists(id, lookup('orders', {'id': id}).status == 'lost')")
    box = serve(await offline(tool("refund"), ORDERS, refunds(many)), **{str(n): "fine" for n in range(65)})
    assert (await box.call("refund", {"orders": [*map(str, range(64))]})).status == "ok"
    result = await box.call("refund", {"orders": [*map(str, range(65))]})
    assert "limit of 64 lookups" in result.text and len(box.asked) == 64
    assert "at most 256 times" in (await box.call("refund", {"orders": ["1"] * (evaluation.MAX_LOOKUP_READS + 1)})).text

    def chain(length):
        return deny("lookup('orders', {'id': " * length + "'a'" + "}).next" * length + " == ''")

    for length, status in (4, "ok"), (5, "denied"):
        box = await offline(tool("refund"), ORDERS, refunds(chain(length)))
        serve(box, **{"a" + "x" * n: "fine" for n in range(5)})
        assert (await box.call("refund")).status == status and len(box.asked) == 4

    monkeypatch.setattr(path, "LOOKUP_SECONDS", 0.05)
    Gate(box, "orders")
    assert "failed: timeout" in (await box.call("refund")).text


async def test_a_lookup_runs_for_a_caller_from_whom_the_tool_is_hidden_and_starts_no_other(offline):
    loop = policy("loop", deny("lookup('orders', {'id': 'other'}).status != ''"), tools=only("orders"))
    hidden = own("orders", readOnly=True, requiredPermissions=["staff"], approval={})
    box = await offline(tool("refund"), hidden, refunds(), loop, policy("hide", tools=only("orders")))
    serve(box, a="delivered")
    assert names(box, ANN) == ["refund"]
    assert (await box.call("refund", {"order": "a"}, ANN)).status == "ok" and box.asked == ["a"]


@pytest.mark.parametrize(
    ("orders", "reason"),
    [
        ([], "unknown_tool"),
        ([own("orders")], "not_read_only"),
        ([own("orders", readOnly=True, enabled=False)], "disabled"),
        ([ORDERS], "exception"),
        ([own("orders", readOnly=True, limits={"output": 10})], "output_too_large"),
    ],
)
async def test_a_lookup_that_cannot_be_made_fails_closed(offline, orders, reason):
    box = serve(
        await offline(tool("refund"), *orders, refunds()), **({} if reason == "exception" else {"a": "delivered"})
    )
    result = await box.call("refund", {"order": "a"})
    assert ending(result) == ("denied", "rule_error") and reason in result.text and not box.ran
    assert box.asked == ["a"] * (reason in ("exception", "output_too_large"))


async def test_a_grant_that_reads_what_it_cannot_grants_nothing(offline):
    for when in "variables.order.status == 'delivered'", "result.fine":
        grant = {"action": "Grant", "when": when, "permissions": ["refund"]}
        box = await offline(tool("refund", requiredPermissions=["refund"]), ORDERS)
        serve(box, a="delivered", b="lost")
        publish(box, policies=[refunds(grant)])
        statuses = [(await box.call("refund", {"order": id})).status for id in "abc"]
        assert statuses == ["denied" if "result" in when else "ok", "denied", "denied"]


async def test_a_value_with_a_nul_character_fails_closed(offline):
    box = serve(await offline(tool("refund"), ORDERS, refunds()), a="delivered\0 to nobody")
    assert ending(await box.call("refund", {"order": "a"})) == ("denied", "rule_error")


async def test_a_call_that_waited_in_the_queue_is_judged_on_new_lookups(offline, monkeypatch):
    monkeypatch.setattr(inquiry, "FRESH_SECONDS", 1000)
    box = serve(await offline(own("refund", limits={"concurrency": 1}), ORDERS, refunds()), a="delivered")
    gate = Gate(box, "refund")
    first, second = (asyncio.create_task(box.call("refund", {"order": "a"})) for _ in range(2))
    await until(lambda: gate.entered == 1 and len(box.asked) == 2)
    box.orders["a"] = "refunded"
    gate.opened.set()
    assert [(await first).status, (await second).status, gate.entered] == ["ok", "denied", 1]


async def test_a_call_that_waited_unseen_is_judged_once_more_and_then_runs(offline, monkeypatch):
    monkeypatch.setattr(inquiry, "FRESH_SECONDS", -1)
    box = serve(await offline(tool("refund"), ORDERS, refunds()), a="delivered")
    assert (await box.call("refund", {"order": "a"})).status == "ok" and box.asked == ["a", "a"]


async def test_a_rule_can_look_up_its_own_tool_while_calls_hold_all_its_slots(offline):
    rule = policy("own", deny("lookup('orders', {'id': args.id}).status == 'secret'"))
    box = await offline(own("orders", readOnly=True, limits={"concurrency": 1}), rule)
    running = most = 0

    async def orders(id):
        nonlocal running, most
        most = max(most, running := running + 1)
        await asyncio.sleep(0)
        running -= 1
        return {"status": "plain"}

    box.register(orders)
    results = await asyncio.gather(*(box.call("orders", {"id": n}) for n in range(5)))
    assert [result.status for result in results] == ["ok"] * 5 and most == 1


async def test_a_tool_that_is_disabled_while_another_lookup_runs_no_longer_counts(offline):
    rule = deny("variables.order.status != 'delivered' || has(lookup('slow', {}).x)")
    box = serve(await offline(tool("refund"), ORDERS, own("slow", readOnly=True), refunds(rule)), a="delivered")
    gate = Gate(box, "slow")
    call = asyncio.create_task(box.check("refund", {"order": "a"}))
    await until(lambda: gate.entered and box.asked)
    publish(box, own("orders", readOnly=True, enabled=False))
    gate.opened.set()
    assert ending(await call) == ("denied", "rule_error")


async def test_lookups_in_dry_run_change_nothing_and_use_up_no_allowance(offline, caplog):
    caplog.set_level(logging.INFO, "toolcrib.audit")
    trial = policy(
        "trial", deny("args.all.exists(id, lookup('orders', {'id': id}).x)"), mode="DryRun", tools=only("refund")
    )
    box = serve(await offline(tool("refund"), ORDERS, refunds(), trial), a="delivered")
    assert (await box.call("refund", {"order": "a", "all": ["a", *map(str, range(70))]})).status == "ok"
    await box.aclose()
    assert json.loads(caplog.records[-1].getMessage())["dryRun"] == [{"rule": "trial/rules[0]", "action": "Deny"}]


async def test_a_call_that_waited_for_a_person_is_judged_on_new_lookups_and_a_stop_ends_them(
    space, box, upstream, monkeypatch
):
    monkeypatch.setattr(inquiry, "FRESH_SECONDS", 1000)
    state = {"status": "delivered"}

    async def answer(_):
        return web.json_response(state)

    upstream.answer = answer
    orders = tool(
        "orders", readOnly=True, http={"url": f"{upstream.url}/{{id}}"}, parameters={"properties": {"id": {}}}
    )
    await space.approvers("alice")
    await space.put(tool("refund"), orders, refunds(DELIVERED, {"action": "RequireApproval"}))
    approval = (await answers(box, "refund", "pending", {"order": "a"}, ANN)).approval
    asked = len(upstream.requests)
    waiting = asyncio.create_task(box.resume(approval, ANN, wait=30))
    await until(lambda: len(upstream.requests) > asked)
    state["status"] = "refunded"
    await space.decide(approval, "alice", check=False)  # If something else woke the call first, it is over already.
    assert ending(await waiting) == ("denied", "policy") and not box.ran
    assert (await space.cluster.get(APPROVAL, approval))["status"]["phase"] == "Cancelled"

    state["status"] = "delivered"
    await space.toolcrib("disable", "orders")
    assert "failed: denied" in (await answers(box, "refund", "rule_error", {"order": "b"}, ANN)).text


async def test_approvers_are_shown_variables_but_none_made_from_a_sensitive_argument(offline):
    variables = [
        ORDER,
        {"name": "pin", "expression": "args.pin", "show": True},
        {"name": "through", "expression": "variables.pin + '!'", "show": True},
        {"name": "broken", "expression": "variables.order.absent", "show": True},
        {"name": "long", "expression": "args.note", "show": True},
        {"name": "unshown", "expression": "1"},
    ]
    properties = {"properties": {"order": {}, "pin": {}, "note": {}}}
    rule = {"action": "RequireApproval", "when": "args.order == 'a'"}
    refund = tool("refund", sensitive=["pin"], parameters=properties)
    box = serve(await offline(refund, ORDERS, refunds(rule, variables=variables)), a="delivered")
    decision = await box.check("refund", {"order": "a", "pin": "4711", "note": "n" * 5000})
    shown = {name: json.loads(text) for name, text in decision.facts_shown.items()}
    assert shown.pop("order") == {"status": "delivered", "next": "ax"} and len(shown.pop("long")) == 4096
    assert shown.pop("broken").startswith("(not known") and shown == {"pin": "***", "through": "***"}
    assert not (await box.check("refund", {"order": "b"})).facts_shown and box.asked == ["a"]


async def test_rules_read_values_before_redaction_and_approvers_see_them_after(offline):
    masking = policy(
        "masking",
        {"action": "Redact", "redact": {"fields": ["next"]}},
        remember("n", value="result.next"),
        tools=only("orders"),
    )
    asking = {"action": "RequireApproval", "when": "variables.order.next in memory.n"}
    box = serve(await offline(tool("refund"), ORDERS, masking, refunds(asking)), a="delivered")
    assert (await box.call("orders", {"id": "a"}, ANN)).value == {"status": "delivered", "next": "***"}
    decision = await box.check("refund", {"order": "a"}, ANN)
    assert json.loads(decision.facts_shown["order"]) == {"status": "delivered", "next": "***"}
