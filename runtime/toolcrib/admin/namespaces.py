"""Helps the commands that work in every namespace."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import CONFIG_MAP
from toolcrib.state.format import STATE_LABEL

T = TypeVar("T")
_AT_ONCE = 16


def by_namespace(resources: Iterable[Json]) -> dict[str, list[Json]]:
    grouped: dict[str, list[Json]] = {}
    for resource in resources:
        grouped.setdefault(resource["metadata"]["namespace"], []).append(resource)
    return grouped


async def with_state(cluster: Cluster) -> list[str]:
    """The namespaces for which the operator has published anything."""
    return sorted(
        by_namespace((await cluster.list(CONFIG_MAP, None, metadata_only=True, labelSelector=STATE_LABEL))[0])
    )


async def in_each(namespaces: Iterable[str], work: Callable[[str], Awaitable[T]]) -> dict[str, T]:
    """Does the work in several namespaces at once. If it fails in one, the others finish before that is raised."""
    room, names = asyncio.Semaphore(_AT_ONCE), list(namespaces)

    async def do(name: str) -> T:
        async with room:
            return await work(name)

    tasks = [asyncio.ensure_future(do(name)) for name in names]
    await asyncio.gather(*tasks, return_exceptions=True)
    return {name: task.result() for name, task in zip(names, tasks, strict=True)}
