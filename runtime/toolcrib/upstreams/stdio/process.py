"""One run of a stdio server: its handshake, the requests that wait for it, and its end."""

import asyncio
import contextlib
import itertools
import os
import secrets
import signal
import subprocess
from collections import deque
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from toolcrib.core.masking import leaves, scrub
from toolcrib.core.stdio import MAX_BYTES
from toolcrib.upstreams.stdio import messages
from toolcrib.upstreams.stdio.messages import Message, raw

START_SECONDS = 120
MAX_REQUESTS = 1024
_MAX_QUESTIONS = 16
_GRACE_SECONDS = 1
_RECENT_CALLS = 32
_STDERR_BYTES = 16 * 1024
_HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"elicitation": {"form": {}}},
    "clientInfo": {"name": "toolcrib", "version": "1"},
}


class Launch(NamedTuple):
    """How to start a process."""

    command: list[str]
    env: dict[str, str]
    directory: str | None
    secrets: Collection[str]
    personal: bool
    """Whether all of its calls come from one user."""


class Exchange:
    """One request that waits for the server's answer."""

    def __init__(self, id: int, method: str | None, tell: Callable[[Message], None]) -> None:
        self.id, self.method = id, method
        self.tell = tell
        """Takes what the server says about the request before it answers."""
        self.answer: asyncio.Future[Message | None] = asyncio.get_running_loop().create_future()
        """None if the process ended before it answered."""
        self.arguments: Raw | None = None
        self.progress_token: Raw | None = None
        self.questions: dict[str, int | str] = {}
        """The server's own ID of each request that it has made of this caller, by the ID that the caller was given."""

    def end(self, answer: Message | None) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)


