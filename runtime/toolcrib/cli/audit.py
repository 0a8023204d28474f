"""`audit` and `audit verify`."""

import contextlib
import enum
import math
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Exit, Option

from toolcrib.cli import output
from toolcrib.cli.audit_output import Form, Printer
from toolcrib.cli.options import ClusterOptions, Connection
from toolcrib.core.errors import ToolcribError
from toolcrib.core.masking import printable
from toolcrib.core.result import Status

if TYPE_CHECKING:
    from toolcrib.admin.audit import Query, Trail

Event = enum.StrEnum("Event", ["call", "decision", "approval", "change", "stop", "loss"])
WHEN = "An age such as 90d or 15m, or a time such as 2030-01-31T09:00Z."
_LAST, _BATCH = 100, 1000
_QUIET_SECONDS = 2


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[object], None]]:
    """Says where long work has got to: on one line of a terminal, or now and then in a log."""
    due, terminal = time.monotonic() + _QUIET_SECONDS, sys.stderr.isatty()

    def show(place: object) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + (0.2 if terminal else 10)
            # The cursor goes back to the start of the line, so that a record which is printed next covers it.
            print(f"Reading {place}", end="\x1b[K\r" if terminal else "\n", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        print("\x1b[K" if terminal else "", end="", file=sys.stderr, flush=True)


async def audit(
    command: Annotated[Context, Option()],
    event: Annotated[list[Event] | None, Option(help="Only this kind of record. Repeat for more.")] = None,
    tool: Annotated[str | None, Option(help="Only this tool, by the name that models call.")] = None,
    user: Annotated[str | None, Option(help="Only calls made for this user, and their approvals.")] = None,
    agent: Annotated[str | None, Option(help="Only this agent's.")] = None,
    tenant: Annotated[str | None, Option(help="Only this tenant's.")] = None,
    status: Annotated[Status | None, Option(help="Only calls that ended this way.")] = None,
    approver: Annotated[str | None, Option(help="Only what this person approved or denied.")] = None,
    rule: Annotated[str | None, Option(help="Only calls that this rule applied to: POLICY/rules[N].")] = None,
    approval: Annotated[str | None, Option(help="Only this approval's story.")] = None,
    text: Annotated[str, Option(help="Only records that hold each of these words, in either case.")] = "",
    since: Annotated[str | None, Option(help=WHEN)] = None,
    until: Annotated[str | None, Option(help="Only records from before this age or time.")] = None,
    limit: Annotated[int | None, Option(min=0, help="Print the last this many. Default: 100, or all --since.")] = None,
    everywhere: Annotated[bool, Option("--all-namespaces", "-A", help="Every namespace, deleted ones too.")] = False,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on to print new records.")] = False,
    form: Annotated[Form, Option("--output", "-o", help="json: one record a line.")] = "table",
    *,
    connection: ClusterOptions,
) -> None:
    """Print the audit trail, oldest first, from $TOOLCRIB_AUDIT_ARCHIVE and $TOOLCRIB_REDIS_URL."""
    from toolcrib.admin.audit import Query, Trail

    if command.invoked_subcommand:
        if given := [name for name in command.params if _was_typed(command, name)]:
            raise ToolcribError(f"options go after `{command.invoked_subcommand}`, not before it: {', '.join(given)}")
        return
    times = period(since, until)
    async with Trail.open(warn=note) as trail:
        namespaces = await chosen_namespaces(trail, connection, everywhere=everywhere)
        exact = tool, user, agent, tenant, status, approver, rule, approval
        query = Query(namespaces, [str(each) for each in event or ()], *exact, text, *times)
        last = limit if limit is not None or since else _LAST
        await _print(trail, query, last, Printer(form, namespaces=everywhere), follow=follow)


async def chosen_namespaces(trail: "Trail", connection: Connection, *, everywhere: bool) -> list[str]:
    if everywhere:
        return await trail.namespaces()
    if connection.namespace:
        return [connection.namespace]
    async with connection.cluster() as cluster:
        return [cluster.namespace]


def _was_typed(command: Annotated[Context, Option()], name: str) -> bool:
    source = command.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def period(since: str | None, until: str | None) -> tuple[float, float]:
    from toolcrib.admin.audit import moment

    start, end = moment(since) if since else -math.inf, moment(until) if until else math.inf
    if start >= end:
        raise ToolcribError(f"--since {since} is not before --until {until}")
    return start, end


async def _print(trail: "Trail", query: "Query", last: int | None, printer: Printer, *, follow: bool) -> None:
    ends, entries, more = await trail.ends(query) if follow else None, [], None
    with progress() as show:
        if last is None:
            async for entry in trail.scan(query, ends=ends, progress=lambda time: show(time.date())):
                entries.append(entry)
                if len(entries) == _BATCH:
                    printer.print(entries)
                    entries.clear()
        elif last:
            entries, more = await trail.page(query, last, ends=ends, progress=lambda time: show(time.date()))
            entries.reverse()
    if more:
        note(f"These are the last {last}. For earlier records, give --since or raise --limit.")
    elif last != 0 and (count := await trail.out_of_reach(query)):
        note(f"{count} earlier records are no longer in Redis. To read the archive too, set TOOLCRIB_AUDIT_ARCHIVE.")
    printer.print(entries)
    if ends is not None:
        async for entries in trail.follow(query, ends, _report):
            printer.print(entries)


def _report(trouble: str | None) -> None:
    note(f"{trouble} (still trying)" if trouble else "Redis is back.")


async def verify(
    key: Annotated[Path, Option(envvar="TOOLCRIB_AUDIT_PUBLIC_KEY", help="The file of the archiver's public key.")],
    namespace: Annotated[str | None, Option("--namespace", "-n", help="Default: every namespace.")] = None,
    since: Annotated[str | None, Option(help=f"Leave out what is older. {WHEN}")] = None,
    until: Annotated[str, Option(help="The archive must have been sealed at this age or time, or later.")] = "15m",
) -> None:
    """Check that nothing in $TOOLCRIB_AUDIT_ARCHIVE was lost or changed. Exits with 1 if anything was."""
    from toolcrib.admin.audit import keys, moment
    from toolcrib.admin.audit.archive import ARCHIVE, Archive
    from toolcrib.admin.audit.verify import Verification, stamp

    if not (archive := Archive.configured()):
        raise ToolcribError(f"set {ARCHIVE} to the address of the archive")
    check = Verification(archive, keys.public(key), moment(since) if since else -math.inf, moment(until))
    problems = 0
    with progress() as show:
        async for problem in check.problems(namespace, lambda name: show(f"{name.stream} of {name.day}")):
            output.say(printable(problem))
            problems += 1
    if namespace and not check.namespaces:
        raise ToolcribError(f"the archive has nothing of the namespace {namespace}")
    read = f"{check.records:,} records in {check.segments:,} segments"
    if problems or not check.checkpoint:
        output.say(f"FAILED. Problems: {problems:,}. Checked {read}.")
        raise Exit(1)
    output.say(f"OK. {read} are whole, as sealed at {stamp(check.checkpoint.time)}.")
