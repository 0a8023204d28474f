"""The stage that carries out Redact rules on a result, and what they leave of a call for its audit record."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace as copy
from typing import Any, NamedTuple

from msgspec.structs import replace
from pydantic_core import from_json, to_json

from toolcrib.core import jsontext, media
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import MASK, mask_result, scrub
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Result
from toolcrib.executors.base import Job
from toolcrib.policy.access import redactions_for
from toolcrib.policy.decision import Decision
from toolcrib.policy.policy import BoundRule
from toolcrib.policy.redaction.patterns import Unsearchable
from toolcrib.policy.redaction.redactor import Redactor
from toolcrib.schemas.arguments import MAX_ARGUMENT_BYTES
from toolcrib.toolbox.call import Call
from toolcrib.toolbox.telemetry import metrics

log = logging.getLogger("toolcrib")
_ON_THE_LOOP = 32_768
"""A result with more text than this, or with files, is searched in a thread, so that other calls go on meanwhile."""
_ANNOTATIONS = ("audience", "priority", "lastModified")


class Replaced(NamedTuple):
    """A result that has been redacted, and the value that it had before."""

    result: Result
    value: Any
    redactor: Redactor


replaced: ContextVar[list[Replaced]] = ContextVar("toolcrib_replaced")
"""An integration sets this to learn of redactions, since it keeps part of what a function returns out of the result."""


async def apply_redactions(result: Result, call: Call) -> Result:
    """Masks a result in place, Secrets and sensitive arguments too. Rules in DryRun only note what they find."""
    value, job, rules = result.value, call.job, call.decision.verdict.redactions
    assert job
    if len(result.text) > _ON_THE_LOOP or any(map(media.file_fields, result.content or ())):
        call.would_redact = await asyncio.to_thread(_apply, result, job, rules)
    else:
        call.would_redact = _apply(result, job, rules)
    if job.redactor:
        if job.redactor.found:
            metrics.REDACTED.labels(job.name).inc()
        if (listening := replaced.get(None)) is not None:
            listening.append(Replaced(result, value, job.redactor))
    return result


def _apply(result: Result, job: Job, rules: Sequence[BoundRule]) -> list[str]:
    """Gives the ids of the rules in DryRun that would have masked something."""
    if result.status == "ok" and job.secrets:
        mask_result(result, job.secrets)
    trials = {rule.id: Redactor([rule], job.arguments) for rule in rules if not rule.enforced}
    for trial in trials.values():
        _redact(copy(result), trial)
    if result.status != "ok":  # Until the tool starts, the words are Toolcrib's own and may hold a link that is needed.
        result.text = job.scrub(result.text, failure=True) if job.started else scrub(result.text, job.hidden)
    elif job.redactor and (why := _redact(result, job.redactor)):
        log.warning("the result of %s is withheld, since %s", job.name, why)
        result.status, result.reason, result.value, result.content = "error", Reason.RESULT, None, None
        result.text = (
            f"The tool ran, but its result is withheld: a policy must redact it, and {why}. "
            "If it is safe to run it again, ask for less."
        )
    return [rule for rule, trial in trials.items() if trial.found]


def _redact(result: Result, redactor: Redactor) -> str | None:
    """Gives the result a new text, value and content, and changes none of the old. Or says why it cannot."""
    try:
        if result.content is not None:
            _redact_blocks(result, result.content, redactor)
        elif type(result.value) is str or result.status != "ok":
            result.text = result.value = redactor.searched(result.text)
        else:
            # The text is the value as JSON. An object may hold more than that shows, so the object itself is not kept.
            result.text = redactor.searched(result.text)
            result.value = _from_json(result.text)
    except Unsearchable as error:
        redactor.found = True
        return str(error)
    return None


def _from_json(text: str) -> Any:
    try:
        return from_json(text)
    except ValueError:  # It was a bare number, which is now a mask.
        return text


def _redact_blocks(result: Result, blocks: list[Json], redactor: Redactor) -> None:
    """Everything is searched at once, so that a field's value in the structured content is masked in the prose too."""
    text, is_blocks, kept = result.text, result.value == blocks, []
    if any(block["type"] in ("resource", "resource_link") for block in blocks):  # Their lines may have been clipped.
        text = "\n".join(redactor.failure(line) if _is_clipped(line) else line for line in text.split("\n"))
    for block in blocks:
        if (file := media.file_fields(block)) and _as_text(file[1]) is None and not redactor.keep_files:
            redactor.found = True
            block = {"type": "text", "text": "[A file is withheld: a policy must redact it, and it is not text.]"}
            text += f"\n{block['text']}"
        kept.append(block)
    parts: list[Any] = []
    for block in kept:
        _with_parts(block, lambda part: parts.append(part) or part)  # type: ignore[func-returns-value]
    result.text, value, parts = redactor.searched([text, None if is_blocks else result.value, parts])
    masked = iter(parts)
    result.content = [_with_parts(block, lambda _: next(masked)) for block in kept]
    result.value = result.content if is_blocks else value


def _is_clipped(line: str) -> bool:
    return line.startswith("[resource") and "…" in line


def _with_parts(block: Json, change: Callable[[Any], Any]) -> Json:
    """A copy of a block, with each part that a tool wrote changed. No rule on a field can break the block."""
    changed: Json = {}
    for key, part in block.items():
        if key == "resource" and type(part) is dict:
            changed[key] = _with_parts(part, change)
        elif key in ("data", "blob"):
            text = _as_text(part)
            changed[key] = part if text is None else media.File("", change(text).encode()).base64
        elif key == "annotations" and type(part) is dict:
            changed[key] = {name: part[name] for name in _ANNOTATIONS if name in part}
        elif key in ("type", "size"):
            changed[key] = part
        elif key in ("text", "uri", "name", "title", "description", "mimeType", "_meta"):
            changed[key] = change(part)
    return changed


def _as_text(encoded: object) -> str | None:
    """The text in a file, such as a CSV file or an SVG image. None if the file is binary."""
    data = media.decoded(encoded)
    if data is None or b"\0" in data or media.sniff(data):
        return None
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None


def for_audit(call: Call, result: Result, text: str) -> tuple[Decision, str]:
    """The call's decision with its arguments masked, and the result's `text` masked. Neither is clipped yet."""
    decision = call.decision
    if not (rules := _audit_rules(decision)):
        return decision, text
    redactor, request = Redactor(rules).knowing(call.job.redactor if call.job else None), decision.request
    if decision.shown:
        decision = replace(decision, shown=to_json(redactor.json(from_json(decision.shown))))
    else:
        decision = replace(decision, request=replace(request, arguments=_masked_as_sent(request.arguments, redactor)))
    return decision, text if result.status == "ok" else redactor.failure(text)


def _audit_rules(decision: Decision) -> list[BoundRule]:
    """A refused call may have ended before any rule was tested. Every rule that could have applied then does."""
    if not decision.refusal:
        return [rule for rule in decision.verdict.redactions if rule.enforced]
    policies, request = decision.snapshot.policies, decision.request
    tool = decision.tool or decision.snapshot.tools.get(request.name)
    selecting = policies.access(tool).policies if tool else policies.all if decision.shown else ()
    return redactions_for(selecting, request.caller)


def _masked_as_sent(sent: Any, redactor: Redactor) -> str:
    try:
        text = sent.decode(errors="replace") if isinstance(sent, bytes) else jsontext.as_text(sent)
    except ValueError:
        return MASK
    return redactor.text(str(text)) if len(text) <= MAX_ARGUMENT_BYTES else MASK
