"""Which records are wanted, and finding them in JSON Lines without parsing the rest."""

import contextlib
import functools
import math
import re
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from toolcrib.clients.audit_streams import KINDS, Stream
from toolcrib.core.errors import SpecError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import leaves
from toolcrib.resources.base import duration

_CLOCK_SKEW = 300
"""Seconds by which the clock of Redis, which orders the records, may be behind the clocks that date them."""
_PLAIN = re.compile(r"[ !#-\[\]-~]+")
"""Characters that every writer puts into JSON as they are."""


def _rules(record: Json) -> list[str | None]:
    return [record.get("rule"), *record.get("rules", ()), *(each["rule"] for each in record.get("dryRun", ()))]


# Each exact filter, from the one that usually matches least, and the values in a record that it may equal.
_FILTERS: dict[str, Callable[[Json], Collection[str | None]]] = {
    "approval": lambda record: [record.get("approval")],
    "approver": lambda record: [record.get("approver"), *record.get("approvers", ())],
    "user": lambda record: [record.get("caller", {}).get("user")],
    "rule": _rules,
    "tenant": lambda record: [record.get("caller", {}).get("tenant")],
    "tool": lambda record: [record.get("tool")],
    "agent": lambda record: [record.get("caller", {}).get("agent")],
    "status": lambda record: [record.get("status")],
}


@dataclass(frozen=True)
class Query:
    """Which records are wanted. A record must pass every filter that is set."""

    namespaces: Sequence[str]
    """Only these are read. With none, nothing is."""
    events: Collection[str] = ()
    """Any of these. With none, every event."""
    tool: str | None = None
    user: str | None = None
    agent: str | None = None
    tenant: str | None = None
    status: str | None = None
    approver: str | None = None
    rule: str | None = None
    """The rule that decided a call, or any that applied to it, in DryRun too."""
    approval: str | None = None
    text: str = ""
    """Words, each of which must be part of some value in the record, in either case."""
    since: float = -math.inf
    until: float = math.inf
    """A record of exactly this time is left out, so that periods that follow each other share none."""

    @property
    def streams(self) -> list[Stream]:
        """Those that could hold a match. Either kind may hold a loss."""
        events = set(self.events) or {"loss"}
        wanted = {"calls": events & {"call", "loss"}, "events": events - {"call"} and self.status is None}
        return [Stream(name, kind) for name in sorted(set(self.namespaces)) for kind in KINDS if wanted[kind]]

    @property
    def start(self) -> str:
        """An id that comes before that of every match. None bounds the other end, as a record may arrive late."""
        return f"{int(max(0, self.since - _CLOCK_SKEW) * 1000)}-0"

    @functools.cached_property
    def _exact(self) -> list[tuple[str, Callable[[Json], Collection[str | None]]]]:
        return [(value, values) for name, values in _FILTERS.items() if (value := getattr(self, name)) is not None]

    @functools.cached_property
    def _needles(self) -> list[bytes]:
        """Bytes that the line of every match holds."""
        exact = [value for value, _ in self._exact] + [event for event in self.events if len(self.events) == 1]
        return [f'"{value}"'.encode() if _PLAIN.fullmatch(value) else _plain_part(value) for value in exact]

    @functools.cached_property
    def _words(self) -> list[str]:
        return self.text.lower().split()

    def candidates(self, lines: bytes) -> Iterator[bytes]:
        """The lines that may match, in order. Each line must end with a line break."""
        if self._needles and self._needles[0]:
            found = _lines_with(self._needles[0], lines, lines)
        elif self._words and (word := _plain_part(max(self._words, key=len))):
            found = _lines_with(word, lines, lines.lower())
        else:
            found = iter(lines.split(b"\n")[:-1])
        others = self._needles[1:]
        return (line for line in found if all(needle in line for needle in others)) if others else found

    def matches(self, record: Json) -> bool:
        if self.events and record["event"] not in self.events:
            return False
        if not all(wanted in values(record) for wanted, values in self._exact):
            return False
        if not self.since <= datetime.fromisoformat(record["time"]).timestamp() < self.until:
            return False
        text = "\n".join(leaves(record)).lower() if self._words else ""
        return all(word in text for word in self._words)


def _plain_part(value: str) -> bytes:
    return str(max(_PLAIN.findall(value), key=len, default="")).encode()


def _lines_with(needle: bytes, lines: bytes, searched: bytes) -> Iterator[bytes]:
    """`searched` is `lines`, or a copy in another case."""
    end = 0
    while (found := searched.find(needle, end)) >= 0:
        start, end = lines.rfind(b"\n", 0, found) + 1, lines.index(b"\n", found)
        yield lines[start:end]


def moment(text: str) -> float:
    """From an age such as `90d` or `1h30m`, or a date and time, which is local unless it names a zone."""
    with contextlib.suppress(SpecError):
        in_hours = re.sub(r"^([0-9]{1,4})d", lambda days: f"{int(days[1]) * 24}h", text)
        return time.time() - duration(in_hours)
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise ToolcribError(f'"{text}" is neither an age, such as 90d, nor a time, such as 2030-01-31T09:00Z') from None
