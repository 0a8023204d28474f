"""Functions that the agent registered."""

import asyncio
import contextvars
import inspect
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from toolcrib.core.jsontext import Json
from toolcrib.core.messages import Progress
from toolcrib.core.result import invalid
from toolcrib.executors.base import Executor, Job, Probe, not_taken
from toolcrib.schemas.functions import Parameters
from toolcrib.state.format import Revision

log = logging.getLogger("toolcrib")
_reporting: contextvars.ContextVar[tuple[Job, asyncio.AbstractEventLoop] | None]
_reporting = contextvars.ContextVar("toolcrib.reporting", default=None)


def report_progress(done: float, total: float | None = None, message: str = "") -> None:
    """Tells the caller of the built-in tool that is running how far it has got. Anywhere else it does nothing."""
    if not (current := _reporting.get()):
        return
    (job, loop), progress = current, Progress(done, total, message)
    try:
        on_loop = asyncio.get_running_loop() is loop
    except RuntimeError:
        on_loop = False
    if on_loop:
        job.report(progress)
    elif job.relay:
        loop.call_soon_threadsafe(job.report, progress)


class _Function:
    """A registered function, its health check, and what its signature says of its arguments."""

    checking: Future[Any] | None = None

    def __init__(self, function: Callable[..., Any], health: Callable[[], Any] | None) -> None:
        self.call, self.health = function, health
        self.is_async = inspect.iscoroutinefunction(function)
        parameters = Parameters(function)
        self.accepted = None if parameters.rest else set(parameters.named)
        self.required = parameters.required
        self.convert = parameters.converter()
        for name, cause in parameters.untyped.items():
            log.warning('%r will get "%s" as plain JSON: %s', function, name, cause)

    def check(self, arguments: Json) -> None:
        names = arguments.keys()
        if self.accepted is not None and not names <= self.accepted:
            raise not_taken(names - self.accepted)
        if not names >= self.required:
            missing = ", ".join(sorted(self.required - names))
            raise invalid(f"This tool also needs: {missing}.", " Add that and retry.")


class Builtins(Executor):
    """The executor of `builtin` Tools. An async function runs on the event loop, and any other in a thread."""

    def __init__(self) -> None:
        self._functions: dict[str, _Function] = {}
        # Threads start on demand. Each tool's own concurrency is the real bound, so none starves another.
        self._threads = ThreadPoolExecutor(10_000, "toolcrib-builtin")

    def register(self, name: str, function: Callable[..., Any], health: Callable[[], Any] | None) -> None:
        self._functions[name] = _Function(function, health)

    def probe(self, revision: Revision) -> Probe | None:
        function = self._functions[revision.function]

        async def check() -> Any:
            assert function.health
            if not function.checking or function.checking.done():  # One that hangs gets no second thread.
                function.checking = self._threads.submit(function.health)
            answer = await asyncio.wrap_future(function.checking)
            return await answer if inspect.isawaitable(answer) else answer

        return Probe(function, check) if function.health else None

    def obstacle(self, revision: Revision) -> str | None:
        name = revision.function
        return None if name in self._functions else f'needs the function "{name}", which is not registered here.'

    async def run(self, job: Job) -> Any:
        function = self._functions[job.revision.function]
        if job.arguments.keys() != function.accepted:
            function.check(job.arguments)
        arguments = function.convert(job.arguments) if function.convert else job.arguments
        job.proceed()
        if job.relay or _reporting.get():  # A tool that another tool calls must not report as that one.
            token = _reporting.set((job, asyncio.get_running_loop()))
            try:
                return await (function.call(**arguments) if function.is_async else self._off(job, function, arguments))
            finally:
                _reporting.reset(token)
        return await (function.call(**arguments) if function.is_async else self._off(job, function, arguments))

    async def _off(self, job: Job, function: _Function, arguments: Json) -> Any:
        """Runs the function off the event loop."""

        def in_thread() -> Any:
            try:
                return function.call(**arguments)
            except StopIteration as error:  # A Future cannot carry this one.
                raise RuntimeError("the function raised StopIteration") from error

        job.straggler = self._threads.submit(contextvars.copy_context().run, in_thread)
        value = await asyncio.wrap_future(job.straggler)
        return await value if inspect.isawaitable(value) else value

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
