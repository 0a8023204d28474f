"""Which notice a webhook is due, and what it says."""

import html
import re

from toolcrib.approvals.tally import current_status
from toolcrib.core import clock, jsontext
from toolcrib.core.jsontext import Json, clip
from toolcrib.core.masking import printable
from toolcrib.core.result import Halt
from toolcrib.resources.approval import Notice
from toolcrib.schemas.arguments import read

_MAX_FIELDS = 10
_OUTCOMES = {
    "Succeeded": "ran",
    "Failed": "ran, and failed",
    "Denied": "was denied",
    "Expired": "expired, and did not run",
    "Cancelled": "was cancelled, and did not run",
    "Unknown": "may have run: its outcome is unknown",
}


def seconds_to_reminder(approval: Json) -> float:
    """The reminder is due when a quarter of the approval's time is left."""
    left = clock.seconds_until(approval["spec"]["expiresAt"])
    asked = clock.seconds_until(approval["spec"].get("askedAt", approval["metadata"]["creationTimestamp"]))
    return left - (left - asked) / 4


def due(approval: Json, webhook: str) -> Notice | None:
    """The next notice for a webhook. One that never heard of a call is not told how it ended."""
    status = current_status(approval)
    last = status.get("notices", {}).get(webhook)
    if status["phase"] == "Pending":
        if last in ("None", "Request") and seconds_to_reminder(approval) <= 0:
            return "Reminder"
        return "Request" if last == "None" else None
    return "Outcome" if status["phase"] in _OUTCOMES and last in ("Request", "Reminder") else None


def event_text(approval: Json) -> str:
    """It has no arguments, since more people may read Events than approvals."""
    return f"{printable(_asks(approval))} Decide by {approval['spec']['expiresAt']}: {_command(approval)}"


def text(approval: Json, notice: Notice, console_url: str, *, in_full: bool) -> str:
    """The notice. Unless `in_full`, it leaves out the arguments, the facts, and what approvers wrote about them."""
    spec, metadata, status = approval["spec"], approval["metadata"], current_status(approval)
    if notice == "Outcome":
        lines = [f"The call to {spec['name']} by {_who(approval)} {_OUTCOMES[status['phase']]}."]
        lines += _decisions(spec.get("decisions", {}), in_full=in_full)
    else:
        lines = [("Reminder: " if notice == "Reminder" else "") + _asks(approval)]
    if in_full:
        lines += _fields("Arguments", _arguments(spec["arguments"])) + _fields("Facts", spec.get("facts", {}))
    if notice != "Outcome":
        lines.append(f"{status['message']}. Decide by {spec['expiresAt']}.")
    if console_url:
        where = f"{console_url.rstrip('/')}/approvals/{metadata['namespace']}/{metadata['name']}"
    else:
        where = _command(approval, "approvals" if notice == "Outcome" else "approve")
    return "\n".join([*map(_inert, lines), where])


def _who(approval: Json) -> str:
    caller = approval["spec"]["caller"]
    return " for ".join(clip(each, 100) for each in (caller.get("agent", "An agent"), caller.get("user")) if each)


def _asks(approval: Json) -> str:
    return clip(f"{_who(approval)} wants to call {approval['spec']['name']}. {approval['spec']['why']}", 600)


def _command(approval: Json, verb: str = "approve") -> str:
    return f"toolcrib {verb} -n {approval['metadata']['namespace']} {approval['metadata']['name']}"


def _decisions(decisions: Json, *, in_full: bool) -> list[str]:
    return [
        clip(
            f"{'Approved' if decision['verdict'] == 'Approve' else 'Denied'} by {user}"
            + (", with other arguments" if "arguments" in decision else "")
            + (f": {decision['reason']}" if in_full and decision.get("reason") else ""),
            300,
        )
        for user, decision in sorted(decisions.items())[:_MAX_FIELDS]
    ]


def _arguments(stored: str) -> dict[str, str]:
    try:
        return {name: jsontext.dump(value) for name, value in read(stored).items()}
    except Halt:  # Whoever may create approvals can store any text.
        return {"(not JSON)": stored}


def _fields(title: str, fields: dict[str, str]) -> list[str]:
    """Each value is cut by itself, so that a long one cannot push an amount out of the notice."""
    lines = [f"  {clip(name, 40)}: {clip(value, 120)}" for name, value in list(fields.items())[:_MAX_FIELDS]]
    more = [f"  and {len(fields) - _MAX_FIELDS} more"] if len(fields) > _MAX_FIELDS else []
    return [f"{title}:", *lines, *more] if fields else []


def _inert(line: str) -> str:
    """Keeps text from starting a line, mentioning a whole channel, or becoming a link that passes for the console's.

    The escapes are JSON's own, so an argument still reads as the same JSON.
    """
    line = re.sub(r"(?i)@(?=(all|channel|everyone|here)\b)", r"\\u0040", printable(line))
    return html.escape(line.replace("://", ":\\/\\/").replace("](", "]\\u0028"), quote=False)
