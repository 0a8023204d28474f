"""The decision on a call: a pure function of a snapshot, a request and facts.

Everything that judges a call comes here, so `Toolbox.check` and `toolcrib explain` cannot disagree with the call path.
To judge a call again, as after a wait, call `decide` again. A decision that lacks a fact says so in `questions`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from pydantic_core import to_json

from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import masked
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, Status, denied, unavailable
from toolcrib.policy.access import ApprovalRequirement, Verdict
from toolcrib.policy.cluster_lookups import baseline_denial
from toolcrib.policy.evaluation import Answers, Evaluation, Fault, Question
from toolcrib.policy.findings import Charge, Findings, OpaAnswers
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
    lookup: bool = False
    """Whether a rule makes the call, and not the model."""


class Facts(Struct, frozen=True):
    """What a decision may depend on besides the snapshot and the request."""

    obstacle: Callable[[PreparedRevision], Halt | None]
    """Why this process cannot run a revision, if it cannot."""
    opa: OpaAnswers = {}
    answers: Answers = {}
    """What lookups returned, and what memory holds."""
    now: datetime | None = None
    """The time that rules see. By default it is the clock's."""


class Questions(NamedTuple):
    """What a decision needs to know, and only I/O can tell."""

    opa: Sequence[BoundRule] = ()
    facts: Collection[Question] = ()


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
    questions: Questions | None = None
    """What the facts lacked. Get that, and `reconsider`."""
    charges: Sequence[Charge] = ()
    """What it would spend."""
    facts_shown: Mapping[str, str] = {}
    """For a call that needs approval: the variables that approvers see, as JSON."""
    faults: Mapping[BoundRule, Fault] = {}
    """Why rules that read variables, lookups or memory could not be evaluated."""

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
        who += f", with {' and '.join(map(str, needed.quorums))}" if needed.quorums else ""
        return f"It needs {who}. {' '.join(needed.why)}"

    @property
    def rule(self) -> str | None:
        """The rule that denies the call or asks for approval."""
        if self.refusal and self.refusal.rule:
            return self.refusal.rule
        deciding = self.verdict.denial if self.refusal else self.verdict.requirement
        return deciding.rule if deciding else None

    @property
    def may_be_cut(self) -> bool:
        """Whether a result that is too large is cut, and not an error. A rule must never take a part for the whole."""
        return self.prepared is not None and self.prepared.revision.is_read and not self.request.lookup

    def is_outdated(self, now: Snapshot) -> bool:
        """Whether the tool or the policies have changed since."""
        return now.policies is not self.snapshot.policies or now.tools.get(self.request.name) is not self.tool

    def __repr__(self) -> str:
        return f"Decision({self.status!r}, {self.reason!r}, rule={self.rule!r})"  # The arguments may be sensitive.


def decide(snapshot: Snapshot, request: Request, facts: Facts) -> Decision:
    """Find > policy on the caller > arguments > facts > policy on the call. It spends and changes nothing."""
    tool = prepared = arguments = shown = refusal = None
    sensitive, verdict = request.sensitive, _NO_VERDICT
    try:
        tool, prepared = snapshot.find(request.name, request.caller)
        sensitive = sensitive | tool.sensitive if sensitive else tool.sensitive

        access = snapshot.policies.access(tool)
        if request.lookup and not snapshot.policies.denial:
            verdict = access.for_lookup(request.caller)
        else:
            verdict = snapshot.policies.verdict(access, request.caller)
        if verdict.denial:
            raise verdict.denial.halt(request.name)
        if request.pinned and request.pinned != (tool.state.resource, prepared.hash):
            raise _revision_changed()
        if obstacle := facts.obstacle(prepared):
            raise obstacle
        if request.lookup and not tool.read_only:
            raise denied(Reason.NOT_READ_ONLY, f'"{request.name}" is not read-only, so no rule can look it up.')
        if not request.offered:
            raise denied(Reason.NOT_OFFERED, "That tool is not in your list.")

        arguments, shown = prepared.parameters.accept_with_text(request.arguments, sensitive)
        if sensitive:
            shown = to_json(masked(arguments, sensitive))
        if request.lookup:
            evaluation = Evaluation(arguments, sensitive, request.caller, {}, facts.now)
            if denial := baseline_denial(access.policies, tool.facts, request.caller, evaluation):
                verdict = Verdict(denial)
                raise denial.halt(request.name)
    except Halt as halt:
        refusal = halt.copy()
    decision = Decision(request, snapshot, refusal, tool, prepared, sensitive, arguments, shown, verdict)
    return reconsider(decision, facts) if not refusal and (verdict.open or verdict.requirement) else decision


def reconsider(decision: Decision, facts: Facts) -> Decision:
    """The second half of `decide`: policy on the call. It also takes up a decision that had questions."""
    request, tool, arguments, partial = decision.request, decision.tool, decision.arguments, decision.verdict
    assert tool and arguments is not None
    if unasked := [rule for rule in partial.open if rule.spec.opa and rule not in facts.opa]:
        return replace(decision, refusal=_UNDECIDED.copy(), questions=Questions(opa=unasked))
    access = decision.snapshot.policies.access(tool)
    findings = Findings(tool, arguments, decision.sensitive, request.caller, facts.answers, facts.now)
    verdict = access.complete(partial, request.caller, findings.holding(partial.open, facts.opa))
    denial = verdict.denial
    charges = list(findings.charges(verdict.stateful, verdict.outcomes)) if verdict.stateful and not denial else ()
    shown = findings.shown(decision.snapshot) if verdict.requirement else {}
    refusal = denial and denial.halt(request.name)
    # Nothing that is still unknown can lift a Deny that holds, so a call which has met one asks nobody anything.
    if not (denial and denial.reason is Reason.POLICY):
        if findings.evaluation and findings.evaluation.questions:
            return replace(decision, refusal=_UNDECIDED.copy(), questions=Questions((), findings.evaluation.questions))
        if findings.faults:
            refusal = _halt(findings.faults) or refusal
    return replace(
        decision,
        refusal=refusal,
        verdict=verdict,
        questions=None,
        charges=charges,
        facts_shown=shown,
        faults=findings.faults,
    )


def _halt(faults: Mapping[BoundRule, Fault]) -> Halt | None:
    """A call that needs memory or a budget does not run without it, even under a rule that only asks for approval."""
    for rule in sorted(faults, key=lambda rule: rule.id):
        if rule.enforced and (halt := faults[rule].halt):
            (refusal := halt.copy()).rule = rule.id
            return refusal
    return None


def _revision_changed() -> Halt:
    cause = "The tool has changed since approval was asked for, so that approval is void."
    advice = " The call did not run. Call it afresh if it is still wanted."
    return Halt("denied", Reason.REVISION_CHANGED, cause, advice=advice)
