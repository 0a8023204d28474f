"""`accept`."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

from toolcrib.cli import output
from toolcrib.cli.options import ClusterOptions, Print


async def accept(
    name: Annotated[str, Argument(help="A ToolServer.")],
    tools: Annotated[list[str] | None, Argument(help="The upstream's names. Default: all that are held.")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask at a terminal.")] = False,
    only_print: Print = False,
    *,
    connection: ClusterOptions,
) -> None:
    """Accept the definitions that a ToolServer holds back."""
    from toolcrib.admin import servers

    async with connection.cluster() as cluster:
        server = await servers.find_server(cluster, name)
        changes = servers.held(server, tools or ())
        if only_print:
            return output.data(servers.acceptance(server, changes), "yaml")
        output.say(servers.review(changes))
        if changes and not yes and sys.stdin.isatty():
            typer.confirm("Accept?", abort=True)
        await servers.accept(cluster, server, changes)
    return output.say(f"Accepted {len(changes)}. The digests are in spec.accepted; --print gives them for Git.")
