"""Wires kopf's watches, the operator's own lists, and the reconcilers together."""

import asyncio
import functools
import logging
from typing import Any

import kopf
from prometheus_client import REGISTRY

from toolcrib.clients.http import HttpClient
from toolcrib.clients.kubernetes.cluster import Cluster, slim
from toolcrib.clients.kubernetes.informer import Change, Informer
from toolcrib.clients.redis import RedisStore
from toolcrib.core.background import Background
from toolcrib.core.errors import ClusterError
from toolcrib.resources.kinds import APPROVAL, CONFIG_MAP, LEASE, POLICY, SERVER, TOOL, Kind
from toolcrib.state.format import POLICIES, STATE_LABEL
from toolcrib.state.heartbeat import TOOLBOX_LABEL
from toolcrib_operator.reconcilers.namespace import Namespace, age
from toolcrib_operator.runtime import metrics
from toolcrib_operator.runtime.audit_retention import keep_room
from toolcrib_operator.runtime.leader import Leader
from toolcrib_operator.runtime.queue import Queue
from toolcrib_operator.runtime.responses import ReadableResponse
from toolcrib_operator.runtime.scope import Scope
from toolcrib_operator.runtime.settings import Settings

log = logging.getLogger("toolcrib.operator")
WORKERS, SLOW_WORKERS = 8, 500
# In the order in which their first jobs are queued: a ConfigMap is an orphan only once every Tool has had its say.
WATCHED: dict[Kind, str] = {
    POLICY: "",
    SERVER: "",
    TOOL: "",
    CONFIG_MAP: STATE_LABEL,
    APPROVAL: "",
    LEASE: TOOLBOX_LABEL,
}


class Controller:
    def __init__(self, cluster: Cluster, settings: Settings, leader: Leader) -> None:
        self._cluster, self._settings, self._leader = cluster, settings, leader
        self._queue, self._slow = Queue(), Queue()
        self._http_client, self._redis = HttpClient(), RedisStore.configured()
        self._namespaces: dict[str, Namespace] = {}
        self._informers: dict[str | None, dict[Kind, Informer]] = {
            watched: {
                kind: Informer(cluster, kind, watched, functools.partial(self._on_change, kind), labelSelector=label)
                for kind, label in WATCHED.items()
            }
            for watched in settings.namespaces or [None]  # type: ignore[list-item]
        }

        REGISTRY.register(metrics.Resources(list(self._informers.values())))
        metrics.QUEUED.set_function(self._queue.__len__)

    def trouble(self) -> str | None:
        """A watch is dead if changes keep turning up without it. An API server that is away is no fault here."""
        dead = {kind.plural for informers in self._informers.values() for kind, m in informers.items() if m.misses > 1}
        return f"these watches bring nothing: {', '.join(sorted(dead))}" if dead else None

    async def aclose(self) -> None:
        await asyncio.gather(*(namespace.aclose() for namespace in self._namespaces.values()))
        await self._http_client.close()
        if self._redis:
            await self._redis.aclose()

    def _informers_of(self, namespace: str) -> dict[Kind, Informer]:
        return self._informers.get(namespace) or self._informers[None]

    def _namespace(self, name: str) -> Namespace:
        if name not in self._namespaces:
            shared = self._queue, self._slow, self._settings, self._http_client, self._redis, self._leader
            self._namespaces[name] = Namespace(Scope(name, self._cluster, self._informers_of(name), *shared))
        return self._namespaces[name]

    def _on_change(self, kind: Kind, changes: list[Change]) -> None:
        for change in sorted(changes, key=lambda change: age(change.latest)):
            self._namespace(change.latest["metadata"]["namespace"]).on_change(kind, change)

    async def run(self, background: Background) -> None:
        """Returns on SIGTERM or SIGINT."""
        if self._redis:
            background.start(keep_room(self._redis))
        await self._start(background)
        await self._watch()

    async def _start(self, background: Background) -> None:
        """kopf has no "synced" signal, and misses deletions in a gap, so the operator lists for itself."""
        for informers in self._informers.values():
            for informer in informers.values():
                await _load(informer)
                background.start(informer.keep_comparing())
            for (namespace, name), config_map in informers[CONFIG_MAP].objects.items():
                if name != POLICIES:
                    self._namespace(namespace).tools.adopt(config_map)
        for name, served in self._namespaces.items():
            for resource in served.tools.states:
                if (name, resource) not in self._informers_of(name)[TOOL].objects:
                    self._queue.add((served.reconcile_tool, resource))
        for _ in range(WORKERS):
            background.start(self._queue.work())
        for _ in range(SLOW_WORKERS):
            background.start(self._slow.work())
        log.info("reconciling %s", ", ".join(self._settings.namespaces) or "every namespace")

    async def _watch(self) -> None:
        """kopf ends on errors that pass, so it is started again after them."""
        while True:
            try:
                return await kopf.operator(
                    registry=self._registry(),
                    settings=_kopf_settings(),
                    standalone=True,
                    identity=self._settings.identity,  # type: ignore[arg-type]  # Else it asks DNS and /etc/passwd.
                    clusterwide=not self._settings.namespaces,
                    namespaces=self._settings.namespaces,
                )
            except Exception as error:
                log.warning("the watches ended, and will be reopened: %r", error)
            await asyncio.sleep(1)
            for informers in self._informers.values():
                for informer in informers.values():
                    await _load(informer)

    def _registry(self) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()

        @kopf.on.login(registry=registry)
        async def login(**_: Any) -> kopf.AiohttpSession:
            session = self._cluster.new_session(ReadableResponse)
            return kopf.AiohttpSession(server=self._cluster.server, aiohttp_session=session)

        for kind in WATCHED:

            async def on_event(event: kopf.RawEvent, kind: Kind = kind, **_: Any) -> None:
                resource = slim(dict(event["object"]))
                informer = self._informers_of(resource["metadata"]["namespace"])[kind]
                informer.misses = 0
                informer.put(resource, deleted=event["type"] == "DELETED")

            kopf.on.event(kind.api_version, kind.plural, id=kind.plural, registry=registry)(on_event)
        return registry


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    """kopf copies each object at each event, for change handlers. There are none here."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


def _kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.persistence.progress_storage = kopf.MultiProgressStorage([])
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.watching.chunk_size = 200
    settings.queueing.idle_timeout = 0.01  # Each idle worker holds its object's last event.
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 310
    settings.watching.connect_timeout = 5
    settings.networking.request_timeout = 60
    settings.networking.error_backoffs = (0.5, 1, 1)
    for kind, label in WATCHED.items():
        if label:
            settings.watching.label_selectors[kind.api_version, kind.plural] = label
    return settings


async def _load(informer: Informer) -> None:
    while True:
        try:
            await informer.load()
            return
        except ClusterError as error:
            log.warning("waiting for the cluster: %s", error)
            await asyncio.sleep(1)
