"""The call path. The library, every integration and the gateway come through here.

    find > policy on the caller > arguments > facts > policy on the call      (policy.decision)
    > limits > approval > run > check, remember and redact the result > audit (the stages below)

A stage ends a call by raising Halt. A call may wait at several stages, and the tools and policies may change while it
does. So whenever its decision is outdated, it is judged again from the start, by `_decide`.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable
from time import monotonic, perf_counter

from msgspec.structs import replace
from opentelemetry.trace import Span
from pydantic_core import to_json

from toolcrib.approvals.flow import ApprovalFlow
from toolcrib.approvals.service import ApprovalService
from toolcrib.core import cutting, jsontext, tracing
from toolcrib.core.errors import ClusterError
from toolcrib.core.masking import leaves, masked
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, Result, unavailable
from toolcrib.executors.base import Job, Outdated
from toolcrib.executors.oauth import require_token
from toolcrib.policy.decision import Decision, Request, decide
from toolcrib.policy.redaction.redactor import Redactor
from toolcrib.toolbox.call import Call
from toolcrib.toolbox.deadlines import Deadlines
from toolcrib.toolbox.execute import cut_to_size, execute, redacted
from toolcrib.toolbox.facts import budgets
from toolcrib.toolbox.facts.inquiry import Inquiry, Sources
from toolcrib.toolbox.facts.stake import Stake
from toolcrib.toolbox.limits.concurrency import ConcurrencyLimiter
from toolcrib.toolbox.limits.memory import MemoryBudget, footprint
from toolcrib.toolbox.limits.rates import RateLimiter
from toolcrib.toolbox.links import LinkReader, LinkStore, has_links
from toolcrib.toolbox.redact import apply_redactions
from toolcrib.toolbox.relay import ANSWER_SECONDS, CallRelay, Relays, time_for_answers
from toolcrib.toolbox.telemetry.telemetry import Telemetry

log = logging.getLogger("toolcrib")
_MAX_FAILURE_TEXT = 4000
_SIGN_IN = "unavailable", Reason.SIGN_IN_NEEDED
LOOKUP_SECONDS = 5.0
_SMALL = 1024
"""Arguments up to this size are weighed only if the call waits. Its tool's concurrency bounds those that run."""


