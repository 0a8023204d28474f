"""Trims the audit streams that their own writers do not: those of idle or deleted namespaces, and of older agents.

This happens only when Redis is short of room. If it removes records that were not yet archived, the archiver notices,
and records the loss.
"""

import asyncio
import contextlib

from toolcrib.clients.audit_streams import AuditStreams
from toolcrib.clients.redis import RedisStore
from toolcrib.core.errors import RedisUnavailable
from toolcrib.toolbox.telemetry import metrics

_CHECK_SECONDS = 5


async def keep_trimming(redis: RedisStore, streams: AuditStreams) -> None:
    """Never ends. The operator runs it, since a namespace's Redis user can reach only its own stream."""
    while True:
        with contextlib.suppress(RedisUnavailable):
            await _trim(redis, streams)
        await asyncio.sleep(_CHECK_SECONDS)


async def _trim(redis: RedisStore, streams: AuditStreams) -> None:
    """Takes a little from the largest stream at a time, so that small ones lose nothing to a large neighbour."""
    if await redis.audit_room() is None:
        return
    sizes = await streams.sizes()
    while sizes and (room := await redis.audit_room()) is not None:
        stream = max(sizes, key=sizes.__getitem__)
        if sizes[stream] <= room:
            return
        trimmed, sizes[stream] = await streams.shrink(stream)
        metrics.TRIMMED.inc(trimmed)
        if not trimmed:
            del sizes[stream]
