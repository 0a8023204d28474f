"""Finds the inline tools whose source cannot be loaded here, before a call has to."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from toolcrib.core.masking import printable
from toolcrib.executors.inline import InlineTools
from toolcrib.state.format import Revision

log = logging.getLogger("toolcrib")
_SHARE_OF_TIME = 0.1
_BURST_SECONDS = 2.0
_GIVE_UP_SECONDS = 60
_LONGEST_WAIT_SECONDS = 30
Key = tuple[str, str]
"""A tool's name and revision."""


def log_health(tool: str, cause: str | None) -> None:
    log.warning("%s is %s", tool, f"unhealthy: {printable(cause)}" if cause else "healthy again")


class _Failure(NamedTuple):
    """Why a source did not load, and when it is tried again."""

    cause: str
    wait: float
    due: float


class LoadChecks:
    """Loads each revision once, and again while it fails or after it has failed a call.

    A namespace may have thousands of tools, so after a short burst the checks take only a share of the time. The latest
    change goes first, since that is the one that someone is watching.
    """

    def __init__(self, inline: InlineTools, on_change: Callable[[], None]) -> None:
        self._inline, self._on_change = inline, on_change
        self._revisions: dict[Key, Revision] = {}
        self._unchecked: dict[Key, None] = {}
        self._failures: dict[Key, _Failure] = {}
        self._queued, self._failed = asyncio.Event(), asyncio.Event()
        self._rested_at = 0.0
        inline.on_load_failure = lambda revision: self._queue((revision.restrictions.name, revision.hash))

    @property
    def causes(self) -> dict[Key, str]:
        return {key: failure.cause for key, failure in self._failures.items()}

    def track(self, revisions: dict[Key, Revision]) -> None:
        known, self._revisions = self._revisions, revisions
        for key in known.keys() - revisions.keys():
            self._unchecked.pop(key, None)
            self._failures.pop(key, None)
        for key in revisions:
            if key not in known:
                self._queue(key)

    def _queue(self, key: Key) -> None:
        if key in self._revisions and key not in self._failures:
            self._unchecked.pop(key, None)
            self._unchecked[key] = None
            self._queued.set()

    async def check_new(self) -> None:
        while await self._queued.wait():
            self._queued.clear()
            while self._unchecked:
                key, _ = self._unchecked.popitem()
                if self._inline.is_loaded(self._revisions[key]):  # If a call's load fails, the key is queued again.
                    await asyncio.sleep(0)
                else:
                    await self._check(key)

    async def retry_failed(self) -> None:
        while await self._failed.wait():
            self._failed.clear()
            while self._failures:
                key = min(self._failures, key=lambda key: self._failures[key].due)
                if (early := self._failures[key].due - time.monotonic()) > 0:
                    await asyncio.sleep(min(early, 1))
                else:
                    await self._check(key)

    async def _check(self, key: Key) -> None:
        started, cause = time.monotonic(), None
        with contextlib.suppress(TimeoutError):  # A load that is allowed longer than this is left for calls to judge.
            async with asyncio.timeout(_GIVE_UP_SECONDS):
                cause = await self._inline.load_failure(self._revisions[key])
        if key in self._revisions:
            self._record(key, cause)
        now = time.monotonic()
        self._rested_at = max(self._rested_at, started) + min(now - started, _BURST_SECONDS) / _SHARE_OF_TIME
        await asyncio.sleep(self._rested_at - now - _BURST_SECONDS / _SHARE_OF_TIME)

    def _record(self, key: Key, cause: str | None) -> None:
        before = self._failures.pop(key, None)
        if cause:
            wait = min(2 * before.wait, _LONGEST_WAIT_SECONDS) if before else 1
            self._failures[key] = _Failure(cause, wait, time.monotonic() + wait)
            self._failed.set()
        if cause != (before.cause if before else None):
            log_health(key[0], cause)
            self._on_change()
