"""Holds what a step did against what it expects. A step must not pass for a reason that its author did not mean."""

from collections.abc import Iterator

from toolcrib.admin.testing.cases import Expectation
from toolcrib.admin.testing.rehearsal import UNANSWERED, Ending, Observed
from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.policy.policy import BoundRule
from toolcrib.toolbox.facts.inquiry import as_fact
from toolcrib.toolbox.telemetry.hits import would_act

_ACCIDENTS = {
    Reason.UNKNOWN_TOOL: "there is no such tool",
    Reason.CALLER_UNIDENTIFIED: "the caller lacks an attribute that a rule needs",
}


def failure(expect: Expectation, observed: Observed) -> list[str]:
    """The lines that say why the step failed. Empty if it passed."""
    ending = observed.ending
    result, cause = ending.result, _unevaluable(ending)
    wanted = {name: getattr(expect, name) for name in type(expect).model_fields if name in expect.model_fields_set}
    got: Json = {"status": result.status, "reason": result.reason, "rule": ending.rule}
    if "fails_closed" in wanted:
        got["fails_closed"] = cause is not None
    if "dry_run" in wanted:
        wanted["dry_run"] = sorted(set(expect.dry_run))
        got["dry_run"] = sorted({rule.id for rule in _dry_run(ending)})
    if "result" in wanted:
        got["result"] = as_fact(result)
    notes = [*_not_judged(observed)]
    if cause and not (expect.fails_closed or expect.reason == Reason.RULE_ERROR):
        notes.append(f"{ending.rule} could not be evaluated: {cause}. If that is meant, expect failsClosed: true")
    if result.reason in _ACCIDENTS and not expect.reason and result.status == expect.status:
        notes.append(f"{_ACCIDENTS[result.reason]}. If that is meant, expect reason: {result.reason}")
    notes += [f"the text lacks {jsontext.dump(part)}" for part in expect.contains if part not in result.text]
    notes += [f"the text contains {jsontext.dump(part)}" for part in expect.lacks if part in result.text]
    if not notes and all(_same(value, got[name]) for name, value in wanted.items() if name in got):
        return []
    text = [f"text:     {jsontext.clip(result.text, 500)}"] if result.text else []
    return [f"expected: {_shown(wanted)}", f"got:      {_shown(got)}", *text, *(f"but:      {each}" for each in notes)]


def exercised(ending: Ending) -> Iterator[BoundRule]:
    """The rules whose conditions held. A rate limit or a budget counts only once it has refused a call."""
    would = would_act(ending.call)
    for rule, outcome in ending.call.decision.verdict.outcomes.items():
        if rule.counter:
            if rule in would or (rule.id == ending.rule and ending.result.status == "limited"):
                yield rule
        elif outcome is True:
            yield rule


def _dry_run(ending: Ending) -> Iterator[BoundRule]:
    return (rule for rule in would_act(ending.call) if not rule.spec.redact or rule.id in ending.call.would_redact)


def _unevaluable(ending: Ending) -> str | None:
    """Why the deciding rule could not be evaluated, if that is how it came to decide."""
    decision = ending.call.decision
    for rule, outcome in decision.verdict.outcomes.items():
        if rule.id == ending.rule and outcome != UNANSWERED:
            if fault := decision.faults.get(rule):
                return fault.detail or fault.cause
            if isinstance(outcome, str):
                return outcome
    return None


def _not_judged(observed: Observed) -> Iterator[str]:
    """What the case should have said. No answer of OPA's could lift a Deny that holds."""
    call, result, _ = observed.ending
    for rule, outcome in call.decision.verdict.outcomes.items():
        if outcome == UNANSWERED and rule.enforced and result.reason != Reason.POLICY:
            yield f'{rule.id} was not judged, since it asks OPA. Give the answer, as in opa: {{"{rule.id}": false}}'
    read = {each.call.decision.request.name for each in observed.lookups}
    if any(rule.reads_result for rule in call.decision.verdict.stateful):
        read.add(call.decision.request.name)
    for tool in sorted(read & observed.unmocked):
        yield f'a rule reads the result of "{tool}", and neither results nor mocks give it'


def _same(wanted: object, got: object) -> bool:
    """As in JSON, 1 is 1.0 but is not true."""
    if isinstance(wanted, dict) and isinstance(got, dict):
        return wanted.keys() == got.keys() and all(_same(value, got[key]) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(got, list):
        return len(wanted) == len(got) and all(map(_same, wanted, got))
    return wanted == got and isinstance(wanted, bool) == isinstance(got, bool)


def _shown(fields: Json) -> str:
    aliases = {name: field.alias for name, field in Expectation.model_fields.items()}
    plain = ("status", "reason", "rule")
    return ", ".join(
        f"{aliases[name]} {(value or 'none') if name in plain else jsontext.clip(jsontext.dump(value), 500)}"
        for name, value in fields.items()
    )
