"""Wires kopf's watches, the operator's own lists, and the reconcilers together."""

import asyncio
import functools
from collections.abc import Callable
from typing import Any

import kopf

from toolcrib.clients.http import HttpClient
from toolcrib.clients.kubernetes.cluster import Cluster, slim
from toolcrib.clients.kubernetes.informer import Change, Informer
from toolcrib.clients.redis import RedisStore
from toolcrib.core.background import Background
from toolcrib.core.errors import ClusterError
from toolcrib.resources.kinds import APPROVAL, CONFIG_MAP, LEASE, POLICY, SERVER, TOOL, Kind
from toolcrib.state.format import STATE_LABEL
from toolcrib.state.heartbeat import TOOLBOX_LABEL
from toolcrib_operator import log
from toolcrib_operator.reconcilers.audit.recorder import AuditRecorder
from toolcrib_operator.reconcilers.namespace import NamespaceReconcilers
from toolcrib_operator.reconcilers.policies.cluster import ClusterToolPolicyReconciler
from toolcrib_operator.runtime import metrics
from toolcrib_operator.runtime.audit_retention import keep_trimming
from toolcrib_operator.runtime.leader import LeaderElector
from toolcrib_operator.runtime.queue import WorkQueue
from toolcrib_operator.runtime.responses import ReadableResponse
from toolcrib_operator.runtime.scope import Scope, age
from toolcrib_operator.runtime.settings import Settings

WORKERS, SLOW_WORKERS = 8, 500
# Each kind, with the label that its objects must carry. At start, jobs are queued in this order. ConfigMaps come after
# Tools, because a ConfigMap that no Tool holds is deleted, so every Tool must first have claimed its own.
WATCHED: dict[Kind, str] = {
    POLICY: "",
    SERVER: "",
    TOOL: "",
    CONFIG_MAP: STATE_LABEL,
    APPROVAL: "",
    LEASE: TOOLBOX_LABEL,
}


class Controller:
    """Fills the informers, passes each change to the reconcilers of its namespace, and runs their jobs."""

    def __init__(self, cluster: Cluster, settings: Settings, leader: LeaderElector) -> None:
        self._cluster, self._settings, self._leader = cluster, settings, leader
        self._queue, self._slow_queue = WorkQueue(), WorkQueue()
        self._http_client, self._redis = HttpClient(), RedisStore.configured()
        self._namespaces: dict[str, NamespaceReconcilers] = {}
        self._by_namespace: dict[str | None, dict[Kind, Informer]] = {
            watched: {
                kind: Informer(cluster, kind, watched, functools.partial(self._on_change, kind), labelSelector=label)
                for kind, label in WATCHED.items()
            }
            for watched in settings.namespaces or [None]  # type: ignore[list-item]
        }
        """The informers of each watched namespace. The one key is None if all namespaces are watched."""
        self._audit = AuditRecorder(cluster, self._by_namespace, leader)
        self._cluster_policies = ClusterToolPolicyReconciler(
            cluster, settings.namespaces, functools.partial(self._scope, ""), self._namespaces
        )
        self.informers = [pair for informers in self._by_namespace.values() for pair in informers.items()]
        self.informers += self._cluster_policies.informers
        metrics.QUEUED.set_function(self._queue.__len__)

    async def aclose(self) -> None:
        await asyncio.gather(*(namespace.servers.discovery.aclose() for namespace in self._namespaces.values()))
        await self._http_client.close()
        if self._redis:
            await self._redis.aclose()
        await self._audit.aclose()

    def _informers_of(self, namespace: str) -> dict[Kind, Informer]:
        return self._by_namespace.get(namespace) or self._by_namespace[None]

    def _scope(self, namespace: str, informers: dict[Kind, Informer]) -> Scope:
        shared = self._queue, self._slow_queue, self._settings, self._http_client, self._redis, self._leader
        return Scope(namespace, self._cluster, informers, *shared, self._audit.has_recorded)

    def _reconcilers_of(self, name: str) -> NamespaceReconcilers:
        if name not in self._namespaces:
            scope = self._scope(name, self._informers_of(name))
            self._namespaces[name] = NamespaceReconcilers(scope, self._cluster_policies)
        return self._namespaces[name]

    def _on_change(self, kind: Kind, changes: list[Change]) -> None:
        for change in sorted(changes, key=lambda change: age(change.latest)):
            self._reconcilers_of(change.latest["metadata"]["namespace"]).on_change(kind, change)
            self._audit.on_change(kind, change)

    async def run(self, background: Background, catch_signals: Callable[[], None]) -> None:
        """Runs until it is cancelled. `catch_signals` puts back the process's own signal handlers."""
        if self._redis and self._audit.redis:
            background.start(keep_trimming(self._redis, self._audit.redis))
        # No worker starts until everything is listed and adopted. One that ran sooner would take an object that is not
        # yet in the cache for a deleted one, and would not know a broken Tool's last good revision.
        await self._list_all()
        background.start(self._audit.run())
        for kind, informer in self.informers:
            # kopf cannot watch a Namespace by its name, so the cluster-scoped kinds have watches of their own.
            background.start(informer.keep_comparing() if kind.namespaced else informer.follow())
            if kind is CONFIG_MAP:
                for (namespace, _), config_map in informer.objects.items():
                    self._reconcilers_of(namespace).tools.adopt(config_map)
        for _ in range(WORKERS):
            background.start(self._queue.work())
        for _ in range(SLOW_WORKERS):
            background.start(self._slow_queue.work())
        log.info("reconciling %s", ", ".join(self._settings.namespaces) or "every namespace")
        await self._watch(catch_signals)

    async def _list_all(self) -> None:
        """kopf does not say when it has synced, and misses deletions in a gap, so the operator lists for itself."""
        for _, informer in self.informers:
            while True:
                try:
                    await informer.load()
                    break
                except ClusterError as error:
                    log.warning("waiting for the cluster: %s", error)
                    await asyncio.sleep(1)

    async def _watch(self, catch_signals: Callable[[], None]) -> None:
        """Runs kopf, and starts it again when it ends on an error, which it does even for a temporary one.

        `kopf.operator` would take every task that starts after it for its own. When it ended, it would wait 5 s for
        those and then cancel them. So this waits for kopf's tasks itself, and takes back the signals.
        """
        while True:
            tasks = await kopf.spawn_tasks(
                registry=self._registry(),
                settings=_kopf_settings(),
                standalone=True,
                identity=self._settings.identity,  # type: ignore[arg-type]  # Else it asks DNS and /etc/passwd.
                clusterwide=not self._settings.namespaces,
                namespaces=self._settings.namespaces,
            )
            catch_signals()
            try:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for task in tasks:
                    task.cancel()
                outcomes = await asyncio.gather(*tasks, return_exceptions=True)
            errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
            log.warning("the watches ended, and will be reopened: %r", errors)
            await asyncio.sleep(1)
            await self._list_all()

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
    settings.process.ultimate_exiting_timeout = None  # Else it kills the process ten minutes after it was restarted.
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
