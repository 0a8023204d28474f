"""Reviews and accepts what a ToolServer holds back."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources import manifests
from toolcrib.resources.kinds import SERVER
from toolcrib.resources.manifests import Manifest


async def find_server(cluster: Cluster, name: str) -> Json:
    if server := await cluster.get(SERVER, name.rpartition("/")[2]):
        return server
    raise ToolcribError(f'there is no ToolServer "{name}" in the namespace {cluster.namespace}')


async def read_from_files(paths: list[Path], name: str) -> tuple[Json, Manifest]:
    """The ToolServer, with the status that it would have in a cluster. A stdio server is started, and stopped again."""
    from toolcrib.toolbox.sources.folder import Folder, compile_files, is_discovered
    from toolcrib.toolbox.sources.servers import FileServers

    folders, problems = compile_files(manifests.find(paths), merge=True)
    if problems:
        raise ToolcribError("\n".join(map(str, problems)))
    folder, name = folders[0] if folders else Folder(), name.rpartition("/")[2]
    if name not in folder.servers or not is_discovered(*folder.servers[name]):
        raise ToolcribError(f'these files have no ToolServer "{name}" whose tools are discovered')
    folder.servers = {name: folder.servers[name]}
    async with contextlib.aclosing(FileServers()) as servers:
        servers.follow(folder)
        await servers.first_answers()
        plan, (_, manifest) = servers.plan(name, folder), folder.servers[name]
    return manifest.resource | {"status": {"held": list(plan.shown_held()), "pins": plan.pins}}, manifest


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


def accept_on_disk(server: Json, manifest: Manifest, changes: list[Json]) -> Path:
    """Adds the changes to the pins that `from_files` keeps, and says where those are."""
    from toolcrib.toolbox.sources.pins import Pins

    if server["spec"].get("accepted"):
        raise ToolcribError(f"spec.accepted is set in {manifest.file}: put there what --print gives")
    pins = Pins(manifest)
    pins.write(acceptance(server, changes)["spec"]["accepted"])
    return pins.path
