"""The decision on a call: a pure function of a snapshot, a request and facts.

Everything that judges a call comes here, so `Toolbox.check` and `toolcrib explain` cannot disagree with the call path.
To judge a call again, as after a wait, call `decide` again.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct
from pydantic_core import to_json

from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import masked
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, Status, denied, unavailable
from toolcrib.policy.access import ApprovalRequirement, Verdict, applies
from toolcrib.policy.expression import Outcome
from toolcrib.policy.policy import BoundRule
from toolcrib.policy.snapshot import PreparedRevision, Snapshot, Tool

_UNDECIDED = unavailable(Reason.POLICIES_NOT_LOADED, "The call has not been judged.")
_NO_VERDICT = Verdict()


class Request(Struct, frozen=True, gc=False):
    """A call as it was asked for."""

    name: str
    arguments: Any
    """As they were sent: an object, JSON text or None."""
    caller: Caller
    sensitive: frozenset[str] = frozenset()
    """Arguments to mask besides the tool's own, because they were sensitive when the call was first judged."""
    pinned: tuple[str, str] | None = None
    """The only Tool and revision that may run, because an approval is for them."""
    offered: bool = True
    """False if the tool was not in the list that the model was given."""


class Facts(Struct, frozen=True):
    """What a decision may depend on besides the snapshot and the request."""

    obstacle: Callable[[PreparedRevision], Halt | None]
    """Why this process cannot run a revision, if it cannot."""
    answers: Mapping[BoundRule, Sequence[Outcome]] = {}
    """What OPA said to each rule that asks it, for each of the tool's specs."""
    now: datetime | None = None
    """The time that rules see. By default it is the clock's."""


class Decision(Struct, frozen=True, eq=False):
    """Whether a call may run, and with what. Fields that the judgement did not reach keep their defaults."""

    request: Request
    snapshot: Snapshot
    refusal: Halt | None = _UNDECIDED
    tool: Tool | None = None
    prepared: PreparedRevision | None = None
    sensitive: frozenset[str] = frozenset()
    arguments: Json | None = None
    """Repaired, and with their defaults: what the tool would get."""
    shown: bytes | None = None
    """The arguments as JSON with the sensitive ones masked. Unlike `arguments`, a tool cannot change this."""
    verdict: Verdict = _NO_VERDICT
    questions: Sequence[BoundRule] = ()
    """The rules whose answers were missing from the facts. Get those, and decide again."""

    @property
    def requirement(self) -> ApprovalRequirement | None:
        return self.verdict.requirement

    @property
    def status(self) -> Status:
        return self.refusal.status if self.refusal else "pending" if self.requirement else "ok"

    @property
    def reason(self) -> Reason:
        if self.refusal:
            return self.refusal.reason
        return self.requirement.reason if self.requirement else Reason.OK

    @property
    def text(self) -> str:
        if self.refusal or not (needed := self.requirement):
            return self.refusal.result.text if self.refusal else "Nothing stops this call."
        who = "the caller's confirmation" if needed.by == "Caller" else f"{needed.people} approver(s)"
        return f"It needs {who}. {' '.join(needed.why)}"

    @property
    def rule(self) -> str | None:
        """The rule that denies the call or asks for approval."""
        deciding = self.verdict.denial if self.refusal else self.verdict.requirement
        return deciding.rule if deciding else None

    def is_outdated(self, now: Snapshot) -> bool:
        """Whether the tool or the policies have changed since."""
        return now.policies is not self.snapshot.policies or now.tools.get(self.request.name) is not self.tool

    def __repr__(self) -> str:
        return f"Decision({self.status!r}, {self.reason!r}, rule={self.rule!r})"  # The arguments may be sensitive.


def decide(snapshot: Snapshot, request: Request, facts: Facts) -> Decision:
    """Find > policy on the caller > arguments > facts > policy on the call. It spends and changes nothing."""
    tool = prepared = arguments = shown = refusal = None
    sensitive, verdict = request.sensitive, _NO_VERDICT
    questions: Sequence[BoundRule] = ()
    try:
        tool, prepared = snapshot.find(request.name, request.caller)
        sensitive = sensitive | tool.sensitive if sensitive else tool.sensitive

        access = snapshot.policies.access(tool)
        verdict = snapshot.policies.verdict(access, request.caller)
        if verdict.denial:
            raise verdict.denial.halt(request.name)
        if request.pinned and request.pinned != (tool.state.resource, prepared.hash):
            raise _revision_changed()
        if obstacle := facts.obstacle(prepared):
            raise obstacle
        if not request.offered:
            raise denied(Reason.NOT_OFFERED, "That tool is not in your list.")

        arguments, shown = prepared.parameters.accept_with_text(request.arguments, sensitive)
        if sensitive:
            shown = to_json(masked(arguments, sensitive))

        if verdict.open:
            if questions := [rule for rule in verdict.open if rule.spec.opa and rule not in facts.answers]:
                raise _UNDECIDED.copy()
            held = _holding(verdict.open, tool, arguments, sensitive, request.caller, facts)
            verdict = access.complete(verdict, request.caller, held)
            if verdict.denial:
                raise verdict.denial.halt(request.name)
    except Halt as halt:
        refusal = halt.copy()
    return Decision(request, snapshot, refusal, tool, prepared, sensitive, arguments, shown, verdict, questions)


def _revision_changed() -> Halt:
    cause = "The tool has changed since approval was asked for, so that approval is void."
    advice = " The call did not run. Call it afresh if it is still wanted."
    return Halt("denied", Reason.REVISION_CHANGED, cause, advice=advice)


def _holding(
    rules: Sequence[BoundRule], tool: Tool, arguments: Json, sensitive: frozenset[str], caller: Caller, facts: Facts
) -> dict[BoundRule, Outcome]:
    """The rules whose conditions hold or cannot be evaluated. Of a tool's two specs, the stricter counts."""
    held: dict[BoundRule, Outcome] = {}
    for rule in rules:
        when = rule.when
        outcomes = (
            [when.test(arguments, caller, each, facts.now) for each in tool.facts] if when else facts.answers[rule]
        )
        outcome = outcomes[0] if len(outcomes) == 1 else _stricter(rule, outcomes)
        if type(outcome) is str and when and not when.problem and when.may_read(sensitive):
            outcome = "the cause could quote a sensitive argument"
        if outcome is not False:
            held[rule] = outcome
    return held


def _stricter(rule: BoundRule, outcomes: Sequence[Outcome]) -> Outcome:
    return (min if rule.action == "Grant" else max)(outcomes, key=lambda outcome: applies(rule, outcome))
