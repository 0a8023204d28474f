"""`disable` and `enable`."""

import time
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from toolcrib.cli import output
from toolcrib.cli.options import AllNamespaces, ClusterOptions, OptionGroup
from toolcrib.core.errors import ToolcribError

if TYPE_CHECKING:
    from toolcrib.admin.stops import Target
    from toolcrib.clients.kubernetes.cluster import Cluster


def _target(
    tool: Annotated[str | None, Argument(help="A Tool, by its own name or the one that models call.")] = None,
    group: Annotated[str | None, Option(help="A whole group of tools.")] = None,
    host: Annotated[str | None, Option(help="The tools that connect to this host, or to *.DOMAIN.")] = None,
    everything: Annotated[bool, Option("--all", help="Every tool.")] = False,
) -> "Target":
    from toolcrib.admin.stops import Target

    if sum(map(bool, (tool, group, host, everything))) != 1:
        raise BadParameter("give exactly one of a tool, --group, --host and --all")
    if host:
        return Target("host", host.lower())
    return Target("tool", tool) if tool else Target("group", group) if group else Target("all")


TargetOptions = Annotated["Target", OptionGroup(_target)]


async def disable(
    target: TargetOptions,
    reason: Annotated[str, Option(help="Why. It is recorded, and models are told.")] = "",
    timeout: Annotated[str, Option(help="How long to wait for every Toolbox to have it.")] = "10s",
    all_namespaces: AllNamespaces = False,
    *,
    connection: ClusterOptions,
) -> None:
    """The emergency stop. It ends waiting approvals, works with the operator down, and a Git sync cannot undo it."""
    from toolcrib.admin import propagation, stops
    from toolcrib.resources.base import duration

    seconds = duration(timeout)
    async with connection.cluster() as cluster:
        if all_namespaces:
            return await _disable_everywhere(cluster, target, reason, seconds)
        stop = await stops.disable(cluster, target, reason)
        _announce(target, f"{cluster.namespace}, with the ToolPolicy {stop['metadata']['name']}")
        reached = await propagation.await_stop(cluster, stop, seconds)
    output.say(f"{reached['pods']} connected Toolboxes have it.")
    if reached["lagging"]:
        raise ToolcribError(f"the stop stands, but these have not confirmed it: {reached['lagging']}")
    return None


def _announce(target: "Target", where: str) -> None:
    output.say(f"Stopped {target} in {where}.")
    if target.kind == "host":
        output.say("Note: builtin tools go on, since their hosts are not known. Stop those by name.")


async def _disable_everywhere(cluster: "Cluster", target: "Target", reason: str, seconds: float) -> None:
    from toolcrib.admin import cluster_stops

    stop = await cluster_stops.disable(cluster, target, reason)
    _announce(target, f"every namespace, with the ClusterToolPolicy {stop.policy['metadata']['name']}")
    give_up = time.monotonic() + seconds
    rows = await cluster_stops.await_toolboxes(cluster, stop, give_up)
    output.table(rows, ("namespace", "pods", "lagging"))
    if behind := [row["namespace"] for row in rows if row["lagging"]]:
        raise ToolcribError(f"the stop stands, but not every Toolbox has confirmed it in: {', '.join(behind)}")
    if not await cluster_stops.await_operator(cluster, stop, give_up):
        output.say("Note: the operator has not confirmed it. Until it does, a namespace can lift the stop for itself.")


async def enable(target: TargetOptions, all_namespaces: AllNamespaces = False, *, connection: ClusterOptions) -> None:
    """Lift the stop that `disable` made with the same arguments."""
    from toolcrib.admin import cluster_stops, stops

    async with connection.cluster() as cluster:
        lifted, remaining = await (cluster_stops.enable if all_namespaces else stops.enable)(cluster, target)
    output.say(f"Deleted {', '.join(lifted)}." if lifted else f"There is no stop on {target}.")
    for obstacle in remaining:
        output.say(f"Note: {obstacle}.")
