"""One call's way through its approval: ask, review, claim, and record the outcome."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Self

from msgspec.structs import replace

from toolcrib.approvals import consent
from toolcrib.approvals.consent import Judge
from toolcrib.approvals.service import ApprovalService, gone, warning
from toolcrib.approvals.tally import RESTORED, current_status, requirement_of, unbound, with_phase
from toolcrib.core import clock, jsontext
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, Result, denied, outcome_unknown
from toolcrib.policy.access import ApprovalRequirement
from toolcrib.policy.decision import Decision, Request
from toolcrib.resources.approval import OPEN, Phase
from toolcrib.schemas.arguments import read

_GRACE_SECONDS = 10


class ApprovalFlow:
    """Ties a call to its approval. `review` is how such a call is judged, the first time and every time after."""

    def __init__(self, service: ApprovalService, judge: Judge, name: str, request: Request, confirmed: bool = False):
        self.name = name
        self.approvers: Sequence[str] = ()
        self.edited = False
        self.lacking: ApprovalRequirement | None = None
        self._service, self._store, self._judge = service, service.store, judge
        self._request, self._confirmed = request, confirmed
        self._withheld: Json | None = None
        """The sensitive values, which the approval does not hold."""
        self._approval: Json = {}
        """The approval as it was last reviewed."""
        self._claimed = False

    @classmethod
    async def ask(
        cls, service: ApprovalService, judge: Judge, decision: Decision, charge: Callable[[], Awaitable[None]]
    ) -> Self:
        """Finds the call's approval, or makes one. `charge` is awaited only for a new one."""
        request, tool, arguments = decision.request, decision.tool, decision.arguments
        assert tool and decision.prepared and arguments is not None
        asked = {"tool": tool.state.resource, "name": request.name, "revision": decision.prepared.hash}
        asked |= await consent.as_stored(service.store, arguments, decision.sensitive)
        name = await service.open(asked, decision, charge)
        flow = cls(service, judge, name, replace(request, sensitive=decision.sensitive))
        flow._withheld = {name: arguments[name] for name in decision.sensitive & arguments.keys()}
        return flow

    async def review(self) -> Decision:
        """Judges the call on the approval as it stands. Raises Halt if the approval has ended."""
        if self._claimed:
            return await self._weigh()
        while True:
            try:
                return await self._review()
            except ClusterError as error:
                await self._look_again(error)

    async def _look_again(self, error: ClusterError) -> None:
        """A write that conflicts was overtaken by a decision, or by another replica."""
        if error.code not in (404, 409):
            raise error
        await self._service.owned(self.name, self._request.caller)

    async def _review(self) -> Decision:
        if (approval := self._service.cached(self.name)) is None:
            raise gone()
        self._approval, spec, status = approval, approval["spec"], current_status(approval)
        if status["phase"] in OPEN and unbound(approval):  # No caller is given a name before its approval is bound.
            status = with_phase(approval, "Unknown", RESTORED)
        if status["phase"] not in OPEN:
            return await self._ended(status)
        sensitive = self._request.sensitive | frozenset(spec.get("sensitive", ()))
        self._request = replace(self._request, sensitive=sensitive, pinned=(spec["tool"], spec["revision"]))
        decision = await self._weigh()
        if decision.refusal and decision.refusal.status == "denied":  # The model is told it is over, so it must be.
            await self._store.set_status(approval, with_phase(approval, "Cancelled", _void(decision.refusal)))
        elif (needed := self.lacking) and (needed.people, needed.quorums) != requirement_of(approval):
            required = approval.get("status", {}) | {"required": needed.people}
            if "quorums" in spec:
                required["quorums"] = [quorum.wire() for quorum in needed.quorums]
            await self._store.set_status(approval, current_status(approval | {"status": required}))
        return decision

    async def _weigh(self) -> Decision:
        spec, sent = self._approval["spec"], self._request.arguments
        if self._withheld is None:
            stored = jsontext.parse(spec["arguments"])
            public = {name: value for name, value in stored.items() if name not in spec.get("sensitive", ())}
            if sent is None and public == stored:
                self._withheld = {}
            elif (resent := await self._judge(replace(self._request, arguments=public | read(sent)))).arguments is None:
                return resent
            else:
                self._withheld = await consent.withheld_values(self._store, spec, resent.arguments)
        weighed = await consent.weigh(
            self._approval, self._request, self._withheld, self._judge, confirmed=self._confirmed
        )
        decision, self.approvers, self.edited, self.lacking = weighed
        self._request = replace(self._request, sensitive=decision.sensitive)
        if not decision.refusal and (cause := self._service.stops.cause(self._approval, self._request.caller)):
            advice = ". The call did not run. Do not retry it."
            return replace(decision, refusal=Halt("denied", Reason.APPROVAL_CANCELLED, cause, advice=advice))
        return decision

    async def _ended(self, status: Json) -> Decision:
        status |= {"collected": True} if status["phase"] == "Denied" else {}
        if status != self._approval.get("status"):
            await self._store.set_status(self._approval, status)
        if status["phase"] == "Cancelled":  # While the stop that cancelled it stands, the stop's words say more.
            decision = await self._judge(replace(self._request, arguments=self._approval["spec"]["arguments"]))
            if decision.status == "denied" and decision.arguments is None:
                return decision
        raise _ending(status)

    def pending(self) -> Result:
        """The result of a call that still lacks approval."""
        spec, needed = self._approval["spec"], self.lacking
        assert needed
        count = f"approval ({len(self.approvers)} of {needed.people} so far)"
        if needed.quorums:
            count = f"approval ({' and '.join(map(str, needed.quorums))}; {len(self.approvers)} so far)"
        who = "the user's confirmation" if needed.by == "Caller" else count
        why = " ".join((warning(spec["earlierAttempt"]), *needed.why) if "earlierAttempt" in spec else needed.why)
        text = (
            f'"{self._request.name}" has not run: it is waiting for {who}, as {self.name}. {why} '
            "Tell the user. Do not retry with other arguments or work around it; once it is decided, the same "
            "call gets the outcome."
        )
        about = {"tool": self._request.name, "arguments": jsontext.parse(spec["arguments"]), "why": why}
        return Result("pending", needed.reason, text, about | {"expiresAt": spec["expiresAt"]})

    @property
    def seconds_left(self) -> float:
        return clock.seconds_until(self._approval["spec"]["expiresAt"])

    async def verify(self) -> None:
        """Checks that decisions on the approval can be trusted, and looks for stops that this process missed."""
        await self._store.recall_stops(self._approval)
        await self._store.check_guard(self._approval)

    async def claim(self, timeout: float) -> bool:
        """Takes the approval's one use. False if it has changed since the last review, which must then be repeated."""
        deadline = clock.stamp(timeout + _GRACE_SECONDS)
        try:
            self._approval = await self._service.claim(
                self._approval, approvers=list(self.approvers), runDeadline=deadline
            )
        except ClusterError as error:
            await self._look_again(error)
        else:
            self._claimed = True
        return self._claimed

    async def record(self, run: Callable[[], Awaitable[Result | None]], started: Callable[[], bool]) -> Result:
        """Runs a claimed call, and records how it ended. `run` gives None if the call lacks approval after all."""
        phase: Phase
        used_before = False
        try:
            if used_before := await self._service.was_used(self._approval):
                raise _ending({"phase": "Unknown", "message": RESTORED})
            if (result := await run()) is None:
                raise denied(Reason.POLICY, "The policy changed just before the call could start.")
        except Halt as halt:
            phase, message = ("Unknown", RESTORED) if used_before else ("Cancelled", _void(halt))
            await self._service.finish(self._approval, phase, message)
            raise
        except asyncio.CancelledError:
            phase, when = ("Unknown", "while it was running") if started() else ("Cancelled", "before it started")
            await self._service.finish(self._approval, phase, f"The agent gave up on the call {when}")
            raise
        phase = _phase_after(result, started())
        await self._service.finish(self._approval, phase, f"The result was {result.status} ({result.reason})")
        return result


