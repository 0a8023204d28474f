"""Judges one recorded call under a snapshot.

A record lacks some of what rules read: lookups, memory, OPA's answers, and arguments that were masked or cut. The
strictest outcome wins among rules, so such a call is judged twice: with each unknown rule at its most lenient, and at
its strictest. If both give the same outcome, no value of the unknowns could give another.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from toolcrib.admin.offline import Namespace
from toolcrib.admin.replay.records import Outcome, RecordedCall
from toolcrib.admin.replay.windows import Claim, Windows
from toolcrib.core.caller import Caller
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt
from toolcrib.policy import amounts
from toolcrib.policy.access import Verdict
from toolcrib.policy.decision import Decision, Facts, Request, decide, reconsider
from toolcrib.policy.evaluation import Fault, MemoryList, Question
from toolcrib.policy.policy import BoundRule
from toolcrib.policy.snapshot import PolicySet
from toolcrib.policy.subjects import subject, unidentified
from toolcrib.resources.base import seconds
from toolcrib.toolbox.facts import budgets
from toolcrib.toolbox.limits.rates import window_of

_OUTCOMES: dict[str, Outcome] = {
    "ok": "allowed",
    "pending": "asked",
    "denied": "denied",
    "invalid": "invalid",
    "unavailable": "unavailable",
}
_HIDDEN = "its arguments were masked or cut"
_UNRECORDED = Halt("unavailable", Reason.NOT_RUNNABLE, "It was not recorded.")
_LOOKUP = Fault("it depends on a lookup", halt=_UNRECORDED)
_MEMORY = Fault("it depends on memory", halt=_UNRECORDED)
Unknown = dict[BoundRule, str]
"""The enforced rules that cannot be evaluated on the record, and why."""


class Judgement(NamedTuple):
    """What would become of a call, and by which rule. With no `outcome`, `why` says why that cannot be told."""

    outcome: Outcome | None
    rule: str | None = None
    why: str = ""


class _NoAnswers(dict[Question, Any]):
    """Answers every question with a fault that says that the answer was not recorded."""

    def __init__(self, policies: PolicySet, caller: Caller) -> None:
        self._policies, self._caller = policies, caller

    def __contains__(self, question: object) -> bool:
        return True

    def __missing__(self, question: Question) -> Fault:
        if not isinstance(question, MemoryList):
            return _LOOKUP
        for rule in self._policies.writers.get(question, ()):
            if (terms := rule.spec.remember) and not subject(terms.by, self._caller):
                return Fault(f"the caller has no {terms.by}", halt=unidentified(rule, terms.by))
        return _MEMORY


class Judge:
    """Judges the calls of one namespace. They must come oldest first, since they fill rate limits and budgets."""

    def __init__(self, name: str, namespace: Namespace, windows: Windows) -> None:
        self._name, self._namespace, self._snapshot, self._windows = name, namespace, namespace.snapshot, windows
        rules = list(namespace.places)
        self._opa = {rule: [False] for rule in rules if rule.spec.opa}
        read = {name for rule in rules for each in rule.owner.expressions.values() for name in each.arguments}
        self._every_argument = frozenset({"", *read})
        limits = (rule.spec.rate_limit or rule.spec.budget for rule in rules if rule.enforced)
        self.longest_window = max((seconds(limit.per) for limit in limits if limit), default=0)

    def judge(self, call: RecordedCall) -> Judgement:
        if server := self._namespace.unlisted_server(call.tool):
            return Judgement(None, why=f"the tools of its ToolServer are not known: give --server {server}=FILE")
        if not self._snapshot.tools:
            return Judgement(None, why="the files have no Tool for its namespace")
        if self._namespace.undecided:
            why = "its namespace's labels are not known: add the Namespace to the files, or give --namespace-label"
            return Judgement(None, self._namespace.undecided[0], why)
        caller, hidden = call.caller, call.hidden()
        facts = Facts(_no_obstacle, self._opa, _NoAnswers(self._snapshot.policies, caller), call.time)
        if hidden == frozenset():
            decision = decide(self._snapshot, Request(call.tool, call.arguments, caller), facts)
            if decision.arguments is None:
                return _as_decided(decision)
            unknown, fits_schema = self._unknown(decision, hidden), True
        else:
            # A mask may not fit the schema. A call that was not offered stops just short of that check.
            decision = decide(self._snapshot, Request(call.tool, None, caller, offered=False), facts)
            if decision.reason != Reason.NOT_OFFERED:
                return _as_decided(decision)
            assert decision.prepared
            fits_schema = call.passed_schema and call.revision == decision.prepared.hash
            known = call.arguments if hidden and isinstance(call.arguments, dict) else {}
            decision = reconsider(replace(decision, arguments=known), facts)
            unknown = self._unknown(decision, hidden or self._every_argument)

        doubt = None if fits_schema else Judgement(None, why=_HIDDEN)
        if unknown:
            decision, rule = self._at_best(decision, unknown, facts)
            if rule and not doubt:
                doubt = Judgement(None, rule.id, unknown[rule])
        if decision.refusal or not (decision.verdict.limits or decision.charges or unknown):
            return doubt or _as_decided(decision)
        return self._limited(call, decision, unknown, doubt)

    def _partial(self, decision: Decision) -> Verdict:
        """The verdict on the caller alone."""
        assert decision.tool
        policies = self._snapshot.policies
        return policies.verdict(policies.access(decision.tool), decision.request.caller)

    def _unknown(self, decision: Decision, hidden: frozenset[str]) -> Unknown:
        unknown: Unknown = {}
        if not (hidden or self._opa or decision.faults):
            return unknown
        for rule in self._partial(decision).open:
            if not rule.enforced or rule.action == "Redact":  # These never change an outcome.
                continue
            value = rule.value if rule in decision.verdict.outcomes and not rule.reads_result else None
            if rule.spec.opa:
                unknown[rule] = "it depends on OPA"
            elif hidden and any(each and each.may_read(hidden) for each in (rule.when, value)):
                unknown[rule] = _HIDDEN
            elif (fault := decision.faults.get(rule)) and fault.halt is _UNRECORDED:
                unknown[rule] = fault.cause
        return unknown

    def _at_best(self, decision: Decision, unknown: Unknown, facts: Facts) -> tuple[Decision, BoundRule | None]:
        """The most lenient decision, and an unknown rule that could make it another, if there is one."""
        best = self._assuming(decision, unknown, [rule for rule in unknown if rule.action == "Grant"], facts)
        # A Budget or Remember rule that has to wait for a Deny to be lifted was not evaluated, until now.
        if more := {rule: why for rule, why in self._unknown(best, frozenset()).items() if rule not in unknown}:
            unknown |= more
            return self._at_best(decision, unknown, facts)
        if best.refusal:
            return best, None
        # A Budget or Remember rule denies the call if its value cannot be worked out.
        if denying := next((rule for rule in unknown if rule.action == "Deny" or rule.value), None):
            return best, denying
        worst = self._assuming(decision, unknown, [rule for rule in unknown if rule.action == "RequireApproval"], facts)
        if worst.status == best.status:
            return best, None
        return best, next((rule for rule in unknown if rule.id == worst.rule), next(iter(unknown)))

    def _assuming(self, decision: Decision, unknown: Unknown, holding: Iterable[BoundRule], facts: Facts) -> Decision:
        """The decision if, of the unknown rules, exactly these hold."""
        assert decision.tool
        partial, access = self._partial(decision), self._snapshot.policies.access(decision.tool)
        assumed = access.complete(partial, decision.request.caller, dict.fromkeys(holding, True))
        still_open = [rule for rule in partial.open if rule not in unknown]
        return reconsider(replace(decision, verdict=dataclasses.replace(assumed, open=still_open)), facts)

    def _limited(self, call: RecordedCall, decision: Decision, unknown: Unknown, doubt: Judgement | None) -> Judgement:
        """As on the call path, a call that its budget refuses has been counted in its rate limits, unless it asks."""
        windows, asks = self._windows, decision.requirement
        rates, spends = self._rates(decision, unknown), list(self._spends(decision, unknown))
        windows.advance(call.time.timestamp())
        if refusing := windows.refusing(rates) or (asks and windows.refusing(spends)):
            return doubt or Judgement("limited", refusing.rule)
        surely_counted = not (doubt or windows.doubtful([*rates, *spends] if asks else rates) or not call.outcome)
        doubtful = windows.doubtful([*rates, *spends])
        windows.take(rates, certain=surely_counted)
        if refusing := windows.refusing(spends):
            return doubt or Judgement("limited", refusing.rule)
        # Whether an approver would agree is not known, and neither is when the call would then run.
        ran = call.status in ("ok", "error", "timeout") or call.outcome != "allowed"
        waits = [rule.spec.approval.expires_after for rule in unknown if rule.spec.approval]
        delay = max([asks.expires_after if asks else 0, *map(seconds, waits)])
        windows.take(spends, certain=surely_counted and ran and not (doubtful or asks), delay=delay)
        if doubtful and not doubt:
            return Judgement(None, doubtful.rule, "it depends on what other calls would have used of a limit")
        return doubt or _as_decided(decision)

    def _rates(self, decision: Decision, unknown: Unknown) -> list[Claim]:
        """Where two rules share their counts, the lower limit is kept."""
        rules = (rule for rule in (*decision.verdict.limits, *unknown) if rule.enforced and rule.spec.rate_limit)
        claims: dict[str, Claim] = {}
        for rule in rules:
            key, calls, period = window_of(rule, decision.request)
            if key not in claims or calls < claims[key].limit:
                claims[key] = Claim(f"{self._name}/{key}", int(rule not in unknown), 1, calls, period, rule.id)
        return list(claims.values())

    def _spends(self, decision: Decision, unknown: Unknown) -> Iterator[Claim]:
        for (key, amount, limit, period), rule in budgets.owed(decision, enforced=True).items():
            yield Claim(f"{self._name}/{key}", amount, amount, limit, period, rule.id)
        for rule in unknown:
            if budget := rule.spec.budget:
                key = f"{rule.counter}:{subject(budget.by, decision.request.caller, decision.request.name)}"
                limit = amounts.millionths(budget.limit)
                yield Claim(f"{self._name}/{key}", 0, limit + 1, limit, seconds(budget.per), rule.id)


def _no_obstacle(_: object) -> None:
    """Agents can run what this process cannot."""


def _as_decided(decision: Decision) -> Judgement:
    return Judgement(_OUTCOMES[decision.status], decision.rule, "" if decision.rule else decision.reason)
