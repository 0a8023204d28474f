"""Evaluates expressions that read variables, lookups and memory, without doing any I/O.

CEL cannot wait. So a lookup or a list that has not been fetched yet gives an error value, and is noted as a question.
Whoever can do I/O answers the questions, and the call is judged again. One pass over `map` or `exists` meets all the
lookups in it, so independent ones can be fetched together.

`||`, `&&`, `exists` and `all` absorb an error only where no value in its place could change the outcome. So an
expression that gives a value has no questions left, whatever it was denied on the way.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple, NoReturn, Self

from msgspec import Struct
from pydantic_core import to_json

from toolcrib.core import clock, jsontext
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt
from toolcrib.policy.expression import Expression, Unevaluable, reader
from toolcrib.policy.policy import Policy

MAX_LOOKUP_READS = 256
"""Equal lookups are fetched once, but CEL copies the value each time, and a loop could ask for it without end."""


class Lookup(NamedTuple):
    """A question: what does this tool return for these arguments?"""

    tool: str
    arguments: str
    """Canonical JSON, so that equal lookups are one question."""
    enforced: bool
    """Policies in DryRun ask apart, so that they cannot use up the lookups that a judgement is allowed."""


class MemoryList(NamedTuple):
    """A question: what does this list hold for the caller?"""

    name: str
    cluster_wide: bool
    """Cluster policies have lists of their own, which a namespace's policies can neither read nor write."""
    enforced: bool
    """Policies in DryRun write to a shadow of the list. They read the list and its shadow as one."""

    @classmethod
    def of(cls, policy: Policy, name: str) -> Self:
        return cls(name, policy.cluster_wide, policy.enforced)


Question = Lookup | MemoryList


class Fault(Struct, frozen=True):
    """Why an expression or a question has no value."""

    cause: str
    """Safe to show to the model."""
    detail: str = ""
    """More, for the policy's author. It may quote what a lookup returned."""
    halt: Halt | None = None
    """Set if the call may not run at all, whatever the action of the rule that asked."""
    unanswered: frozenset[Question] = frozenset()


Answers = Mapping[Question, Any]
"""For each question, its value or a Fault."""


class Evaluation:
    """One pass over a call's expressions, with the answers that are known so far."""

    def __init__(
        self,
        arguments: Json,
        sensitive: frozenset[str],
        caller: Caller,
        answers: Answers,
        now: datetime | None,
        result: Any = None,
    ) -> None:
        self._arguments, self._sensitive, self._caller = arguments, sensitive, caller
        self._answers, self._now, self._result = answers, now or clock.now(), result
        self._values: dict[tuple[Expression, int], Any] = {}
        self.questions: set[Question] = set()
        """What is still to be fetched."""

    def value(self, policy: Policy, expression: Expression, tool: Json) -> Any:
        """The expression's value, or a Fault."""
        value = self.once(policy, expression, tool)
        if type(value) is Fault:
            self.questions |= value.unanswered
        return value

    def once(self, policy: Policy, expression: Expression, tool: Json) -> Any:
        key = expression, id(tool)
        if key not in self._values:
            self._values[key] = self._evaluate(policy, expression, tool)
        return self._values[key]

    def answer(self, question: Question) -> Any:
        if question in self._answers:
            return self._answers[question]
        return Fault("a fact is not known yet", unanswered=frozenset([question]))

    def _evaluate(self, policy: Policy, expression: Expression, tool: Json) -> Any:
        token = reader.set(reading := _Reading(self, policy, tool))
        try:
            return expression.value(self._arguments, self._caller, tool, self._now, self._result)
        except Unevaluable as error:
            if faults := reading.faults:
                unanswered = frozenset().union(*(fault.unanswered for fault in faults))
                first = next((fault for fault in faults if fault.halt), faults[0])
                return Fault(first.cause, first.detail, first.halt, unanswered)
            return worded(str(error), expression, self._sensitive)
        finally:
            reader.reset(token)


def worded(cause: str, expression: Expression, sensitive: frozenset[str]) -> Fault:
    """CEL's errors quote values, so the model is told one only if it may see all that the expression can read."""
    if not expression.problem and expression.may_read(sensitive):
        return Fault("the cause could quote a sensitive argument")
    if not expression.problem and expression.private:
        return Fault("the cause could quote a fact that only rules may see", cause)
    return Fault(cause)


class _Reading:
    """What one expression reads while it is evaluated, and the faults that it meets in doing so."""

    def __init__(self, evaluation: Evaluation, policy: Policy, tool: Json) -> None:
        self._evaluation, self._policy, self._tool = evaluation, policy, tool
        self._lookups = 0
        self.faults: list[Fault] = []

    def variable(self, name: str) -> Any:
        return self._given(self._evaluation.once(self._policy, self._policy.variables.get(name), self._tool))

    def memory(self, name: str) -> list[Any]:
        values: list[Any] = self._given(self._evaluation.answer(MemoryList.of(self._policy, name)))
        return values

    def lookup(self, name: str, arguments: Json) -> Any:
        self._lookups += 1
        if self._lookups > MAX_LOOKUP_READS:
            self._fail(Fault(f"one expression may call lookup at most {MAX_LOOKUP_READS} times"))
        return self._given(self._evaluation.answer(Lookup(name, as_json(arguments), self._policy.enforced)))

    def _given(self, value: Any) -> Any:
        return self._fail(value) if type(value) is Fault else value

    def _fail(self, fault: Fault) -> NoReturn:
        self.faults.append(fault)
        raise ValueError(fault.cause)


def as_json(value: Any) -> str:
    """A CEL value as canonical JSON. A timestamp becomes its RFC 3339 text. Raises ValueError if there is none."""
    return jsontext.canonical(jsontext.parse(to_json(value, inf_nan_mode="constants")))
