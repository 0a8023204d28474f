"""What the server knows of the cluster, for all viewers. It checks no rights: views read it through `Visible`."""

import asyncio
import contextlib
import copy
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from toolcrib.admin.page.policy_cache import PolicyCache
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.kubernetes.informer import Change, Informer, version_of
from toolcrib.clients.redis import RedisStore
from toolcrib.core.background import Background
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import LEASE, Kind
from toolcrib.state.heartbeat import TOOLBOX_LABEL

_SELECTORS = {LEASE: {"labelSelector": TOOLBOX_LABEL}}


class Watched:
    """An informer's objects of one kind, by namespace and name."""

    def __init__(self, live: "Live", kind: Kind, namespace: str | None) -> None:
        self.objects: dict[str, dict[str, Json]] = {}
        self.versions: Counter[str] = Counter()
        """The sum of each namespace's resource versions. Unlike a count of changes, every replica has the same."""
        self.started = asyncio.Event()
        """Set once it has loaded, or has an error."""
        self._live = live
        self.informer = Informer(live.cluster, kind, namespace, self._apply, **_SELECTORS.get(kind, {}))

    def _apply(self, changes: list[Change]) -> None:
        for change in changes:
            namespace, name = change.latest["metadata"].get("namespace", ""), change.latest["metadata"]["name"]
            self.versions[namespace] += version_of(change.new) - version_of(change.old)
            if change.old:
                self._live.derived.pop(change.old["metadata"]["uid"], None)
            if change.new:
                self.objects.setdefault(namespace, {})[name] = change.new
            else:
                del self.objects[namespace][name]
                if not self.objects[namespace]:
                    del self.objects[namespace], self.versions[namespace]
        self.started.set()
        self._live.wake()


class Live:
    """The informers that all tabs share. Each starts when it is first needed, and fails alone.

    They read with `cluster`'s account, in the given namespaces, or with None in all of them.
    """

    def __init__(self, cluster: Cluster, namespaces: list[str] | None, url: str | None = None) -> None:
        self.cluster, self.namespaces = cluster, namespaces
        self.url = url
        """The console's public address, to which a provider sends a user back."""
        self.redis, self._background = RedisStore.configured(), Background()
        self.watched: dict[tuple[Kind, str | None], Watched] = {}
        self.policies: dict[str, PolicyCache] = defaultdict(PolicyCache)
        self.derived: dict[str, Any] = {}
        """What a view has worked out from a watched object, by its uid. It is dropped when the object changes."""
        self._listeners: set[asyncio.Event] = set()

    async def aclose(self) -> None:
        await self._background.aclose()
        if self.redis:
            await self.redis.aclose()

    def cluster_in(self, namespace: str) -> Cluster:
        """The same client and connections, with another default namespace."""
        cluster = copy.copy(self.cluster)
        cluster.namespace = namespace
        return cluster

    def start(self, kind: Kind, namespace: str | None) -> Watched:
        """Starts the informer, unless it is running."""
        key = kind, None if self.namespaces is None else namespace
        if key not in self.watched:
            self.watched[key] = Watched(self, *key)
            self._background.start(self.watched[key].informer.follow())
        return self.watched[key]

    async def watch(self, kind: Kind, namespace: str | None) -> Watched:
        """Raises the informer's error, so that a copy which may be stale is never shown as the truth."""
        watched = self.start(kind, namespace)
        await watched.started.wait()
        if (error := watched.informer.error) and error.code != 410:  # After a 410 it lists again at once.
            raise ClusterError(error.code, str(error))
        return watched

    def wake(self) -> None:
        for listener in self._listeners:
            listener.set()

    @contextlib.contextmanager
    def listening(self) -> Iterator[asyncio.Event]:
        """Gives an event that is set at each change."""
        self._listeners.add(changed := asyncio.Event())
        try:
            yield changed
        finally:
            self._listeners.discard(changed)
