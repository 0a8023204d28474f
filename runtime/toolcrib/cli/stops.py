"""`disable` and `enable`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from toolcrib.cli import output
from toolcrib.cli.options import Context, Kubeconfig, Namespace
from toolcrib.core.errors import ToolcribError

if TYPE_CHECKING:
    from toolcrib.admin.stops import Target

Tool = Annotated[str | None, Argument(help="A Tool, by its own name or the one that models call.")]
Group = Annotated[str | None, Option(help="A whole group of tools.")]
Everything = Annotated[bool, Option("--all", help="Every tool in the namespace.")]


def _target(tool: str | None, group: str | None, everything: bool) -> "Target":
    from toolcrib.admin.stops import Target

    if sum(map(bool, (tool, group, everything))) != 1:
        raise BadParameter("give exactly one of a tool, --group and --all")
    return Target("tool", tool) if tool else Target("group", group) if group else Target("all")


async def disable(
    tool: Tool = None,
    group: Group = None,
    everything: Everything = False,
    reason: Annotated[str, Option(help="Why. It is recorded, and models are told.")] = "",
    timeout: Annotated[str, Option(help="How long to wait for every Toolbox to have it.")] = "10s",
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """The emergency stop. It ends waiting approvals, works with the operator down, and a Git sync cannot undo it."""
    from toolcrib.admin import propagation, stops
    from toolcrib.clients.kubernetes.cluster import Cluster
    from toolcrib.resources.base import duration

    target, seconds = _target(tool, group, everything), duration(timeout)
    async with Cluster(kubeconfig, context, namespace) as cluster:
        stop = await stops.disable(cluster, target, reason)
        output.say(f"Stopped {target} in {cluster.namespace}, with the ToolPolicy {stop['metadata']['name']}.")
        reached = await propagation.await_stop(cluster, stop, seconds)
    output.say(f"{reached['pods']} connected Toolboxes have it.")
    if reached["lagging"]:
        raise ToolcribError(f"the stop stands, but these have not confirmed it: {reached['lagging']}")


async def enable(
    tool: Tool = None,
    group: Group = None,
    everything: Everything = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Lift the stop that `disable` made with the same arguments."""
    from toolcrib.admin import stops
    from toolcrib.clients.kubernetes.cluster import Cluster

    target = _target(tool, group, everything)
    async with Cluster(kubeconfig, context, namespace) as cluster:
        lifted, remaining = await stops.enable(cluster, target)
    output.say(f"Deleted {', '.join(lifted)}." if lifted else f"There is no stop on {target}.")
    for hindrance in remaining:
        output.say(f"Note: {hindrance}.")
