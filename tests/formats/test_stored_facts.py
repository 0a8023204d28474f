"""Policies with variables, budgets, memory and redaction, and the keys and values that those leave in Redis."""

import json
from pathlib import Path

from toolcrib import Caller
from toolcrib.policy.policy import Policy
from toolcrib.policy.subjects import subject
from toolcrib.state.policies import decode_policies
from toolcrib.toolbox.facts.memory import key_for
from toolcrib.toolbox.facts.sealing import Sealer

STORED = json.loads((Path(__file__).parent / "format-1-facts.json").read_text())


async def test_the_policy_opens_whole_and_finds_what_it_had_spent_and_remembered():
    (policy,), caller = map(Policy, decode_policies(STORED["policyState"])), Caller(**STORED["caller"])
    assert policy.problem is None and policy.variables.shown == ["order"]
    assert [rule.action for rule in policy.rules] == ["Deny", "Budget", "Remember", "Redact"]
    assert f"{policy.rules[1].counter}:{subject('user', caller)}" == STORED["budget"]
    assert key_for(policy.rules[2], caller) == STORED["list"]

    async def key():
        return STORED["key"].encode()

    assert await Sealer(key).unseal(STORED["list"], [STORED["sealed"]]) == [b'"c1"']
