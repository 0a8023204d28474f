"""The last stage of the call path: metrics, canary counts, the span, and the audit record."""

import asyncio
import functools
import logging
from typing import TextIO

import msgspec
from opentelemetry.trace import Span

from toolcrib.clients.redis import RedisStore
from toolcrib.core.background import Background
from toolcrib.core.errors import RedisUnavailable
from toolcrib.core.masking import printable
from toolcrib.core.result import Result
from toolcrib.toolbox.call import Call
from toolcrib.toolbox.telemetry import metrics
from toolcrib.toolbox.telemetry.canary_counts import CanaryCounts
from toolcrib.toolbox.telemetry.hits import count_hits
from toolcrib.toolbox.telemetry.record import RecordMaker, describe
from toolcrib.toolbox.telemetry.sink import Sink

log = logging.getLogger("toolcrib.audit")
log_stream: TextIO | None = None
"""If a program sets this, audit records are written here instead of to `log`, whose level still turns them on.

The gateway does. It wants only the lines, and making a LogRecord for each is a large part of a call's cost there.
"""
_encode = msgspec.json.Encoder().encode


class Telemetry:
    """Records finished calls, without making them wait. Audit records go to Redis and the `toolcrib.audit` logger."""

    def __init__(self, redis: RedisStore | None, namespace: str, background: Background) -> None:
        self._canary_counts = CanaryCounts(redis, namespace, background)
        self._records = RecordMaker()
        self._log = Sink("log", lambda batch, _: asyncio.to_thread(_write_log, batch))
        self._streams = [Sink("redis", functools.partial(_write_stream, redis, namespace))] if redis else []

    def record(self, call: Call, result: Result, rule: str | None, seconds: float, span: Span | None) -> None:
        decision = call.decision
        name = decision.request.name if decision.tool or call.approval else ""  # A model can make up any number.
        metrics.count(name, result.status, result.reason, seconds)
        if decision.verdict.outcomes:
            count_hits(call, rule)
        if decision.prepared and decision.prepared.canary_key:
            self._canary_counts.count(decision.prepared.canary_key, result)
        if sinks := [*self._streams, self._log] if log.isEnabledFor(logging.INFO) else self._streams:
            line = _encode(self._records.make(call, result, rule, seconds, span))
            for sink in sinks:
                sink.put(line)
        if span:
            describe(span, decision, result, rule)

    async def aclose(self) -> None:
        await self._canary_counts.flush()
        await asyncio.gather(*(sink.aclose() for sink in (self._log, *self._streams)))


async def _write_stream(redis: RedisStore, namespace: str, batch: list[bytes], batch_id: str) -> None:
    added, trimmed = await redis.add_audit(namespace, batch, batch_id)
    metrics.TRIMMED.inc(trimmed)
    if not added:
        raise RedisUnavailable("Redis has no room for audit records")


def _write_log(batch: list[bytes]) -> None:
    if log_stream:
        log_stream.write("".join(f"{printable(line.decode())}\n" for line in batch))
        return
    for line in batch:
        log.info(printable(line.decode()))
    for handler in log.handlers:
        handler.flush()
