"""The audit trail: one JSON record for each call, to the `toolcrib.audit` logger and to Redis."""

import asyncio
import functools
import logging

from toolcrib.clients.redis import RedisStore
from toolcrib.core.errors import RedisUnavailable
from toolcrib.core.masking import printable
from toolcrib.toolbox.telemetry import metrics
from toolcrib.toolbox.telemetry.sink import Sink

log = logging.getLogger("toolcrib.audit")


class Audit:
    def __init__(self, redis: RedisStore | None, namespace: str) -> None:
        self._log = Sink("log", lambda batch, _: asyncio.to_thread(_write_log, batch))
        self._stream = redis and Sink("redis", functools.partial(_write_stream, redis, namespace))

    def sinks(self) -> list[Sink]:
        streams = [self._stream] if self._stream else []
        return [*streams, self._log] if log.isEnabledFor(logging.INFO) else streams

    async def aclose(self) -> None:
        await asyncio.gather(*(sink.aclose() for sink in (self._log, self._stream) if sink))


async def _write_stream(redis: RedisStore, namespace: str, batch: list[bytes], batch_id: str) -> None:
    added, trimmed = await redis.add_audit(namespace, batch, batch_id)
    metrics.TRIMMED.inc(trimmed)
    if not added:
        raise RedisUnavailable("Redis has no room for audit records")


def _write_log(batch: list[bytes]) -> None:
    for line in batch:
        log.info(printable(line.decode()))
    for handler in log.handlers:
        handler.flush()
