"""What a call gives back."""

from dataclasses import dataclass
from typing import Any, Literal

Status = Literal["ok", "invalid", "denied", "pending", "limited", "unavailable", "timeout", "error"]


@dataclass(slots=True)
class Result:
    """`text` is for the model: what happened, and whether to retry."""

    status: Status
    reason: str
    text: str
    value: Any = None
    approval: str | None = None
    revision: str | None = None
    retry_after: float | None = None
    content: list[dict[str, Any]] | None = None
    """An MCP tool's content blocks, as they came."""


class Halt(Exception):
    """Ends a call with a result other than `ok`. It never leaves the call path."""

    def __init__(self, status: Status, reason: str, text: str, retry_after: float | None = None) -> None:
        super().__init__(text)
        self.result = Result(status, reason, text, retry_after=retry_after)


def denied(reason: str, why: str) -> Halt:
    return Halt("denied", reason, f"{why} Do not retry this call.")


def unavailable(reason: str, why: str) -> Halt:
    return Halt("unavailable", reason, f"{why} The call did not run. It may work later.")


def failed(reason: str, why: str) -> Halt:
    return Halt("error", reason, f"{why}\nThe call may have had an effect; retry only if that is safe.")


def too_large(limit: int) -> Halt:
    return Halt(
        "error",
        "output_too_large",
        f"The tool ran, but its result is over the limit of {limit:,} bytes. If it is safe to run it again, "
        "ask for less.",
    )
