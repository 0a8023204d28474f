"""The emergency stops that are in force in a Toolbox.

A Toolbox watches stops directly, so that a stop works with the operator down. That makes lifting one delicate. Someone
may stop a tool, fix it, and lift the stop, all before the operator has published the fix. So a deleted stop stays in
force until the state is known to have caught up, which the Toolbox learns in one of two ways:

- The operator copies each stop into the state, and takes it out only after it has published all earlier changes. The
  copy also covers a Toolbox that starts after the stop was deleted, or whose watch on stops is behind.
- If the operator does not do that soon, the Toolbox compares its state with the resources, and lifts the stop from the
  tools that are up to date.

A Toolbox may not read ClusterToolPolicies, so under one it cannot make that comparison alone. It then waits for the
operator. A stop that came and went while the operator was away never entered the state, so the Toolbox names it in its
Lease. The operator lists the policies again, and names the stop in the state to say that it has.
"""

import asyncio
import logging
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.kubernetes.informer import Change, Informer
from toolcrib.core.background import Background
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.policy.policy import Policy
from toolcrib.resources.base import STOP_LABEL
from toolcrib.resources.kinds import LEASE, POLICY, SERVER, TOOL
from toolcrib.state.freshness import is_current
from toolcrib.state.policies import policy_record
from toolcrib.toolbox.catalogue import Catalogue

log = logging.getLogger("toolcrib")
_Key = tuple[str, int]


@dataclass
class _Stop:
    """One version of a stop, and what is known of it."""

    policy: Policy
    exists: bool = False
    in_state: bool = False
    released: bool = False
    """Whether the operator has taken it out of the state."""
    confirmed: bool = False
    """Whether the operator has listed the policies since it was deleted."""


class Stops:
    """Follows a namespace's stops. `on_change` is called when those in force change by any route but the state."""

    def __init__(self, cluster: Cluster, catalogue: Catalogue, background: Background, on_change: Callable[[], None]):
        self._cluster, self._catalogue, self._background, self._on_change = cluster, catalogue, background, on_change
        self.informer = Informer(cluster, POLICY, cluster.namespace, self._on_watch, labelSelector=STOP_LABEL)
        self._stops: dict[_Key, _Stop] = {}
        self._lifting: asyncio.Task[None] | None = None

    @property
    def in_force(self) -> list[Policy]:
        return [stop.policy for stop in self._stops.values()]

    def _deleted(self) -> dict[_Key, _Stop]:
        return {key: stop for key, stop in self._stops.items() if not stop.exists}

    def _unconfirmed(self) -> dict[_Key, _Stop]:
        """The deleted stops that cannot be lifted without the operator."""
        waiting = {key: stop for key, stop in self._deleted().items() if not stop.confirmed}
        return waiting if waiting and any(each.cluster_wide for each in self._catalogue.snapshot.policies.all) else {}

    @property
    def unknown_to_operator(self) -> set[str]:
        return {_text(key) for key, stop in self._unconfirmed().items() if not stop.in_state}

    def note_state(self, records: list[Json], confirmed: set[str]) -> None:
        """Takes in the stops that the state holds, and the deleted ones that it names."""
        held = {_key(record): record for record in records}
        for key in held.keys() - self._stops.keys():
            # It may have been deleted long ago, so it ends no approvals here. The operator has seen to those.
            self._stops[key] = _Stop(Policy(held[key] | {"stop": False, "provisional": True}))
        for key, stop in self._stops.items():
            stop.released = key not in held and (stop.in_state or stop.released)
            stop.in_state = key in held
            stop.confirmed = not stop.exists and (stop.confirmed or _text(key) in confirmed)
        self._review()

    def _on_watch(self, changes: list[Change]) -> None:
        before = self.in_force
        for old, new in changes:
            if old and (stop := self._stops.get(_key(old["metadata"]))):
                stop.exists = False
            if new:
                record = policy_record(new)
                stop = self._stops.get(_key(record)) or _Stop(Policy(record))
                if stop.policy.record != record or stop.policy.exempt:
                    stop.policy = Policy(record)
                stop.exists, self._stops[_key(record)] = True, stop
        self._review()
        if self.in_force != before:
            self._on_change()

    def _review(self) -> None:
        self._stops = {key: stop for key, stop in self._stops.items() if stop.exists or not stop.released}
        if self._lifting:
            self._lifting.cancel()
        self._lifting = self._background.start(self._keep_lifting()) if self._deleted() else None

    async def _keep_lifting(self) -> None:
        """The operator is given time first, which spares the API server a list of every Tool from every Toolbox."""
        pause = 1 + len(self._catalogue.snapshot.tools) / 2000
        if all(stop.in_state for stop in self._deleted().values()):
            await asyncio.sleep(pause * random.uniform(1, 1.5))
        while not await self.lift():
            await asyncio.sleep(pause * random.uniform(1, 1.5))
            pause = min(2 * pause, 20)

    async def lift(self) -> bool:
        """Lifts the deleted stops from the tools that are up to date. Says whether that left none of them stopped."""
        if not (deleted := self._deleted()):
            return True
        if self._unconfirmed():
            self._catalogue.touch()  # So that the Lease is written.
            return False
        try:
            current = await self._current_tools(deleted.values())
        except ClusterError as error:
            log.warning("a deleted stop still holds, since the state cannot be compared with the resources: %s", error)
            return False
        tools, before, done = self._catalogue.snapshot.tools.values(), self.in_force, True
        for key, stop in deleted.items():
            if not current <= stop.policy.exempt:
                stop.policy = Policy(stop.policy.record, stop.policy.exempt | current)
            if any(stop.policy.selects_tool(tool.state) for tool in tools):
                done = False
            elif not stop.in_state:
                self._stops.pop(key, None)
        if self.in_force != before:
            self._on_change()
        return done

    async def _current_tools(self, deleted: Iterable[_Stop]) -> frozenset[str]:
        """The Tools whose state, policies included, is what the resources say, with those stops gone."""
        cluster, snapshot = self._cluster, self._catalogue.snapshot
        lifting = {stop.policy for stop in deleted}
        if await cluster.terminating(LEASE):
            return frozenset()  # A namespace that is being deleted may lose its stops before its tools.
        policies, _ = await cluster.list(POLICY, cluster.namespace, metadata_only=True)
        listed = {_key(policy["metadata"]) for policy in policies}
        loaded = [policy for policy in snapshot.policies.all if policy not in lifting and not policy.cluster_wide]
        may_grant = [policy for policy in loaded if not (policy.provisional or policy.record.get("superseded"))]
        if not {_key(each.record) for each in may_grant} <= listed <= {_key(each.record) for each in loaded}:
            return frozenset()
        servers, _ = await cluster.list(SERVER, cluster.namespace)
        tools, _ = await cluster.list(TOOL, cluster.namespace, metadata_only=True)
        tool_named, server_named = ({each["metadata"]["name"]: each for each in items} for items in (tools, servers))
        states = (tool.state for tool in snapshot.tools.values())
        return frozenset(state.resource for state in states if is_current(state, tool_named, server_named))


def _key(fields: Json) -> _Key:
    return fields["uid"], fields["generation"]


def _text(key: _Key) -> str:
    return f"{key[0]}/{key[1]}"
