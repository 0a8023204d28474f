"""`replay`."""

import dataclasses
import gc
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import BadParameter, Exit, Option

from toolcrib.cli import output
from toolcrib.cli.audit import WHEN, chosen_namespaces, note, period, progress
from toolcrib.cli.options import AllNamespaces, ClusterOptions
from toolcrib.cli.testing import Resources, Servers, offers, pairs
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json

if TYPE_CHECKING:
    from toolcrib.admin.replay.tally import Replay


async def replay(
    files: Resources,
    since: Annotated[str | None, Option(help=f"{WHEN} Default: 7d, or all of --records.")] = None,
    until: Annotated[str | None, Option(help="Only calls from before this age or time.")] = None,
    records: Annotated[Path | None, Option(help="Read JSON Lines from this file, or -, and not the trail.")] = None,
    servers: Servers = None,
    labels: Annotated[list[str] | None, Option("--namespace-label", metavar="KEY=VALUE", help="Repeat it.")] = None,
    all_namespaces: AllNamespaces = False,
    each: Annotated[bool, Option("--each", help="Print each call that would change, as a line of JSON.")] = False,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 if a call would change or is not judged.")] = False,
    form: Annotated[Literal["table", "json"], Option("--output", "-o", help="How to print.")] = "table",
    *,
    connection: ClusterOptions,
) -> None:
    """Judge recorded calls again under these resources, and say which would end otherwise. No tool runs."""
    from toolcrib.admin import offline
    from toolcrib.admin.replay.records import in_file
    from toolcrib.admin.replay.tally import Replay

    if labels and all_namespaces:
        raise BadParameter("--namespace-label is for one namespace. Add each Namespace to the files instead")
    resources = offline.Resources(files, offers(servers))
    start, end = period(since or (None if records else "7d"), until)
    only = resources.namespaces[0] if len(resources.namespaces) == 1 else None
    namespace = None if all_namespaces else connection.namespace or only
    done = Replay(resources, namespace, pairs(labels, "--namespace-label") if labels else None, start, end)

    gc.freeze()
    gc.set_threshold(50_000)  # Judging makes many small objects, and hardly any cycles.

    def take(record: Json) -> None:
        if (changed := done.add(record)) and each:
            output.stream([changed._asdict() | {"record": record}], "json")

    if records:
        for record in in_file(records):
            take(record)
    else:
        from toolcrib.admin.audit import Query, Trail

        async with Trail.open(warn=note) as trail:
            place = dataclasses.replace(connection, namespace=namespace)
            names = await chosen_namespaces(trail, place, everywhere=all_namespaces)
            query = Query(names, ("call", "loss"), since=start - done.longest_window(names), until=end)
            with progress() as show:
                async for entry in trail.scan(query, progress=lambda time: show(time.date())):
                    take(entry.record)
            if count := await trail.out_of_reach(query):
                note(f"{count} earlier records are no longer in Redis. To replay them, set TOOLCRIB_AUDIT_ARCHIVE.")
    if not done.calls:
        raise ToolcribError("there is no recorded call to replay" + ("" if start == -math.inf else " in that period"))
    _print(done, form, each=each, namespaces=all_namespaces)
    if strict and done.unchanged < done.calls:
        raise Exit(1)


def _print(done: "Replay", form: str, *, each: bool, namespaces: bool) -> None:
    from toolcrib.admin.replay import report

    if each:
        return note(report.summary(done))
    if form == "json":
        return output.data(report.as_data(done), form)
    named = {row.namespace for row in done.changes} | {row.namespace for row in done.not_judged}
    first = ["namespace"] if namespaces or len(named) > 1 else []
    if done.changes:
        output.table(report.by_rule_and_tool(done), [*first, "calls", "was", "now", "rule", "tool", "callers"])
        print()
    if done.not_judged:
        print("Not judged:")
        output.table(report.as_data(done)["unknown"], [*first, "calls", "tool", "rule", "why"])
        print()
    return output.say(report.summary(done))
