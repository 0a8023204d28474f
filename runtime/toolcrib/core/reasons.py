"""Why a call ended as it did."""

import re
from enum import StrEnum, auto


class Reason(StrEnum):
    """Each member equals its name in lower case. Those strings are in audit records, metrics and users' code."""

    OK = auto()
    ARGUMENTS = auto()
    ARGUMENTS_TOO_LARGE = auto()
    ARGUMENTS_DIFFER = auto()
    NO_ID = auto()
    UNKNOWN_TOOL = auto()
    UNKNOWN_LINK = auto()
    DISABLED = auto()
    PERMISSION = auto()
    POLICY = auto()
    RULE_ERROR = auto()
    CALLER_UNIDENTIFIED = auto()
    NOT_READ_ONLY = auto()
    NOT_OFFERED = auto()
    TOOL_REFUSED = auto()
    APPROVAL_DENIED = auto()
    APPROVAL_EXPIRED = auto()
    APPROVAL_CANCELLED = auto()
    UNKNOWN_APPROVAL = auto()
    REVISION_CHANGED = auto()
    INVALID_EDIT = auto()
    ALREADY_RAN = auto()
    APPROVAL = auto()
    CONFIRMATION = auto()
    RATE_LIMIT = auto()
    BUDGET = auto()
    LIST_FULL = auto()
    LIST_BUSY = auto()
    QUEUE_FULL = auto()
    QUEUE_TIMEOUT = auto()
    MEMORY_LIMIT = auto()
    TOO_MANY_PENDING = auto()
    TOO_MANY_APPROVALS = auto()
    NOT_RUNNABLE = auto()
    UNHEALTHY = auto()
    SECRET = auto()
    TOKEN = auto()
    TOKEN_REFUSED = auto()
    SIGN_IN_NEEDED = auto()
    UPSTREAM = auto()
    SANDBOX = auto()
    POLICIES_NOT_LOADED = auto()
    POLICY_MISSING = auto()
    POLICY_UNREADABLE = auto()
    POLICY_CHANGED = auto()
    STATE_UNREADABLE = auto()
    REDIS = auto()
    REDIS_DATA_LOST = auto()
    CLUSTER = auto()
    ADMISSION_POLICY_MISSING = auto()
    DIGEST_KEY_MISSING = auto()
    CLOSED = auto()
    NOT_STARTED = auto()
    TIMEOUT = auto()
    EXCEPTION = auto()
    TOOL_ERROR = auto()
    REDIRECT = auto()
    LOAD = auto()
    MEMORY = auto()
    CRASHED = auto()
    RESULT = auto()
    OUTPUT_TOO_LARGE = auto()
    NOT_REMEMBERED = auto()
    OUTCOME_UNKNOWN = auto()
    CANCELLED = auto()

    __repr__ = str.__repr__

    @classmethod
    def _missing_(cls, value: object) -> "Reason | None":
        """There is also a reason for each HTTP status, such as `Reason("http_404")`."""
        if not (isinstance(value, str) and re.fullmatch(r"http_\d{3}", value)):
            return None
        member = str.__new__(cls, value)
        member._name_, member._value_ = value.upper(), value
        return member
