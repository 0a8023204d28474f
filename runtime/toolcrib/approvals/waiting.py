"""Waits for people to decide on a call, without running it."""

import asyncio
import contextlib
from time import monotonic
from typing import Literal, NamedTuple

from toolcrib.approvals.service import ApprovalService
from toolcrib.approvals.tally import current_status
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ClusterError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt
from toolcrib.resources.approval import Phase


class Answer(NamedTuple):
    """One person's decision."""

    user: str
    verdict: Literal["Approve", "Deny"]
    reason: str


class ApprovalState(NamedTuple):
    """Where an approval stands. It is Gone if it has been deleted, or is not this caller's."""

    phase: Phase | Literal["Gone"]
    answers: tuple[Answer, ...] = ()


def _state(approval: Json | None) -> ApprovalState:
    if approval is None:
        return ApprovalState("Gone")
    decisions = sorted(approval["spec"].get("decisions", {}).items())
    answers = (Answer(user, each["verdict"], each.get("reason", "")) for user, each in decisions)
    return ApprovalState(current_status(approval)["phase"], tuple(answers))


async def decided(service: ApprovalService, name: str, caller: Caller, wait: float) -> ApprovalState:
    """Returns once the approval is no longer Pending, or after `wait` seconds."""
    changed, give_up = asyncio.Event(), monotonic() + wait
    state, uid = ApprovalState("Pending"), None
    with service.listening(name, changed):
        while not service.closed:
            changed.clear()
            try:
                # It is read from the API server once, since another replica may only just have created it. From then on
                # the watch keeps it current. Names are used again, so another uid means that this one is gone.
                uid = uid or (await service.owned(name, caller))["metadata"]["uid"]
                approval = service.cached(name)
                state = _state(approval if approval and approval["metadata"]["uid"] == uid else None)
            except Halt:
                return _state(None)
            except ClusterError as error:
                if not error.passing:
                    raise
            if state.phase != "Pending" or (left := give_up - monotonic()) <= 0:
                return state
            with contextlib.suppress(TimeoutError):  # No change tells of expiry, or that the API server is back.
                await asyncio.wait_for(changed.wait(), min(left, 1))
    raise ToolcribError("the Toolbox is closed")
