"""`ui`."""

from typing import Annotated

from typer import Option

from toolcrib.cli import output
from toolcrib.cli.options import ClusterOptions


async def ui(
    port: Annotated[int, Option(min=0, max=65_535, help="The port on 127.0.0.1. Default: any free one.")] = 0,
    all_namespaces: Annotated[bool, Option("--all-namespaces", "-A", help="Show every namespace.")] = False,
    *,
    connection: ClusterOptions,
) -> None:
    """Serve the page for approvals, tools, policies and calls. It acts as you."""
    from toolcrib.admin.page.server import serve

    async with connection.cluster() as cluster:
        warning = f"Whoever has this link acts as {await cluster.username()}. Ctrl-C stops."
        namespaces = None if all_namespaces else [cluster.namespace]
        await serve(cluster, namespaces, port, lambda url: output.say(f"{url}\n{warning}"))
