"""Keeps a catalogue current with one namespace's state ConfigMaps."""

import asyncio
import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterable

from toolcrib.backends.cluster import Cluster
from toolcrib.backends.mirror import Change, Mirror
from toolcrib.backends.secrets import WatchedSecrets
from toolcrib.calls.catalogue import Catalogue
from toolcrib.calls.snapshot import NOT_LOADED, Policies, Snapshot
from toolcrib.core.background import Background
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.resources.base import STOP_LABEL
from toolcrib.resources.kinds import CONFIG_MAP, LEASE, POLICY, labels_of
from toolcrib.rules.decide import Bar
from toolcrib.rules.policy import Policy
from toolcrib.state.format import (
    POLICIES,
    STATE_LABEL,
    ToolState,
    Unreadable,
    decode_policies,
    decode_tool,
    policy_record,
)

log = logging.getLogger("toolcrib")


class ClusterSource:
    def __init__(self, cluster: Cluster, secrets: WatchedSecrets, catalogue: Catalogue) -> None:
        self._secrets, self._catalogue = secrets, catalogue
        self._cluster = cluster
        self._lifting: dict[str, Json] = {}
        """Stops that are deleted, and stand until it is clear that their namespace is not going too."""
        self._records: list[Json] | Unreadable | None = None
        # Stops do not pass through the operator, so that they work without it. They load before any tool does.
        self._stops = Mirror(cluster, POLICY, cluster.namespace, self._on_stops, labelSelector=STOP_LABEL)
        state = Mirror(cluster, CONFIG_MAP, cluster.namespace, self._on_state, labelSelector=STATE_LABEL)
        self._mirrors = [self._stops, state]

    async def start(self, background: Background, patience: float) -> None:
        self._background, give_up = background, asyncio.get_running_loop().time() + patience
        for mirror in self._mirrors:
            while True:
                try:
                    await mirror.load()
                    break
                except ClusterError as error:
                    if not error.passing or asyncio.get_running_loop().time() > give_up:
                        raise
                    await asyncio.sleep(0.5)
            background.start(mirror.follow())

    @property
    def position(self) -> int:
        return self._mirrors[-1].position

    @property
    def stops(self) -> dict[str, int]:
        return {stop["metadata"]["uid"]: stop["metadata"]["generation"] for stop in self._stops.objects.values()}

    def age(self) -> float:
        return time.monotonic() - min(mirror.contact for mirror in self._mirrors)

    def _on_stops(self, changes: list[Change]) -> None:
        for stop in (old for old, new in changes if old and not new):
            self._lifting[stop["metadata"]["uid"]] = stop
            self._background.start(self._lift(stop))
        if any(new and policy_record(new) != (old and policy_record(old)) for old, new in changes):
            self._apply_stops()

    def _apply_stops(self) -> None:
        self._catalogue.swap(dataclasses.replace(self._catalogue.snapshot, policies=self._policies()))

    async def _lift(self, stop: Json) -> None:
        while True:
            with contextlib.suppress(ClusterError):
                if not await self._cluster.terminating(LEASE):
                    await self._stops.compare()  # Fails if the answer came from our role's being deleted.
                    self._lifting.pop(stop["metadata"]["uid"], None)
                    return self._apply_stops()
            await asyncio.sleep(1)

    def _on_state(self, changes: list[Change]) -> None:
        if not changes:
            return
        snapshot = self._catalogue.snapshot
        policies = snapshot.policies
        states: dict[str, ToolState | Unreadable | None] = {}
        for change in changes:
            if change.latest["metadata"]["name"] == POLICIES:
                if change.new:  # Missing policy state never means "no policies": the last copy stays.
                    self._records = decode_policies(change.new)
                    policies = self._policies()
            elif labels_of(change.latest)[STATE_LABEL] == "tool":
                state = decode_tool(change.latest)
                states[state.name] = state if change.new else None
        changed = snapshot.changed(states, policies)
        self._secrets.track(_secrets(changed, states), _secrets(snapshot, states))
        self._catalogue.swap(changed)

    def _policies(self) -> Policies:
        if self._records is None:
            return NOT_LOADED
        if isinstance(self._records, Unreadable):
            log.error("the policy state cannot be read (%s): every tool is unavailable", self._records.cause)
            return Policies(bar=Bar("unavailable", "state_unreadable", "is under policies that cannot be read here."))
        compiled = {policy.name: policy for policy in self._catalogue.snapshot.policies.all}
        return Policies(
            old if (old := compiled.get(record["name"])) and old.record == record else Policy(record)
            for record in (
                *self._records,
                *map(policy_record, (*self._lifting.values(), *self._stops.objects.values())),
            )
        )


def _secrets(snapshot: Snapshot, names: Iterable[str]) -> list[str]:
    tools = filter(None, map(snapshot.tools.get, names))
    return [secret for tool in tools for release in tool.state.releases for secret in release.secrets]
