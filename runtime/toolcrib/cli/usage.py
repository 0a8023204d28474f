"""`audit rules` and `audit unused`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from toolcrib.cli import output
from toolcrib.cli.audit import WHEN, chosen_namespaces, note, period, progress
from toolcrib.cli.options import AllNamespaces, ClusterOptions, Connection, Files, Output
from toolcrib.core.errors import ToolcribError

if TYPE_CHECKING:
    from toolcrib.admin.usage import Usage
    from toolcrib.policy.snapshot import Snapshot

Since = Annotated[str, Option(help=WHEN)]


async def rules(
    since: Since = "7d",
    all_namespaces: AllNamespaces = False,
    files: Files = None,
    form: Output = "table",
    *,
    connection: ClusterOptions,
) -> None:
    """Count the calls that each rule decided, otherwise applied to, or would have acted on in DryRun."""
    rows = list((await _usage(since, all_namespaces, files, connection)).rules())
    if form != "table":
        return output.data(rows, form)
    shown = (row | {"dry-run": row["dryRun"], "last": row["last"] and f"{row['last'][:19]}Z"} for row in rows)
    columns = ["rule", "action", "decided", "applied", "dry-run", "last"]
    return output.table(shown, ["namespace"] * all_namespaces + columns)


async def unused(
    since: Since = "30d",
    all_namespaces: AllNamespaces = False,
    files: Files = None,
    form: Output = "table",
    *,
    connection: ClusterOptions,
) -> None:
    """List the tools that no model has called, and no rule has looked up."""
    usage = await _usage(since, all_namespaces, files, connection)
    if not usage.first:  # Every tool would be listed, and the likelier cause is the wrong trail or namespace.
        raise ToolcribError(f"the trail has no call at all since {since}, so it cannot show which tools are unused")
    if form != "table":
        return output.data(list(usage.unused()), form)
    return output.table(usage.unused(), ["namespace"] * all_namespaces + ["name", "group", "type", "resource"])


async def _usage(since: str, everywhere: bool, files: list[Path] | None, connection: Connection) -> "Usage":
    from toolcrib.admin import namespaces, offline
    from toolcrib.admin.audit import Query, Trail
    from toolcrib.admin.usage import Usage

    async def snapshot(namespace: str) -> "Snapshot":
        if files:
            return offline.Resources(files).namespace(namespace, None).snapshot
        async with dataclasses.replace(connection, namespace=namespace).toolbox(None) as box:
            return box.catalogue.snapshot

    if everywhere and files:
        raise BadParameter("--all-namespaces does not go with --filename")
    start, _ = period(since, None)
    async with Trail.open(warn=note) as trail:
        if everywhere:
            async with connection.cluster() as cluster:
                names = await namespaces.with_state(cluster)
        else:
            names = await chosen_namespaces(trail, connection, everywhere=False)
        usage, query = Usage(await namespaces.in_each(names, snapshot)), Query(names, ("call", "loss"), since=start)
        with progress() as show:
            async for entry in trail.scan(query, progress=lambda time: show(time.date())):
                usage.add(entry.record)
        if count := await trail.out_of_reach(query):
            note(f"{count} earlier records are no longer in Redis. To count them, set TOOLCRIB_AUDIT_ARCHIVE.")
    if usage.lost:
        note(f"The trail has gaps ({usage.lost:,}), and the calls in them are not counted.")
    if usage.first:
        note(f"The oldest call that was read is from {usage.first[:19]}Z.")
    return usage
