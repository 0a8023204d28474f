"""Trims the audit streams that their own writers do not: those of idle or deleted namespaces, and of older agents."""

import asyncio
import contextlib

from toolcrib.clients.redis import RedisStore
from toolcrib.core.errors import RedisUnavailable
from toolcrib.toolbox.telemetry import metrics

_CHECK_SECONDS = 5


async def keep_trimming(redis: RedisStore) -> None:
    """Never ends. The operator runs it, since a namespace's Redis user can reach only its own stream."""
    while True:
        with contextlib.suppress(RedisUnavailable):
            await _trim(redis)
        await asyncio.sleep(_CHECK_SECONDS)


async def _trim(redis: RedisStore) -> None:
    """Takes a little from the largest stream at a time, so that small ones lose nothing to a large neighbour."""
    if await redis.audit_room() is None:
        return
    sizes = await redis.audit_sizes()
    while sizes and (room := await redis.audit_room()) is not None:
        namespace = max(sizes, key=sizes.__getitem__)
        if sizes[namespace] <= room:
            return
        trimmed, sizes[namespace] = await redis.trim_audit(namespace)
        metrics.TRIMMED.inc(trimmed)
        if not trimmed:
            del sizes[namespace]