class CallPath:
    """Takes calls through the stages, and gives each exactly one result and one record."""

    def __init__(
        self, sources: Sources, rates: RateLimiter, approvals: ApprovalService, telemetry: Telemetry, links: LinkStore
    ) -> None:
        self.sources, self._rates, self._approvals, self._telemetry = sources, rates, approvals, telemetry
        self.memory, self.concurrency, self._deadlines = MemoryBudget(), ConcurrencyLimiter(), Deadlines()
        self._calls = self.open_calls = 0
        self._relays, self._links = Relays(self._judge_running, self._deadlines), links
        self.read = LinkReader(links, self._judge_apart, self.concurrency, self._deadlines).read

    async def stages(self, call: Call) -> Result:
        self._calls += 1
        if not self._calls % 64:  # Calls that never wait would otherwise starve the watches and the audit trail.
            await asyncio.sleep(0)

        try:
            await self._decide(call)
            if call.decision.sensitive or len(call.decision.shown or b"") > _SMALL:
                self._reserve_memory(call)
            while True:
                decision = call.decision
                if call.approval or decision.verdict.requirement:
                    if pending := await self._await_approval(call):
                        return pending
                elif decision.verdict.limits:
                    await self._charge(call)

                if not self.concurrency.try_acquire(call.decision):
                    await self._queue(call)
                try:
                    result = await (self._run_approved(call, call.approval) if call.approval else self._run(call))
                finally:
                    self.concurrency.release(decision.request.name, call.job.straggler if call.job else None)
                if result:  # Otherwise it turned out to lack approval, and goes back to wait for that.
                    return cut_to_size(result, call.decision) if call.decision.may_be_cut else result
        finally:
            if call.stake:
                call.charges = call.charges._replace(dry_run=(*call.charges.dry_run, *call.stake.would_refuse))
                await call.stake.release(ran=call.has_started())

    async def _queue(self, call: Call) -> None:
        self._reserve_memory(call)
        await self.concurrency.acquire(call.decision)
        if call.inquiry:
            call.inquiry.expire()

    async def resume(self, call: Call, name: str, confirmed: bool | None = None) -> Result:
        """Enters the path with a call that an approval describes. `confirmed` is the user's answer, if there is one."""
        spec = (await self._approvals.owned(name, call.decision.request.caller))["spec"]
        request = replace(call.decision.request, name=spec["name"])
        tool = call.catalogue.snapshot.tools.get(spec["name"])
        shown = to_json(masked(jsontext.parse(spec["arguments"]), tool.sensitive if tool else ()))
        call.decision = replace(call.decision, request=request, shown=shown)
        call.approval = ApprovalFlow(self._approvals, self._inquiry(call).judge, name, request, confirmed is True)
        if confirmed is False:
            await self._approvals.close(name, "Denied", "The user declined it", collected=True)
        self._reserve_memory(call)
        return await self.stages(call)

    async def check(self, request: Request) -> Decision:
        """Judges a call that is not being made. Its lookups run, but nothing is spent or remembered."""
        inquiry = Inquiry(self.sources, self._look_up)
        decision = await inquiry.judge(request)
        try:
            if not decision.refusal:
                await self._check_budgets(inquiry, decision)
        except Halt as halt:
            return replace(decision, refusal=halt.copy())
        return decision

    async def _judge_apart(self, request: Request) -> Decision:
        return await Inquiry(self.sources, self._look_up).judge(request)

    async def _judge_running(self, call: Call) -> Decision:
        """What the policies now make of a call that has started. Its own decision stays as it was."""
        (inquiry := self._inquiry(call)).hold_slot(call.decision.request.name)
        return await inquiry.judge(call.decision.request)

    async def _check_budgets(self, inquiry: Inquiry, decision: Decision) -> None:
        due = budgets.owed(decision, enforced=True)
        await budgets.spend(self.sources.ledger, inquiry.id, decision.request.name, due, commit=False)

    async def _look_up(self, request: Request, asker: Inquiry) -> Result:
        """A lookup is a call like any other, with a record of its own, and less time."""
        catalogue = self.sources.catalogue
        call = Call(catalogue, Decision(request, catalogue.snapshot), lookup_for=asker.id)

        async def stages() -> Result:
            try:
                async with asyncio.timeout(LOOKUP_SECONDS):
                    if not (asker.slot and asker.slot[0] == request.name):
                        return await self.stages(call)
                    async with asker.slot[1]:  # All the tool's slots may be held by calls that wait for this lookup.
                        await self._decide(call)
                        result = await self._run(call)
                        assert result
                        return result
            except TimeoutError:
                raise Halt("timeout", Reason.TIMEOUT, f"A lookup may take at most {LOOKUP_SECONDS:g} s.") from None

        return await self.conclude(call, stages())

    def _inquiry(self, call: Call) -> Inquiry:
        call.inquiry = call.inquiry or Inquiry(self.sources, self._look_up)
        return call.inquiry

    def _stake(self, call: Call) -> Stake:
        call.stake = call.stake or Stake(
            self._inquiry(call), ANSWER_SECONDS if call.listener and call.listener.on_elicit else 0
        )
        return call.stake

    async def _decide(self, call: Call, *, has_slot: bool = False) -> None:
        """Judges the call on the current snapshot. This is the one way to judge it, or to judge it again."""
        request, sensitive = call.decision.request, call.decision.sensitive
        if sensitive:
            request = replace(request, sensitive=sensitive)
        if has_slot or call.inquiry:
            inquiry = self._inquiry(call)
            inquiry.hold_slot(request.name if has_slot else None)
            decision = await (call.approval.review() if call.approval else inquiry.judge(request))
        else:
            decision = decide(call.catalogue.snapshot, request, self.sources.known)
            if decision.questions or decision.verdict.stateful:
                self._stake(call).announce(decision)
                decision = await self._inquiry(call).judge(request, decision)
        if decision.refusal:
            call.decision = call.refused(decision)
            raise decision.refusal.copy()
        call.decision = decision

    def _reserve_memory(self, call: Call) -> None:
        """A call that waits for approval also keeps the arguments read back from it, and those in its result."""
        decision = call.decision
        text = to_json(decision.arguments) if decision.sensitive else decision.shown or b""
        copies = 3 if call.approval or decision.requirement else 1
        self.memory.hold(call, decision.request.caller, footprint(text, copies))

    async def _charge(self, call: Call) -> None:
        call.charges = await self._rates.charge(call.decision, call.charges)

    async def _await_approval(self, call: Call) -> Result | None:
        """Gives the `pending` result, or None once the call may run. Rate limits count such a call when it asks."""
        inquiry = self._inquiry(call)

        async def admit() -> None:
            await self._check_budgets(inquiry, call.decision)  # Nobody is asked about a call that could not run.
            await require_token(call.catalogue.executors, call.decision)
            await self._charge(call)

        if call.stake:
            await call.stake.release(ran=False)
        if not call.approval:
            self._reserve_memory(call)
            call.approval = await ApprovalFlow.ask(self._approvals, inquiry.judge, call.decision, admit)
        approval, changed, give_up = call.approval, asyncio.Event(), monotonic() + call.wait
        with self._approvals.listening(approval.name, changed), call.catalogue.listening(changed):
            while True:
                changed.clear()
                await self._decide(call)
                if not approval.lacking:
                    call.charges = self._rates.waive(call.decision, call.charges)
                    return None
                if (left := give_up - monotonic()) <= 0:
                    return approval.pending()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), min(left, approval.seconds_left))
                inquiry.expire()

    async def _run_approved(self, call: Call, approval: ApprovalFlow) -> Result | None:
        await approval.verify()
        await self._decide(call, has_slot=True)  # A denial or an edit may have come while it waited for its slot.
        assert call.decision.prepared
        if approval.lacking:
            return None
        if call.decision.verdict.stateful:  # Before the claim, so that the approval outlasts a budget that is short.
            await self._stake(call).take(call.decision)
        if not await approval.claim(call.decision.prepared.timeout + time_for_answers(call)):
            return None

        async def run() -> Result | None:
            await self._charge(call)  # For any limit that was added while it waited for its slot.
            return await self._run(call)

        result = await approval.record(run, call.has_started)
        if approval.edited and call.decision.shown:
            note = f"An approver changed the arguments to {call.decision.shown.decode()}."
            note = call.job.redactor.text(note) if call.job and call.job.redactor else note
            result.text = f"{note}\n{result.text}"
            result.content = result.content and [{"type": "text", "text": note}, *result.content]
        return result

    async def _run(self, call: Call) -> Result | None:
        """Runs a call that has its slot, on a decision that is current as the tool acts. None if it lacks approval."""
        outdated = None
        while True:
            while call.is_outdated():
                await self._decide(call, has_slot=True)
                if call.lacks_approval():
                    if outdated:
                        raise outdated
                    return None
                await self._charge(call)
            if (call.stake or call.decision.verdict.stateful) and await self._stake(call).take(call.decision):
                continue
            decision, prepared, arguments = call.decision, call.decision.prepared, call.decision.arguments
            assert prepared and arguments is not None
            request, sensitive = decision.request, decision.sensitive
            hidden = list(leaves([arguments[name] for name in sensitive & arguments.keys()])) if sensitive else ()
            room = prepared.max_output + cutting.HEADROOM if decision.may_be_cut else prepared.max_output
            call.job = job = Job(request.name, prepared.revision, request.caller, arguments, room, hidden)
            job.is_outdated = call.is_outdated
            if call.listener and (call.listener.on_progress or prepared.implementation == "mcp"):
                job.relay = CallRelay(self._relays, call, job, call.listener)
            if decision.verdict.redactions:
                job.redactor = Redactor.enforcing(decision.verdict.redactions, arguments)
            executor = call.catalogue.executors[prepared.implementation]
            try:
                result = await execute(job, prepared, executor, self._deadlines)
            except Outdated as halt:
                call.job, outdated = None, halt.copy()
            else:
                if call.stake:
                    result = await call.stake.settle(decision, result, started=job.started)
                if (hidden or job.redactor) and (result.status, result.reason) == _SIGN_IN:
                    return result  # These are only Toolcrib's own words, and a mask in the link would break it.
                if decision.verdict.redactions and not (request.lookup and result.status == "ok"):
                    result = await apply_redactions(result, call)
                elif hidden or job.secrets:
                    result = redacted(result, job)
                if result.content and not request.lookup and has_links(result):
                    await self._links.note(decision, result)
                return result

    async def conclude(self, call: Call, work: Awaitable[Result], span: Span | None = None) -> Result:
        """Gives the call its one result and its one record, however `work` ends."""
        if span is None and tracing.wanted():
            with tracing.span("execute_tool") as span:
                return await self.conclude(call, work, span)
        started, rule = perf_counter(), None
        self.open_calls += 1
        try:
            result = await work
        except Halt as halt:
            result, rule = halt.result, halt.rule
        except ClusterError as error:
            log.warning("approval for %s failed: %s", call.decision.request.name, error)
            result = unavailable(Reason.CLUSTER, f"This call needs approval, which cannot be reached: {error}.").result
        except BaseException:
            result = Result("error", Reason.CANCELLED, "The host gave up on the call.")
            raise
        finally:
            self.open_calls -= 1
            if self.memory.used:
                self.memory.release(call)
            if result.status != "ok" and not result.cut:
                result.text = jsontext.encodable(jsontext.clip(result.text, _MAX_FAILURE_TEXT))
            result.approval = call.approval.name if call.approval else None
            result.revision = call.decision.prepared.hash if call.decision.prepared else None
            self._telemetry.record(call, result, rule or call.decision.rule, perf_counter() - started, span)
            call.job = None  # The job refers back to the call. That cycle would keep the arguments until a collection.
        return result
