"""Finds what a call has left behind that could run by itself later, inside the next caller's call.

A task, a callback, a piece of work in a thread pool and a finaliser are each an object that the call made and that is
still alive. The garbage collector can list those, whichever event loop or pool holds them. What was alive before the
call is frozen, which keeps it off that list, so the search costs in proportion to what this one call has kept.
"""

import _thread
import asyncio
import gc
import signal
import threading
import time
import types
import weakref
from concurrent.futures import thread as pools
from typing import Any

SOURCE_FILE = "<source>"
_GRACE_SECONDS = 0.05
_THAW_AFTER_OBJECTS = 50_000
_ALARMS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
_INERT = frozenset({dict, list, tuple, set, types.FunctionType, types.CellType})
_WORK = frozenset({pools._WorkItem, vars(weakref.finalize)["_Info"]})


class Leftovers:
    """One worker's search. It guards against a tool's mistakes: code that sets out to hide from it can."""

    def __init__(self, *, confined: bool) -> None:
        self._alarms = () if confined else _ALARMS  # The sandbox lets none be set.
        self._unlisted_thread = False
        self._frozen = 0
        start = _thread.start_new_thread

        def start_unlisted(*arguments: Any) -> int:
            """`threading` does not know of a thread that is started this way, so its end cannot be seen."""
            self._unlisted_thread = True
            return start(*arguments)

        vars(_thread).update(start_new_thread=start_unlisted, start_new=start_unlisted)

    def loaded(self) -> None:
        """What the module's top level made belongs to no call."""
        gc.freeze()

    def found(self) -> bool:
        """Call this before the result is sent: it runs the finalisers of the call's garbage."""
        # A pool's thread hands over its result a moment before it lets go of the work, and a cancelled timer's thread
        # takes a moment to end. Neither should cost the worker.
        give_up = time.monotonic() + _GRACE_SECONDS
        while self._search():
            if threading.active_count() == 1 or time.monotonic() > give_up:
                return True
            time.sleep(0.0001)
        if self._frozen > _THAW_AFTER_OBJECTS:  # A frozen cycle is never collected, even once it is garbage.
            self._frozen = 0
            gc.unfreeze()
            gc.collect()
        gc.freeze()
        return False

    def _search(self) -> bool:
        # The order matters. A finaliser may start a thread, and a thread may hand work to a pool just before it ends.
        # Once no thread is left but the pools', and they have no work, nothing can add to what has been seen.
        if gc.get_objects():
            gc.collect()
        if self._unlisted_thread or _threads():
            return True
        kept = gc.get_objects()
        if any(map(_pending, kept)) or _threads():
            return True
        self._frozen += len(kept)
        return bool(self._alarms) and any(signal.getitimer(alarm)[0] for alarm in self._alarms)


def _threads() -> bool:
    """Whether any thread is alive besides this one and the pools', which run only work that `_pending` finds."""
    if threading.active_count() == 1:
        return False
    return sum(thread not in pools._threads_queues for thread in threading.enumerate()) > 1


def _pending(thing: Any) -> bool:
    """Goes by `type`, since `isinstance` would run the code of a lazy proxy."""
    kind = type(thing)
    if kind in _INERT:
        return False
    if kind is types.GeneratorType:
        return bool(thing.gi_suspended)
    if kind is types.CoroutineType:
        return thing.cr_frame is not None
    if kind is types.AsyncGeneratorType:
        return thing.ag_frame is not None
    if issubclass(kind, asyncio.Handle):  # Every loop keeps one reader of its own, by which it is woken.
        return not thing.cancelled() and getattr(thing._callback, "__name__", "") != "_read_from_self"
    if issubclass(kind, asyncio.Future):  # An exception that nobody has read is logged when its future is dropped.
        return bool(thing._log_traceback)
    if kind is weakref.ref:
        return _is_the_tools(thing.__callback__)
    return kind in _WORK or _is_the_tools(getattr(kind, "__del__", None))


def _is_the_tools(function: Any) -> bool:
    """Libraries have finalisers too, for the likes of closing a file, and those do nothing on a call's behalf."""
    return getattr(getattr(function, "__code__", None), "co_filename", None) == SOURCE_FILE
