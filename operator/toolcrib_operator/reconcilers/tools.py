"""One namespace's Tools: which state each should have, and who holds which name."""

import asyncio
import time
import weakref

from toolcrib.clients.kubernetes.informer import Change, version_of
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.resources.http import Endpoint
from toolcrib.resources.kinds import CONFIG_MAP, SERVER, TOOL, labels_of
from toolcrib.state.compile import Compiled, compile_tool, keep_last_good, name_taken, rolled_back, server_of
from toolcrib.state.format import POLICIES, ToolState, decode_tool, encode_tool, map_name
from toolcrib.state.freshness import endpoint_of
from toolcrib_operator.reconcilers.policies import Policies
from toolcrib_operator.runtime.scope import Scope


def inputs(resource: Json | None) -> object:
    """What compiling depends on."""
    metadata = resource["metadata"] if resource else {}
    return resource and (metadata["uid"], metadata["generation"], labels_of(resource), rolled_back(resource))


class Tools:
    def __init__(self, scope: Scope, policies: Policies) -> None:
        self._scope, self._policies = scope, policies
        self.states: dict[str, ToolState] = {}
        """By resource name. This copy outlives a deleted ConfigMap, and with it the last good revision."""
        self._holders: dict[str, str] = {}
        """The resource that each ConfigMap is for."""
        self._outcomes: dict[str, tuple[object, Compiled]] = {}
        self.claimants: dict[str, set[str]] = {}
        """The resources that want a name which another holds."""
        self._servers: dict[str, str] = {}
        """The ToolServer that each `mcp` Tool calls."""
        self._published: dict[str, ToolState] = {}
        """What each ConfigMap was last made to hold."""
        self._changed_at = time.monotonic()
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def adopt(self, config_map: Json) -> None:
        """Takes up, at start, what an earlier operator published."""
        state = decode_tool(config_map)
        if isinstance(state, ToolState) and state.generation >= self.states.get(state.resource, state).generation:
            self._hold(state.resource, state)

    def restore(self, state: ToolState | None) -> None:
        if state and state.resource not in self.states and map_name(state.name) not in self._holders:
            self._hold(state.resource, state)

    def note(self, change: Change) -> None:
        if inputs(change.old) != inputs(change.new):
            self._changed_at = time.monotonic()

    def affected_by(self, change: Change) -> list[str]:
        """The Tools that a change to a ToolServer sends elsewhere."""
        old, new = (server and (server["spec"].get("mcp"), endpoint_of(server)) for server in change)
        if old == new:
            return []
        self._changed_at = time.monotonic()
        return [tool for tool, server in self._servers.items() if server == change.latest["metadata"]["name"]]

    def wanted(self, name: str) -> Json | None:
        """The Tool, unless it is gone or only a finalizer keeps it."""
        tool = self._scope.get(TOOL, name)
        return None if not tool or tool["metadata"].get("deletionTimestamp") else tool

    def decide(self, name: str) -> Compiled:
        """Never waits, so Tools get their names in the order in which they were queued: oldest first."""
        resource = self.wanted(name)
        known, outcome = self._outcomes.pop(name, (None, Compiled(None, None)))
        self._servers.pop(name, None)
        endpoint = None
        if resource and (server := server_of(resource)):
            self._servers[name], endpoint = server, self._endpoint_for(name, server)
        if resource is None:
            outcome = Compiled(None, None)
        elif known != (inputs(resource), endpoint) or outcome.reason == "NameConflict":
            outcome = self._compile(resource, endpoint)
        if resource:
            self._outcomes[name] = (inputs(resource), endpoint), outcome
        self._hold(name, outcome.state)
        return outcome

    def _endpoint_for(self, name: str, server: str) -> Endpoint | None:
        """A broken edit of a server leaves the Tool with the address that it had."""
        resource, state = self._scope.get(SERVER, server), self.states.get(name)
        if (endpoint := endpoint_of(resource)) or not (resource and "mcp" in resource["spec"] and state):
            return endpoint
        return next((revision.endpoint for revision in reversed(state.revisions) if revision.server == server), None)

    def _compile(self, resource: Json, endpoint: Endpoint | None) -> Compiled:
        name, previous = resource["metadata"]["name"], self.states.get(resource["metadata"]["name"])
        if previous and previous.uid != resource["metadata"]["uid"]:
            previous = None
        compiled = compile_tool(resource, previous, endpoint)
        state = compiled.state
        holder = self._holders.get(map_name(state.name), name) if state else name
        if state is None or holder == name:
            return compiled
        self.claimants.setdefault(state.name, set()).add(name)
        if previous and holder in self.claimants.get(previous.name, ()):
            previous = None  # Two Tools are trading names. One has to let go, or neither ever gets the other's.
        return Compiled(keep_last_good(resource, previous), name_taken(state.name, holder, name), "NameConflict")

    def _hold(self, name: str, state: ToolState | None) -> None:
        old = self.states.get(name)
        if old is state:
            return
        if old:
            del self.states[name], self._holders[map_name(old.name)]
        if state:
            self.states[name], self._holders[map_name(state.name)] = state, name

    async def publish(self, config_map: str) -> None:
        """Makes one state ConfigMap what it should be, which may be gone."""
        async with self._locks.setdefault(config_map, asyncio.Lock()):
            state = self.states.get(self._holders.get(config_map, ""))
            actual = self._scope.get(CONFIG_MAP, config_map)
            self._published.pop(config_map, None)
            if state is None:
                if actual:
                    await self._scope.delete(CONFIG_MAP, actual)
                return
            wanted = encode_tool(state)
            switched_off = not all(
                restrictions.enabled for restrictions in state.all_restrictions
            )  # That is safe under any policies.
            if not actual or (actual.get("data") != wanted["data"] and not switched_off):
                await self._publish_policies_for(state)
            await self._scope.publish(CONFIG_MAP, wanted)
            self._published[config_map] = state

    async def _publish_policies_for(self, state: ToolState) -> None:
        """Publishes the policies of a moment at which the Tool said what `state` says.

        Tools and policies come on separate watches, and either may be behind. So the policies are listed after the Tool
        was seen, and the Tool is read again after that. If it has not changed, the list fell within its time.
        """
        scope, name = self._scope, state.resource
        if self._is_compiled(name):
            sources = [(TOOL, name), *([(SERVER, self._servers[name])] if name in self._servers else [])]
            seen = [version_of(scope.get(*source)) for source in sources]
            await self._policies.publish(self._changed_at)
            if seen == [version_of(await scope.fetch(*source)) for source in sources]:
                return
        self._changed_at = time.monotonic()
        raise ClusterError(409, f"the Tool {name} changed while it was being published")

    def _is_compiled(self, name: str) -> bool:
        """Whether `states` reflects the Tool and its server as the watches have them."""
        endpoint = self._endpoint_for(name, self._servers[name]) if name in self._servers else None
        return name in self._outcomes and self._outcomes[name][0] == (inputs(self.wanted(name)), endpoint)

    def out_of_date(self) -> dict[str, str | None]:
        """The ConfigMaps that may serve what the Tools no longer say, each with the Tool that it is for."""
        stale: dict[str, str | None] = {}
        for config_map in {*self._scope.names(CONFIG_MAP), *self._locks} - {POLICIES}:
            name = self._holders.get(config_map)
            if not (name and self._is_compiled(name) and self._published.get(config_map) is self.states[name]):
                stale[config_map] = name
        return stale


def identity(state: ToolState | None) -> object:
    """What policies select on."""
    return state and (
        state.uid,
        [(restrictions.name, restrictions.group, restrictions.labels) for restrictions in state.all_restrictions],
    )
