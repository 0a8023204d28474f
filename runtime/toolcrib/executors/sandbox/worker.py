"""The agent's end of one worker. Everything that a worker sends is untrusted."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, cast

import psutil
from pydantic_core import to_json

from toolcrib.core import jsontext
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, failed, too_large
from toolcrib.executors.sandbox.spawner import Spawner

_FRAME_SLACK = 256 * 1024
_MAX_FRAMES = 2000
_MAX_THREADS = 64
_BURST_SECONDS = 0.1
Fetch = Callable[[Any], Awaitable[Any]]
Hear = Callable[[Any], None]


class Worker(asyncio.Protocol):
    """One process that holds one source, and runs one call at a time."""

    def __init__(self, spawner: Spawner, pid: int, tool: str, memory: int, cpu: float) -> None:
        self.pid, self.tool, self.memory, self._cpu, self._spawner = pid, tool, memory, cpu, spawner
        self.busy = True
        self.takes_context = False
        self.paused = False
        self.resumed_at = time.monotonic()
        self.held: int | None = None
        """Its measured memory, once it is paused and so cannot grow."""
        self.ended: asyncio.Future[int] | None = None
        self._why: Halt | None = None
        self._partial = bytearray()
        self._frames: deque[bytes] = deque()
        self._arrival = asyncio.Event()
        """Set when a frame comes, or the worker ends."""
        self._limit = self._allowance = self._unread = 0
        self._stopped = False
        self._credit, self._used, self._metered_at = cpu * _BURST_SECONDS, 0.0, time.monotonic()

    async def connect(self, connection: socket.socket) -> None:
        await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=connection)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not self.busy:  # Between calls it has nothing to say, and what it sent would pass for the next answer.
            return self.kill()
        self._partial += data
        self._unread += len(data)
        if b"\n" in data:
            *frames, rest = bytes(self._partial).split(b"\n", _MAX_FRAMES + 1)
            self._partial = bytearray(rest)
            self._frames += frames
            self._allowance -= len(frames)
            self._arrival.set()
        if self._allowance < 0:
            self.kill(failed(Reason.SANDBOX, f"The tool made more than {_MAX_FRAMES:,} requests in one call."))
        elif self._unread > 2 * self._limit + _FRAME_SLACK:
            self.kill(too_large(self._limit))
        return None

    def connection_lost(self, exc: Exception | None) -> None:
        self.kill()

    async def exchange(
        self, message: Any, limit: int, log: Hear, fetch: Fetch, progress: Hear = lambda _: None
    ) -> tuple[bytes, Any]:
        """Sends a source or a call, and gives the kind and content of the answer. Any failure ends the worker.

        Each line from the worker starts with its kind. Before the answer, `L` is a line for `log`, `P` a report for
        `progress` and `F` a request for `fetch`. The answer is `R` for a result, `E` for an exception, or `I` for
        arguments that the tool does not take.
        """
        self._limit, self._allowance = limit, _MAX_FRAMES
        try:
            self._send(message)
            while True:
                while not self._frames:
                    if self.ended:
                        raise self._why or _crashed(await asyncio.shield(self.ended))
                    self._arrival.clear()
                    await self._arrival.wait()
                frame = self._frames.popleft()
                self._unread -= len(frame) + 1
                kind, content = frame[:1], jsontext.parse(frame[1:])
                if kind == b"L":
                    log(content)
                elif kind == b"P":
                    progress(content)
                elif kind == b"F":
                    self._send(await fetch(content))
                else:
                    if kind.islower() or self._frames or self._partial:  # A small letter marks its last answer.
                        self.kill()
                    return kind.upper(), content
        except BaseException as error:
            self.kill()
            if isinstance(error, ValueError | TypeError):
                raise failed(Reason.RESULT, f"The tool's answer is not usable JSON: {error}") from None
            raise

    def _send(self, message: Any) -> None:
        if self._transport.get_write_buffer_size():  # It asks and does not read, which would fill our memory.
            self.kill()
        if not self.ended:
            self._transport.write(to_json(message) + b"\n")

    def kill(self, why: Halt | None = None) -> None:
        if not self.ended:
            self._signal(signal.SIGKILL)
            self.ended, self._why = self._spawner.reap(self.pid), why
            self._transport.abort()
            self._arrival.set()

    def _signal(self, number: int) -> None:
        if self._spawner.alive and not self.ended:  # Only then is the id sure to be this worker's.
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def _set_stopped(self, stopped: bool) -> None:
        if stopped != self._stopped:
            self._stopped = stopped
            self._signal(signal.SIGSTOP if stopped else signal.SIGCONT)

    def resume(self) -> None:
        self.paused, self.held, self.resumed_at = False, None, time.monotonic()
        self.meter()

    def pause(self) -> None:
        self.paused = True
        self._set_stopped(True)

    def measure(self) -> None:
        """Sets `held`, unless the signal to stop has yet to take effect: until then the worker may still grow."""
        try:
            process = psutil.Process(self.pid)
            if process.status() == psutil.STATUS_STOPPED:
                # The status is only the first thread's. Another may still be filling memory that it has mapped.
                usage = process.memory_info()
                self.held = min(self.memory, usage.rss if process.num_threads() == 1 else usage.vms)
        except psutil.Error:
            self.held = self.memory

    def meter(self) -> None:
        """Holds the worker to its share of a CPU, by stopping it while it is in debt."""
        now, used = time.monotonic(), self._used
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                used = time.clock_gettime(~self.pid << 3 | 2)  # The id of its CPU clock, as clock_getcpuclockid gives.
                if used - self._used > 0.001 and os.stat(f"/proc/{self.pid}/task").st_nlink - 2 > _MAX_THREADS:
                    self.kill(failed(Reason.SANDBOX, f"The tool started more than {_MAX_THREADS} threads."))
        earned = self._cpu * (now - self._metered_at)
        self._credit = min(self._credit + earned - (used - self._used), self._cpu * _BURST_SECONDS)
        self._used, self._metered_at = used, now
        self._set_stopped(self._credit < 0)


def _crashed(status: int) -> Halt:
    how = signal.strsignal(-status) if status < -1 else f"status {status}"
    return failed(Reason.CRASHED, f"The tool's process ended without a result ({how}).")
