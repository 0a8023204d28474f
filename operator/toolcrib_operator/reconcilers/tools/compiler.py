"""Works out which state each Tool should have, and which Tool holds each name. It reads only the cache."""

from toolcrib.core.jsontext import Json
from toolcrib.resources.http import Endpoint
from toolcrib.resources.kinds import SERVER, TOOL, labels_of
from toolcrib.state.compile import Compiled, compile_tool, keep_last_good, name_taken, rolled_back, server_of
from toolcrib.state.format import ToolState, map_name
from toolcrib.state.freshness import endpoint_of
from toolcrib_operator.runtime.scope import Scope


def inputs(tool: Json | None) -> object:
    """The parts of a Tool that its state depends on."""
    return tool and (tool["metadata"]["uid"], tool["metadata"]["generation"], labels_of(tool), rolled_back(tool))


class ToolCompiler:
    """The desired state of one namespace's Tools.

    "Name" alone means the name of a Tool resource. The name that models call is `state.name`. Two Tools may ask for
    the same one, and it decides which ConfigMap a state goes into.
    """

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.states: dict[str, ToolState] = {}
        """By resource name. This copy outlives a deleted ConfigMap, and so keeps the last good revision."""
        self.holders: dict[str, str] = {}
        """The Tool that each ConfigMap is for."""
        self.claimants: dict[str, set[str]] = {}
        """For each name that models call, the Tools that want it while another holds it."""
        self._outcomes: dict[str, tuple[object, Compiled]] = {}
        """What each Tool was last compiled from, and to."""

    def live_tool(self, name: str) -> Json | None:
        """The Tool, unless it is gone or only a finalizer keeps it."""
        tool = self._scope.get(TOOL, name)
        return None if not tool or tool["metadata"].get("deletionTimestamp") else tool

    def server_called_by(self, name: str) -> str | None:
        return server_of(tool) if (tool := self.live_tool(name)) else None

    def tools_calling(self, server: str) -> list[str]:
        return [name for name in self._outcomes if self.server_called_by(name) == server]

    def is_current(self, name: str) -> bool:
        """Whether the Tool was last compiled from itself and its server as the cache now has them."""
        compiled_from, _ = self._outcomes.get(name, (None, None))
        return compiled_from == (inputs(self.live_tool(name)), self._endpoint(name))

    def compile(self, name: str) -> Compiled:
        """Updates `states`. It never waits, so Tools get their names in the order of the queue: oldest first."""
        tool, endpoint = self.live_tool(name), self._endpoint(name)
        compiled_from, outcome = self._outcomes.pop(name, (None, Compiled(None, None)))
        if tool is None:
            outcome = Compiled(None, None)
        else:
            if compiled_from != (inputs(tool), endpoint) or outcome.reason == "NameConflict":
                outcome = self._compile_and_claim_name(name, tool, endpoint)
            self._outcomes[name] = (inputs(tool), endpoint), outcome
        self.set_state(name, outcome.state)
        return outcome

    def _endpoint(self, name: str) -> Endpoint | None:
        """Where an `mcp` Tool's server is. A broken edit of the server leaves the Tool with the address that it had."""
        if not (server := self.server_called_by(name)):
            return None
        resource, state = self._scope.get(SERVER, server), self.states.get(name)
        if (endpoint := endpoint_of(resource)) or not (resource and "mcp" in resource["spec"] and state):
            return endpoint
        return next((revision.endpoint for revision in reversed(state.revisions) if revision.server == server), None)

    def _compile_and_claim_name(self, name: str, tool: Json, endpoint: Endpoint | None) -> Compiled:
        previous = self.states.get(name)
        if previous and previous.uid != tool["metadata"]["uid"]:
            previous = None
        compiled = compile_tool(tool, previous, endpoint)
        state = compiled.state
        if state is None or (holder := self.holders.get(map_name(state.name), name)) == name:
            return compiled
        self.claimants.setdefault(state.name, set()).add(name)
        if previous and holder in self.claimants.get(previous.name, ()):
            previous = None  # Two Tools are trading names. One has to let go, or neither ever gets the other's.
        return Compiled(keep_last_good(tool, previous), name_taken(state.name, holder, name), "NameConflict")

    def set_state(self, name: str, state: ToolState | None) -> None:
        if old := self.states.pop(name, None):
            del self.holders[map_name(old.name)]
        if state:
            self.states[name], self.holders[map_name(state.name)] = state, name
