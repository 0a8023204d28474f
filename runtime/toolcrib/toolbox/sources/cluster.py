"""Keeps a catalogue current with one namespace's state ConfigMaps."""

import asyncio
import dataclasses
import logging
import time
from collections.abc import Iterable

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.kubernetes.informer import Change, Informer
from toolcrib.clients.kubernetes.secrets import WatchedSecrets
from toolcrib.core.background import Background
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.policy.access import Denial
from toolcrib.policy.policy import Policy
from toolcrib.policy.snapshot import NOT_LOADED, PolicySet, Snapshot
from toolcrib.resources.kinds import CONFIG_MAP, labels_of
from toolcrib.state.format import STATE_LABEL, ToolState, Unreadable, decode_tool
from toolcrib.state.policies import POLICIES, decode_policies, lifted_in
from toolcrib.toolbox.catalogue import Catalogue
from toolcrib.toolbox.sources.stops import Stops

log = logging.getLogger("toolcrib")


class ClusterSource:
    """Watches the state and the stops, and swaps each change into a catalogue.

    All state comes on one watch, so it is applied in the order in which the operator wrote it. With a watch for tools
    and another for policies, a new tool could be served before the policy that was written to restrict it.
    """

    def __init__(self, cluster: Cluster, secrets: WatchedSecrets, catalogue: Catalogue) -> None:
        self._secrets, self._catalogue = secrets, catalogue
        self._cluster = cluster
        self._records: list[Json] | Unreadable | None = None

    async def start(self, background: Background, patience: float) -> None:
        cluster, give_up = self._cluster, asyncio.get_running_loop().time() + patience
        self._stops = Stops(cluster, self._catalogue, background, self._apply_stops)
        state = Informer(cluster, CONFIG_MAP, cluster.namespace, self._on_state, labelSelector=STATE_LABEL)
        # The stops load first. Otherwise a stopped tool would be served until they had.
        self._informers = [self._stops.informer, state]
        for informer in self._informers:
            while True:
                try:
                    await informer.load()
                    break
                except ClusterError as error:
                    if not error.passing or asyncio.get_running_loop().time() > give_up:
                        raise
                    await asyncio.sleep(0.5)
            background.start(informer.follow())
        await self._stops.lift()

    @property
    def position(self) -> int:
        return self._informers[-1].position

    @property
    def stops(self) -> dict[str, int]:
        """The generation of each stop that is in force, by uid: the namespace's own, and those of the cluster."""
        own = [stop["metadata"] for stop in self._stops.informer.objects.values()]
        policies = self._catalogue.snapshot.policies.all
        wide = [policy.record for policy in policies if policy.cluster_wide and policy.is_stop]
        return {stop["uid"]: stop["generation"] for stop in sorted(own + wide, key=lambda stop: stop["generation"])}

    @property
    def lifted(self) -> set[str]:
        return self._stops.unknown_to_operator

    def age(self) -> float:
        return time.monotonic() - min(informer.contact for informer in self._informers)

    def _apply_stops(self) -> None:
        self._catalogue.swap(dataclasses.replace(self._catalogue.snapshot, policies=self._policies()))

    def _on_state(self, changes: list[Change]) -> None:
        if not changes:
            return
        snapshot = self._catalogue.snapshot
        policies = snapshot.policies
        states: dict[str, ToolState | Unreadable | None] = {}
        for change in changes:
            if change.latest["metadata"]["name"] == POLICIES:
                if change.new:  # Missing policy state never means "no policies": the last copy stays.
                    self._read_policies(change.new)
                    policies = self._policies()
            elif labels_of(change.latest)[STATE_LABEL] == "tool":
                state = decode_tool(change.latest)
                gone = not change.new or change.new["metadata"].get("deletionTimestamp")  # A finalizer may keep it.
                states[state.name] = None if gone else state
        changed = snapshot.changed(states, policies)
        self._secrets.track(_secrets(changed, states), _secrets(snapshot, states))
        self._catalogue.swap(changed)

    def _read_policies(self, config_map: Json) -> None:
        self._records = records = decode_policies(config_map)
        if not isinstance(records, Unreadable):
            self._records = [record for record in records if not record.get("stop")]
            self._stops.note_state([record for record in records if record.get("stop")], lifted_in(config_map))

    def _policies(self) -> PolicySet:
        if self._records is None:
            return NOT_LOADED
        if isinstance(self._records, Unreadable):
            log.error("the policy state cannot be read (%s): every tool is unavailable", self._records.cause)
            return PolicySet(
                denial=Denial("unavailable", Reason.STATE_UNREADABLE, "is under policies that cannot be read here.")
            )
        compiled = {policy.name: policy for policy in self._catalogue.snapshot.policies.all}
        kept = (old if (old := compiled.get(r["name"])) and old.record == r else Policy(r) for r in self._records)
        return PolicySet([*kept, *self._stops.in_force])


def _secrets(snapshot: Snapshot, names: Iterable[str]) -> list[str]:
    tools = filter(None, map(snapshot.tools.get, names))
    return [secret for tool in tools for revision in tool.state.revisions for secret in revision.secrets]
