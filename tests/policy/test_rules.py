import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import names, policy, tool
from toolcrib import Caller
from toolcrib.policy.policy import Policy
from toolcrib.policy.snapshot import PolicySet, Tool
from toolcrib.state.compile import compile_tool
from toolcrib.state.policies import policy_record

SIZED = {"type": "object", "properties": {"size": {"type": "integer", "default": 500}}}


def deny(when):
    return {"action": "Deny", "when": when}


@pytest.mark.parametrize(
    ("when", "arguments", "reason"),
    [
        ("args.order.lines.exists(line, line.price > 100)", {"order": {"lines": [{"price": 101.5}]}}, "policy"),
        ("args.order.lines.exists(line, line.price > 100)", {"order": {"lines": [{"price": 100}]}}, "ok"),
        ("caller.tenant == 'acme' && tool.name == 't' && now.getFullYear() > 2000", {}, "policy"),
        ("args.?size.orValue(0) > 1", {}, "ok"),
        ("args.size > 1", {}, "rule_error"),
        ("args.size > 1", {"size": "many"}, "rule_error"),
        ("args.size", {"size": 0}, "rule_error"),
        ("caller.session == 'x'", {}, "rule_error"),
        ("args.path.endsWith('.key')", {"path": "a\0.key"}, "rule_error"),
        ("args.size > 100", {"size": 2**70}, ("policy", "rule_error")),
        ("args.exists(name, name == 'force')", {"force": True}, "policy"),
    ],
)
async def test_a_rule_denies_when_it_holds_or_cannot_be_evaluated(offline, when, arguments, reason):
    box = await offline(tool("t"), policy("p", deny(when)))
    result = await box.call("t", arguments, Caller(tenant="acme"))
    assert result.reason in reason and len(box.ran) == (reason == "ok")
    assert names(box) == ["t"]


async def test_rules_and_the_tool_see_the_same_normalised_arguments(offline):
    box = await offline(tool("t", parameters=SIZED), policy("p", deny("args.size > 100")))
    assert [(await box.call("t", sent)).reason for sent in ({"size": "101"}, {}, {"size": "7"})] == [
        *("policy", "policy", "ok")
    ]
    assert box.ran == [{"size": 7}]


async def test_a_rule_that_cannot_be_evaluated_asks_and_does_not_grant(offline):
    asks = policy("asks", {"action": "RequireApproval", "when": "args.x > 1"}, tools={"names": ["a"]})
    grants = policy("grants", {"action": "Grant", "when": "args.x > 1", "permissions": ["w"]})
    box = await offline(tool("a"), tool("b", requiredPermissions=["w"]), asks, grants)
    for name, status in (("a", "pending"), ("b", "denied")):
        result = await box.call(name)
        assert result.status == status and "could not be evaluated" in result.text
    assert (await box.call("b", {"x": 2})).status == "ok"


async def test_a_permission_comes_from_the_host_or_from_a_grant(offline):
    grant = policy("p", {"action": "Grant", "permissions": ["read"]}, callers={"groups": ["dba"]})
    box = await offline(tool("t", requiredPermissions=["read", "db"]), grant)
    for caller, allowed in {
        Caller(permissions=["db"]): False,
        Caller(groups=["dba"]): False,
        Caller(permissions=["db", "read"]): True,
        Caller(permissions=["db"], groups=["dba"]): True,
    }.items():
        assert (await box.call("t", {}, caller)).reason == ("ok" if allowed else "permission")
        assert names(box, caller) == ["t"] * allowed


async def test_an_excepted_share_is_sticky_and_needs_a_user(offline):
    users = [Caller(user=f"u-{number}") for number in range(2000)]
    shares = []
    for percent in (20, 50):
        box = await offline(tool("t"), policy("p", exceptCallers={"percent": percent}))
        shares.append({user for user in users if names(box, user)})
        assert abs(len(shares[-1]) / 20 - percent) < 3 and not names(box)
    assert shares[0] < shares[1]


async def test_dry_run_changes_nothing(offline):
    limit = {"action": "RateLimit", "rateLimit": {"calls": 1, "per": "1h"}}
    rules = {"action": "Deny"}, {"action": "RequireApproval"}, limit, {"action": "Grant", "permissions": ["w"]}
    box = await offline(tool("t"), tool("locked", requiredPermissions=["w"]), policy("p", *rules, mode="DryRun"))
    assert [(await box.call("t")).status for _ in range(3)] == ["ok"] * 3 and names(box) == ["t"]


async def test_a_result_is_checked_against_returns(offline):
    box = await offline(tool("t", returns={"type": "object", "required": ["total"]}))
    assert (await box.call("t", {"total": 1})).status == "ok"
    result = await box.call("t", {})
    assert (result.status, result.reason, result.value) == ("error", "result", None) and "total" in result.text


WHEN = st.sampled_from([{}, *({"when": when} for when in ("args.n > 1", "args.n < 2", "args.x", "caller.user == 'a'"))])
ACTION = st.sampled_from(
    [
        {"action": "Deny"},
        {"action": "Grant", "permissions": ["w"]},
        {"action": "RateLimit", "rateLimit": {"calls": 1, "per": "1s"}},
        *(
            {"action": "RequireApproval", "approval": approval}
            for approval in ({"by": "Caller"}, {"count": 2}, {"expiresAfter": "1m"})
        ),
    ]
)
WHO = st.sampled_from([{}, {"callers": {"users": ["a"]}}, {"exceptCallers": {"users": ["a"]}}, {"mode": "DryRun"}])
SPECS = st.lists(st.tuples(st.lists(st.builds(dict.__or__, ACTION, WHEN), min_size=1, max_size=3), WHO), max_size=4)


@settings(max_examples=100)
@given(SPECS, st.sampled_from(["a", "b", None]), st.integers(1, 2), st.booleans(), st.integers())
def test_the_order_of_policies_and_rules_never_changes_a_decision(specs, user, n, locked, seed):
    shuffler, caller = random.Random(seed), Caller(user=user)
    state = compile_tool(tool("t", requiredPermissions=["w"] * locked)).state

    def decision():
        policies = PolicySet(
            Policy(policy_record(policy(f"p{index}", *shuffler.sample(rules, len(rules)), **who)))
            for index, (rules, who) in enumerate(shuffler.sample(specs, len(specs)))
        )
        access = policies.access(Tool(state))
        verdict = access.verdict(caller)
        if not verdict.denial:
            outcomes = {rule: rule.when.test({"n": n}, caller, {}) for rule in verdict.open}
            verdict = access.complete(verdict, caller, {rule: each for rule, each in outcomes.items() if each})
        needed = verdict.requirement
        return verdict.denial.reason if verdict.denial else (needed and needed[:3], len(verdict.limits))

    assert decision() == decision() == decision()
