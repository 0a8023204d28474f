"""A local copy of some objects, kept true by a list, a watch and a periodic comparison."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from typing import NamedTuple

from toolcrib.clients.kubernetes.cluster import Cluster, slim
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import Kind

COMPARE_SECONDS = 30.0
log = logging.getLogger("toolcrib")
ObjectKey = tuple[str, str]


class Change(NamedTuple):
    """One object before and after. `old` is None if it was added, and `new` if it was deleted."""

    old: Json | None
    new: Json | None

    @property
    def latest(self) -> Json:
        return self.new or self.old or {}


def key_of(resource: Json) -> ObjectKey:
    return resource["metadata"].get("namespace", ""), resource["metadata"]["name"]


def version_of(resource: Json | None) -> int:
    return int(resource["metadata"]["resourceVersion"]) if resource else 0


class Informer:
    """A local copy of the objects of one kind, which reports each change to `on_change`.

    Events, lists and the answers to one's own writes may arrive in any order. The highest resource version wins.
    """

    def __init__(
        self,
        cluster: Cluster,
        kind: Kind,
        namespace: str | None,
        on_change: Callable[[list[Change]], None],
        **selectors: str,
    ) -> None:
        self.objects: dict[ObjectKey, Json] = {}
        self.error: ClusterError | None = None
        self.contact = time.monotonic()
        """When the copy was last known to be whole."""
        self.position = 0
        """The resource version of the latest list or change."""
        self.misses = 0
        """How many comparisons have found something that the watch had not brought."""
        self._cluster, self._kind, self._namespace = cluster, kind, namespace
        self._on_change, self._selectors = on_change, selectors
        self._listed = 0
        self._arrived: dict[ObjectKey, int] = {}
        self._tombstones: dict[ObjectKey, int] = {}
        """When each object was deleted. Without this, a late answer to a write would bring the object back."""
        self._listing = asyncio.Lock()

    def put(self, resource: Json, *, deleted: bool = False) -> None:
        key, version = key_of(resource), version_of(resource)
        old = self.objects.get(key)
        if version <= max(self._listed, version_of(old), self._tombstones.get(key, 0)):
            return
        self.position = max(self.position, version)
        if self._listing.locked():
            self._arrived[key] = version
        if deleted:
            self.objects.pop(key, None)
            self._tombstones[key] = version
        else:
            self.objects[key] = resource
        if old or not deleted:
            self._on_change([Change(old, None if deleted else resource)])

    def forget(self, resource: Json) -> None:
        """Notes one's own deletion of `resource`, ahead of the event."""
        if self.objects.get(key_of(resource)) is resource:
            del self.objects[key_of(resource)]
            self._tombstones[key_of(resource)] = version_of(resource)
            self._on_change([Change(resource, None)])

    def names(self, namespace: str) -> list[str]:
        return [name for holder, name in self.objects if holder == namespace]

    async def catch_up(self, namespace: str) -> None:
        """On return, the copy has every change that was made in the namespace before the call, whatever the watch."""
        items, version = await self._cluster.list(self._kind, namespace, metadata_only=True, **self._selectors)
        listed = {item["metadata"]["name"]: item for item in items}
        for name in listed.keys() | self.names(namespace):
            item, cached = listed.get(name), self.objects.get((namespace, name))
            if item and version_of(item) <= version_of(cached):
                continue
            if item and (newer := await self._cluster.get(self._kind, name, namespace)):
                self.put(slim(newer))
            else:
                gone = {"namespace": namespace, "name": name, "resourceVersion": version}
                self.put({"metadata": gone}, deleted=True)

    async def load(self) -> bool:
        """Takes the server's word for all but what changed during the list, so an etcd restore is followed."""
        async with self._listing:
            listed, version = await self._list(metadata_only=False)
            changes = [Change(self.objects.get(key), listed.get(key)) for key in self._differing(listed, version)]
        for change in changes:
            if change.new:
                self.objects[key_of(change.new)] = change.new
            else:
                del self.objects[key_of(change.latest)]
        self.position = max([version, *self._arrived.values()])
        self.error = None
        self._agrees_at(version)
        self._on_change(changes)
        return bool(changes)

    async def _list(self, *, metadata_only: bool) -> tuple[dict[ObjectKey, Json], int]:
        """Call it with `_listing` held, so that `put` notes in `_arrived` each change that comes during the list.

        The list may be older than such a change, and would otherwise undo it.
        """
        self._arrived.clear()
        items, version = await self._cluster.list(
            self._kind, self._namespace, metadata_only=metadata_only, **self._selectors
        )
        return {key_of(item): item for item in items}, version

    def _agrees_at(self, version: int) -> None:
        """Anything older than a list is ignored from here on, so only deletions during the list need tombstones."""
        self._listed, self.contact = version, time.monotonic()
        self._tombstones = {key: at for key, at in self._tombstones.items() if key in self._arrived and at > version}

    def _differing(self, listed: dict[ObjectKey, Json], version: int) -> list[ObjectKey]:
        return [
            key
            for key in listed | self.objects
            if version_of(listed.get(key)) != version_of(self.objects.get(key)) and self._arrived.get(key, 0) <= version
        ]

    async def compare(self) -> bool:
        """Repairs whatever the watch missed, and says whether there was any."""
        async with self._listing:
            listed, version = await self._list(metadata_only=True)
            if self._differing(listed, version):
                await asyncio.sleep(0.2)  # The events may simply be on their way.
            if not self._differing(listed, version):
                self._agrees_at(version)
                return False
        return await self.load()

    async def follow(self) -> None:
        """Runs until cancelled. Lists first, unless `load` has been called."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._watch())
            group.create_task(self.keep_comparing())

    async def keep_comparing(self) -> None:
        while True:
            await asyncio.sleep(COMPARE_SECONDS * random.uniform(0.9, 1))
            try:
                self.misses += await self.compare()
            except ClusterError as error:
                log.debug("cannot compare %s: %s", self._kind.plural, error)

    async def _watch(self) -> None:
        version, failures = self._listed, 0
        while True:
            try:
                if not version:
                    await self.load()
                    version = self._listed
                opened = time.monotonic()
                async for event, item in self._cluster.watch(self._kind, self._namespace, version, **self._selectors):
                    version, failures = version_of(item), 0
                    if event != "BOOKMARK":
                        self.put(item, deleted=event == "DELETED")
                if time.monotonic() - opened < 1:
                    await asyncio.sleep(0.2)  # A server that is shutting down closes each watch at once.
            except ClusterError as error:
                if not failures and error.code != 410:
                    log.warning("keeping the last known %s, and retrying: %s", self._kind.plural, error)
                version, failures, self.error = 0, min(failures + 1, 10), error
                self._on_change([])
                await asyncio.sleep(min(0.05 * 2**failures, 3) * random.uniform(0.5, 1))
