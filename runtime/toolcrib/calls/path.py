"""The call path. The library, every integration and the gateway come through here."""

import logging
from collections.abc import Awaitable

from toolcrib.calls.call import Call
from toolcrib.calls.execute import execute
from toolcrib.calls.paused import PausedCalls
from toolcrib.calls.rates import Rates
from toolcrib.calls.turns import Turns
from toolcrib.core import jsontext
from toolcrib.core.errors import ClusterError
from toolcrib.core.masking import scrub
from toolcrib.core.result import Halt, Result, unavailable

log = logging.getLogger("toolcrib")
_MAX_FAILURE_TEXT = 4000


class CallPath:
    def __init__(self, turns: Turns, rates: Rates, paused: PausedCalls) -> None:
        self._turns, self._rates, self._paused = turns, rates, paused

    async def run(self, call: Call, wait: float) -> Result:
        await call.admit()
        assert call.version
        if not call.verdict.need:
            if call.verdict.limits:
                await self._rates.charge(call)
            await self._turns.take(call.name, call.version)
            try:
                if call.stale:  # Something changed while the call was waiting.
                    await call.admit()
                if not call.verdict.need:
                    return await execute(call)
            finally:
                self._turns.give_back(call.name, call.straggler)
        return await self._paused.request(call, wait, lambda: self._rates.charge(call))

    async def conclude(self, call: Call, work: Awaitable[Result]) -> Result:
        """Gives the call its one result, however `work` ends."""
        try:
            result = await work
        except Halt as halt:
            result = halt.result
        except ClusterError as error:
            log.warning("approval for %s failed: %s", call.name, error)
            result = unavailable("cluster", f"This call needs approval, which cannot be reached: {error}.").result
        if result.status != "ok":
            result.text = jsontext.clip(scrub(result.text, call.secrets), _MAX_FAILURE_TEXT)
        result.approval = call.approval
        result.revision = call.version.revision if call.version else None
        return result
