"""What a tool may say to its caller while it runs."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from msgspec import Struct

from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
"""MCP's, from the least severe."""


class Progress(NamedTuple):
    """How far a running tool has got, as MCP reports it."""

    done: float
    total: float | None = None
    message: str = ""


class Log(NamedTuple):
    """A log message from an MCP server. `data` is text, or any other JSON value."""

    level: str
    data: Any
    logger: str | None = None


class Elicitation(NamedTuple):
    """A question that an MCP server has for the user. `schema` describes the form to fill in."""

    message: str
    schema: Json
    key: str = "question"
    """The server's name for the question, if it gave one."""


OnProgress = Callable[[Progress], None] | None
OnLog = Callable[[Log], None] | None
OnElicit = Callable[[Elicitation], Awaitable[Json] | Json] | None
"""Gives MCP's ElicitResult: an `action` of accept, decline or cancel, and with accept, the form's `content`."""


class Abandoned(Halt):
    """Ends a call that was waiting for the user's answer. The server is told that the call is cancelled."""


class Listener(Struct, frozen=True):
    """The functions that a caller gave, to hear from one call."""

    on_progress: OnProgress = None
    on_log: OnLog = None
    on_elicit: OnElicit = None
