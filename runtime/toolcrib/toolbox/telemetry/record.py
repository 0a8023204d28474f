"""A finished call, as the audit trail and a trace show it."""

import dataclasses
import functools
import secrets
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Raw, Struct
from opentelemetry.trace import Span, StatusCode
from pydantic_core import to_json

from toolcrib.core import jsontext, tracing
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import MASK, scrub
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Result, Status
from toolcrib.policy.access import applies
from toolcrib.policy.decision import Decision
from toolcrib.policy.snapshot import PolicySet
from toolcrib.state.policies_version import policies_version
from toolcrib.toolbox.call import Call
from toolcrib.toolbox.redact import for_audit

MAX_ARGUMENTS = 8192
MAX_RESULT = 1024


class AuditRecord(Struct, rename="camel", gc=False, omit_defaults=True, tag_field="event", tag="call"):
    """One line of the audit trail. The fields that keep their defaults are left out."""

    time: datetime
    tool: str
    revision: str | None
    status: Status
    reason: Reason
    rule: str | None
    caller: Raw
    seconds: float
    arguments: Raw | str | None
    result: str
    trace_id: str | None
    policies: str
    writer: str
    number: int
    masked: bool = False
    cut: bool = False
    rules: list[str] | None = None
    dry_run: list[Json] | None = None
    approval: str | None = None
    approvers: Sequence[str] | None = None
    edited: bool | None = None
    redacted: bool | None = None
    lookup_for: str | None = None
    lookups: str | None = None


class RecordMaker:
    """Makes the records of one Toolbox's calls, and numbers them, so that one that goes missing leaves a gap."""

    def __init__(self) -> None:
        self._writer, self._made = secrets.token_hex(8), 0
        self._policies: PolicySet | None = None
        self._version = ""
        self._caller: Caller | None = None
        self._caller_text = Raw()

    def make(self, call: Call, result: Result, rule: str | None, seconds: float, span: Span | None) -> AuditRecord:
        decision, job, text = call.decision, call.job, result.text
        if job and (decision.sensitive or call.lookup_for):
            # The tool may give a sensitive value back in a form that no search would find. A lookup's value is for
            # the rules alone.
            text = MASK
        elif job and job.secrets:
            text = scrub(text, job.secrets)
        if decision.verdict.redactions or decision.refusal:
            decision, text = for_audit(call, result, text)
        if (policies := decision.snapshot.policies) is not self._policies:
            self._policies, self._version = policies, policies_version(each.record for each in policies.all)
        if (caller := decision.request.caller) is not self._caller:
            self._caller, self._caller_text = caller, _caller(caller)
        began, shown = datetime.fromtimestamp(time.time() - seconds, UTC), decision.shown
        self._made += 1
        record = AuditRecord(
            began if began.microsecond else began.replace(microsecond=1),  # A whole second is written with no fraction.
            decision.request.name[:253],
            result.revision,
            result.status,
            result.reason,
            rule,
            self._caller_text,
            int(seconds * 1e6) / 1e6,
            Raw(shown) if shown and len(shown) <= MAX_ARGUMENTS else None,
            text if len(text) <= MAX_RESULT else jsontext.clip(text, MAX_RESULT),
            tracing.trace_id(span) if span else None,
            self._version,
            self._writer,
            self._made,
        )
        if record.arguments is None:
            record.arguments, record.masked, record.cut = _as_text(decision)
        if decision.sensitive or decision is not call.decision:
            record.masked = record.masked or _is_masked(call.decision, decision)
        if approval := call.approval:
            record.approval, record.edited = approval.name, approval.edited
            record.approvers = list(map(jsontext.encodable, approval.approvers))
        if decision.verdict.outcomes or call.charges.dry_run:
            _add_rules(record, call)
        if call.lookup_for:
            record.lookup_for = call.lookup_for
        elif call.inquiry and call.inquiry.looked_up:
            record.lookups = call.inquiry.id
        return record


def _add_rules(record: AuditRecord, call: Call) -> None:
    verdict = call.decision.verdict
    applied = {rule.id for rule, outcome in verdict.outcomes.items() if rule.enforced and applies(rule, outcome)}
    record.rules = sorted(applied) or None
    if verdict.dry_run or call.charges.dry_run:
        record.dry_run = [
            {"rule": rule.id, "action": rule.action} for rule in (*verdict.dry_run, *call.charges.dry_run)
        ]
        for entry in record.dry_run:
            if entry["action"] == "Redact":
                entry["redacted"] = entry["rule"] in call.would_redact
    if call.job and call.job.redactor:
        record.redacted = call.job.redactor.found


@functools.lru_cache(maxsize=4096)
def _caller(caller: Caller) -> Raw:
    fields = {name: value for name, value in dataclasses.asdict(caller).items() if value}
    return Raw(jsontext.encodable(jsontext.canonical(fields)))


def _is_masked(asked: Decision, redacted: Decision) -> bool:
    """Whether the arguments have a sensitive one, or Redact rules changed them. Those turn refused ones into text."""
    if asked.shown:
        names = asked.arguments or jsontext.parse(asked.shown)
        return asked.shown != redacted.shown or not asked.sensitive.isdisjoint(names)
    try:
        return bool(jsontext.as_text(asked.request.arguments) != redacted.request.arguments)
    except ValueError:
        return True


def _as_text(decision: Decision) -> tuple[str | None, bool, bool]:
    """Arguments that are too long to keep whole, or that never met the schema and may hold anything.

    Also gives whether anything in them was masked here, and whether they were cut.
    """
    prepared, asked = decision.prepared, decision.request.arguments
    if not decision.shown and (decision.sensitive or not prepared):
        return MASK, True, False
    try:
        sent = decision.shown or (prepared and prepared.parameters.without_undeclared(asked))
        start = (sent if isinstance(sent, str | bytes) else to_json(sent))[: MAX_ARGUMENTS + 1]
    except ValueError:
        return None, False, True
    text = start if isinstance(start, str) else start.decode(errors="replace")
    masked = not decision.shown and sent is not asked
    return jsontext.encodable(jsontext.clip(text, MAX_ARGUMENTS)), masked, len(start) > MAX_ARGUMENTS


def describe(span: Span, decision: Decision, result: Result, rule: str | None) -> None:
    """Follows the GenAI conventions. Arguments, results and error text stay out."""
    name, caller = decision.request.name if decision.tool else None, decision.request.caller
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.type": "function",
        "gen_ai.agent.name": caller.agent,
        "gen_ai.conversation.id": caller.session,
        "toolcrib.status": result.status,
        "toolcrib.revision": result.revision,
        "toolcrib.rule": rule,
        "toolcrib.approval": result.approval,
    }
    if result.status not in ("ok", "pending"):
        attributes["error.type"] = str(result.reason)
        span.set_status(StatusCode.ERROR)
    span.set_attributes({key: value for key, value in attributes.items() if value})
    if name:
        span.update_name(f"execute_tool {name}")
