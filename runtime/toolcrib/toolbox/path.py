"""The call path. The library, every integration and the gateway come through here."""

import asyncio
import logging
from collections.abc import Awaitable
from time import perf_counter

from opentelemetry.trace import Span
from pydantic_core import to_json

from toolcrib.approvals.flow import PausedCalls
from toolcrib.core import jsontext, tracing
from toolcrib.core.errors import ClusterError
from toolcrib.core.masking import scrub
from toolcrib.core.result import Halt, Result, unavailable
from toolcrib.toolbox.call import Call
from toolcrib.toolbox.limits.concurrency import ConcurrencyLimiter
from toolcrib.toolbox.limits.memory import MemoryBudget, footprint
from toolcrib.toolbox.limits.rates import RateLimiter
from toolcrib.toolbox.telemetry import metrics, record
from toolcrib.toolbox.telemetry.audit import Audit
from toolcrib.toolbox.telemetry.canary_counts import CanaryCounts

log = logging.getLogger("toolcrib")
_MAX_FAILURE_TEXT = 4000
_SMALL = 1024
"""Arguments up to this size are weighed only if the call waits. Its tool's concurrency bounds those that run."""


class CallPath:
    def __init__(
        self,
        turns: ConcurrencyLimiter,
        rates: RateLimiter,
        memory: MemoryBudget,
        paused: PausedCalls,
        audit: Audit,
        canary_counts: CanaryCounts,
    ) -> None:
        self._memory, self._canary_counts = memory, canary_counts
        self._turns, self._rates, self._paused, self._audit = turns, rates, paused, audit
        self._calls = self.open_calls = 0

    async def run(self, call: Call, wait: float) -> Result:
        self._calls += 1
        if not self._calls % 64:  # Calls that never wait would otherwise starve the watches and the audit trail.
            await asyncio.sleep(0)
        await call.admit()
        assert call.version and call.shown
        if call.sensitive or len(call.shown) > _SMALL:
            self._hold(call)
        if not call.verdict.need:
            if call.verdict.limits:
                await self._rates.charge(call)
            if not self._turns.take_now(call.name, call.version):
                self._hold(call)
                await self._turns.take(call.name, call.version, call.caller)
            try:
                if call.stale:  # Something changed while the call was waiting.
                    await call.admit()
                if not call.verdict.need:
                    return await self._rates.execute(call, self._turns.deadlines)
            finally:
                self._turns.give_back(call.name, call.straggler)
        self._hold(call, copies=3)  # It also keeps those read back from its approval, and those in its result.
        return await self._paused.request(call, wait, lambda: self._rates.charge(call))

    def _hold(self, call: Call, copies: int = 1) -> None:
        """Counts the call's arguments against the memory limit, until it has its result."""
        text = call.shown if call.shown and not call.sensitive else to_json(call.arguments)
        self._memory.hold(call, call.caller, footprint(text, copies))

    async def conclude(self, call: Call, work: Awaitable[Result], span: Span | None = None) -> Result:
        """Gives the call its one result and its one record, however `work` ends."""
        if span is None and tracing.wanted():
            with tracing.span("execute_tool") as span:
                call.trace_id = tracing.trace_id(span)
                return await self.conclude(call, work, span)
        started = perf_counter()
        self.open_calls += 1
        try:
            result = await work
        except Halt as halt:
            result = halt.result
        except ClusterError as error:
            log.warning("approval for %s failed: %s", call.name, error)
            result = unavailable("cluster", f"This call needs approval, which cannot be reached: {error}.").result
        except BaseException:
            self._record(call, Result("error", "cancelled", "The host gave up on the call."), started, span)
            raise
        if result.status != "ok":
            # Toolcrib's own words are not searched: masking a "1" in them would give the value away.
            text = scrub(result.text, call.secrets) if call.ran else result.text
            result.text = jsontext.encodable(jsontext.clip(text, _MAX_FAILURE_TEXT))
        self._record(call, result, started, span)
        return result

    def _record(self, call: Call, result: Result, started: float, span: Span | None) -> None:
        seconds = perf_counter() - started
        self.open_calls -= 1
        if self._memory.used:
            self._memory.release(call)
        result.approval = call.approval
        result.revision = call.version.revision if call.version else None
        metrics.count(call.name if call.tool or call.approval else "", result.status, result.reason, seconds)
        if call.version and call.version.canary_key:
            self._canary_counts.count(call.version.canary_key, result)
        if sinks := self._audit.sinks():
            line = record.audit_record(call, result, seconds)
            for sink in sinks:
                sink.put(line)
        if span:
            record.describe(span, call, result)
