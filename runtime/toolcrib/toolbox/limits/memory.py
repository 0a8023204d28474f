"""Bounds the memory that waiting and running calls hold, for each caller and in all."""

import os
from collections.abc import Hashable

from toolcrib.core.caller import Caller, VouchedCaller
from toolcrib.core.errors import ToolcribError
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt
from toolcrib.resources.base import amount

CALL_MEMORY = "TOOLCRIB_CALL_MEMORY"
_DEFAULT = "384Mi"
_PER_CALL = 8192
"""A call's task, frames and timers, whatever its arguments."""
_NOT_MARKS = bytes(set(range(256)) - set(b",{[:\\"))


def owner(caller: Caller) -> Hashable:
    """Whose share a call comes out of. A user has one share, however many sessions and clients they open."""
    if type(caller) is VouchedCaller:
        return caller.agent
    return (caller.tenant, caller.user) if caller.user else (caller.tenant, caller.agent, caller.session)


def footprint(text: bytes, copies: int) -> int:
    """A generous estimate of the bytes held by a call that keeps this JSON text, and `copies` of it parsed.

    Parsed JSON can take 40 times its text, since each value is an object. Punctuation tells how many values there are
    without parsing anything. It counts inside strings too, since arguments may be JSON text within a string.
    """
    marks = text.translate(None, _NOT_MARKS)  # One pass over a long text, in place of one for each mark.
    # One wide character makes Python store its whole string at four bytes a character.
    characters = len(text) * (1 if text.isascii() and not (b"\\" in marks and b"\\u" in text) else 4)
    values = 64 * (marks.count(b",") + marks.count(b"{")) + 96 * marks.count(b"[") + 184 * marks.count(b":")
    return _PER_CALL + 2 * len(text) + copies * (characters + values)


class MemoryBudget:
    """One process's budget for its calls. A caller may hold as much of it as is left free.

    So one caller gets half of it at most, two get a third each, and however many send too much, there is room for a
    caller who holds little. Network switches share their buffers this way, and call it a dynamic threshold.
    """

    def __init__(self) -> None:
        self._limit = int(amount(os.environ.get(CALL_MEMORY) or _DEFAULT))
        if self._limit < 2**20:
            raise ToolcribError(f"{CALL_MEMORY} must be a quantity of at least 1Mi, such as {_DEFAULT}")
        self.used = 0
        self._by_owner: dict[Hashable, int] = {}
        self._holders: dict[object, tuple[Hashable, int]] = {}

    def hold(self, holder: object, caller: Caller, size: int) -> None:
        """Counts `holder` as `size` bytes from now on. Raises Halt, and changes nothing, if there is no room."""
        whose, before = self._holders.get(holder) or (owner(caller), 0)
        own, used = self._by_owner.get(whose, 0) + size - before, self.used + size - before
        if size > before and own > self._limit - used:
            cause = (
                f"Your calls would hold {own / 2**20:.1f} MiB of memory, which is over your share of the limit of "
                f"{self._limit // 2**20} MiB for all calls in progress ({CALL_MEMORY})."
            )
            advice = " The call did not run. Retry when others have ended, or send less."
            raise Halt("limited", Reason.MEMORY_LIMIT, cause, 1.0, advice=advice)
        self._holders[holder], self._by_owner[whose], self.used = (whose, size), own, used

    def release(self, holder: object) -> None:
        if held := self._holders.pop(holder, None):
            whose, size = held
            self.used -= size
            if left := self._by_owner.pop(whose) - size:
                self._by_owner[whose] = left
