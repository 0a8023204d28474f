"""Runs a job within its time-out, and turns whatever the tool does into a result."""

import asyncio
import logging
import traceback
from typing import Any

from pydantic_core import from_json, to_json

from toolcrib.core import cutting, jsontext
from toolcrib.core.masking import mask_result, printable, scrub
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, Result, failed, too_large, unavailable
from toolcrib.executors.base import Content, Executor, Job, Outdated
from toolcrib.policy.decision import Decision
from toolcrib.policy.snapshot import PreparedRevision
from toolcrib.toolbox.deadlines import Deadlines

log = logging.getLogger("toolcrib")
_OK = Reason.OK  # In Python 3.11, each look-up of a member runs a descriptor.


async def execute(job: Job, prepared: PreparedRevision, executor: Executor, deadlines: Deadlines) -> Result:
    """Raises only Outdated, and the host's own cancellation."""
    task = asyncio.current_task(deadlines.loop)
    assert task
    cancels, late = task.cancelling(), None
    try:
        deadlines.start(job, task, prepared.timeout)
        try:
            value = await executor.run(job)
        finally:
            late = deadlines.stop(job)
            job.relay = None  # Nothing of a call reaches its caller after its result.
        return _checked(value, prepared, job.max_output)
    except Outdated:
        raise
    except Halt as halt:
        return _ending(job, halt)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and task.cancelling() > (cancels if late is None else late):
            raise  # The host cancelled the call. Any other CancelledError is the deadline's, or the tool's own.
        if late is not None:
            what = "gave no result" if job.started else "could not start"
            cause = f"The tool {what} within {prepared.limits.timeout}."
            advice = " It may still have had an effect. Retry only if that is safe."
            return _ending(job, Halt("timeout", Reason.TIMEOUT, cause, advice=advice))
        trace = jsontext.clip(job.scrub("".join(traceback.format_exception(error)), failure=True), 20_000)
        log.warning("%s failed:\n  %s", job.name, "\n  ".join(map(printable, trace.split("\n"))))
        cause = "".join(traceback.format_exception_only(error)).strip()
        return _ending(job, failed(Reason.EXCEPTION, f"The tool failed: {cause}"))


def redacted(result: Result, job: Job) -> Result:
    """The stage after the run. Only what a tool had a part in is searched: masking a "1" in Toolcrib's own words would
    give the value away. A good result keeps the sensitive arguments, which the model wrote itself.
    """
    if result.status != "ok":
        result.text = scrub(result.text, job.hidden)
    elif job.secrets:
        mask_result(result, job.secrets)
    return result


def cut_to_size(result: Result, decision: Decision) -> Result:
    """The last stage. `cutting` says why nothing may come after it."""
    prepared = decision.prepared
    assert prepared
    return cutting.cut(result, prepared.max_output, prepared.revision.argument_names, has_schema=bool(prepared.returns))


def _checked(value: Any, prepared: PreparedRevision, limit: int) -> Result:
    blocks = None
    if plain := type(value) is Content:
        value, text, blocks = value
        _text(text if blocks is None else blocks, limit)
    else:
        text = _text(value, limit)
    if prepared.returns and (
        faults := prepared.returns.faults(value if plain or type(value) is str else from_json(text))
    ):
        raise failed(Reason.RESULT, f"The tool ran, but its result does not fit its schema: {faults}")
    return Result("ok", _OK, text, value, None, None, None, blocks)


def _ending(job: Job, halt: Halt) -> Result:
    """Whatever went wrong, a call that never started had no effect, and the model is not told that it may have."""
    if job.started or halt.status not in ("error", "timeout") or (halt.status, halt.reason) == ("error", Reason.LOAD):
        return halt.result  # Source that cannot be loaded stays an error, since it will not work later either.
    return unavailable(Reason.NOT_STARTED, halt.cause).result


def _text(value: Any, limit: int) -> str:
    if type(value) is not str and hasattr(
        value, "__next__"
    ):  # Its body would run here, on the event loop and past any time-out.
        raise failed(Reason.RESULT, "The tool gave an iterator. It must give a list.")
    try:
        encoded = value.encode() if type(value) is str else to_json(value, inf_nan_mode="strings")
    except ValueError as error:
        raise failed(Reason.RESULT, f"The tool's result cannot be written as JSON: {error}") from None
    if len(encoded) > limit:
        raise too_large(limit)
    return value if type(value) is str else encoded.decode()
