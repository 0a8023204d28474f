"""The part of the call path for calls that need approval: ask, wait, claim, run once."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable

from pydantic_core import to_json

from toolcrib.approvals import consent
from toolcrib.approvals.service import ApprovalService, gone, warning
from toolcrib.approvals.stop_memory import StopMemory
from toolcrib.approvals.tally import RESTORED, moved, standing, unbound
from toolcrib.core import clock, jsontext
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import masked
from toolcrib.core.result import Halt, Result, denied, outcome_unknown
from toolcrib.policy.access import ApprovalRequirement
from toolcrib.resources.approval import OPEN, Phase
from toolcrib.toolbox.call import Call
from toolcrib.toolbox.catalogue import Catalogue
from toolcrib.toolbox.limits.concurrency import ConcurrencyLimiter
from toolcrib.toolbox.limits.memory import MemoryBudget, footprint
from toolcrib.toolbox.limits.rates import RateLimiter

_GRACE_SECONDS = 10


class _Revoked(Halt):
    """Ends a call whose approval was revoked. The cause becomes the approval's message."""

    def __init__(self, cause: str) -> None:
        super().__init__("denied", "approval_cancelled", cause, advice=". The call did not run. Do not retry it.")


class PausedCalls:
    def __init__(
        self,
        approvals: ApprovalService,
        turns: ConcurrencyLimiter,
        rates: RateLimiter,
        memory: MemoryBudget,
        catalogue: Catalogue,
    ) -> None:
        self._rates, self._memory = rates, memory
        self._approvals, self._store, self._turns = approvals, approvals.store, turns
        self._revocations = StopMemory(approvals, catalogue)

    async def request(self, call: Call, wait: float, charge: Callable[[], Awaitable[None]]) -> Result:
        assert call.tool and call.version and call.verdict.need
        asked = {"tool": call.tool.state.resource, "name": call.name, "revision": call.version.revision}
        asked |= await consent.as_stored(self._store, call.arguments, call.sensitive)
        call.withheld = {name: call.arguments[name] for name in call.sensitive & call.arguments.keys()}
        call.approval = await self._approvals.open(asked, call.tool.state.uid, call.caller, call.verdict.need, charge)
        return await self._follow(call, wait)

    async def resume(self, call: Call, name: str, wait: float, confirmed: bool | None = None) -> Result:
        spec = (await self._approvals.owned(name, call.caller))["spec"]
        call.approval, call.name = name, spec["name"]
        tool = call.catalogue.snapshot.tools.get(call.name)
        call.shown = to_json(masked(jsontext.parse(spec["arguments"]), tool.sensitive if tool else ()))
        if confirmed is False:
            await self._approvals.close(name, "Denied", "The user declined it", collected=True)
        self._memory.hold(call, call.caller, footprint(spec["arguments"].encode(), copies=3))
        return await self._follow(call, wait, confirmed=confirmed is True)

    async def _follow(self, call: Call, wait: float, *, confirmed: bool = False) -> Result:
        assert call.approval
        loop, changed = asyncio.get_running_loop(), asyncio.Event()
        give_up = loop.time() + wait
        with self._store.known.listening(call.approval, changed), call.catalogue.listening(changed):
            while True:
                changed.clear()
                try:
                    result = await self._advance(call, confirmed)
                except ClusterError as error:
                    # On a conflict, a decision or another replica got there first: look again.
                    if error.code not in (404, 409):
                        raise
                    await self._approvals.owned(call.approval, call.caller)
                    continue
                if result.status != "pending" or loop.time() >= give_up:
                    return result
                with contextlib.suppress(TimeoutError):
                    left = min(give_up - loop.time(), clock.seconds_until(result.value["expiresAt"]))
                    await asyncio.wait_for(changed.wait(), left)

    async def _advance(self, call: Call, confirmed: bool) -> Result:
        approval, unmet = await self._judge(call, confirmed)
        if unmet:
            return await self._pending(call, approval, unmet)
        assert call.version
        await self._store.recall_stops(approval)
        self._rates.waive(call)
        await self._turns.take(call.name, call.version, call.caller)
        try:
            await self._store.check_guard(approval)
            approval, unmet = await self._judge(call, confirmed)  # Time has passed.
            if unmet:
                return await self._pending(call, approval, unmet)
            return await self._claim_and_run(call, approval, confirmed)
        finally:
            self._turns.give_back(call.name, call.straggler)

    async def _judge(self, call: Call, confirmed: bool) -> tuple[Json, ApprovalRequirement | None]:
        """The approval, and what it still lacks under the policy now in force. Raises Halt if it has ended."""
        approval = self._store.known.by_name.get(call.approval or "")
        if approval is None:
            raise gone()
        status = standing(approval)
        if status["phase"] in OPEN and unbound(approval):  # No caller is given a name before its approval is bound.
            status = moved(approval, "Unknown", RESTORED)
        if status["phase"] not in OPEN:
            status |= {"collected": True} if status["phase"] == "Denied" else {}
            if status != approval.get("status"):
                await self._store.set_status(approval, status)
            if status["phase"] == "Cancelled":
                _check_not_denied(call, approval)
            raise _ended(status)
        call.pinned = approval["spec"]["tool"], approval["spec"]["revision"]
        try:
            if call.withheld is None:
                await consent.bind(self._store, call, approval["spec"])
            return approval, await self._unmet(call, approval, confirmed)
        except Halt as halt:
            if halt.result.status == "denied":  # The model is told that it is over, so it must be.
                await self._store.set_status(approval, moved(approval, "Cancelled", _void(halt)))
            raise

    async def _unmet(self, call: Call, approval: Json, confirmed: bool) -> ApprovalRequirement | None:
        need = await consent.unmet(call, approval, confirmed=confirmed)
        if cause := self._revocations.cause(approval, call.caller):
            raise _Revoked(cause)
        return need

    async def _pending(self, call: Call, approval: Json, need: ApprovalRequirement) -> Result:
        spec, status = approval["spec"], approval.get("status", {})
        if need.people != status.get("required", spec["count"]):
            await self._store.set_status(approval, standing(approval | {"status": status | {"required": need.people}}))
        asks_caller = need.by == "Caller"
        who = "the user's confirmation" if asks_caller else f"approval ({len(call.approvers)} of {need.people} so far)"
        why = " ".join((warning(spec["earlierAttempt"]), *need.why) if "earlierAttempt" in spec else need.why)
        text = (
            f'"{call.name}" has not run: it is waiting for {who}, as {call.approval}. {why} '
            "Tell the user. Do not retry with other arguments or work around it; once it is decided, the same "
            "call gets the outcome."
        )
        about = {"tool": call.name, "arguments": jsontext.parse(spec["arguments"]), "why": why}
        reason = "confirmation" if asks_caller else "approval"
        return Result("pending", reason, text, about | {"expiresAt": spec["expiresAt"]})

    async def _claim_and_run(self, call: Call, approval: Json, confirmed: bool) -> Result:
        assert call.version
        deadline = clock.stamp(call.version.timeout + _GRACE_SECONDS)
        claimed = await self._approvals.claim(approval, approvers=list(call.approvers), runDeadline=deadline)
        try:
            if await self._approvals.was_used(claimed):
                raise _ended({"phase": "Unknown", "message": RESTORED})
            # The claim took a round trip to the API server, in which the tool may have been stopped.
            if call.stale and await self._unmet(call, approval, confirmed):
                raise denied("policy", "The policy changed just before the call could start.")
            result = await self._rates.execute(call, self._turns.deadlines)
        except Halt as halt:
            lost = halt.result.reason == "outcome_unknown"
            await self._approvals.finish(claimed, "Unknown" if lost else "Cancelled", RESTORED if lost else _void(halt))
            raise
        except asyncio.CancelledError:
            if call.started:
                await self._approvals.finish(claimed, "Unknown", "The agent gave up on the call while it was running")
            else:
                await self._approvals.finish(claimed, "Cancelled", "The agent gave up on the call before it started")
            raise
        phase = _phase_after(call, result)
        await self._approvals.finish(claimed, phase, f"The result was {result.status} ({result.reason})")
        if call.edited and call.shown:
            note = f"An approver changed the arguments to {call.shown.decode()}."
            result.text = f"{note}\n{result.text}"
            result.content = result.content and [{"type": "text", "text": note}, *result.content]
        return result


