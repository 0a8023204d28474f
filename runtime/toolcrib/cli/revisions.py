"""`history`, `diff`, `promote` and `rollback`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from toolcrib.cli import output
from toolcrib.cli.options import ClusterOptions, Output, Print
from toolcrib.core.errors import ToolcribError

if TYPE_CHECKING:
    from toolcrib.clients.kubernetes.cluster import Cluster

Tool = Annotated[str, Argument(help="A Tool, by its own name or the one that models call.")]
Force = Annotated[bool, Option("--force", help="Change the Tool even though a Git sync will undo it.")]
_REVISION = "The start of a revision's hash, or its version."


async def history(name: Tool, form: Output = "table", *, connection: ClusterOptions) -> None:
    """List a Tool's revisions, newest first."""
    from toolcrib.admin import revisions, tools

    async with connection.cluster() as cluster:
        known = await revisions.revisions(cluster, await tools.find_tool(cluster, name))
    if form != "table":
        return output.data([{k: v for k, v in each._asdict().items() if k != "served"} for each in known], form)
    rows = (each._asdict() | {"version": each.content.get("version")} for each in known)
    return output.table(rows, ("revision", "version", "created", "role"))


async def diff(
    name: Annotated[str, Argument(help="A Tool, or server/NAME for what a ToolServer holds back.")],
    old: Annotated[str | None, Argument(help=f"{_REVISION} Default: what `rollback` would restore.")] = None,
    new: Annotated[str | None, Argument(help="Another revision. Default: the present spec.")] = None,
    *,
    connection: ClusterOptions,
) -> None:
    """Show what changed in a Tool, or at a ToolServer's upstream."""
    from toolcrib.admin import revisions, servers, tools
    from toolcrib.resources.kinds import SERVER, TOOL
    from toolcrib.state.history import written

    async with connection.cluster() as cluster:
        of_server = name.startswith(("server/", "toolserver"))
        if ("/" in name and of_server) or (not await cluster.get(TOOL, name) and await cluster.get(SERVER, name)):
            return output.say(servers.review(servers.held(await servers.find_server(cluster, name))))
        tool = await tools.find_tool(cluster, name)
        known = await revisions.revisions(cluster, tool)
    before = revisions.pick(known, old) if old else revisions.fallback(known, tool)
    after = revisions.pick(known, new).content if new else written(tool)
    return output.say(revisions.diff(before, new or "spec", after))


async def _change(cluster: "Cluster", tool: Any, changed: Any, done: str, *, only_print: bool, force: bool) -> None:
    """Writes the changed Tool. If a Git sync would undo that, it prints the manifest to commit instead."""
    from toolcrib.admin import revisions

    manager = revisions.manager(tool)
    if only_print or (manager and not force):
        output.data(revisions.manifest(changed), "yaml")
        if not only_print:
            raise ToolcribError(f"{manager} manages this Tool and would undo the change. Commit the above, or --force")
        return
    await revisions.write(cluster, tool, changed)
    output.say(done)


async def promote(name: Tool, only_print: Print = False, force: Force = False, *, connection: ClusterOptions) -> None:
    """Give a Tool's canary to everyone."""
    from toolcrib.admin import revisions, tools

    async with connection.cluster() as cluster:
        tool = await tools.find_tool(cluster, name)
        changed = revisions.promoted(tool)
        done = f"Promoted revision {tool['status']['canary']['revision']}."
        await _change(cluster, tool, changed, done, only_print=only_print, force=force)


async def rollback(
    name: Tool,
    revision: Annotated[str | None, Argument(help=f"{_REVISION} Default: the last stable one.")] = None,
    only_print: Print = False,
    force: Force = False,
    *,
    connection: ClusterOptions,
) -> None:
    """Give everyone an earlier revision of a Tool. No restriction is lifted."""
    from toolcrib.admin import revisions, tools

    async with connection.cluster() as cluster:
        tool = await tools.find_tool(cluster, name)
        known = await revisions.revisions(cluster, tool)
        target = revisions.pick(known, revision) if revision else revisions.fallback(known, tool)
        done = f"Rolled back to revision {target.revision}."
        await _change(cluster, tool, revisions.restored(tool, target, known), done, only_print=only_print, force=force)
