"""`ui`."""

from typing import Annotated

from typer import Option

from toolcrib.cli import output
from toolcrib.cli.options import Context, Kubeconfig, Namespace


async def ui(
    port: Annotated[int, Option(min=0, max=65_535, help="The port on 127.0.0.1. Default: any free one.")] = 0,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Serve the page for approvals, tools and recent calls. It acts as you."""
    from toolcrib.admin.page.server import serve
    from toolcrib.clients.kubernetes.cluster import Cluster

    async with Cluster(kubeconfig, context, namespace) as cluster:
        user = await cluster.username()
        await serve(
            cluster, port, lambda url: output.say(f"{url}\nWhoever has this link acts as {user}. Ctrl-C stops.")
        )
