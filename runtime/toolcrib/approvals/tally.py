"""What an approval's decisions and clock add up to. Shared by the runtime, the operator and the CLI."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from toolcrib.core import clock, jsontext
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import MASK
from toolcrib.core.result import Halt
from toolcrib.policy.quorums import Quorum, read_quorums
from toolcrib.resources.approval import OPEN, Phase
from toolcrib.schemas.arguments import read

RESTORED = "It was restored from a backup, which does not say whether the call ran"
_CREATED_WITHIN_SECONDS = 60


class Ballot(NamedTuple):
    """The people who approved one set of arguments."""

    arguments: str
    approvers: list[str]
    edited: bool


class Needed(NamedTuple):
    """How many approvers a call needs in all, and how many of them from which groups."""

    people: int
    quorums: Sequence[Quorum]


def requirement_of(approval: Json) -> Needed:
    """What the call needed when a Toolbox last judged it."""
    spec, status = approval["spec"], approval.get("status", {})
    return Needed(status.get("required", spec["count"]), read_quorums(status.get("quorums", spec.get("quorums", ()))))


def can_prove(approval: Json, quorum: Quorum) -> bool:
    """Whether the API server checks this approval's approvers for membership of the quorum's groups."""
    return any(asked.within(quorum) for asked in read_quorums(approval["spec"].get("quorums", ())))


def shortfall(approval: Json, ballot: Ballot, needed: Needed) -> list[Quorum]:
    """The people that a ballot still lacks. One person counts toward every quorum that they are a member of.

    An admission policy can refuse a decision, but cannot add the person's groups to it. So it checks the groups that a
    decision names, and lets in one that names none only from a person who counts toward all of `spec.quorums`.
    """
    named = [approval["spec"]["decisions"][user].get("groups") for user in ballot.approvers]
    lacking = []
    for quorum in needed.quorums:
        members = sum(groups is None or not set(groups).isdisjoint(quorum.groups) for groups in named)
        if (missing := quorum.people - (members if can_prove(approval, quorum) else 0)) > 0:
            lacking.append(Quorum(quorum.groups, missing))
    others = needed.people - len(ballot.approvers) - max((quorum.people for quorum in lacking), default=0)
    return [*lacking, Quorum((), others)] if others > 0 else lacking


def leading(approval: Json) -> tuple[Ballot, list[Quorum]]:
    """The ballot that has enough approvers, or else the best supported one, and what it lacks."""
    needed = requirement_of(approval)
    counted = ((ballot, shortfall(approval, ballot, needed)) for ballot in ballots(approval))
    return min(counted, key=lambda pair: bool(pair[1]))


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
    votes = {_approved(spec, spec["arguments"])[0]: Ballot(spec["arguments"], [], False)}
    for user, decision in sorted(spec.get("decisions", {}).items()):
        if decision["verdict"] == "Approve" and user not in barred:
            key, text = _approved(spec, decision.get("arguments", spec["arguments"]))
            votes.setdefault(key, Ballot(text, [], True)).approvers.append(user)
    return sorted(votes.values(), key=lambda ballot: (-len(ballot.approvers), not ballot.edited))


def _approved(spec: Json, edit: Any) -> tuple[str, str]:
    """A key that equal arguments share, and their text. An edit may leave the masked ones out."""
    try:
        withheld = jsontext.parse(spec["arguments"]).keys() & spec.get("sensitive", ())
        arguments = dict.fromkeys(withheld, MASK) | read(edit)
        return jsontext.canonical(arguments), jsontext.by_name(arguments)
    except (Halt, ValueError):
        text = edit if isinstance(edit, str) else jsontext.dump(edit)
        return text, text


def unbound(approval: Json) -> bool:
    """Whether the approval lacks the uid that its maker writes into status, straight after creating it.

    Approvals without `askedAt` come from a release that wrote none.
    """
    return "askedAt" in approval["spec"] and "uid" not in approval.get("status", {})


def _restored(approval: Json) -> bool:
    """Whether the object is a copy of an approval, whose original may have been used."""
    metadata, spec = approval["metadata"], approval["spec"]
    # The API server starts each object at generation 1, and each decision adds one. A copy starts with its decisions.
    if metadata.get("generation", math.inf) <= len(spec.get("decisions", ())):
        return True
    if unbound(approval):
        # An original is unbound for a moment too, but it was created as soon as it was asked for.
        created, asked = map(clock.seconds_until, (metadata["creationTimestamp"], spec["askedAt"]))
        return created - asked > _CREATED_WITHIN_SECONDS
    return approval.get("status", {}).get("uid") not in (None, metadata.get("uid"))


def current_status(approval: Json) -> Json:
    """The status that the approval should have now, short of being claimed."""
    status, spec, phase = approval.get("status", {}), approval["spec"], phase_of(approval)
    if phase == "Running" and clock.seconds_until(status.get("runDeadline", spec["expiresAt"])) <= 0:
        return with_phase(approval, "Unknown", "The process that ran the call was lost before it gave an outcome")
    if phase not in OPEN:
        return dict(status)
    if message := denial(approval):
        return with_phase(approval, "Denied", message)
    if _restored(approval):
        return with_phase(approval, "Unknown", RESTORED)
    if clock.seconds_until(spec["expiresAt"]) <= 0:
        return with_phase(approval, "Expired", "It was not approved and resumed in time")
    (_, approvers, _), lacking = leading(approval)
    if not lacking:
        return with_phase(approval, "Approved", "It runs when the agent resumes it", approvers=approvers)
    waiting = f"{len(approvers)} of {requirement_of(approval).people} approvals"
    if spec["by"] == "Caller":
        waiting = "Waiting for the caller"
    elif any(quorum.groups for quorum in lacking):
        waiting = f"Waiting for {' and '.join(map(str, lacking))}"
    return with_phase(approval, "Pending", waiting, approvers=approvers)


def with_phase(approval: Json, phase: Phase, message: str, **fields: Any) -> Json:
    """The approval's status in another phase."""
    old = approval.get("status", {})
    status = {**old, "phase": phase, "message": message, **fields}
    if phase != old.get("phase") or "conditions" not in old:
        ready = {"type": "Ready", "status": str(phase != "Pending"), "reason": phase}
        status["conditions"] = [ready | {"lastTransitionTime": clock.stamp()}]
        if phase not in (*OPEN, "Running"):
            status["finishedAt"] = clock.stamp()
    return status
