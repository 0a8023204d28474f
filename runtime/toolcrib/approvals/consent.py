"""Which arguments an approval lets run, if any, under the policy now in force."""

import hmac
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from toolcrib.approvals.store import Store
from toolcrib.approvals.tally import Ballot, Needed, ballots, can_prove, shortfall
from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import MASK, masked
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, denied
from toolcrib.policy.access import ApprovalRequirement
from toolcrib.policy.decision import Decision, Request
from toolcrib.schemas.arguments import read

Judge = Callable[[Request], Awaitable[Decision]]


class Consent(NamedTuple):
    """The decision on the arguments that have the most support, and who gave it."""

    decision: Decision
    approvers: Sequence[str] = ()
    edited: bool = False
    lacking: ApprovalRequirement | None = None
    """The approval that the call still waits for."""


async def as_stored(store: Store, arguments: Json, sensitive: frozenset[str]) -> Json:
    """The fields of an approval that say what the arguments are. A keyed digest stands for the sensitive ones."""
    fields: Json = {"arguments": jsontext.by_name(masked(arguments, sensitive))}
    if sensitive:
        digest = hmac.digest(await store.key(), jsontext.canonical(arguments).encode(), "sha256")
        fields |= {"sensitive": sorted(sensitive), "digest": digest.hex()}
    return fields


async def withheld_values(store: Store, spec: Json, arguments: Json) -> Json:
    """The sensitive values among arguments that were sent again, if those are the ones that were asked for."""
    sensitive = frozenset(spec.get("sensitive", ()))
    same = jsontext.canonical(masked(arguments, sensitive)) == jsontext.canonical(jsontext.parse(spec["arguments"]))
    if not same or (await as_stored(store, arguments, sensitive)).get("digest") != spec.get("digest"):
        cause = "These are not the arguments that approval was asked for."
        again = f" Send the same {', '.join(sorted(sensitive))} again, in `arguments`." if sensitive else ""
        raise Halt("invalid", Reason.ARGUMENTS_DIFFER, cause, advice=again)
    return {name: arguments[name] for name in sensitive & arguments.keys()}


async def weigh(approval: Json, request: Request, withheld: Json, judge: Judge, *, confirmed: bool) -> Consent:
    """Judges the call as it was made, and each edit. An edit needs what the call needed, and what it needs itself."""
    every = ballots(approval)
    as_made = next(ballot for ballot in every if not ballot.edited)
    original = await judge(replace(request, arguments=jsontext.parse(as_made.arguments) | withheld))
    if original.refusal:
        return Consent(
            _final(original, "The arguments no longer fit the tool, so the call did not run."), as_made.approvers
        )
    needed = lacking = original.requirement
    if refusal := _other_groups(approval, original, "Since approval was asked for, the call has come to need"):
        return Consent(replace(original, refusal=refusal), as_made.approvers)
    for ballot in (ballot for ballot in every if ballot.edited and _enough(approval, ballot, needed)):
        edit = await _judge_edit(ballot, original, withheld, judge)
        if refusal := _other_groups(approval, edit, "An approver changed the arguments, and the edit needs"):
            return Consent(replace(edit, refusal=refusal), ballot.approvers, True)
        if edit.refusal or _enough(approval, ballot, lacking := edit.requirement):
            return Consent(_final(edit, "An approver edited the call, and it did not run."), ballot.approvers, True)
    if needed and needed.by == "Caller" and confirmed:
        return Consent(original, [f"caller:{request.caller.user or ''}"])
    if _enough(approval, as_made, needed):
        return Consent(original, as_made.approvers)
    return Consent(original, every[0].approvers, lacking=lacking)


def _enough(approval: Json, ballot: Ballot, needed: ApprovalRequirement | None) -> bool:
    return needed is None or not shortfall(approval, ballot, Needed(needed.people, needed.quorums))


def _other_groups(approval: Json, decision: Decision, lead: str) -> Halt | None:
    """Ends a call that needs a group which its approval did not ask for, since nobody was checked for that group."""
    needed = decision.requirement.quorums if decision.requirement and not decision.refusal else ()
    if unasked := [quorum for quorum in needed if not can_prove(approval, quorum)]:
        cause = f"{lead} other approvers ({' and '.join(map(str, unasked))})."
        advice = " The call did not run. Call it afresh if it is still wanted."
        return Halt("denied", Reason.APPROVAL_CANCELLED, cause, advice=advice)
    return None


async def _judge_edit(ballot: Ballot, original: Decision, withheld: Json, judge: Judge) -> Decision:
    try:
        arguments = read(ballot.arguments)
    except Halt as halt:
        return replace(original, refusal=halt.copy())
    if any(name not in withheld or arguments[name] != MASK for name in original.sensitive & arguments.keys()):
        cause = "An approver tried to edit a sensitive argument, so the call did not run."
        return replace(original, refusal=denied(Reason.INVALID_EDIT, cause))
    return await judge(replace(original.request, arguments=arguments | withheld, sensitive=original.sensitive))


def _final(decision: Decision, lead: str) -> Decision:
    """The model cannot fix arguments that an approval holds, so invalid ones end the call."""
    if decision.refusal and decision.refusal.status == "invalid":
        return replace(decision, refusal=denied(Reason.INVALID_EDIT, f"{lead} {decision.refusal.cause}"))
    return decision
