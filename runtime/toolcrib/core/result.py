"""What a call gives back."""

from dataclasses import dataclass
from typing import Any, Literal

from toolcrib.core.reasons import Reason

Status = Literal["ok", "invalid", "denied", "pending", "limited", "unavailable", "timeout", "error"]
DID_NOT_RUN = " The call did not run. It may work later."


@dataclass(slots=True)
class Result:
    """The outcome of one call. `text` is for the model: what happened, and whether to retry."""

    status: Status
    reason: Reason
    text: str
    value: Any = None
    approval: str | None = None
    revision: str | None = None
    retry_after: float | None = None
    content: list[dict[str, Any]] | None = None
    """MCP content blocks: an MCP tool's, as they came, or one that holds an http Tool's binary response."""
    cut: bool = False
    """Whether `text` is only the start of a result that was over `limits.output`. If so, there is no `value`."""


class Halt(Exception):
    """Ends a call with a result other than `ok`. It never leaves the call path.

    `cause` says what happened, and suits a log or a resource's status. `advice` tells the model what to do next, and
    begins with the space or line break that parts it from the cause. `rule` is the rule that ended the call, if any.
    """

    def __init__(
        self,
        status: Status,
        reason: Reason,
        cause: str,
        retry_after: float | None = None,
        *,
        advice: str = "",
        rule: str | None = None,
    ) -> None:
        super().__init__(cause + advice)
        self.status, self.reason, self.cause, self.advice, self.rule = status, reason, cause, advice, rule
        self.result = Result(status, reason, cause + advice, retry_after=retry_after)

    def copy(self) -> "Halt":
        """A Halt that is kept, or raised for several calls, must share neither its result nor its traceback."""
        return Halt(self.status, self.reason, self.cause, self.result.retry_after, advice=self.advice, rule=self.rule)


def invalid(cause: str, advice: str = " Fix that and retry.") -> Halt:
    """The arguments are wrong, which the model can put right."""
    return Halt("invalid", Reason.ARGUMENTS, cause, advice=advice)


def denied(reason: Reason, cause: str) -> Halt:
    return Halt("denied", reason, cause, advice=" Do not retry this call.")


def unavailable(reason: Reason, cause: str) -> Halt:
    return Halt("unavailable", reason, cause, advice=DID_NOT_RUN)


def failed(reason: Reason, cause: str) -> Halt:
    return Halt("error", reason, cause, advice="\nThe call may have had an effect; retry only if that is safe.")


def outcome_unknown(cause: str) -> Halt:
    """The call was sent and could have changed something, but no answer says whether it did."""
    advice = "\nIt is unknown whether the call took effect. Check that before you send it again."
    return Halt("error", Reason.OUTCOME_UNKNOWN, cause, advice=advice)


def too_large(limit: int) -> Halt:
    cause = f"The tool ran, but its result is over the limit of {limit:,} bytes."
    return Halt("error", Reason.OUTPUT_TOO_LARGE, cause, advice=" If it is safe to run it again, ask for less.")
