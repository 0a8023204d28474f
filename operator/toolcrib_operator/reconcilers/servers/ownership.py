"""Which Tools belong to a ToolServer, and so may be changed or deleted for it."""

from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import SERVER, labels_of
from toolcrib.resources.server import SERVER_LABEL
from toolcrib.upstreams import adoption


def upstream_name(server: str, tool: Json) -> str | None:
    """None unless the Tool has the label, the annotations and the very name that the operator gives. A copy that a
    user made under another name is the user's own.
    """
    notes = tool["metadata"].get("annotations", {})
    name = str(notes.get(adoption.NAME, ""))
    marked = name and adoption.DIGEST in notes and labels_of(tool).get(SERVER_LABEL) == server
    return name if marked and tool["metadata"]["name"] == adoption.resource_name(server, name) else None


def owners(tool: Json) -> list[Json]:
    return list(tool["metadata"].get("ownerReferences", ()))


def owns(server: Json, tool: Json) -> bool:
    return any(owner["uid"] == server["metadata"]["uid"] for owner in owners(tool))


def is_orphan(server: Json, tool: Json) -> bool:
    """Whether the operator made it for a server of this name, and it has lost its owner, as in a restore."""
    return not owners(tool) and upstream_name(server["metadata"]["name"], tool) is not None


def left_behind(name: str, server: Json | None, tool: Json) -> bool:
    """Whether it belongs to a ToolServer of this name that is gone. `server` is the one that has the name now."""
    namesake = any((owner["kind"], owner["name"]) == (SERVER.name, name) for owner in owners(tool))
    return namesake and not (server and owns(server, tool)) and not tool["metadata"].get("deletionTimestamp")
