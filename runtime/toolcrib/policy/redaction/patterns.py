"""Regular expressions that run in linear time, and the limits on one search."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from toolcrib.core.errors import SpecError
from toolcrib.core.escapes import Span
from toolcrib.resources.redact import Redact

Finder = Callable[[str], Iterable[Span]]
"""Gives the parts of a text to mask, in any order. They may overlap, and none is empty."""
MAX_MATCHES = 100_000
_SECONDS, _SECONDS_PER_CHARACTER = 0.25, 2e-6


class Unsearchable(Exception):
    """Something cannot be searched within the limits, so none of it may be shown. The message says why."""


class Regex:
    """An RE2 expression, in which `^` and `$` also match at each line. Raises ValueError if it cannot be compiled."""

    def __init__(self, source: str) -> None:
        import re2  # Only a process that meets a Redact rule pays for this.

        options = re2.Options()
        options.log_errors, options.never_capture = False, True
        try:
            self._compiled: Any = re2.compile(f"(?m){source}", options)
        except re2.error as error:
            raise ValueError(error.args[0].decode(errors="replace").replace("(?m)", "", 1)) from None

    def matches(self, text: str) -> bool:
        return self._compiled.search(text) is not None

    def spans(self, text: str) -> Iterator[Span]:
        # Offsets in ASCII need no converting from bytes to characters, which is most of what a match costs.
        matches = self._compiled.finditer(text.encode() if text.isascii() else text)
        deadline = None
        for count, match in enumerate(matches, 1):
            # RE2 finds one match in linear time. But `a.*b|a` reads to the end of the line for every match, so finding
            # them all can still be quadratic. The clock is this thread's CPU time, so load does not count.
            if not count % 16:
                deadline = deadline or time.thread_time() + _SECONDS + len(text) * _SECONDS_PER_CHARACTER
                if count > MAX_MATCHES:
                    raise Unsearchable(f"it has over {MAX_MATCHES:,} matches")
                if time.thread_time() > deadline:
                    raise Unsearchable("a pattern takes too long to find all its matches")
            start, end = match.span()
            if start < end:
                yield start, end


regex = functools.lru_cache(maxsize=1024)(Regex)


def pattern_problem(redact: Redact, *at: str | int) -> SpecError | None:
    """What is wrong with the first pattern that cannot be used. `at` is the path of `redact` in its resource."""
    for index, source in enumerate(redact.patterns or ()):
        try:
            if regex(source).matches(""):
                raise ValueError("it matches where there is no text, so write + in place of *")
        except ValueError as error:
            return SpecError((*at, "patterns", index), f"not a usable RE2 pattern: {error}")
    return None
