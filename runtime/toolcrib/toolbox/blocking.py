"""The Toolbox for code with no event loop."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from toolcrib.core.errors import ToolcribError
from toolcrib.toolbox.toolbox import Toolbox

P = ParamSpec("P")
T = TypeVar("T")
Opening = contextlib.AbstractAsyncContextManager[Toolbox]


def _opener(open_: Callable[P, Opening]) -> Callable[P, "BlockingToolbox"]:
    @functools.wraps(open_)
    def opener(*args: P.args, **kwargs: P.kwargs) -> "BlockingToolbox":
        return BlockingToolbox(open_(*args, **kwargs))

    return opener


def _on_loop(method: Callable[Concatenate[Toolbox, P], T]) -> Callable[Concatenate["BlockingToolbox", P], T]:
    @functools.wraps(method)
    def blocking(self: "BlockingToolbox", /, *args: Any, **kwargs: Any) -> Any:
        return self._wait(method, args, kwargs)

    return blocking


def _awaited(
    method: Callable[Concatenate[Toolbox, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["BlockingToolbox", P], T]:
    return _on_loop(method)  # type: ignore[arg-type]


class BlockingToolbox:
    """A Toolbox on a thread of its own. Open one in a `with`, and share it across threads."""

    connect = staticmethod(_opener(Toolbox.connect))
    from_files = staticmethod(_opener(Toolbox.from_files))
    register = _on_loop(Toolbox.register)
    identify = _on_loop(Toolbox.identify)
    tools = _on_loop(Toolbox.tools)
    check = _awaited(Toolbox.check)
    call = _awaited(Toolbox.call)
    call_batch = _awaited(Toolbox.call_batch)
    read_resource = _awaited(Toolbox.read_resource)
    refuse = _awaited(Toolbox.refuse)
    resume = _awaited(Toolbox.resume)
    confirm = _awaited(Toolbox.confirm)
    decided = _awaited(Toolbox.decided)
    cancel_pending = _awaited(Toolbox.cancel_pending)

    def __init__(self, opening: Opening) -> None:
        self._opening, self._pid = opening, os.getpid()
        self._thread = threading.Thread(target=self._serve, name="toolcrib", daemon=True)
        self._settled = threading.Event()
        self._calls: set[asyncio.Task[Any] | None] = set()
        self._lock = threading.Lock()
        self._refusal: str | None = "is not open: use it in a `with` statement"

    def __enter__(self) -> Self:
        if self._thread.ident:
            raise ToolcribError("a BlockingToolbox opens only once: make another")
        self._pid, self._loop = os.getpid(), asyncio.new_event_loop()
        self._keeper = self._loop.create_task(self._keep_open(), context=contextvars.Context())
        self._keeper.add_done_callback(lambda _: self._settled.set())
        self._thread.start()
        try:
            self._settled.wait()
        except BaseException:
            self.__exit__()
            raise
        if self._refusal:
            self.__exit__()  # Raises what kept it from opening.
        return self

    def __exit__(self, *_: object) -> None:
        if os.getpid() != self._pid:
            return  # The thread and the connections are the parent's.
        with contextlib.suppress(RuntimeError):  # The loop has already ended.
            self._loop.call_soon_threadsafe(self._keeper.cancel)
        self._thread.join()
        if not self._keeper.cancelled():
            self._keeper.result()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(asyncio.wait([self._keeper]))

    async def _keep_open(self) -> None:
        async with self._opening as self._box:
            try:
                self._refusal = None
                self._settled.set()
                await asyncio.Event().wait()
            finally:
                with self._lock:
                    self._refusal = "is closed"
                for _ in range(2):  # A call that got in before that takes two turns of the loop to begin.
                    await asyncio.sleep(0)
                calls = list(filter(None, self._calls))
                for call in calls:
                    if not call.cancelling():  # A second cancellation would keep it from recording the first.
                        call.cancel()
                await asyncio.gather(*calls, return_exceptions=True)

    def _wait(self, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if os.getpid() != self._pid:  # Before the lock, which a thread of the parent may have held.
            raise ToolcribError("this BlockingToolbox does not survive a fork: open one in each process")
        if threading.current_thread() is self._thread:
            raise ToolcribError(
                "an async function cannot wait for the BlockingToolbox whose event loop runs it: "
                "make it a plain function, or use asyncio.to_thread"
            )
        with self._lock:
            if self._refusal:
                raise ToolcribError(f"this BlockingToolbox {self._refusal}")
            # The task gets a copy of this thread's context variables, and so the trace.
            outcome = asyncio.run_coroutine_threadsafe(self._run(method, args, kwargs), self._loop)
        try:
            return outcome.result()
        except concurrent.futures.CancelledError:
            raise ToolcribError(
                "this BlockingToolbox was closed during the call, which may have had an effect"
            ) from None
        finally:
            outcome.cancel()  # After Ctrl-C. A call that has ended is not touched.

    async def _run(self, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._calls.add(task := asyncio.current_task())
        try:
            value = method(self._box, *args, **kwargs)
            return await value if inspect.iscoroutine(value) else value
        finally:
            self._calls.discard(task)
