"""A finished call, as the audit trail and a trace show it."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import UNSET, Raw, Struct, UnsetType
from opentelemetry.trace import Span, StatusCode
from pydantic_core import to_json

from toolcrib.core import jsontext, tracing
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import MASK, scrub
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Result, Status
from toolcrib.policy.decision import Decision
from toolcrib.toolbox.call import Call
from toolcrib.toolbox.redact import for_audit

MAX_ARGUMENTS = 8192
MAX_RESULT = 1024


class AuditRecord(Struct, rename="camel", gc=False):
    """One line of the audit trail. The fields that are unset are left out."""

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
    approval: str | UnsetType = UNSET
    approvers: Sequence[str] | UnsetType = UNSET
    edited: bool | UnsetType = UNSET
    dry_run: list[Json] | UnsetType = UNSET
    redacted: bool | UnsetType = UNSET


def audit_record(call: Call, result: Result, rule: str | None, seconds: float, span: Span | None) -> AuditRecord:
    decision, job, text = call.decision, call.job, result.text
    if job and decision.sensitive:
        text = MASK  # The tool may give a sensitive value back in a form that no search would find.
    elif job and job.secrets:
        text = scrub(text, job.secrets)
    if decision.verdict.redactions or decision.refusal:
        decision, text = for_audit(call, result, text)
    began = datetime.fromtimestamp(time.time() - seconds, UTC)
    record = AuditRecord(
        began if began.microsecond else began.replace(microsecond=1),  # A whole second is written with no fraction.
        decision.request.name[:253],
        result.revision,
        result.status,
        result.reason,
        rule,
        _caller(decision.request.caller),
        int(seconds * 1e6) / 1e6,
        Raw(decision.shown) if decision.shown and len(decision.shown) <= MAX_ARGUMENTS else _as_text(decision),
        text if len(text) <= MAX_RESULT else jsontext.clip(text, MAX_RESULT),
        tracing.trace_id(span) if span else None,
    )
    if approval := call.approval:
        record.approval, record.edited = approval.name, approval.edited
        record.approvers = list(map(jsontext.encodable, approval.approvers))
    if decision.verdict.dry_run or call.charges.dry_run:
        would = (*decision.verdict.dry_run, *call.charges.dry_run)
        record.dry_run = [{"rule": each.id, "action": each.action} for each in would]
        for entry in record.dry_run:
            if entry["action"] == "Redact":
                entry["redacted"] = entry["rule"] in call.would_redact
    if job and job.redactor:
        record.redacted = job.redactor.found
    return record


@functools.lru_cache(maxsize=4096)
def _caller(caller: Caller) -> Raw:
    fields = {name: value for name, value in dataclasses.asdict(caller).items() if value}
    return Raw(jsontext.encodable(jsontext.canonical(fields)))


def _as_text(decision: Decision) -> str | None:
    """Arguments that are too long to keep whole, or that never met the schema and may hold anything."""
    prepared = decision.prepared
    if not decision.shown and (decision.sensitive or not prepared):
        return MASK
    try:
        sent = decision.shown or (prepared and prepared.parameters.without_undeclared(decision.request.arguments))
        start = (sent if isinstance(sent, str | bytes) else to_json(sent))[: MAX_ARGUMENTS + 1]
    except ValueError:
        return None
    text = start if isinstance(start, str) else start.decode(errors="replace")
    return jsontext.encodable(jsontext.clip(text, MAX_ARGUMENTS))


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
