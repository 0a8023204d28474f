"""Budgets: exact sliding windows over amounts."""

import functools
import math
from collections.abc import Sequence

from toolcrib.clients.ledger import Ledger, Shortfall, Spend
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt
from toolcrib.policy import amounts
from toolcrib.policy.access import sentence
from toolcrib.policy.decision import Decision
from toolcrib.policy.policy import BoundRule
from toolcrib.resources.base import seconds
from toolcrib.toolbox.facts.outage import NeverGuessing

_NEVER_GUESSING = NeverGuessing("a budget")
_limit = functools.lru_cache(maxsize=1024)(amounts.millionths)
Owed = dict[Spend, BoundRule]


def owed(decision: Decision, *, enforced: bool) -> Owed:
    """What a call has to spend. Where two rules share a budget, the higher amount and the lower limit count."""
    by_key: dict[str, tuple[Spend, BoundRule]] = {}
    for rule, subject, amount in decision.charges:
        if amount and rule.enforced == enforced and (budget := rule.spec.budget):
            spend = Spend(f"{rule.counter}:{subject}", amount, _limit(budget.limit), seconds(budget.per))
            if shared := by_key.get(spend.key):
                rule = rule if spend.limit < shared[0].limit else shared[1]
                spend = spend._replace(amount=max(amount, shared[0].amount), limit=min(spend.limit, shared[0].limit))
            by_key[spend.key] = spend, rule
    return dict(by_key.values())


async def spend(ledger: Ledger, call: str, tool: str, due: Owed, *, commit: bool) -> None:
    """Raises Halt if any amount does not fit, and then takes none."""
    spends: Sequence[Spend] = list(due)
    with _NEVER_GUESSING:
        if spends and (short := await ledger.spend(call, spends, commit=commit)):
            raise _over(tool, spends[short.place], due[spends[short.place]], short)


def _over(tool: str, spend: Spend, rule: BoundRule, short: Shortfall) -> Halt:
    """The call's own amount is not quoted: it may come from a lookup, or from a sensitive argument."""
    budget = rule.spec.budget
    assert budget
    left, limit = amounts.as_text(max(0, spend.limit - short.spent)), amounts.as_text(spend.limit)
    terms = f"{limit} per {budget.per} for each {budget.by}"
    cause = f'"{tool}" is over a budget of {terms}, of which {left} is left, set by {sentence(rule)}'
    if spend.amount > spend.limit:
        advice = " The call did not run. Its amount is more than the whole budget, so waiting will not help."
        return Halt("limited", Reason.BUDGET, cause, advice=advice, rule=rule.id)
    advice = f" The call did not run. There is room for it in {math.ceil(short.wait)} s."
    return Halt("limited", Reason.BUDGET, cause, short.wait, advice=advice, rule=rule.id)
