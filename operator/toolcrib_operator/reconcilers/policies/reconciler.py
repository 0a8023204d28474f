"""Publishes a namespace's policies, all in one ConfigMap, and writes the status of each ToolPolicy."""

import asyncio
import math
import time
from collections.abc import Iterable

from toolcrib.clients.kubernetes.informer import Change, version_of
from toolcrib.core.errors import SpecError
from toolcrib.core.jsontext import Json
from toolcrib.policy.coverage import Coverage, ToolIndex, coverage
from toolcrib.policy.policy import Policy
from toolcrib.resources.kinds import CONFIG_MAP, POLICY, Kind
from toolcrib.state.cluster_policies import is_cluster_wide
from toolcrib.state.compile import check_size
from toolcrib.state.format import Unreadable
from toolcrib.state.freshness import is_observed
from toolcrib.state.heartbeat import named
from toolcrib.state.policies import POLICIES, decode_policies, encode_policies, policy_record, with_lifted
from toolcrib_operator.reconcilers.heartbeats import HeartbeatTracker
from toolcrib_operator.reconcilers.policies import status
from toolcrib_operator.reconcilers.policies.cluster import ClusterToolPolicyReconciler
from toolcrib_operator.reconcilers.policies.versions import PolicyVersions
from toolcrib_operator.reconcilers.servers.reconciler import ToolServerReconciler
from toolcrib_operator.reconcilers.tools.reconciler import ToolReconciler
from toolcrib_operator.runtime.scope import Scope

_LOST = {"name": "(being rebuilt)", "uid": "", "generation": 0, "spec": {}, "superseded": True}
"""Stands for policies that were published and then lost. It is not a valid policy, so it closes every tool."""
_LIFTED_AT_ONCE = 200


