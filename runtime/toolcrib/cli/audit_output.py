"""Prints audit records as a table, as JSON Lines or as CSV."""

import calendar
import csv
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import printable

if TYPE_CHECKING:
    from toolcrib.admin.audit import Entry

Form = Literal["table", "json", "csv"]
_TABLE = ("time", "event", "tool", "status", "reason", "took", "agent", "user", "tenant", "rule", "approvers")
_CSV = (
    *("time", "namespace", "event", "tool", "status", "reason", "agent", "user", "tenant", "session", "rule"),
    *("approval", "approvers", "vouchedBy", "arguments", "edit", "result", "seconds", "revision", "policies", "id"),
)
_MONTHS = "|".join((*calendar.month_name[1:], *calendar.month_abbr[1:], "sept"))
_INTERPRETED = re.compile(rf"\d|[^\w{{\[*]|(true|false)$|({_MONTHS})\W*\d[\d\W]*$", re.IGNORECASE)
_WIDEST = 48
"""A longer cell pushes the rest of its own row aside, and does not widen the table."""


class Printer:
    """Prints batch after batch, under one header."""

    def __init__(self, form: Form, *, namespaces: bool) -> None:
        self._form, self._started = form, False
        self._columns = _CSV if form == "csv" else (("namespace",) if namespaces else ()) + _TABLE
        self._widths = [len(name) for name in self._columns]

    def print(self, entries: "Sequence[Entry]") -> None:
        if self._form == "json":
            sys.stdout.writelines(f"{printable(entry.text)}\n" for entry in entries)  # Its escapes are JSON's own.
        elif self._form == "csv":
            self._csv([_row(entry.record) for entry in entries])
        else:
            self._table([_row(entry.record) for entry in entries])
        self._started = True
        sys.stdout.flush()

    def _csv(self, rows: list[Json]) -> None:
        writer = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL)
        if not self._started:
            writer.writerow(self._columns)
        writer.writerows([row["time"], *(_for_spreadsheet(row.get(name)) for name in _CSV[1:])] for row in rows)

    def _table(self, rows: list[Json]) -> None:
        for row in rows:
            row["time"] = row["time"][:19] + "Z"
            row["took"] = f"{row['seconds'] * 1000:.1f}ms" if "seconds" in row else None
        lines = [[_text(row.get(name)) or "-" for name in self._columns] for row in rows]
        for line in lines:
            self._widths = [max(width, min(len(cell), _WIDEST)) for width, cell in zip(self._widths, line, strict=True)]
        for line in lines if self._started else [[name.upper() for name in self._columns], *lines]:
            print("   ".join(map(str.ljust, line, self._widths)).rstrip())


def _row(record: Json) -> Json:
    """Every event in the columns of a call: `status` says what happened, and `reason` why."""
    caller = record.get("caller", {})
    row = record | {name: caller.get(name) for name in ("agent", "user", "tenant", "session")}
    row["approvers"] = ",".join(record.get("approvers", ()))
    match record["event"]:
        case "decision":
            row |= {"status": record["verdict"], "approvers": record["approver"]}
        case "approval":
            row |= {"status": record["phase"], "reason": record.get("message")}
        case "change":
            what = f"{record['kind']} {record.get('name') or record['policies']}"
            generation = f", generation {record['generation']}" if "generation" in record else ""
            row |= {"status": record["action"], "reason": what + generation}
        case "stop":
            why = ": ".join(filter(None, (record.get("by"), record.get("reason"))))
            row |= {"status": record["action"], "rule": record["name"], "reason": why}
        case "loss":
            row |= {"status": record["cause"], "reason": f"lost: {record['count'] or 'unknown'}"}
    return row


def _text(value: Any) -> str:
    return "" if value is None else printable(jsontext.as_text(value))


def _for_spreadsheet(value: Any) -> str:
    """A spreadsheet runs text that looks like a formula, and rewrites text that looks like a number or a date.

    An apostrophe in front keeps it text. Text that has one of its own gets another, so one can always be taken off.
    """
    text = _text(value)
    return f"'{text}" if isinstance(value, str) and _INTERPRETED.match(text) else text
