"""The part of the call path for calls that need approval: ask, wait, claim, run once."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from pydantic_core import to_json

from toolcrib.approvals.desk import Desk, gone
from toolcrib.approvals.tally import moved, standing
from toolcrib.calls import consent
from toolcrib.calls.call import Call
from toolcrib.calls.execute import execute
from toolcrib.calls.turns import Turns
from toolcrib.core import clock, jsontext
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import masked
from toolcrib.core.result import Halt, Result, denied
from toolcrib.resources.approval import OPEN, Phase
from toolcrib.rules.decide import Need

_GRACE_SECONDS = 10
_PHASES: dict[str, Phase] = {"ok": "Succeeded", "error": "Failed", "timeout": "Unknown"}
"""With any other status, the tool did not act."""


class PausedCalls:
    def __init__(self, desk: Desk, turns: Turns) -> None:
        self._desk, self._store, self._turns = desk, desk.store, turns

    async def request(self, call: Call, wait: float, charge: Callable[[], Awaitable[None]]) -> Result:
        assert call.tool and call.version and call.verdict.need
        asked = {"tool": call.tool.state.resource, "name": call.name, "revision": call.version.revision}
        asked |= await consent.as_stored(self._store, call.arguments, call.sensitive)
        call.withheld = {name: call.arguments[name] for name in call.sensitive & call.arguments.keys()}
        call.approval = await self._desk.open(asked, call.caller, call.verdict.need, charge)
        return await self._follow(call, wait)

    async def resume(self, call: Call, name: str, wait: float, confirmed: bool | None = None) -> Result:
        spec = (await self._desk.owned(name, call.caller))["spec"]
        call.approval, call.name = name, spec["name"]
        tool = call.catalogue.snapshot.tools.get(call.name)
        call.shown = to_json(masked(jsontext.parse(spec["arguments"]), tool.sensitive if tool else ()))
        if confirmed is False:
            await self._desk.close(name, "Denied", "The user declined it", collected=True)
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
                    await self._desk.owned(call.approval, call.caller)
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
        await self._turns.take(call.name, call.version)
        try:
            await self._store.check_guard(approval)
            approval, unmet = await self._judge(call, confirmed)  # Time has passed.
            if unmet:
                return await self._pending(call, approval, unmet)
            return await self._claim_and_run(call, approval, confirmed)
        finally:
            self._turns.give_back(call.name, call.straggler)

    async def _judge(self, call: Call, confirmed: bool) -> tuple[Json, Need | None]:
        """The approval, and what it still lacks under the policy now in force. Raises Halt if it has ended."""
        approval = self._store.known.by_name.get(call.approval or "")
        if approval is None:
            raise gone()
        status = standing(approval)
        if status["phase"] not in OPEN:
            status |= {"collected": True} if status["phase"] == "Denied" else {}
            if status != approval.get("status"):
                await self._store.set_status(approval, status)
            raise _ended(status)
        call.pinned = approval["spec"]["tool"], approval["spec"]["revision"]
        try:
            if call.withheld is None:
                await consent.bind(self._store, call, approval["spec"])
            return approval, await consent.unmet(call, approval, confirmed=confirmed)
        except Halt as halt:
            if halt.result.status == "denied":  # The model is told that it is over, so it must be.
                await self._store.set_status(approval, moved(approval, "Cancelled", _void(halt)))
            raise

    async def _pending(self, call: Call, approval: Json, need: Need) -> Result:
        spec, status = approval["spec"], approval.get("status", {})
        if need.people != status.get("required", spec["count"]):
            await self._store.set_status(approval, standing(approval | {"status": status | {"required": need.people}}))
        asks_caller = need.by == "Caller"
        who = "the user's confirmation" if asks_caller else f"approval ({len(call.approvers)} of {need.people} so far)"
        text = (
            f'"{call.name}" has not run: it is waiting for {who}, as {call.approval}. {" ".join(need.why)} '
            "Tell the user. Do not retry with other arguments or work around it; once it is decided, the same "
            "call gets the outcome."
        )
        about = {"tool": call.name, "arguments": jsontext.parse(spec["arguments"]), "why": " ".join(need.why)}
        reason = "confirmation" if asks_caller else "approval"
        return Result("pending", reason, text, about | {"expiresAt": spec["expiresAt"]})

    async def _claim_and_run(self, call: Call, approval: Json, confirmed: bool) -> Result:
        assert call.version
        # The write names the version that was judged, so of all who try it, one succeeds, and no Deny is missed.
        deadline = clock.stamp(call.version.timeout + _GRACE_SECONDS)
        running = moved(approval, "Running", "Running", approvers=list(call.approvers), runDeadline=deadline)
        claimed = await self._store.set_status(approval, running)
        try:
            if call.stale and await consent.unmet(call, approval, confirmed=confirmed):
                raise denied("policy", "The policy changed just before the call could start.")
            result = await execute(call, self._turns.deadlines)
        except Halt as halt:
            await self._desk.finish(claimed, "Cancelled", _void(halt))
            raise
        except asyncio.CancelledError:
            await self._desk.finish(claimed, "Unknown", "The agent gave up on the call while it was running")
            raise
        phase = _PHASES.get(result.status, "Cancelled")
        await self._desk.finish(claimed, phase, f"The result was {result.status} ({result.reason})")
        if call.edited and call.shown:
            note = f"An approver changed the arguments to {call.shown.decode()}."
            result.text = f"{note}\n{result.text}"
            result.content = result.content and [{"type": "text", "text": note}, *result.content]
        return result


def _void(halt: Halt) -> str:
    return f"It can no longer run: {halt.result.status} ({halt.result.reason})"


def _ended(status: Json) -> Halt:
    phase, message = status["phase"], status.get("message", "")
    if phase == "Unknown":
        text = "The call was started, but its outcome was lost. It will not run again. Check whether it took effect."
        return Halt("error", "outcome_unknown", text)
    if phase == "Running":
        return denied("already_ran", "This approved call has already been started, and it runs only once.")
    if phase in ("Succeeded", "Failed"):
        return denied("already_ran", f"This approved call already ran ({phase.lower()}), and it runs only once.")
    reason = {"Denied": "approval_denied", "Expired": "approval_expired"}.get(phase, "approval_cancelled")
    return denied(reason, f"The call did not run. {message.removesuffix('.')}.")
