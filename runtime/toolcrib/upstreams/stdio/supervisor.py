"""Keeps a server's processes: one that all callers share, or one for each user."""

import asyncio
import re
import time
from dataclasses import dataclass, field

from msgspec import Raw

from toolcrib.core.background import Background
from toolcrib.core.stdio import BridgeSettings, Crash
from toolcrib.upstreams.stdio.process import Launch, ServerProcess

SHARED = "shared"
"""Stands for the user of the process that everyone shares. If each user has their own, it only lists the tools."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30
_STEADY_SECONDS = 10


class NotSent(Exception):
    """Why a request cannot be passed to the server. The model may read it."""

    def __init__(self, cause: str, outlook: str = "") -> None:
        self.cause, self.outlook = cause, outlook


@dataclass
class _Slot:
    """The place of one user's process, which outlasts a crash."""

    process: ServerProcess | None = None
    starting: asyncio.Task[None] | None = None
    crashes: int = 0
    """How many times in a row it has ended soon after its start."""
    not_before: float = 0
    last_used: float = field(default_factory=time.monotonic)


class Supervisor:
    """Starts a process when a request needs it, and again after a crash, with a pause that grows."""

    def __init__(self, settings: BridgeSettings, secrets: dict[str, str], inherited: dict[str, str]) -> None:
        self._settings, self._secrets, self._inherited = settings, secrets, inherited
        self._slots = {SHARED: _Slot()}
        self._background = Background()
        self._closed = False
        self.hello: Raw | None = None
        """The latest answer to `initialize`."""
        self.crash: Crash | None = None
        if settings.users:
            self._background.start(self._stop_idle())

    async def process(self, user: str) -> ServerProcess:
        """The user's process, ready for a request. Raises NotSent."""
        if not (slot := self._slots.get(user)):
            if len(self._slots) > self._settings.users:
                raise NotSent(f"The server is at its limit of {self._settings.users} users.")
            slot = self._slots[user] = _Slot()
        slot.last_used = time.monotonic()
        while slot.process and slot.process.has_exited and not slot.process.ending:
            await asyncio.sleep(0.01)  # Its last output is being read.
        if self._closed:
            raise NotSent("The server is being stopped.")
        if not slot.process or slot.process.ending:
            if slot.process and (pause := slot.not_before - time.monotonic()) > 0:
                raise NotSent(f"The server {slot.process.ending}.", f" It can start again in {pause:.1f} s.")
            self._start(slot, user)
        process, starting = slot.process, slot.starting
        assert process and starting
        if not starting.done():
            await asyncio.shield(starting)  # One caller's time-out must not end the start for the others.
        if process.ending:
            raise NotSent(f"The server {process.ending}.")
        self.hello = process.hello
        return process

    def running(self, user: str) -> ServerProcess | None:
        """The user's process, if there is one. This counts as a use of it."""
        if slot := self._slots.get(user):
            slot.last_used = time.monotonic()
        return slot.process if slot else None

    def _start(self, slot: _Slot, user: str) -> None:
        started = time.monotonic()

        def ended(process: ServerProcess) -> None:
            if self._closed or self._slots.get(user) is not slot:
                return
            now = time.monotonic()
            slot.crashes = 1 if process.hello and now - started > _STEADY_SECONDS else min(slot.crashes + 1, 20)
            # After a single crash, the next call need not wait.
            slot.not_before = now + (min(_FIRST_PAUSE * 2**slot.crashes, _LONGEST_PAUSE) if slot.crashes > 1 else 0)
            self.crash = Crash(self.crash.count + 1 if self.crash else 1, process.ending, process.last_words())
            print(f"The server {process.ending}.", flush=True)

        slot.process = ServerProcess(self._launch(user), ended)
        slot.starting = self._background.start(slot.process.start())

    def _launch(self, user: str) -> Launch:
        settings = self._settings
        given = {"TOOLCRIB_USER": user} if settings.users else {}
        for name, value in settings.env.items():
            given[name] = self._secrets[name] if value is None else _expanded(value, given)
        command = [_expanded(word, given) for word in settings.command]
        return Launch(command, self._inherited | given, settings.directory, [*self._secrets.values()], user != SHARED)

    async def _stop_idle(self) -> None:
        idle = self._settings.idle_seconds
        while True:
            await asyncio.sleep(min(idle / 4, 5))
            for user, slot in list(self._slots.items()):
                busy = slot.process and slot.process.exchanges
                if user != SHARED and not busy and time.monotonic() - slot.last_used > idle:
                    del self._slots[user]
                    if slot.process:
                        await slot.process.stop()

    async def aclose(self) -> None:
        self._closed = True
        await asyncio.gather(*(slot.process.stop() for slot in self._slots.values() if slot.process))
        await self._background.aclose()


def _expanded(text: str, variables: dict[str, str]) -> str:
    """Replaces `$(NAME)`, as Kubernetes does. A name that is not among the variables stays as it is."""
    return re.sub(r"\$\(([^()]+)\)", lambda found: variables.get(found[1], found[0]), text)
