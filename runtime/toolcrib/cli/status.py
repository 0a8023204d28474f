"""`status`."""

from toolcrib.cli import output
from toolcrib.cli.options import ClusterOptions, Output


async def status(form: Output = "table", *, connection: ClusterOptions) -> None:
    """Show the connected Toolboxes, and how many have each Tool and policy."""
    from toolcrib.admin import propagation
    from toolcrib.resources.kinds import POLICY, TOOL

    rows = []
    async with connection.cluster() as cluster:
        pods = await propagation.pods(cluster)
        for kind in (TOOL, POLICY):
            for resource in (await cluster.list(kind, cluster.namespace))[0]:
                reasons = {each["type"].lower(): each["reason"] for each in resource["status"].get("conditions", ())}
                about = {"name": f"{kind.name.lower()}/{resource['metadata']['name']}"}
                about |= {"state": reasons.get("ready", ""), "health": reasons.get("healthy", "")}
                rows.append(about | propagation.reach(kind.name, resource, pods))
    toolboxes = [
        {
            "toolbox": name,
            "agent": report.agent,
            "version": report.version,
            "unhealthy": ", ".join(sorted(report.unhealthy)),
            "state": "silent" if silent else "starting" if report.position is None else "connected",
        }
        for name, report, silent in pods
    ]
    if form != "table":
        return output.data({"toolboxes": toolboxes, "resources": rows}, form)
    output.table(toolboxes, ("toolbox", "agent", "version", "state", "unhealthy"))
    print()
    return output.table(rows, ("name", "state", "health", "pods", "lagging"))
