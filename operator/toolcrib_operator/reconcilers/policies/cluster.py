"""Passes each change to a ClusterToolPolicy on to the namespaces, and writes its status from what they report."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.kubernetes.informer import Change, Informer
from toolcrib.core.errors import SpecError
from toolcrib.core.jsontext import Json
from toolcrib.policy.coverage import combined
from toolcrib.policy.policy import Policy
from toolcrib.resources.cluster_policy import ClusterToolPolicySpec
from toolcrib.resources.kinds import CLUSTER_POLICY, NAMESPACE, Kind, labels_of
from toolcrib.state.cluster_policies import ClusterRecord
from toolcrib.state.compile import check_size
from toolcrib_operator.reconcilers.policies import status
from toolcrib_operator.reconcilers.policies.cluster_source import ClusterPolicySource
from toolcrib_operator.runtime.conditions import StatusCondition, reconciling
from toolcrib_operator.runtime.scope import Scope

if TYPE_CHECKING:
    from toolcrib_operator.reconcilers.namespace import NamespaceReconcilers


class ClusterToolPolicyReconciler:
    """Reconciles the ClusterToolPolicies. Each namespace's ToolPolicyReconciler publishes them, with its own."""

    def __init__(
        self,
        cluster: Cluster,
        served: list[str],
        scope_with: Callable[[dict[Kind, Informer]], Scope],
        namespaces: Mapping[str, "NamespaceReconcilers"],
    ) -> None:
        """`namespaces` is a live view of those that have anything of Toolcrib's."""
        self.source = source = ClusterPolicySource(cluster, served, self.on_change)
        self.informers = [(CLUSTER_POLICY, source.policies), *((NAMESPACE, each) for each in source.namespaces)]
        self._scope, self._namespaces = scope_with({CLUSTER_POLICY: source.policies}), namespaces
        self._compiled: dict[str, tuple[Policy, SpecError | None]] = {}
        """Each policy as the cache has it, with what is wrong with it. They are used only for status."""

    def on_change(self, kind: Kind, change: Change) -> None:
        name = change.latest["metadata"]["name"]
        if kind is NAMESPACE:
            old, new = (namespace and labels_of(namespace) for namespace in change)
            affected = [self._namespaces[name]] if old != new and name in self._namespaces else []
        elif change.old and ClusterRecord.of(change.old) == self.source.records.get(name):
            return self._scope.queue.add_after(0.1, self.reconcile, name)  # Only its status has changed.
        else:
            affected = list(self._namespaces.values())
            self._compiled.pop(name, None)
            if change.new:
                policy = Policy(self.source.records[name].record)
                self._compiled[name] = policy, _problem(change.new) or policy.problem
        for namespace in affected:
            namespace.policies.on_cluster_change()
        return self.recount()

    @property
    def spread_seconds(self) -> float:
        """About how long a change takes to be written in every namespace. Less urgent work waits that long."""
        return len(self._namespaces) / 500

    def recount(self) -> None:
        """Something that a status may depend on has changed. The delay lets many such changes share one recount."""
        if self._compiled:
            self._scope.queue.add_after(0.2 + self.spread_seconds, self._requeue_all)

    async def _requeue_all(self) -> None:
        for name in self._compiled:
            self._scope.slow_queue.add(self.reconcile, name)

    def _selecting(self, namespace: str) -> Iterator[Policy]:
        for name, (policy, _) in self._compiled.items():
            if self.source.records[name].namespaces.selects(self.source.labels.get(namespace, {})):
                yield policy

    async def reconcile(self, name: str) -> None:
        if not (resource := self._scope.get(CLUSTER_POLICY, name)):
            return
        (policy, problem), selector, every = self._compiled[name], self.source.records[name].namespaces, {}
        for namespace, reconcilers in list(self._namespaces.items()):
            selects = selector.selects(self.source.labels.get(namespace, {}))
            if standing := reconcilers.policies.standing_of(policy, self._selecting(namespace), selects=selects):
                every[namespace] = standing
            await asyncio.sleep(0)  # Counting the tools of many namespaces must not hold up what agents wait for.
        if self._scope.get(CLUSTER_POLICY, name) is not resource:  # It has been queued again.
            return
        selected = [each for each in every.values() if each.coverage]
        covered = combined([each.coverage for each in selected if each.coverage])
        warnings = status.warnings(policy, covered, _dangling(every), redis=all(each.redis for each in selected))
        if not selected:
            warnings = [("NoMatch", "spec.namespaceSelector: selects no namespace that has a Tool")]
        conditions = status.readiness(problem, warnings)
        if not problem and (crowded := [namespace for namespace, each in every.items() if each.too_large]):
            cause = (
                f"The policies of {_some(crowded)} are over the limit of 1 MB, compressed, so it fails closed there."
            )
            conditions = reconciling("TooLarge", cause)
        await self._scope.report(
            CLUSTER_POLICY,
            resource,
            [*conditions, _propagated(every, served=not problem)],
            selectedNamespaces=len(selected),
            propagatedNamespaces=sum(not each.lag for each in selected),
            selectedTools=covered.selected,
            warnings=[text for _, text in warnings],
        )


def _problem(resource: Json) -> SpecError | None:
    try:
        check_size(resource)
        ClusterToolPolicySpec.read(resource["spec"], "spec")
    except SpecError as error:
        return error
    return None


def _dangling(every: dict[str, status.Standing]) -> list[tuple[str, str]]:
    """A lookup that leads nowhere closes tools, so it counts even if it does so in only one namespace."""
    where: dict[tuple[str, str], list[str]] = {}
    for namespace, standing in every.items():
        for warning in standing.dangling:
            where.setdefault(warning, []).append(namespace)
    return [(reason, f"{text} in {_some(namespaces)}") for (reason, text), namespaces in sorted(where.items())]


def _propagated(every: dict[str, status.Standing], *, served: bool) -> StatusCondition:
    if not served:
        return StatusCondition("Propagated", False, "NotServed", "This spec is not being served.")
    if lagging := [f"{namespace} ({each.lag})" for namespace, each in every.items() if each.lag]:
        return StatusCondition("Propagated", False, "Lagging", f"Not yet loaded in {_some(lagging)}.")
    return StatusCondition("Propagated", True, "Loaded", "Every connected Toolbox in those namespaces has it.")


def _some(names: Iterable[str]) -> str:
    listed = sorted(names)
    return ", ".join(listed[:10]) + (" and others" if listed[10:] else "")
