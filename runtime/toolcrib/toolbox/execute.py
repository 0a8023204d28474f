"""Runs an admitted call, and turns whatever the tool does into a result."""

import asyncio
import logging
import traceback
from typing import Any

from pydantic_core import from_json, to_json

from toolcrib.core import jsontext
from toolcrib.core.masking import mask_result, printable, scrub
from toolcrib.core.result import Halt, Result, failed, too_large, unavailable
from toolcrib.executors.base import Content
from toolcrib.toolbox.call import Call
from toolcrib.toolbox.deadlines import Deadlines

log = logging.getLogger("toolcrib")


async def execute(call: Call, deadlines: Deadlines) -> Result:
    version, task = call.version, asyncio.current_task(deadlines.loop)
    assert version and task
    call.ran, call.started, cancels, late = True, False, task.cancelling(), None
    from_arguments = len(call.secrets)  # The sensitive arguments are there already. The executor adds its Secrets.
    try:
        deadlines.start(call, task, version.timeout)
        try:
            value = await call.catalogue.executors[version.implementation].run(call)
        finally:
            late = deadlines.stop(call)
        blocks = None
        if plain := type(value) is Content:
            value, text, blocks = value
            _text(text if blocks is None else blocks, version.max_output)
        else:
            text = _text(value, version.max_output)
        if version.returns and (
            faults := version.returns.faults(value if plain or type(value) is str else from_json(text))
        ):
            raise failed("result", f"The tool ran, but its result does not fit its schema: {faults}")
        result = Result("ok", "ok", text, value, None, None, None, blocks)
        if len(call.secrets) > from_arguments:
            mask_result(result, call.secrets[from_arguments:])
        return result
    except Halt as halt:
        return _ending(call, halt)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and task.cancelling() > (cancels if late is None else late):
            raise  # The host cancelled the call. Any other CancelledError is the deadline's, or the tool's own.
        if late is not None:
            cause = (
                f"The tool {'gave no result' if call.started else 'could not start'} within {version.limits.timeout}."
            )
            advice = " It may still have had an effect. Retry only if that is safe."
            return _ending(call, Halt("timeout", "timeout", cause, advice=advice))
        trace = jsontext.clip(scrub("".join(traceback.format_exception(error)), call.secrets), 20_000)
        log.warning("%s failed:\n  %s", call.name, "\n  ".join(map(printable, trace.split("\n"))))
        cause = "".join(traceback.format_exception_only(error)).strip()
        return _ending(call, failed("exception", f"The tool failed: {cause}"))


def _ending(call: Call, halt: Halt) -> Result:
    """Whatever went wrong, a call that never started had no effect, and the model is not told that it may have."""
    status, reason = halt.result.status, halt.result.reason
    if call.started or status not in ("error", "timeout") or (status, reason) == ("error", "load"):
        return halt.result  # Source that cannot be loaded stays an error, since it will not work later either.
    return unavailable("not_started", halt.cause).result


def _text(value: Any, limit: int) -> str:
    if hasattr(value, "__next__"):  # Its body would run here, on the event loop and past any time-out.
        raise failed("result", "The tool gave an iterator. It must give a list.")
    try:
        encoded = value.encode() if type(value) is str else to_json(value, inf_nan_mode="strings")
    except ValueError as error:
        raise failed("result", f"The tool's result cannot be written as JSON: {error}") from None
    if len(encoded) > limit:
        raise too_large(limit)
    return value if type(value) is str else encoded.decode()
