"""Compiles each Tool, publishes its state in a ConfigMap, and writes its status."""

import asyncio
import contextlib
import secrets
import time
import weakref
from typing import TYPE_CHECKING

from toolcrib.clients.kubernetes.informer import Change, version_of
from toolcrib.core.errors import ClusterError, RedisUnavailable
from toolcrib.core.jsontext import Json
from toolcrib.resources.base import DIGEST_KEY
from toolcrib.resources.kinds import CONFIG_MAP, SECRET, SERVER, TOOL, Kind
from toolcrib.state.compile import Compiled
from toolcrib.state.format import ToolState, decode_tool, encode_tool, map_name
from toolcrib.state.freshness import endpoint_of
from toolcrib.state.policies import POLICIES
from toolcrib_operator.reconcilers.heartbeats import HeartbeatTracker
from toolcrib_operator.reconcilers.tools import history, status
from toolcrib_operator.reconcilers.tools.compiler import ToolCompiler, inputs
from toolcrib_operator.reconcilers.tools.connection_key import ConnectionKey
from toolcrib_operator.runtime.scope import Scope, age

if TYPE_CHECKING:
    from toolcrib_operator.reconcilers.policies.reconciler import ToolPolicyReconciler


class ToolReconciler:
    """Reconciles the Tools of one namespace."""

    policies: "ToolPolicyReconciler"
    """Set by NamespaceReconcilers, once both reconcilers exist."""

    def __init__(self, scope: Scope, heartbeats: HeartbeatTracker) -> None:
        self._scope, self._heartbeats, self._compiler = scope, heartbeats, ToolCompiler(scope)
        self.states = self._compiler.states
        self._published: dict[str, ToolState] = {}
        """What each ConfigMap was last made to hold."""
        self._changed_at = time.monotonic()
        """When a change to a Tool, or to a server's address, was last seen. Policies must be listed after this."""
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        """One for each ConfigMap that is being written. An entry goes when no job holds or awaits it."""
        self._has_digest_key = False
        self._connection_key = ConnectionKey(scope, self.states)
        heartbeats.dependents[TOOL] = self.states, self.reconcile
        heartbeats.on_redis_change.append(self._requeue_canaries)

    def adopt(self, config_map: Json) -> None:
        """Carries on, at start, from a ConfigMap that an earlier operator published, if it holds a tool's state."""
        state = decode_tool(config_map)
        if isinstance(state, ToolState) and state.generation >= self.states.get(state.resource, state).generation:
            self._compiler.set_state(state.resource, state)
            self._scope.queue.add(self.reconcile, state.resource)  # Its Tool may be gone, and then no event comes.

    def on_change(self, kind: Kind, change: Change) -> None:
        queue, name = self._scope.queue, change.latest["metadata"]["name"]
        if kind is TOOL:
            if inputs(change.old) != inputs(change.new):
                self._changed_at = time.monotonic()
            queue.add(self.reconcile, name)
        elif kind is SERVER and _address(change.old) != _address(change.new):
            self._changed_at = time.monotonic()
            for tool in self._compiler.tools_calling(name):
                queue.add(self.reconcile, tool)
        elif kind is CONFIG_MAP and name != POLICIES:
            queue.add(self._publish, name)

    async def reconcile(self, name: str) -> None:
        compiler = self._compiler
        if name not in self.states and (tool := compiler.live_tool(name)):
            stable = await history.recover_stable(self._scope, tool)
            if stable and name not in self.states and map_name(stable.name) not in compiler.holders:
                compiler.set_state(name, stable)

        # Nothing may be awaited between reading the Tool and compiling it, or its status would describe another spec.
        tool, before = compiler.live_tool(name), self.states.get(name)
        outcome = compiler.compile(name)
        state = outcome.state
        if before and (state is None or state.name != before.name):
            self._release_name(before.name)
        if state is not before and _seen_by_policies(before) != _seen_by_policies(state):
            self.policies.on_tools_changed()

        if state:
            if not self._has_digest_key and _has_sensitive_arguments(state):
                await self._ensure_digest_key()
            await self._connection_key.prepare_for(state)
            await self._publish(map_name(state.name))
            if state.canary_key:
                self._scope.queue.add_after(0.5, self._roll_back_if_failing, name)
        if tool:
            await self._update_status(tool, outcome)

    def _release_name(self, called: str) -> None:
        """Offers a name that models call to the Tools that want it, oldest first, and updates its ConfigMap."""
        scope = self._scope
        claimants = filter(None, (scope.get(TOOL, name) for name in self._compiler.claimants.pop(called, ())))
        for claimant in sorted(claimants, key=age):
            scope.queue.add(self.reconcile, claimant["metadata"]["name"])
        scope.queue.add(self._publish, map_name(called))

    async def _publish(self, config_map: str) -> None:
        """Makes one state ConfigMap what it should be, or deletes it if no Tool holds it."""
        async with self._locks.setdefault(config_map, asyncio.Lock()):
            state = self.states.get(self._compiler.holders.get(config_map, ""))
            actual = self._scope.get(CONFIG_MAP, config_map)
            self._published.pop(config_map, None)
            if state:
                desired = encode_tool(state)
                # Switching a published tool off is safe under any policies, so that need not wait for them.
                if not actual or (actual.get("data") != desired["data"] and status.is_enabled(state)):
                    await self._publish_policies_first(state.resource)
                await self._scope.apply(CONFIG_MAP, desired)
                self._published[config_map] = state
            elif actual:
                await self._scope.delete(CONFIG_MAP, actual)

    async def _publish_policies_first(self, name: str) -> None:
        """Publishes the policies of a moment at which the Tool was as it has been compiled.

        This is the first of the two rules in `reconcilers/__init__.py`.

        The watch on policies may be behind, so the policies are listed after the Tool was seen. The watch on Tools may
        be behind too, so the Tool and its server are read again after that. If they have not changed, the list shows
        policies that really stood beside them. If they have, the list may show a loosening that came only after the
        Tool was closed, so this raises, and the job starts again.
        """
        scope = self._scope
        if self._compiler.is_current(name):
            server = self._compiler.server_called_by(name)
            sources = [(TOOL, name), (SERVER, server)] if server else [(TOOL, name)]
            seen = [version_of(scope.get(*source)) for source in sources]
            await self.policies.publish(listed_after=self._changed_at)
            if seen == [version_of(await scope.fetch(*source)) for source in sources]:
                return
        self._changed_at = time.monotonic()
        raise ClusterError(409, f"the Tool {name} changed while it was being published")

    async def catch_up(self) -> None:
        """On return, every change made to a Tool before this call is published, however far behind the watches are."""
        scope, compiler = self._scope, self._compiler
        await asyncio.gather(scope.catch_up(TOOL), scope.catch_up(CONFIG_MAP))
        stale: dict[str, str | None] = {}
        # A ConfigMap that is being created has a lock but is not yet in the cache, and it may be out of date too.
        for config_map in {*scope.names(CONFIG_MAP), *self._locks} - {POLICIES}:
            name = compiler.holders.get(config_map)
            if not (name and compiler.is_current(name) and self._published.get(config_map) is self.states[name]):
                stale[config_map] = name
        await scope.queue.run((self.reconcile, name) for name in stale.values() if name)
        await scope.queue.run((self._publish, config_map) for config_map in stale)

    async def _update_status(self, tool: Json, outcome: Compiled) -> None:
        scope, state = self._scope, outcome.state
        fields = status.fields(state, scope.get(CONFIG_MAP, map_name(state.name))) if state else {}
        if state and not outcome.problem:
            fields["history"] = await history.record(scope, tool, state)
        else:
            fields |= {key: tool["status"].get(key) for key in ("history", "rolledBack")}
        conditions = status.readiness(outcome, self.policies.compiled, redis=self._heartbeats.all_have_redis)
        conditions += self._heartbeats.conditions(TOOL, tool, fields, served=not outcome.problem)
        await scope.report(TOOL, tool, conditions, **fields)

    def on_policies_changed(self) -> None:
        """The Ready condition of a Tool with `requiredPolicies` depends on those policies."""
        if not self._has_digest_key and self.policies.use_memory:
            self._scope.queue.add(self._ensure_digest_key)
        for name, state in self.states.items():
            if any(restrictions.required_policies for restrictions in state.all_restrictions):
                self._scope.queue.add_after(0.05, self.reconcile, name)

    async def _requeue_canaries(self) -> None:
        for name, state in self.states.items():
            if state.canary_key:
                self._scope.queue.add(self.reconcile, name)

    async def _roll_back_if_failing(self, name: str) -> None:
        """Polls a canary's error count. A rollback goes into status, which outlives the operator and is compiled."""
        scope, state = self._scope, self.states.get(name)
        if not (scope.redis and state and state.canary and state.canary_key):
            return
        scope.queue.add_after(0.5, self._roll_back_if_failing, name)
        rollout, calls, errors = state.canary.rollout, 0, 0
        assert rollout.max_error_percent is not None
        with contextlib.suppress(RedisUnavailable):
            calls, errors = await scope.redis.outcomes(scope.namespace, state.canary_key)
        failing = calls >= rollout.min_calls and errors * 100 > calls * rollout.max_error_percent
        # The Tool may have been edited or replaced while Redis answered, and then these counts are not about it.
        tool = scope.get(TOOL, name)
        if failing and tool and self.states.get(name) is state and tool["metadata"]["uid"] == state.uid:
            why = f"{errors} of its {calls} calls failed, over the limit of {rollout.max_error_percent}%"
            verdict = {"revision": state.canary.revision.hash, "message": why}
            await scope.write_status(TOOL, tool, tool["status"] | {"rolledBack": verdict})

    async def _ensure_digest_key(self) -> None:
        """Keeps the key for sensitive arguments' digests and for memory. Secrets are not watched, so this polls."""
        scope, self._has_digest_key = self._scope, False
        if self.policies.use_memory or any(map(_has_sensitive_arguments, self.states.values())):
            if not await scope.cluster.get(SECRET, DIGEST_KEY, scope.namespace):
                key = SECRET.new({"name": DIGEST_KEY}, type="Opaque", stringData={"key": secrets.token_hex()})
                await scope.cluster.create(SECRET, key, scope.namespace)
            self._has_digest_key = True
            scope.queue.add_after(30, self._ensure_digest_key)


def _address(server: Json | None) -> object:
    """The parts of a ToolServer that the state of its `mcp` Tools depends on."""
    return server and (server["spec"].get("mcp"), endpoint_of(server))


def _seen_by_policies(state: ToolState | None) -> object:
    """The parts of a tool that the status of a policy depends on."""
    if state is None:
        return None
    selectable = [(each.name, each.group, each.labels, each.read_only) for each in state.all_restrictions]
    return state.uid, selectable, state.aliases, [revision.hash for revision in state.revisions]


def _has_sensitive_arguments(state: ToolState) -> bool:
    return any(restrictions.sensitive for restrictions in state.all_restrictions)
