"""Which arguments an approval lets run, if any, under the policy now in force."""

import hmac

from toolcrib.approvals.store import Store
from toolcrib.approvals.tally import Ballot, ballots
from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import MASK, masked
from toolcrib.core.result import Halt, denied
from toolcrib.policy.access import ApprovalRequirement
from toolcrib.schemas.arguments import read
from toolcrib.toolbox.call import Call


async def as_stored(store: Store, arguments: Json, sensitive: frozenset[str]) -> Json:
    """The fields of an approval that say what the arguments are. A keyed digest stands for the sensitive ones."""
    fields: Json = {"arguments": jsontext.by_name(masked(arguments, sensitive))}
    if sensitive:
        digest = hmac.digest(await store.key(), jsontext.canonical(arguments).encode(), "sha256")
        fields |= {"sensitive": sorted(sensitive), "digest": digest.hex()}
    return fields


async def bind(store: Store, call: Call, spec: Json) -> None:
    """Takes the sensitive values from the arguments that were sent again, if those are the ones that were asked for."""
    sensitive = frozenset(spec.get("sensitive", ()))
    call.sensitive |= sensitive
    stored = jsontext.parse(spec["arguments"])
    if call.sent is None and not sensitive & stored.keys():
        call.withheld = {}
        return
    arguments = call.normalise({name: stored[name] for name in stored.keys() - sensitive} | read(call.sent))
    same = jsontext.canonical(masked(arguments, sensitive)) == jsontext.canonical(stored)
    if not same or (await as_stored(store, arguments, sensitive)).get("digest") != spec.get("digest"):
        again = f" Send the same {', '.join(sorted(sensitive))} again, in `arguments`." if sensitive else ""
        raise Halt("invalid", "arguments_differ", f"These are not the arguments that approval was asked for.{again}")
    call.withheld = {name: arguments[name] for name in sensitive & arguments.keys()}


async def unmet(call: Call, approval: Json, *, confirmed: bool) -> ApprovalRequirement | None:
    """What the call still lacks. With None, it holds the arguments that may run."""
    every = ballots(approval)
    original = next(ballot for ballot in every if not ballot.edited)
    need = lacking = await _admit(call, original)
    # An edit needs what the call needed, and whatever its own arguments need.
    for edit in (ballot for ballot in every if ballot.edited and _enough(ballot, need)):
        lacking = await _admit(call, edit)
        if _enough(edit, lacking):
            return None
    if call.edited:
        await _admit(call, original)
    if need and need.by == "Caller" and confirmed:
        call.approvers = [f"caller:{call.caller.user or ''}"]
        return None
    if _enough(original, need):
        return None
    call.approvers = every[0].approvers
    return lacking


def _enough(ballot: Ballot, need: ApprovalRequirement | None) -> bool:
    return need is None or len(ballot.approvers) >= need.people


async def _admit(call: Call, ballot: Ballot) -> ApprovalRequirement | None:
    assert call.withheld is not None
    call.approvers, call.edited = ballot.approvers, ballot.edited
    try:
        arguments = read(ballot.arguments)
        touched = (
            name for name in call.sensitive & arguments.keys() if name not in call.withheld or arguments[name] != MASK
        )
        if ballot.edited and any(touched):
            raise denied("invalid_edit", "An approver tried to edit a sensitive argument, so the call did not run.")
        call.sent = arguments | call.withheld
        await call.admit()
    except Halt as halt:
        if halt.result.status != "invalid":
            raise
        raise denied("invalid_edit", f"An approver edited the call, and it did not run. {halt.cause}") from None
    return call.verdict.need
