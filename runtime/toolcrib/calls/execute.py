"""Runs an admitted call, and turns whatever the tool does into a result."""

import asyncio
import logging
import traceback
from typing import Any

from pydantic_core import from_json, to_json

from toolcrib.calls.call import Call
from toolcrib.calls.deadlines import Deadlines
from toolcrib.core import jsontext
from toolcrib.core.masking import printable, scrub
from toolcrib.core.result import Halt, Result, failed, too_large
from toolcrib.executors.base import Content

log = logging.getLogger("toolcrib")


async def execute(call: Call, deadlines: Deadlines) -> Result:
    version, task = call.version, asyncio.current_task(deadlines.loop)
    assert version and task
    call.ran, cancels, late = True, task.cancelling(), None
    try:
        deadlines.start(call, task, version.timeout)
        try:
            value = await call.catalogue.executors[version.implementation].run(call)
        finally:
            late = deadlines.stop(call)
        blocks = None
        if type(value) is Content:
            value, text, blocks = value
            _text(blocks, version.max_output)
        else:
            text = _text(value, version.max_output)
        plain = type(value) is str or blocks is not None
        if version.returns and (faults := version.returns.faults(value if plain else from_json(text))):
            raise failed("result", f"The tool ran, but its result does not fit its schema: {faults}")
        return Result("ok", "ok", text, value, None, None, None, blocks)
    except Halt as halt:
        return halt.result
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and task.cancelling() > (cancels if late is None else late):
            raise  # The host cancelled the call. Any other CancelledError is the deadline's, or the tool's own.
        if late is not None:
            text = f"The tool gave no result within {version.limits.timeout}. It may still have had an effect."
            return Result("timeout", "timeout", f"{text} Retry only if that is safe.")
        trace = jsontext.clip(scrub("".join(traceback.format_exception(error)), call.secrets), 20_000)
        log.warning("%s failed:\n  %s", call.name, "\n  ".join(map(printable, trace.split("\n"))))
        cause = "".join(traceback.format_exception_only(error)).strip()
        return failed("exception", f"The tool failed: {cause}").result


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
