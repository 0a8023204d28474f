"""`audit`."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from toolcrib.cli import output
from toolcrib.cli.options import ClusterOptions
from toolcrib.core.masking import printable
from toolcrib.core.result import Status

if TYPE_CHECKING:
    from toolcrib.admin.audit import AuditEntry

COLUMNS = ("time", "tool", "status", "reason", "took", "agent", "user", "tenant", "rule", "approvers")


def _print(entries: "list[AuditEntry]", form: str, *, header: bool) -> None:
    if form == "json":
        for entry in entries:
            print(printable(entry.text), flush=True)  # Its escapes are JSON's own.
        return
    rows = [
        {
            **record,
            **record["caller"],
            "time": record["time"][:19] + "Z",
            "took": f"{record['seconds'] * 1000:.1f}ms",
            "approvers": ",".join(record.get("approvers", ())),
        }
        for _, _, record in entries
    ]
    output.table(rows, COLUMNS, header=header)


def _report(trouble: str | None) -> None:
    print(printable(f"{trouble} (still trying)") if trouble else "Redis is back.", file=sys.stderr, flush=True)


async def audit(
    tool: Annotated[str | None, Option(help="Only this tool, by the name that models call.")] = None,
    user: Annotated[str | None, Option(help="Only calls made for this user.")] = None,
    agent: Annotated[str | None, Option(help="Only this agent's calls.")] = None,
    tenant: Annotated[str | None, Option(help="Only this tenant's calls.")] = None,
    status: Annotated[Status | None, Option(help="Only calls that ended this way.")] = None,
    since: Annotated[str | None, Option(help="An age such as 15m, or a time such as 2030-01-31T09:00Z.")] = None,
    limit: Annotated[int, Option(min=0, help="Print the last this many.")] = 100,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on to print new calls.")] = False,
    form: Annotated[Literal["table", "json"], Option("--output", "-o", help="json: one record a line.")] = "table",
    *,
    connection: ClusterOptions,
) -> None:
    """Print recent calls, oldest first, from the Redis at $TOOLCRIB_REDIS_URL."""
    from toolcrib.admin import audit

    wanted = audit.Filter(tool, user, agent, tenant, status, audit.moment(since) if since else 0)
    async with audit.connected() as redis:
        if not (namespace := connection.namespace):
            async with connection.cluster() as cluster:
                namespace = cluster.namespace
        entries, cursor = await audit.recent(redis, namespace, wanted, limit + 1)
        if len(entries) > limit > 0:
            print(f"These are the last {limit}. For earlier calls, raise --limit.", file=sys.stderr)
        elif limit and (count := await audit.removed(redis, namespace, wanted)):
            print(f"{count} earlier records are no longer in Redis.", file=sys.stderr)
        _print(entries[-limit:] if limit else [], form, header=True)
        if follow:
            async for entries in audit.follow(redis, namespace, wanted, cursor, _report):
                _print(entries, form, header=False)
