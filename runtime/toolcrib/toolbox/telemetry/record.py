"""A finished call, as the audit trail and a trace show it."""

import dataclasses
import functools
import time

from opentelemetry.trace import Span, StatusCode
from pydantic_core import to_json

from toolcrib.core import jsontext
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import MASK, scrub
from toolcrib.core.result import Result
from toolcrib.toolbox.call import Call

MAX_ARGUMENTS = 8192
MAX_RESULT = 1024
_CALLER = [field.name for field in dataclasses.fields(Caller)]


def audit_record(call: Call, result: Result, seconds: float) -> bytes:
    text = result.text
    if call.sensitive and call.ran:
        text = MASK  # The tool may give a sensitive value back in a form that no search would find.
    elif call.secrets and call.ran:
        text = scrub(text, call.secrets)
    began, micros = divmod(int((time.time() - seconds) * 1e6), 1_000_000)
    head = _head(call.name[:253], result.revision, result.status, result.reason, call.rule, call.caller)
    unusual = call.trace_id or call.approval or call.verdict.dry_run or call.would_limit
    return b'{"time":"%b.%06dZ",%b,"seconds":%d.%06d,"arguments":%b,"result":%b,%b' % (
        _second(began),
        micros,
        head,
        seconds,
        seconds % 1 * 1e6,
        call.shown if call.shown and len(call.shown) <= MAX_ARGUMENTS else _arguments(call),
        to_json(text if len(text) <= MAX_RESULT else jsontext.clip(text, MAX_RESULT)),
        _tail(call) if unusual else b'"traceId":null}',
    )


@functools.lru_cache(maxsize=2)
def _second(moment: int) -> bytes:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment)).encode()


@functools.lru_cache(maxsize=4096)
def _head(tool: str, revision: str | None, status: str, reason: str, rule: str | None, caller: Caller) -> bytes:
    """What many records share is written once."""
    who = {name: value for name in _CALLER if (value := getattr(caller, name))}
    head = {"tool": tool, "revision": revision, "status": status, "reason": reason, "rule": rule, "caller": who}
    return jsontext.canonical(head).encode(errors="replace")[1:-1]


def _tail(call: Call) -> bytes:
    tail: Json = {"traceId": call.trace_id}
    if call.approval:
        tail |= {"approval": call.approval, "approvers": call.approvers, "edited": call.edited}
    if would := (*call.verdict.dry_run, *call.would_limit):
        tail["dryRun"] = [{"rule": rule.id, "action": rule.action} for rule in would]
    return to_json(tail)[1:]


def _arguments(call: Call) -> bytes:
    """Where they never met the schema, there is no telling which of them is sensitive."""
    if call.shown:
        return _clipped(call.shown)
    if call.sensitive or not call.tool:
        return to_json(MASK)
    try:
        sent = (call.version or call.tool.versions[-1]).parameters.without_undeclared(call.sent)
        return _clipped(sent if isinstance(sent, str | bytes) else to_json(sent))
    except ValueError:
        return b"null"


def _clipped(text: str | bytes) -> bytes:
    start = text[: MAX_ARGUMENTS + 1]
    return to_json(_plain(start if isinstance(start, str) else start.decode(errors="replace"), MAX_ARGUMENTS))


def _plain(text: str, limit: int) -> str:
    return jsontext.encodable(jsontext.clip(text, limit))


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
