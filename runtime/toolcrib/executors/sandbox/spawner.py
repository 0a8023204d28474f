"""The agent's end of the zygote, which is the process that workers are forked from."""

import asyncio
import json
import os
import site
import socket
import subprocess
import sys
from collections import deque
from pathlib import Path

from toolcrib.executors.sandbox.inside.zygote import MESSAGE

# No site module, so no .pth file can put the agent's own folder on the path, where it would be readable.
_START = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); import inside.zygote as z; z.main()"
_ENVIRONMENT = {"MALLOC_ARENA_MAX": "1", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


class Spawner:
    """Starts the zygote, and asks it to fork and reap workers. It answers in the order in which it was asked."""

    def __init__(self, *, confined: bool) -> None:
        self._control, theirs = socket.socketpair()
        installed = [path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")]
        packages = list(dict.fromkeys([*installed, *site.getsitepackages()]))
        settings = {"control": theirs.fileno(), "packages": packages, "confined": confined}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-B", "-X", "utf8", "-c", _START, json.dumps(settings)],
                pass_fds=[theirs.fileno()],
                env=_ENVIRONMENT | {name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        self.alive = True
        self._answers: deque[asyncio.Future[int]] = deque()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._control, self._read)

    def _ask(self, number: int, *descriptors: int) -> asyncio.Future[int]:
        """Answers with -1 if the zygote is gone."""
        answer: asyncio.Future[int] = self._loop.create_future()
        self._answers.append(answer)
        try:
            socket.send_fds(self._control, [MESSAGE.pack(number)], descriptors)
        except OSError:
            self.close()
        return answer

    def _read(self) -> None:
        try:
            (number,) = MESSAGE.unpack(self._control.recv(MESSAGE.size))
        except Exception:
            self.close()
        else:
            if not (answer := self._answers.popleft()).done():
                answer.set_result(number)

    async def fork(self, memory: int) -> tuple[int, socket.socket]:
        ours, theirs = socket.socketpair()
        with theirs:
            answer = self._ask(memory, theirs.fileno())
        try:
            if (pid := await answer) < 0:
                raise OSError(os.strerror(-pid) if self.alive else "its fork server ended")
        except BaseException:
            ours.close()
            raise
        return pid, ours

    def reap(self, pid: int) -> asyncio.Future[int]:
        return self._ask(pid)

    def close(self) -> None:
        if self.alive:
            self.alive = False
            self._loop.remove_reader(self._control)
            self._control.close()
            try:
                self._process.wait(2)
            except subprocess.TimeoutExpired:
                self._process.kill()
        while self._answers:
            if not (answer := self._answers.popleft()).done():
                answer.set_result(-1)
