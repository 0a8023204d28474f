"""The child processes of a local system. None outlives it."""

import asyncio
import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

import psutil

from toolcrib.admin.local.home import Home
from toolcrib.core.errors import ToolcribError

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def _die_with_parent() -> None:
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Processes:
    """Starts, watches and stops child processes by name. Each writes to its own log file."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._commands: dict[str, tuple[list[str], dict[str, str]]] = {}
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, *command: str | Path, **environment: str) -> None:
        """With no command, starts `name` again as before."""
        if command:
            self._commands[name] = [str(part) for part in command], dict(os.environ) | environment
        arguments, variables = self._commands[name]
        with open(self._log(name), "ab") as log:
            self.running[name] = subprocess.Popen(
                arguments,
                env=variables,
                cwd=self._home.path / "data",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C reaches the supervisor alone, which stops these in order.
                preexec_fn=_die_with_parent,
            )
        children = {child.pid: psutil.Process(child.pid).create_time() for child in self._alive()}
        self._home.write("data/children.json", json.dumps(children))

    def _alive(self) -> list[subprocess.Popen[bytes]]:
        return [child for child in self.running.values() if child.poll() is None]

    def _log(self, name: str) -> Path:
        return self._home.path / "logs" / f"{name}.log"

    def check(self) -> None:
        for name, child in self.running.items():
            if child.poll() is not None:
                tail = "\n".join(self._log(name).read_text(errors="replace").splitlines()[-10:])
                raise ToolcribError(f"{name} ended with status {child.returncode}. From {self._log(name)}:\n{tail}")

    async def until(self, what: str, holds: Callable[[], Awaitable[object]]) -> None:
        cause: object = "no"
        for _ in range(1200):
            self.check()
            try:
                if await holds():
                    return
            except (ToolcribError, OSError) as error:
                cause = error
            await asyncio.sleep(0.1)
        raise ToolcribError(f"gave up waiting for {what} ({cause}). The logs are in {self._home.path / 'logs'}")

    def stop(self, name: str, how: signal.Signals = signal.SIGTERM) -> None:
        child = self.running.pop(name)
        child.send_signal(how)
        try:
            child.wait(5)
        except subprocess.TimeoutExpired:  # The API server waits a minute for its watchers to leave.
            child.kill()
            child.wait()

    def stop_all(self) -> None:
        for name in reversed(list(self.running)):
            self.stop(name)


def end_recorded(file: Path) -> bool:
    """Ends the processes that `file` lists by id and start time, so a reused id is left alone."""
    found = []
    for pid, started in (json.loads(file.read_text()) if file.exists() else {}).items():
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(int(pid))
            if abs(process.create_time() - started) < 1 and process.status() != psutil.STATUS_ZOMBIE:
                process.terminate()
                found.append(process)
    for _ in range(300):
        if not any(map(alive, found)):
            break
        psutil.wait_procs(found, 0.1)
    for process in filter(alive, found):
        process.kill()
    file.unlink(missing_ok=True)
    return bool(found)


def alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
