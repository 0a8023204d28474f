"""Reviews and accepts what a ToolServer holds back."""

from collections.abc import Sequence

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import SERVER


async def find_server(cluster: Cluster, name: str) -> Json:
    if server := await cluster.get(SERVER, name.rpartition("/")[2]):
        return server
    raise ToolcribError(f'there is no ToolServer "{name}" in the namespace {cluster.namespace}')


def held(server: Json, names: Sequence[str] = ()) -> list[Json]:
    every = {item["name"]: item for item in server["status"].get("held", ())}
    if unknown := [name for name in names if name not in every]:
        raise ToolcribError(f'"{unknown[0]}" is not held back. These are: {", ".join(every) or "none"}')
    return [every[name] for name in names or every]


def review(changes: list[Json]) -> str:
    diffs = [f"{item['change']}: {item['name']}\n{item['diff']}" for item in changes]
    return "\n\n".join(diffs) or "Nothing is held back."


def acceptance(server: Json, changes: list[Json]) -> Json:
    """A patch that accepts these changes, and all that was accepted before."""
    earlier = server["spec"].get("accepted") or server["status"].get("pins", {})
    if not (earlier or changes):
        raise ToolcribError("the operator has not yet read any definition from this upstream")
    return {"spec": {"accepted": earlier | {item["name"]: item["digest"] for item in changes}}}


async def accept(cluster: Cluster, server: Json, changes: list[Json]) -> None:
    same = {"metadata": {"uid": server["metadata"]["uid"]}}
    await cluster.patch(SERVER, server["metadata"]["name"], acceptance(server, changes) | same)
