"""A finished call, as the audit trail and a trace show it."""

import dataclasses
import functools
import time
from datetime import UTC, datetime

from opentelemetry.trace import Span, StatusCode
from pydantic_core import to_json

from toolcrib.calls.call import Call
from toolcrib.core import jsontext
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import MASK, scrub
from toolcrib.core.result import Result

MAX_ARGUMENTS = 8192
MAX_RESULT = 1024


def audit_record(call: Call, result: Result, seconds: float) -> bytes:
    text = result.text
    if call.sensitive and call.ran:
        text = MASK  # The tool may give a sensitive value back in a form that no search would find.
    elif call.secrets:
        text = scrub(text, call.secrets)
    record: Json = {
        "time": datetime.fromtimestamp(time.time() - seconds, UTC),
        "tool": jsontext.clip(call.name, 253),
        "revision": result.revision,
        "status": result.status,
        "reason": result.reason,
        "seconds": round(seconds, 6),
        "rule": call.rule,
        "traceId": call.trace_id,
        "result": jsontext.clip(text, MAX_RESULT),
    }
    if call.approval:
        record |= {"approval": call.approval, "approvers": call.approvers, "edited": call.edited}
    if call.verdict.dry_run or call.would_limit:
        would = (*call.verdict.dry_run, *call.would_limit)
        record["dryRun"] = [{"rule": rule.id, "action": rule.action} for rule in would]
    return b'%b,"caller":%b,"arguments":%b}' % (to_json(record)[:-1], _caller(call.caller), _arguments(call))


def _arguments(call: Call) -> bytes:
    """Where they never met the schema, there is no telling which of them is sensitive."""
    if call.shown:
        return call.shown if len(call.shown) <= MAX_ARGUMENTS else _clipped(call.shown)
    if call.sensitive or not call.tool:
        return to_json(MASK)
    try:
        return _clipped(call.sent if isinstance(call.sent, str | bytes) else to_json(call.sent))
    except ValueError:
        return b"null"


def _clipped(text: str | bytes) -> bytes:
    start = text[: MAX_ARGUMENTS + 1]
    return to_json(_plain(start if isinstance(start, str) else start.decode(errors="replace"), MAX_ARGUMENTS))


def _plain(text: str, limit: int) -> str:
    return jsontext.encodable(jsontext.clip(text, limit))


@functools.lru_cache(maxsize=4096)
def _caller(caller: Caller) -> bytes:
    return jsontext.canonical({k: v for k, v in dataclasses.asdict(caller).items() if v}).encode(errors="replace")


def describe(span: Span, call: Call, result: Result) -> None:
    """Follows the GenAI conventions. Arguments, results and error text stay out."""
    name = call.name if call.tool else None
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.type": "function",
        "gen_ai.agent.name": call.caller.agent,
        "gen_ai.conversation.id": call.caller.session,
        "toolcrib.status": result.status,
        "toolcrib.revision": result.revision,
        "toolcrib.rule": call.rule,
        "toolcrib.approval": call.approval,
    }
    if result.status not in ("ok", "pending"):
        attributes["error.type"] = result.reason
        span.set_status(StatusCode.ERROR)
    span.set_attributes({key: value for key, value in attributes.items() if value})
    if name:
        span.update_name(f"execute_tool {name}")
