"""Tests the rules that depend on the call itself, and works out what the call would spend and show."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from pydantic_core import from_json

from toolcrib.core import jsontext
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import MASK
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, denied
from toolcrib.policy import amounts
from toolcrib.policy.access import applies, redactions_for, sentence
from toolcrib.policy.evaluation import Answers, Evaluation, Fault, Lookup, as_json, worded
from toolcrib.policy.expression import NOT_BOOLEAN, Expression, Outcome
from toolcrib.policy.policy import BoundRule, Policy
from toolcrib.policy.redaction.redactor import Redactor
from toolcrib.policy.snapshot import Snapshot, Tool
from toolcrib.policy.subjects import subject, unidentified

MAX_SHOWN, MAX_SHOWN_CHARACTERS = 32, 4096
MAX_VALUE_BYTES = 4096
OpaAnswers = Mapping[BoundRule, Sequence[Outcome]]
"""What OPA said to each rule that asks it, for each of the tool's specs."""


class Charge(NamedTuple):
    """What a call would spend under one Budget rule, in millionths, and whose budget that is."""

    rule: BoundRule
    subject: str
    amount: int


class Findings:
    """What the expressions of a tool's rules give for one call. Of a tool's two specs, the stricter counts."""

    def __init__(
        self,
        tool: Tool,
        arguments: Json,
        sensitive: frozenset[str],
        caller: Caller,
        answers: Answers,
        now: datetime | None,
        result: Any = None,
    ) -> None:
        self._tool, self._arguments, self._sensitive, self._caller, self._now = tool, arguments, sensitive, caller, now
        self._answers, self._result = answers, result
        self.evaluation: Evaluation | None = None
        """Made only once an expression needs it."""
        self.faults: dict[BoundRule, Fault] = {}

    def holding(self, rules: Sequence[BoundRule], opa: OpaAnswers) -> dict[BoundRule, Outcome]:
        """The rules whose conditions hold, or never can be evaluated. One that awaits an answer is left out."""
        held: dict[BoundRule, Outcome] = {}
        for rule in rules:
            if (when := rule.when) and not (when.refers.result and rule.spec.remember):
                outcome = self.test(rule, when)
            else:
                outcome = _stricter(rule, opa[rule]) if rule.spec.opa else True
            if outcome is not False and not (type(outcome) is str and self.awaits(rule)):
                held[rule] = outcome
        return held

    def awaits(self, rule: BoundRule) -> bool:
        return rule in self.faults and bool(self.faults[rule].unanswered)

    def test(self, rule: BoundRule, when: Expression) -> Outcome:
        if when.needs_reader:
            values = self._values(rule, when)
            return _stricter(rule, [each.cause if type(each) is Fault else _boolean(each) for each in values])
        outcomes = [when.test(self._arguments, self._caller, each, self._now) for each in self._tool.facts]
        outcome = outcomes[0] if len(outcomes) == 1 else _stricter(rule, outcomes)
        return worded(outcome, when, self._sensitive).cause if type(outcome) is str else outcome

    def _values(self, rule: BoundRule, expression: Expression) -> list[Any]:
        values = [self._value(rule.owner, expression, each) for each in self._tool.facts]
        if faults := [value for value in values if type(value) is Fault]:
            self.faults[rule] = max(faults, key=lambda fault: (bool(fault.unanswered), bool(fault.halt)))
        return values

    def _value(self, policy: Policy, expression: Expression, tool: Json) -> Any:
        self.evaluation = self.evaluation or Evaluation(
            self._arguments, self._sensitive, self._caller, self._answers, self._now, self._result
        )
        return self.evaluation.value(policy, expression, tool)

    def _fail(self, rule: BoundRule, cause: str, halt: Halt | None = None) -> None:
        """Unlike other rules, a Budget or Remember rule cannot fail closed by applying. So it stops the call."""
        fault = self.faults.get(rule) or Fault(cause, halt=halt)
        refusal = denied(Reason.RULE_ERROR, f'"{self._tool.name}" is denied by {sentence(rule, fault.cause)}')
        self.faults[rule] = Fault(fault.cause, fault.detail, fault.halt or refusal, fault.unanswered)

    def charges(self, rules: Sequence[BoundRule], outcomes: Mapping[BoundRule, Outcome]) -> Iterator[Charge]:
        """Checks the Budget and Remember rules that apply. One that cannot be followed leaves a fault with a halt."""
        for rule in rules:
            terms = rule.spec.budget or rule.spec.remember
            assert terms and rule.value
            if not (whose := subject(terms.by, self._caller, self._tool.name)):
                self._fail(rule, f"the caller has no {terms.by}", unidentified(rule, terms.by))
            elif rule.spec.budget:
                try:
                    yield Charge(rule, whose, max(map(amounts.millionths, self._values(rule, rule.value))))
                except ValueError as error:
                    self._fail(rule, str(error))
            elif isinstance(outcome := outcomes[rule], str):  # A mark may restrict or permit: neither guess is safe.
                self._fail(rule, outcome)
            elif problem := rule.value.problem or (rule.when and rule.when.problem):
                self._fail(rule, f"it does not compile: {problem}")
            elif not rule.reads_result:  # It is better to refuse the call now than to withhold its result later.
                self.marks(rule)

    def marks(self, rule: BoundRule) -> set[str]:
        """The values, as JSON, that a Remember rule adds. If that cannot be told, it leaves a fault."""
        assert rule.value
        outcome = self.test(rule, rule.when) if rule.when and rule.when.refers.result else True
        values = self._values(rule, rule.value) if outcome is True else []
        if isinstance(outcome, str) or rule in self.faults:
            self._fail(rule, str(outcome))
            return set()
        try:
            marks = set(map(as_json, values))
        except ValueError:
            self._fail(rule, "the value cannot be written as JSON")
            return set()
        if any(len(mark.encode()) > MAX_VALUE_BYTES for mark in marks):
            self._fail(rule, f"the value is over the limit of {MAX_VALUE_BYTES // 1024} KiB")
        return marks

    def shown(self, snapshot: Snapshot) -> dict[str, str]:
        """The variables that approvers see, as JSON. A name that two policies give different values gains theirs."""
        shown: dict[str, str] = {}
        for policy in snapshot.policies.access(self._tool).policies:
            for name in policy.variables.shown if policy.enforced and policy.rules_for(self._caller) else ():
                text = self._as_shown(policy, policy.variables.get(name), snapshot)
                if len(shown) < MAX_SHOWN and shown.setdefault(name, text) != text:
                    shown[f"{policy.name}/{name}"] = text
        return shown

    def _as_shown(self, policy: Policy, variable: Expression, snapshot: Snapshot) -> str:
        """It goes on to notices, so it is masked by the Redact rules on the tool and on each that was looked up."""
        if variable.may_read(self._sensitive):
            return jsontext.dump(MASK)
        value = self._value(policy, variable, self._tool.facts[0])
        try:
            text = jsontext.dump(f"(not known: {value.cause})" if type(value) is Fault else value)
        except ValueError:
            return jsontext.dump("(not known: it cannot be written as JSON)")
        looked_up = (snapshot.tools.get(each.tool) for each in self._answers if isinstance(each, Lookup))
        tools = {self._tool, *filter(None, looked_up)}
        policies = [policy for tool in tools for policy in snapshot.policies.access(tool).policies]
        if rules := redactions_for(policies, self._caller):
            text = jsontext.dump(Redactor(rules).json(from_json(text)))
        return text if len(text) <= MAX_SHOWN_CHARACTERS else jsontext.dump(jsontext.clip(text, MAX_SHOWN_CHARACTERS))


def _boolean(value: Any) -> Outcome:
    return value if type(value) is bool else NOT_BOOLEAN


def _stricter(rule: BoundRule, outcomes: Sequence[Outcome]) -> Outcome:
    return (min if rule.action == "Grant" else max)(outcomes, key=lambda outcome: applies(rule, outcome))
