"""`accept`."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

from toolcrib.cli import output
from toolcrib.cli.options import ClusterOptions, Files, Print
from toolcrib.core.jsontext import Json


async def accept(
    name: Annotated[str, Argument(help="A ToolServer.")],
    tools: Annotated[list[str] | None, Argument(help="The upstream's names. Default: all that are held.")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask at a terminal.")] = False,
    only_print: Print = False,
    *,
    files: Files = None,
    connection: ClusterOptions,
) -> None:
    """Accept the definitions that a ToolServer holds back."""
    from toolcrib.admin import servers

    def confirmed(server: Json) -> list[Json]:
        changes = servers.held(server, tools or ())
        if only_print:
            output.data(servers.acceptance(server, changes), "yaml")
            raise typer.Exit
        output.say(servers.review(changes))
        if changes and not yes and sys.stdin.isatty():
            typer.confirm("Accept?", abort=True)
        return changes

    if files:
        server, manifest = await servers.read_from_files(files, name)
        where = str(servers.accept_on_disk(server, manifest, changes := confirmed(server)))
    else:
        async with connection.cluster() as cluster:
            server, where = await servers.find_server(cluster, name), "spec.accepted"
            await servers.accept(cluster, server, changes := confirmed(server))
    output.say(f"Accepted {len(changes)}. The digests are in {where}; --print gives them for Git.")