def _phase_after(call: Call, result: Result) -> Phase:
    if result.status == "ok":
        return "Succeeded"
    if result.reason == "outcome_unknown":
        return "Unknown"
    if not call.started or result.status not in ("error", "timeout"):
        return "Cancelled"
    return "Unknown" if result.status == "timeout" else "Failed"


def _check_not_denied(call: Call, approval: Json) -> None:
    """While the stop that cancelled an approval still stands, its own words tell the model more."""
    try:
        call.normalise(approval["spec"]["arguments"])
    except Halt as halt:
        if halt.result.status == "denied":
            raise


def _void(halt: Halt) -> str:
    if isinstance(halt, _Revoked):
        return halt.cause
    return f"It can no longer run: {halt.result.status} ({halt.result.reason})"


def _ended(status: Json) -> Halt:
    phase, message = status["phase"], status.get("message", "")
    if phase == "Unknown":
        cause = f"This call was asked for before, and its outcome was lost. {message}. It has not been run again."
        if (until := status.get("askAgainAt")) and (left := clock.seconds_until(until)) > 0:
            cause += f" A new approval for it can be asked for in {math.ceil(left)} s."
        return outcome_unknown(cause)
    if phase == "Running":
        return denied("already_ran", "This approved call has already been started, and it runs only once.")
    if phase in ("Succeeded", "Failed"):
        return denied("already_ran", f"This approved call already ran ({phase.lower()}), and it runs only once.")
    reason = {"Denied": "approval_denied", "Expired": "approval_expired"}.get(phase, "approval_cancelled")
    return denied(reason, f"The call did not run. {message.removesuffix('.')}.")
