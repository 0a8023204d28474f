"""The page's way of reading recent calls."""

from collections.abc import AsyncIterator, Callable

from toolcrib.admin.audit.query import Query
from toolcrib.admin.audit.records import Entry
from toolcrib.admin.audit.trail import Ends, Trail

AuditEntry = Entry
Filter, connected = object, Trail.open


async def recent(trail: Trail, namespace: str, _: object, limit: int) -> tuple[list[Entry], Ends]:
    ends = await trail.ends(query := Query([namespace], ["call"]))
    return (await trail.page(query, limit, ends=ends)).entries[::-1], ends


def follow(
    trail: Trail, namespace: str, _: object, ends: Ends, report: Callable[[str | None], None]
) -> AsyncIterator[list[Entry]]:
    return trail.follow(Query([namespace], ["call"]), ends, report)