def _phase_after(result: Result, started: bool) -> Phase:
    if result.status == "ok":
        return "Succeeded"
    if result.reason == Reason.OUTCOME_UNKNOWN:
        return "Unknown"
    if not started or result.status not in ("error", "timeout"):
        return "Cancelled"
    return "Unknown" if result.status == "timeout" else "Failed"


def _void(halt: Halt) -> str:
    revoked = halt.reason == Reason.APPROVAL_CANCELLED
    return halt.cause if revoked else f"It can no longer run: {halt.status} ({halt.reason})"


def _ending(status: Json) -> Halt:
    phase, message = status["phase"], status.get("message", "")
    if phase == "Unknown":
        cause = f"This call was asked for before, and its outcome was lost. {message}. It has not been run again."
        if (until := status.get("askAgainAt")) and (left := clock.seconds_until(until)) > 0:
            cause += f" A new approval for it can be asked for in {math.ceil(left)} s."
        return outcome_unknown(cause)
    if phase == "Running":
        return denied(Reason.ALREADY_RAN, "This approved call has already been started, and it runs only once.")
    if phase in ("Succeeded", "Failed"):
        return denied(Reason.ALREADY_RAN, f"This approved call already ran ({phase.lower()}), and it runs only once.")
    reasons = {"Denied": Reason.APPROVAL_DENIED, "Expired": Reason.APPROVAL_EXPIRED}
    return denied(reasons.get(phase, Reason.APPROVAL_CANCELLED), f"The call did not run. {message.removesuffix('.')}.")
