"""A worker's life: load one source, then run one call at a time."""

import asyncio
import inspect
import linecache
import logging
import socket
import sys
import traceback
import types
from typing import Any

from .context import Channel, Context, LogHandler, Printed, frame
from .leftovers import SOURCE_FILE, Leftovers


def serve(connection: socket.socket, *, confined: bool) -> None:
    channel, leftovers = Channel(connection), Leftovers(confined=confined)
    sys.stdout = sys.stderr = Printed(channel)
    logging.root.addHandler(LogHandler(channel))
    logging.root.setLevel(logging.INFO)
    source = channel.receive().removeprefix("\ufeff")
    try:
        tool = _Tool(_load(source), channel)
    except BaseException as error:
        channel.send_last(frame(b"E", _report(error)))
    leftovers.loaded()
    channel.send(frame(b"R", tool.takes_context))
    while True:
        answer = tool.answer(*channel.receive())
        channel.end_call()
        # A thread cannot be stopped, and a task can ignore being cancelled. Ending the process is sure to end both.
        if leftovers.found():
            channel.send_last(answer)
        channel.send(answer)


class _Tool:
    """A loaded source, and the event loop that its calls share."""

    def __init__(self, module: Any, channel: Channel) -> None:
        self._execute, self._health, self._channel = module.execute, getattr(module, "health", None), channel
        parameters = inspect.signature(self._execute).parameters
        self.takes_context = "ctx" in parameters
        self._takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        self._accepted = parameters.keys() - {"ctx"}
        self._loop: asyncio.AbstractEventLoop | None = None

    def answer(self, arguments: dict[str, Any] | None, *context: Any) -> bytes:
        """Runs `execute`, or `health` if there are no arguments, and gives the line to send."""
        self._channel.logged = 0
        function: Any = self._execute
        if arguments is None:
            function, arguments = self._health, {}
            context = context if "ctx" in inspect.signature(function).parameters else ()
        elif "ctx" in arguments or not (self._takes_any or arguments.keys() <= self._accepted):
            return frame(b"I", sorted(arguments.keys() - self._accepted))
        try:
            if context:
                arguments["ctx"] = Context(self._channel, *context)
            value = function(**arguments)
            if isinstance(value, types.CoroutineType):
                self._loop = self._loop or asyncio.new_event_loop()
                value = self._loop.run_until_complete(value)
            return frame(b"R", value)
        except BaseException as error:
            return frame(b"E", _report(error))


def _load(source: str) -> Any:
    linecache.cache[SOURCE_FILE] = len(source), None, source.split("\n"), SOURCE_FILE
    module = sys.modules["tool"] = types.ModuleType("tool")
    exec(compile(source, SOURCE_FILE, "exec", dont_inherit=True), module.__dict__)
    return module


def _report(error: BaseException) -> dict[str, Any]:
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename == SOURCE_FILE]
    cause = "".join(traceback.format_exception_only(error)).strip().removeprefix(f"{__package__}.context.")
    if isinstance(error, ModuleNotFoundError):
        cause += ". An inline tool can import only what is installed in the agent's image"
    return {
        "cause": cause[:20_000].encode(errors="replace").decode(),
        "line": frames[-1].lineno if frames else None,
        "trace": "".join(traceback.format_list(frames[-20:]))[:20_000],
        "memory": isinstance(error, MemoryError),
    }
