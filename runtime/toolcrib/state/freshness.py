"""Whether a tool's state is still what its resources say."""

from toolcrib.core.errors import SpecError
from toolcrib.core.jsontext import Json
from toolcrib.resources.http import Endpoint
from toolcrib.resources.kinds import labels_of
from toolcrib.resources.server import SERVER_LABEL, ToolServerSpec
from toolcrib.state.format import ToolState


def endpoint_of(server: Json | None) -> Endpoint | None:
    """None unless the whole spec is valid, so that no part of a broken edit takes effect."""
    try:
        return ToolServerSpec.read(server["spec"]).mcp if server else None
    except SpecError:
        return None


def is_observed(resource: Json) -> bool:
    """Whether the operator has acted on the resource's present spec."""
    return bool(resource["status"]["observedGeneration"] == resource["metadata"]["generation"])


def is_current(state: ToolState, tools: dict[str, Json], servers: dict[str, Json]) -> bool:
    """`tools` needs only each Tool's metadata. Both are by name."""
    tool, revision = tools.get(state.resource), state.revisions[-1]
    if tool is None or tool["metadata"].get("deletionTimestamp"):
        return False
    compiled_from = state.uid, state.generation, state.all_restrictions[-1].labels
    owner = servers.get(labels_of(tool).get(SERVER_LABEL, ""))
    return (
        compiled_from == (tool["metadata"]["uid"], tool["metadata"]["generation"], labels_of(tool))
        and (owner is None or is_observed(owner))
        and revision.endpoint == endpoint_of(servers.get(revision.server or ""))
    )
