"""What an audit record, of this release or an earlier one, says about its call."""

import functools
import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import MASK
from toolcrib.core.reasons import Reason

Outcome = Literal["allowed", "asked", "denied", "limited", "invalid", "unavailable"]

_DENIALS = {
    *(Reason.POLICY, Reason.RULE_ERROR, Reason.CALLER_UNIDENTIFIED),
    *(Reason.DISABLED, Reason.PERMISSION, Reason.UNKNOWN_TOOL),
}
_LIMITS = {Reason.RATE_LIMIT, Reason.BUDGET}
_encode = msgspec.json.Encoder().encode


class _RecordedCaller(Struct, frozen=True, gc=False):
    """The fields of a Caller that a record keeps, in the Caller's order."""

    user: str | None = None
    tenant: str | None = None
    groups: tuple[str, ...] = ()
    permissions: tuple[str, ...] = ()
    session: str | None = None
    agent: str | None = None


@functools.lru_cache(maxsize=4096)
def _caller(recorded: _RecordedCaller) -> Caller:
    return Caller(*msgspec.structs.astuple(recorded))


class RecordedCall(Struct, rename="camel", gc=False):
    """The fields of a call's record that replay reads."""

    time: Annotated[datetime, Meta(tz=True)]
    tool: str
    status: str
    reason: str
    recorded_caller: _RecordedCaller = msgspec.field(name="caller")
    arguments: Json | str | None = None
    """An object once they have passed the schema. Otherwise, or if they were too long, their text."""
    revision: str | None = None
    rule: str | None = None
    approval: str | None = None
    edited: bool = False
    masked: bool = False
    cut: bool = False
    lookup_for: str | None = None
    namespace: str | None = None
    id: str | None = None

    @property
    def caller(self) -> Caller:
        return _caller(self.recorded_caller)

    @property
    def outcome(self) -> Outcome | None:
        """What the rules made of the call. None if it ended for a reason that hides that."""
        if self.approval:
            return "asked"
        if self.status in ("ok", "error", "timeout"):
            return None if self.reason == Reason.CANCELLED else "allowed"
        if self.status == "invalid":  # With an object, it was the tool that refused the arguments.
            return "allowed" if isinstance(self.arguments, dict) else "invalid"
        if self.reason == Reason.TOOL_REFUSED:
            return "allowed"
        return "denied" if self.reason in _DENIALS else "limited" if self.reason in _LIMITS else None

    @property
    def passed_schema(self) -> bool:
        return isinstance(self.arguments, dict) or self.outcome in ("allowed", "asked", "limited")

    def hidden(self) -> frozenset[str] | None:
        """The arguments whose values the record lacks. None stands for all, and for their names too.

        Earlier releases wrote neither `masked` nor `cut`, so the marks in the text count as well.
        """
        if not isinstance(arguments := self.arguments, dict):
            whole = arguments is not None and MASK not in arguments and not arguments.endswith("…")
            return frozenset() if whole and not (self.masked or self.cut) else None
        if self.edited:  # These are the approver's, and not those that were judged first.
            return None
        if not self.masked and b"***" not in _encode(arguments):
            return frozenset()
        hidden = frozenset(name for name, value in arguments.items() if b"***" in _encode(value))
        return hidden if hidden and not any(MASK in name for name in arguments) else None


def in_file(file: Path) -> Iterator[Json]:
    """The records in a file of JSON Lines. `-` stands for standard input."""
    try:
        with open(sys.stdin.fileno() if str(file) == "-" else file, "rb") as lines:
            for number, line in enumerate(lines, 1):
                if line := line.removeprefix(b"\xef\xbb\xbf").strip():
                    yield _parsed(line, f"{file}:{number}")
    except OSError as error:
        raise ToolcribError(f"cannot read {file}: {error.strerror}") from None


def _parsed(line: bytes, place: str) -> Any:
    try:
        if isinstance(record := msgspec.json.decode(line), dict) and "time" in record:
            return record
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass
    raise ToolcribError(f"{place}: not an audit record. Expected UTF-8 JSON Lines, as from `toolcrib audit -o json`")
