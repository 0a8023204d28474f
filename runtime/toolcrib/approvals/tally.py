"""What an approval's decisions and clock add up to. Shared by the runtime, the operator and the CLI."""

from typing import Any, NamedTuple

from toolcrib.core import clock, jsontext
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import MASK
from toolcrib.core.result import Halt
from toolcrib.resources.approval import OPEN, Phase
from toolcrib.schemas.arguments import read


class Ballot(NamedTuple):
    """The people who approved one set of arguments."""

    arguments: str
    approvers: list[str]
    edited: bool


def phase_of(approval: Json) -> str:
    return str(approval.get("status", {}).get("phase", "Pending"))


def denial(approval: Json) -> str | None:
    for user, decision in sorted(approval["spec"].get("decisions", {}).items()):
        if decision["verdict"] == "Deny":
            return f"Denied by {user}" + (f": {decision['reason']}" if decision.get("reason") else "")
    return None


def ballots(approval: Json) -> list[Ballot]:
    """The best supported first, and of equals, an edit. The call as it was made is always among them."""
    spec = approval["spec"]
    barred = (spec["requester"], spec["caller"].get("user"))
    votes: dict[str, list[str]] = {spec["arguments"]: []}
    for user, decision in sorted(spec.get("decisions", {}).items()):
        if decision["verdict"] == "Approve" and user not in barred:
            votes.setdefault(_approved(spec, decision.get("arguments")), []).append(user)
    every = [Ballot(arguments, users, arguments != spec["arguments"]) for arguments, users in votes.items()]
    return sorted(every, key=lambda ballot: (-len(ballot.approvers), not ballot.edited))


def _approved(spec: Json, edit: Any) -> str:
    """One text for equal arguments. An edit may leave the masked ones out."""
    if edit is None:
        return str(spec["arguments"])
    try:
        withheld = jsontext.parse(spec["arguments"]).keys() & spec.get("sensitive", ())
        return jsontext.canonical(dict.fromkeys(withheld, MASK) | read(edit))
    except (Halt, ValueError):
        return edit if isinstance(edit, str) else jsontext.dump(edit)


def standing(approval: Json) -> Json:
    """The status that the approval should have now, short of being claimed."""
    status, spec, phase = approval.get("status", {}), approval["spec"], phase_of(approval)
    if phase == "Running" and clock.seconds_until(status.get("runDeadline", spec["expiresAt"])) <= 0:
        return moved(approval, "Unknown", "The process that ran the call was lost before it gave an outcome")
    if phase not in OPEN:
        return dict(status)
    if message := denial(approval):
        return moved(approval, "Denied", message)
    if clock.seconds_until(spec["expiresAt"]) <= 0:
        return moved(approval, "Expired", "It was not approved and resumed in time")
    approvers, required = ballots(approval)[0].approvers, status.get("required", spec["count"])
    if len(approvers) >= required:
        return moved(approval, "Approved", "It runs when the agent resumes it", approvers=approvers)
    waiting = "Waiting for the caller" if spec["by"] == "Caller" else f"{len(approvers)} of {required} approvals"
    return moved(approval, "Pending", waiting, approvers=approvers)


def moved(approval: Json, phase: Phase, message: str, **fields: Any) -> Json:
    """The approval's status in another phase."""
    old = approval.get("status", {})
    status = {**old, "phase": phase, "message": message, **fields}
    if phase != old.get("phase") or "conditions" not in old:
        ready = {"type": "Ready", "status": str(phase != "Pending"), "reason": phase}
        status["conditions"] = [ready | {"lastTransitionTime": clock.stamp()}]
        if phase not in (*OPEN, "Running"):
            status["finishedAt"] = clock.stamp()
    return status
