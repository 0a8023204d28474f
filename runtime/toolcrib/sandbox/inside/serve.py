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

from .context import Channel, Context, LogHandler, Printed

_FILE = "<source>"


def serve(connection: socket.socket) -> None:
    channel = Channel(connection)
    sys.stdout = sys.stderr = Printed(channel)
    logging.root.addHandler(LogHandler(channel))
    logging.root.setLevel(logging.INFO)
    source = channel.receive().removeprefix("\ufeff")
    try:
        module = _load(source)
        execute, health = module.execute, getattr(module, "health", None)
        parameters = inspect.signature(execute).parameters
    except BaseException as error:
        return channel.send(b"E", _report(error))
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    accepted, loop = parameters.keys() - {"ctx"}, None
    channel.send(b"R", "ctx" in parameters)
    while True:
        arguments, *context = channel.receive()
        channel.logged = 0
        function: Any = execute
        if arguments is None:
            function, arguments = health, {}
            context = context if "ctx" in inspect.signature(function).parameters else []
        elif "ctx" in arguments or not (takes_any or arguments.keys() <= accepted):
            channel.send(b"I", sorted(arguments.keys() - accepted))
            continue
        try:
            if context:
                arguments["ctx"] = Context(channel, *context)
            value = function(**arguments)
            if isinstance(value, types.CoroutineType):
                loop = loop or asyncio.new_event_loop()
                value = loop.run_until_complete(value)
            channel.send(b"R", value)
        except BaseException as error:
            channel.send(b"E", _report(error))


def _load(source: str) -> Any:
    linecache.cache[_FILE] = len(source), None, source.split("\n"), _FILE
    module = sys.modules["tool"] = types.ModuleType("tool")
    exec(compile(source, _FILE, "exec", dont_inherit=True), module.__dict__)
    return module


def _report(error: BaseException) -> dict[str, Any]:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == _FILE]
    cause = "".join(traceback.format_exception_only(error)).strip().removeprefix(f"{__package__}.context.")
    if isinstance(error, ModuleNotFoundError):
        cause += ". An inline tool can import only what is installed in the agent's image"
    return {
        "cause": cause[:20_000].encode(errors="replace").decode(),
        "line": frames[-1].lineno if frames else None,
        "trace": "".join(traceback.format_list(frames[-20:]))[:20_000],
        "memory": isinstance(error, MemoryError),
    }
