"""A record as readers get it, which is the same whether it comes from a stream or from the archive."""

import contextlib
import functools
from datetime import UTC, datetime
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from toolcrib.clients.audit_streams import Stream
from toolcrib.core.jsontext import Json

Position = tuple[int, int, int]
"""Orders the records of one stream: the two parts of the id that Redis gave, then 1, or 0 for a loss before it."""

_LAST_SECOND = 253_402_300_799
"""The end of the year 9999. A writer can choose an entry's id, and no date is later than this."""
_DAY = 86_400_000
_UNREADABLE_KEPT = 8192
MAX_RECORD = 4 * 2**20


class Entry(NamedTuple):
    """One record, parsed and as JSON text. `cursor` is its place in the trail."""

    cursor: str
    text: str
    record: Json

    @property
    def time(self) -> float:
        return datetime.fromisoformat(self.record["time"]).timestamp()


class _Caller(Struct, gc=False):
    """What readers rely on in a record's caller."""

    user: str | None = None
    agent: str | None = None
    tenant: str | None = None


class _DryRun(Struct, gc=False):
    """What readers rely on in a rule that would have acted."""

    rule: str


class _Event(Struct, rename="camel", gc=False):
    """What readers rely on in any record."""

    time: Annotated[datetime, Meta(tz=True)]
    id: str = ""
    writer: str = ""
    number: int = 0


class _Call(_Event, kw_only=True):
    """What readers rely on in a call's record. Its `event` can be no other, so an agent cannot forge a decision."""

    event: Literal["call"] = "call"
    tool: str
    status: str
    seconds: float
    caller: _Caller
    rule: str | None = None
    approval: str | None = None
    approvers: list[str] = []
    rules: list[str] = []
    dry_run: list[_DryRun] = []


def position_of(text: str) -> Position:
    """From a stream's id, or from a record's `position`."""
    milliseconds, sequence, *loss = text.split("-")
    return int(milliseconds), int(sequence), 0 if loss else 1


def arrival(position: str) -> datetime:
    """When Redis took the record."""
    return datetime.fromtimestamp(min(int(position.partition("-")[0]) / 1000, _LAST_SECOND), UTC)


def completed(line: bytes, stream: Stream, position: str) -> tuple[bytes, datetime]:
    """The record with what its writer leaves out, and its time. What is no record becomes a loss that quotes it.

    The writer's own bytes are kept, so that no number in the arguments is rounded.
    """
    with contextlib.suppress(ValueError, RecursionError, msgspec.MsgspecError):
        record = msgspec.json.decode(line)
        known = msgspec.convert(record, _Call if stream.kind == "calls" else _Event)
        is_one_line = line.endswith(b"}") and b"\n" not in line and b"\r" not in line and len(line) <= MAX_RECORD
        if is_one_line and "namespace" not in record and "position" not in record:
            added = {"namespace": stream.namespace, "position": position}
            if "event" not in record:
                added["event"] = "call"
            if "id" not in record:
                added["id"] = f"{known.writer}-{known.number}" if known.writer else position
            return b"%b,%b" % (line[:-1], msgspec.json.encode(added)[1:]), known.time
    return loss(stream, position, "unreadable", 1, text=line[:_UNREADABLE_KEPT].decode(errors="replace"))


def day_of(position: str) -> str:
    """The day, in UTC, under which the archive files the record."""
    return _day(int(position.partition("-")[0]) // _DAY)


@functools.lru_cache(maxsize=16)
def _day(number: int) -> str:
    return arrival(str(number * _DAY)).date().isoformat()


def loss(stream: Stream, position: str, cause: str, count: int | None, **more: str) -> tuple[bytes, datetime]:
    """The record of records that are gone, and its time."""
    time = arrival(position)
    record = {"time": time, "event": "loss", "cause": cause, "count": count, "stream": stream.kind, **more}
    place = {"namespace": stream.namespace, "position": position, "id": f"{stream.kind}-{position}"}
    return msgspec.json.encode(record | place), time