class ServerProcess(asyncio.SubprocessProtocol):
    """A server's process. Many callers share its one pipe, so each request is given a new ID on the way in."""

    def __init__(self, launch: Launch, on_end: Callable[["ServerProcess"], None]) -> None:
        self._launch, self._on_end = launch, on_end
        self.hello: Raw | None = None
        """Its answer to `initialize`. A server that speaks only the stateless revision has none."""
        self.ending = ""
        """How it ended, to follow the words "The server". Empty until then."""
        self.exchanges: dict[int, Exchange] = {}
        self._ids, self._lines = itertools.count(1), messages.Lines()
        self._stderr = bytearray()
        self._unsent: list[bytes] = []
        self._recent: deque[Raw] = deque(maxlen=_RECENT_CALLS)
        self._exited = asyncio.Event()
        self._transport: asyncio.SubprocessTransport | None = None

    async def start(self) -> None:
        """On return, it is ready or has ended."""
        launch, pipe = self._launch, subprocess.PIPE
        # In a session of its own, it can be ended together with whatever it starts, as `npx` starts `node`.
        options: dict[str, Any] = {"env": launch.env, "cwd": launch.directory, "start_new_session": True}
        try:
            await asyncio.get_running_loop().subprocess_exec(
                lambda: self, *launch.command, stdin=pipe, stdout=pipe, stderr=pipe, **options
            )
        except (OSError, ValueError) as error:
            where = f" in {launch.directory}" if launch.directory else ""
            cause = f"could not be started ({launch.command[0]}{where}: {getattr(error, 'strerror', error)})"
            return self._end(scrub(cause, launch.secrets))
        try:
            async with asyncio.timeout(START_SECONDS):
                await self._shake_hands()
        except TimeoutError:
            self._end(f"did not finish its handshake within {START_SECONDS} s")
        return None

    async def _shake_hands(self) -> None:
        """`initialize` comes first, because some older servers crash on a method that they do not know."""
        answer = await self._ask(messages.request("initialize", **_HELLO))
        if answer and answer.result:
            self.hello = answer.result
            self._write(messages.request("notifications/initialized"))
            with contextlib.suppress(ValueError, LookupError, TypeError):
                if "logging" in msgspec.json.decode(answer.result)["capabilities"]:
                    # Callers share the process, so it logs everything, and each Toolbox keeps what its caller wants.
                    self._write(messages.request("logging/setLevel", next(self._ids), level="debug"))

    async def _ask(self, request: Message) -> Message | None:
        return None if self.ending else await self.send(request, lambda _: None).answer

    @property
    def is_full(self) -> bool:
        return len(self.exchanges) >= MAX_REQUESTS or self._stdin.get_write_buffer_size() > MAX_BYTES

    def send(self, request: Message, tell: Callable[[Message], None]) -> Exchange:
        """Call `finish` once nobody waits for the exchange any more."""
        exchange = Exchange(next(self._ids), request.method, tell)
        params = request.params or {}
        if "_meta" in params:
            meta = msgspec.json.decode(params["_meta"], type=dict[str, Raw])
            if "progressToken" in meta:
                exchange.progress_token = meta["progressToken"]
                params["_meta"] = raw(meta | {"progressToken": exchange.id})
        if "arguments" in params:
            exchange.arguments = params["arguments"]
            self._remember(exchange.arguments)
        self.exchanges[exchange.id] = exchange
        self._write(Message("2.0", exchange.id, request.method, request.params))
        return exchange

    def finish(self, exchange: Exchange) -> None:
        for id in exchange.questions.values():
            self._write(messages.failure(id, -32603, "The call has ended."))
        if self.exchanges.pop(exchange.id, None):
            self._write(messages.request("notifications/cancelled", requestId=exchange.id))

    def reply(self, answer: Message) -> None:
        """Passes on a caller's answer to one of the server's requests, if it is one."""
        for exchange in self.exchanges.values():
            if (id := exchange.questions.pop(str(answer.id), None)) is not None:
                self._write(msgspec.structs.replace(answer, id=id))

    def _write(self, message: Message) -> None:
        """The messages of one turn of the event loop go out in one write."""
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(messages.as_line(message))

    def _flush(self) -> None:
        lines, self._unsent = self._unsent, []
        if not (self.ending or self._stdin.is_closing()):
            self._stdin.write(b"\n".join([*lines, b""]))

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._stdin: asyncio.WriteTransport = transport.get_pipe_transport(0)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._stderr += data
            del self._stderr[:-_STDERR_BYTES]
            return
        for message in self._lines.feed(data):
            if self._launch.secrets:
                messages.mask(message, self._launch.secrets)
            if message.method:
                self._route(message)
            elif type(message.id) is int and (exchange := self.exchanges.pop(message.id, None)):
                exchange.end(message)

    def _route(self, message: Message) -> None:
        """Gives a notification or a request to the call that it belongs to."""
        params = message.params or {}
        if message.id is not None:
            if message.method == "ping":
                self._write(Message("2.0", message.id, result=raw({})))
            elif message.method != "elicitation/create":
                self._write(messages.failure(message.id, -32601, "Method not found"))
            elif (exchange := self._only_call()) and len(exchange.questions) < _MAX_QUESTIONS:
                exchange.questions[id := secrets.token_hex(16)] = message.id
                exchange.tell(msgspec.structs.replace(message, id=id))
            else:
                self._write(messages.failure(message.id, -32603, "It is not clear which caller this question is for."))
        elif message.method == "notifications/progress":
            token = bytes(params.get("progressToken", b""))
            exchange = self.exchanges.get(int(token)) if token.isdigit() and len(token) < 20 else None
            if exchange and exchange.progress_token:
                params["progressToken"] = exchange.progress_token
                exchange.tell(message)
        elif message.method == "notifications/message" and (exchange := self._only_call()):
            exchange.tell(message)

    def _only_call(self) -> Exchange | None:
        """Over stdio, a log message or a question does not say which call it is about.

        If several calls are running, a guess could show one user what was meant for another. So there is no guess,
        unless all of the calls are one user's, and then the latest is taken.
        """
        calls = (each for each in reversed(self.exchanges.values()) if each.method == "tools/call")
        latest = next(calls, None)
        return latest if self._launch.personal or not next(calls, None) else None

    def _remember(self, arguments: Raw) -> None:
        """Keeps the arguments that standard error may quote. Output is dropped before the calls it followed are."""
        if len(self._recent) == _RECENT_CALLS:
            self._stderr.clear()
            for _ in range(_RECENT_CALLS // 2):
                self._recent.popleft()
        self._recent.append(arguments)

    def last_words(self) -> str:
        """The end of its standard error. Any argument may be a sensitive one, so all recent ones are masked."""
        text = self._stderr.decode(errors="replace")
        if len(self._stderr) == _STDERR_BYTES:
            text = text.partition("\n")[2]  # The first line is cut, perhaps in the middle of a Secret.
        given = [*self._recent, *filter(None, (each.arguments for each in self.exchanges.values()))]
        arguments = [leaf for each in given for leaf in leaves(msgspec.json.decode(each)) if len(leaf) > 2]
        return scrub(text, [*self._launch.secrets, *arguments]).strip()[-1000:]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd < 2:  # It is probably exiting, and its status says more. If it lives on, it can answer nothing.
            asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._end, "closed its standard input or output")

    def process_exited(self) -> None:
        assert self._transport
        status = self._transport.get_returncode() or 0
        self._exited.set()
        # Its last output may still be in the pipes. A process that it started may hold those open for ever, so there
        # is a short wait, and none for their end.
        how = f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
        asyncio.get_running_loop().call_later(0.05, self._end, how)

    @property
    def has_exited(self) -> bool:
        return bool(self.ending) or self._exited.is_set()

    async def stop(self) -> None:
        """Closes its input, then asks it to end, then ends it, as MCP prescribes."""
        if self._transport and not self.ending:
            for ask in (self._stdin.close, lambda: self._signal(signal.SIGTERM)):
                ask()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._exited.wait(), _GRACE_SECONDS / 2)
                    break
        self._end("was stopped")

    def _signal(self, number: int) -> None:
        if self._transport:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._transport.get_pid(), number)

    def _end(self, how: str) -> None:
        if self.ending:
            return
        self.ending = how
        self._signal(signal.SIGKILL)
        if self._transport:
            self._transport.close()
        self._on_end(self)
        while self.exchanges:
            self.exchanges.popitem()[1].end(None)
