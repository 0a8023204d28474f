"""The audit trail, a page at a time. This is the only part of the page that reads it."""

import time
from collections import Counter
from dataclasses import replace

from pydantic import BaseModel, Field

from toolcrib.admin.audit import Entry, Query, Trail
from toolcrib.admin.page import approvals, fields
from toolcrib.admin.page.tables import ROWS
from toolcrib.admin.page.viewer import AUDIT, Forbidden, Right
from toolcrib.admin.page.visible import Visible
from toolcrib.core import clock, jsontext
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import APPROVAL, TOOL

_BARS = 60
_CHARTED = 2000
_PATIENCE_SECONDS = 2
"""A search gives what it has found by then, with a cursor from which the viewer may go on."""
_IN_THE_ROW = {"id", "position", "namespace", "event", "time", "seconds", "status", "arguments", "result", "caller"}
_IN_THE_ROW |= {"edit", "writer", "number"}


class Search(BaseModel):
    """`q` is words that may be part of any value. The other filters are exact."""

    q: str = Field(default="", max_length=500)
    event: str = ""
    tool: str | None = None
    user: str | None = None
    agent: str | None = None
    tenant: str | None = None
    status: str | None = None
    approver: str | None = None
    approval: str | None = None
    cursor: str | None = None
    chart: bool = False


async def table(visible: Visible, search: Search) -> Json:
    async with Trail.open() as trail:
        named = [visible.namespace] if visible.namespace else visible.served
        namespaces = await visible.permitted(AUDIT, TOOL, named or await trail.namespaces())
        if not namespaces and not await visible.viewer.may(AUDIT, TOOL, named[0] if named else None):
            raise Forbidden(Right(AUDIT, TOOL, named[0] if named else None))
        exact = search.model_dump(exclude={"q", "event", "cursor", "chart"})
        query = Query(namespaces, search.event.split(), text=search.q, **exact)
        page = await trail.page(query, ROWS, search.cursor, patience=_PATIENCE_SECONDS)
        chart = await _chart(trail, query) if search.chart else None
    stored = await visible.all_if_allowed(APPROVAL) or ()
    known = {(each["metadata"]["namespace"], each["metadata"]["name"]): each for each in stored}
    rows = [_row(each, known.get((each.record["namespace"], each.record.get("approval")))) for each in page.entries]
    return {"rows": rows, "cursor": page.cursor, "chart": chart}


def _row(entry: Entry, approval: Json | None) -> Json:
    """`approval` is the one that has the record's name now. Names are used again, so it may be of a later call."""
    record = entry.record
    age = time.time() - entry.time - record.get("seconds", 0)
    same = approval and -clock.seconds_until(approval["metadata"]["creationTimestamp"]) >= age - 1
    trusted = {} if record["event"] == "call" else record  # An agent can put any key into the record of a call.
    arguments = trusted.get("edit", record.get("arguments"))
    details = record.get("caller", {}) | {key: value for key, value in record.items() if key not in _IN_THE_ROW}
    return {key: record.get(key) for key in ("namespace", "event", "time", "seconds", "status", "tool")} | {
        "id": entry.cursor,
        "caller": record.get("caller"),
        "edited": bool(record.get("edited")) or "edit" in trusted,
        "outcome": trusted.get("verdict") or trusted.get("phase") or trusted.get("action"),
        "by": trusted.get("approver") or trusted.get("by"),
        "subject": record.get("name") or record.get("kind"),
        "preview": [] if arguments is None else fields.preview(arguments),
        "arguments": None if arguments is None else fields.shown(jsontext.as_text(arguments)),
        "result": record.get("result"),
        "details": {fields.label(key): fields.words(value) for key, value in details.items()},
        "approval": approvals.entry(approval).row if approval and same else None,
    }


async def _chart(trail: Trail, query: Query) -> Json | None:
    """Counts the newest calls that match, by status. It reaches back to the oldest, from a minute to an hour."""
    now = time.time()
    recent = replace(query, events=["call"], since=now - 3600)
    entries, more = await trail.page(recent, _CHARTED, patience=_PATIENCE_SECONDS / 4)
    if not entries:
        return None
    step = next((step for step in (1, 5, 15) if now - entries[-1].time <= step * (_BARS - 1)), 60)
    first = int(now // step) - _BARS + 1
    bars: list[Counter[str]] = [Counter() for _ in range(_BARS)]
    for entry in entries:
        if (index := int(entry.time // step) - first) >= 0:
            bars[min(index, _BARS - 1)][entry.record["status"]] += 1
    return {"bars": bars, "step": step, "from": first * step, "newest": len(entries) if more else None}
