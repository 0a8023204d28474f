"""`disable` and `enable`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from toolcrib.cli import output
from toolcrib.cli.options import ClusterOptions, OptionGroup
from toolcrib.core.errors import ToolcribError

if TYPE_CHECKING:
    from toolcrib.admin.stops import Target


def _target(
    tool: Annotated[str | None, Argument(help="A Tool, by its own name or the one that models call.")] = None,
    group: Annotated[str | None, Option(help="A whole group of tools.")] = None,
    everything: Annotated[bool, Option("--all", help="Every tool in the namespace.")] = False,
) -> "Target":
    from toolcrib.admin.stops import Target

    if sum(map(bool, (tool, group, everything))) != 1:
        raise BadParameter("give exactly one of a tool, --group and --all")
    return Target("tool", tool) if tool else Target("group", group) if group else Target("all")


TargetOptions = Annotated["Target", OptionGroup(_target)]


async def disable(
    target: TargetOptions,
    reason: Annotated[str, Option(help="Why. It is recorded, and models are told.")] = "",
    timeout: Annotated[str, Option(help="How long to wait for every Toolbox to have it.")] = "10s",
    *,
    connection: ClusterOptions,
) -> None:
    """The emergency stop. It ends waiting approvals, works with the operator down, and a Git sync cannot undo it."""
    from toolcrib.admin import propagation, stops
    from toolcrib.resources.base import duration

    seconds = duration(timeout)
    async with connection.cluster() as cluster:
        stop = await stops.disable(cluster, target, reason)
        output.say(f"Stopped {target} in {cluster.namespace}, with the ToolPolicy {stop['metadata']['name']}.")
        reached = await propagation.await_stop(cluster, stop, seconds)
    output.say(f"{reached['pods']} connected Toolboxes have it.")
    if reached["lagging"]:
        raise ToolcribError(f"the stop stands, but these have not confirmed it: {reached['lagging']}")


async def enable(target: TargetOptions, connection: ClusterOptions) -> None:
    """Lift the stop that `disable` made with the same arguments."""
    from toolcrib.admin import stops

    async with connection.cluster() as cluster:
        lifted, remaining = await stops.enable(cluster, target)
    output.say(f"Deleted {', '.join(lifted)}." if lifted else f"There is no stop on {target}.")
    for obstacle in remaining:
        output.say(f"Note: {obstacle}.")
