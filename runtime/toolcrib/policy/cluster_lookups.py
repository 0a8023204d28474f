"""Holds lookups to the ClusterToolPolicies.

A namespace's own rules never judge a lookup. A baseline must, because a team writes both the Tool's `readOnly` and the
policy that looks it up, and could otherwise run any tool that the baseline denies. It makes no difference whose rule
asks, since the team also decides which Tool has the name that a baseline looks up.
"""

from collections.abc import Iterable

from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.policy.access import Denial, sentence
from toolcrib.policy.evaluation import Evaluation
from toolcrib.policy.policy import Policy

_BARRING = ("Deny", "RequireApproval", "Budget")
"""A lookup can neither wait for a person nor spend."""


def baseline_denial(
    policies: Iterable[Policy], tool_facts: list[Json], caller: Caller, evaluation: Evaluation
) -> Denial | None:
    """`policies` select the tool that is looked up. A lookup asks nothing, so a rule that would need to ask applies."""
    for policy in policies:
        for rule in policy.rules_for(caller) if policy.cluster_wide and policy.enforced else ():
            if rule.action in _BARRING and (
                not rule.when or any(evaluation.value(policy, rule.when, each) is not False for each in tool_facts)
            ):
                return Denial("denied", Reason.POLICY, f"may not be looked up under {sentence(rule)}", rule.id)
    return None