class ToolPolicyReconciler:
    """Reconciles the ToolPolicies of one namespace.

    The watch only says when to look. What is published always comes from a list, because a list shows all the policies
    as they were at one moment, and the cache may not.

    There is one exception, so that a change to a ClusterToolPolicy costs one write in each namespace before it is in
    force. It is taken from the cache and published beside the versions that were listed, which can only restrict.
    Those are not retired until there has been another list.
    """

    def __init__(
        self,
        scope: Scope,
        heartbeats: HeartbeatTracker,
        tools: ToolReconciler,
        servers: ToolServerReconciler,
        cluster_policies: ClusterToolPolicyReconciler,
    ) -> None:
        self._cluster_policies = cluster_policies
        self._scope, self._heartbeats, self._tools, self._servers = scope, heartbeats, tools, servers
        self.compiled: dict[str, Policy] = {}
        """The policies as the cache has them. They are used only for status."""
        self._versions = PolicyVersions([])
        self._config_map: Json | None = None
        """`_versions`, encoded. None after they change."""
        self._too_large: set[str] = set()
        self._tool_index: ToolIndex | None = None
        self._coverage: dict[str, tuple[Policy, Coverage]] = {}
        """That of each ClusterToolPolicy, until the tools change."""
        self._cluster_changed = False
        """Whether the watches have brought a change to ClusterToolPolicies or labels that is not yet taken in."""
        self._from_cache = False
        """Whether `_versions` has taken in such a change since the last list."""
        self._settled: dict[str, tuple[Json, int]] = {}
        """Each ClusterToolPolicy that is published with no older version, and the state version since when."""
        self._lifted: set[str] = set()
        """The deleted stops that Toolboxes had reported before the last list."""
        self._changed_at = time.monotonic()
        """When the watch last brought a change that no list had shown."""
        self._listed_at = -math.inf
        self._lock = asyncio.Lock()
        heartbeats.dependents[POLICY] = self.compiled, self.reconcile
        heartbeats.on_redis_change.append(self._requeue_all)
        heartbeats.on_report.append(self._on_report)

    def on_change(self, kind: Kind, change: Change) -> None:
        queue, name = self._scope.queue, change.latest["metadata"]["name"]
        if kind is CONFIG_MAP and name == POLICIES:
            queue.add(self._publish_and_requeue)
        elif kind is POLICY:
            old, record = self.compiled.get(name), change.new and policy_record(change.new)
            if not old or old.record != record:  # More than its status has changed.
                self.compiled.pop(name, None)
                if record:
                    self.compiled[name] = Policy(record)
                if any(rule.spec.remember for each in (old, self.compiled.get(name)) if each for rule in each.rules):
                    queue.add_after(0.2, self._requeue_all)  # Other policies may read the lists that it writes.
                if record != self._versions.latest.get(name):
                    self._changed_at = time.monotonic()
                queue.add(self._publish_and_requeue)
            # By then the old version has usually been retired, so the status is written once and not twice.
            queue.add_after(0.1, self.reconcile, name)

    def on_cluster_change(self) -> None:
        """A ClusterToolPolicy has changed, or the namespace's labels have."""
        self._cluster_changed = True
        self._scope.queue.add(self._publish_and_requeue)

    def _on_report(self) -> None:
        self._cluster_policies.recount()
        if self._reported_lifted() - self._lifted:
            self._changed_at = time.monotonic()
            self._scope.queue.add(self._publish_and_requeue)

    def _reported_lifted(self) -> set[str]:
        """The deleted stops that Toolboxes keep in force until there is a new list. See toolbox/sources/stops.py."""
        return set(sorted({key[:64] for pod in self._heartbeats.pods for key in pod.report.lifted})[:_LIFTED_AT_ONCE])

    def on_tools_changed(self) -> None:
        """A policy's status says what it selects. The delay lets many changes to Tools share one recount."""
        self._tool_index, self._coverage = None, {}
        self._scope.queue.add_after(0.2 + len(self._tools.states) / 1000, self._requeue_all)

    async def _requeue_all(self) -> None:
        """Queues one policy at a time, with room between them for the jobs that agents are waiting on."""
        self._cluster_policies.recount()
        for name in list(self.compiled):
            self._scope.queue.add_after(0.005, self.reconcile, name)
            await asyncio.sleep(len(self._tools.states) / 100_000)

    @property
    def use_memory(self) -> bool:
        specs = (record["spec"] or {} for record in self._versions.latest.values())
        return any("remember" in rule for spec in specs for rule in spec.get("rules", ()))

    async def reconcile(self, name: str) -> None:
        if resource := self._scope.get(POLICY, name):
            await self.publish()
            if self._scope.get(POLICY, name) is resource:  # If it changed meanwhile, it has been queued again.
                await self._update_status(resource, self.compiled[name])

    @property
    def _in_use(self) -> bool:
        return bool(self.compiled or self._tools.states or self._scope.get(CONFIG_MAP, POLICIES))

    async def _publish_and_requeue(self) -> None:
        """Publishes, unless the namespace has nothing of Toolcrib's, and queues the statuses that may be affected."""
        self._cluster_policies.recount()
        if self._in_use:
            await self.publish()
        self._tools.on_policies_changed()
        for name in self._too_large:
            self._scope.queue.add(self.reconcile, name)

    async def publish(self, listed_after: float = 0) -> None:
        """On return, the ConfigMap has the policies of a moment after the monotonic time `listed_after`."""
        async with self._lock:
            if self._listed_at < max(listed_after, self._changed_at):
                await self._list()
            if self._cluster_changed:
                self._take_from_cache()
            if self._config_map is None:
                self._config_map, self._too_large = encode_policies(self._versions.records())
            settled = self._versions.settled()
            await self._scope.apply(CONFIG_MAP, with_lifted(self._config_map, self._lifted))
            self._note_settled(settled)
        if self._versions.superseded and self._from_cache:
            # A ClusterToolPolicy's new version should reach the other namespaces before this one tidies up.
            self._scope.slow_queue.add_after(self._cluster_policies.spread_seconds, self._retire_superseded)
        elif self._versions.superseded:
            self._scope.slow_queue.add(self._retire_superseded)

    async def _list(self) -> None:
        # The list counts from when it was asked for, because a change that is seen while it runs may not be in it.
        scope, started, lifted = self._scope, time.monotonic(), self._reported_lifted()
        items, version = await scope.cluster.list(POLICY, scope.namespace)
        listed = {item["metadata"]["name"]: policy_record(item) for item in items}
        listed |= await self._cluster_policies.source.at(version, scope.namespace)
        if self._listed_at == -math.inf:
            self._versions = PolicyVersions(self._last_published(listed))
        deleted = self._versions.latest.keys() - listed.keys()
        if deleted and await scope.cluster.terminating(CONFIG_MAP, scope.namespace):
            # Kubernetes may delete a namespace's policies before its Tools, which would then serve unguarded.
            listed = self._versions.latest | listed
        if self._versions.advance(listed):
            self._config_map = None
        self._listed_at, self._from_cache, self._lifted = started, False, lifted
        for item in items:
            scope.cache(POLICY, item)

    def _take_from_cache(self) -> None:
        self._cluster_changed = False
        own = {name: record for name, record in self._versions.latest.items() if not is_cluster_wide(name)}
        if self._versions.advance(own | self._cluster_policies.source.cached(self._scope.namespace)):
            self._config_map, self._from_cache = None, True

    def _note_settled(self, records: list[Json]) -> None:
        before, version = self._settled, version_of(self._scope.get(CONFIG_MAP, POLICIES))
        self._settled = {}
        for record in records:
            if is_cluster_wide(name := record["name"]):
                same = name in before and before[name][0] == record
                self._settled[name] = record, min(before[name][1], version) if same else version
        if self._settled != before:
            self._cluster_policies.recount()

    def _last_published(self, listed: dict[str, Json]) -> list[Json]:
        """The records that an earlier operator left.

        If they are lost while tools are still published, nobody knows which policies those tools were relying on.
        `_LOST` then closes every tool until it is retired like any old version, when all the tools are up to date.
        """
        config_map = self._scope.get(CONFIG_MAP, POLICIES)
        if config_map and not isinstance(records := decode_policies(config_map), Unreadable):
            return records
        return [*listed.values(), _LOST] if set(self._scope.names(CONFIG_MAP)) - {POLICIES} else [*listed.values()]

    async def _retire_superseded(self) -> None:
        """Ends old versions of policies, once every change made before theirs is published.

        This is the second of the two rules in `reconcilers/__init__.py`.

        The versions are chosen first, because catching up says nothing of one that is superseded while it runs.
        ToolServers catch up before Tools, because a change to a server takes effect by changing its Tools. This job is
        on the slow queue, because it waits for jobs on the other, and there it could take the worker that they need.
        """
        scope, versions = self._scope, self._versions
        if due := [old for old in versions.superseded if not versions.grace_left(old)]:
            if self._from_cache:
                self._changed_at = time.monotonic()
                await scope.queue.run([(self._publish_and_requeue,)])
            await self._servers.catch_up()
            await self._tools.catch_up()
            versions.retire(due)
            self._config_map = None
            await scope.queue.run([(self._publish_and_requeue,)])
            for old in due:
                scope.queue.add(self.reconcile, old.name)
        if versions.superseded:
            scope.slow_queue.add_after(min(map(versions.grace_left, versions.superseded)), self._retire_superseded)

    def _index(self) -> ToolIndex:
        self._tool_index = self._tool_index or ToolIndex(self._tools.states.values())
        return self._tool_index

    def standing_of(self, policy: Policy, peers: Iterable[Policy], *, selects: bool) -> status.Standing | None:
        """How far a ClusterToolPolicy has got here, if it has to do with this namespace. `peers` all select it."""
        name, heartbeats = policy.name, self._heartbeats
        in_force = name in self._versions.latest or any(old.name == name for old in self._versions.superseded)
        if not self._in_use or not (selects or in_force):
            return None
        if not selects:
            return status.Standing(None, "an earlier version is still in force", False, True, [])
        if name not in self._coverage or self._coverage[name][0] is not policy:
            self._coverage[name] = policy, coverage(policy, self._index())
        record, version = self._settled.get(name, (None, 0))
        lag = "not yet published"
        if record == policy.record and self._scope.get(CONFIG_MAP, POLICIES):
            lag = named(pod for pod in heartbeats.pods if not pod.has_cluster_policy(name, version))
        _, covered = self._coverage[name]
        loose = status.dangling(policy, self._index(), peers) if covered.selected else []
        return status.Standing(covered, lag, name in self._too_large, heartbeats.all_have_redis, loose)

    async def _update_status(self, resource: Json, policy: Policy) -> None:
        covered, problem = coverage(policy, self._index()), self._size_problem(resource) or policy.problem
        loose = status.dangling(policy, self._index(), self.compiled.values())
        warnings = status.warnings(policy, covered, loose, redis=self._heartbeats.all_have_redis)
        conditions = status.readiness(problem, warnings)
        fields: Json = {"selectedTools": covered.selected, "warnings": [text for _, text in warnings]}
        # Toolboxes report stops one by one, and a policy has not propagated while an old version of it is in force.
        if not policy.is_stop and not any(old.name == policy.name for old in self._versions.superseded):
            fields["stateVersion"] = str(self._state_version(resource))
        conditions += self._heartbeats.conditions(POLICY, resource, fields, served=not problem)
        await self._scope.report(POLICY, resource, conditions, **fields)

    def _size_problem(self, resource: Json) -> SpecError | None:
        try:
            check_size(resource)
        except SpecError as error:
            return error
        if resource["metadata"]["name"] in self._too_large:
            return SpecError(("spec",), "the namespace's policies are over the limit of 1 MB, compressed")
        return None

    def _state_version(self, resource: Json) -> int:
        """The ConfigMap's version when this spec entered it, so that editing one policy rewrites no other status."""
        now = version_of(self._scope.get(CONFIG_MAP, POLICIES))
        return min(int(resource["status"].get("stateVersion", now)), now) if is_observed(resource) else now
