"""Does for the ToolServers in files what the operator does in a cluster: runs them, reads them and pins them."""

import asyncio
import functools
import logging
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from toolcrib.clients.http import HttpClient
from toolcrib.clients.kubernetes.secrets import usable
from toolcrib.core.background import Background
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json, clip
from toolcrib.core.masking import printable
from toolcrib.core.result import Halt
from toolcrib.resources.base import seconds
from toolcrib.resources.manifests import Manifest
from toolcrib.resources.server import DISCOVER, Offer, ToolServerSpec
from toolcrib.state.compile import compile_tool, server_of
from toolcrib.state.format import ToolState
from toolcrib.toolbox.sources.folder import Folder, is_discovered
from toolcrib.toolbox.sources.pins import Pins
from toolcrib.upstreams import adoption
from toolcrib.upstreams.stdio.hosts import ChildProcesses, secret_values

if TYPE_CHECKING:
    from toolcrib.upstreams.discovery import Discovery

log = logging.getLogger("toolcrib")
_RETRY_SECONDS = 5
_FIRST_ANSWER_SECONDS = 45


@dataclass
class _Poll:
    """What is known of one upstream. After a failure, `offer` is still the last good one."""

    source: object
    offer: Offer | None = None
    pins: dict[str, str] | None = None
    failure: str | None = None
    crashes: int = 0
    reported: list[str] = field(default_factory=list)
    answered: asyncio.Event = field(default_factory=asyncio.Event)


def _source(spec: ToolServerSpec, manifest: Manifest) -> object:
    """Identifies the upstream, so that an answer from a server's old address is not taken for the new one's."""
    return spec.mcp, spec.openapi, manifest.file, is_discovered(spec, manifest)


def _plan(spec: ToolServerSpec, manifest: Manifest, offer: Offer, pins: dict[str, str] | None) -> adoption.Plan:
    status = {} if pins is None else {"pinned": True, "pins": pins}
    server = {"metadata": {"name": manifest.resource["metadata"]["name"], "uid": ""}, "status": status}
    return adoption.plan(server, spec, offer, {})


class FileServers:
    """The ToolServers of one set of files. Each is polled by a task of its own, so a slow one holds up no other."""

    def __init__(self) -> None:
        self._folder, self._background = Folder(), Background()
        self._http_client, self._children = HttpClient(), ChildProcesses()
        self._polls: dict[str, _Poll] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self.addresses = self._children.addresses
        self.has_news = False
        """Whether `tools` may now give something else for the same files."""

    @functools.cached_property
    def _discovery(self) -> "Discovery":
        from toolcrib.upstreams.discovery import Discovery

        return Discovery(self, self._http_client)

    async def read(self, name: str) -> dict[str, str]:
        return usable(name, self._folder.secrets.get(name))

    async def config_map(self, name: str) -> Json | None:
        return self._folder.config_maps.get(name)

    async def aclose(self) -> None:
        await self._background.aclose()
        if self._tasks:
            await self._discovery.aclose()
        await self._http_client.close()
        await self._children.aclose()

    def follow(self, folder: Folder) -> None:
        """Goes over to these files. Every server is polled anew, since a Secret or a document may have changed."""
        self._folder, earlier, self._polls = folder, self._polls, {}
        called = {server_of(manifest.resource) for _, manifest in folder.tools.values()}
        for name, (spec, manifest) in folder.servers.items():
            if is_discovered(spec, manifest) or (spec.mcp and spec.mcp.stdio):
                poll, source = earlier.get(name), _source(spec, manifest)
                self._polls[name] = poll if poll and poll.source == source else _Poll(source)
            elif name not in called:
                log.warning('ToolServer %s serves nothing here: annotate it with %s: "true"', name, DISCOVER)
        for name in earlier.keys() | self._polls.keys():
            if task := self._tasks.get(name):
                task.cancel()
            self._tasks[name] = self._background.start(self._keep_polling(name, folder))

    async def first_answers(self) -> None:
        """A server that takes longer gets its tools when it is ready."""
        if waits := [self._background.start(poll.answered.wait()) for poll in self._polls.values()]:
            await asyncio.wait(waits, timeout=_FIRST_ANSWER_SECONDS)

    async def _keep_polling(self, name: str, folder: Folder) -> None:
        if not (poll := self._polls.get(name)):
            return await self._children.stop(name)
        spec, manifest = folder.servers[name]
        while True:
            pause, failure = seconds(spec.interval), None
            try:
                await self._poll(name, spec, manifest, poll)
            except (ToolcribError, OSError) as error:
                pause, failure = min(pause, _RETRY_SECONDS), printable(str(error))
                if failure != poll.failure:
                    log.error("ToolServer %s: %s", name, failure)
            finally:
                poll.failure = failure
                poll.answered.set()
            await asyncio.sleep(pause)

    async def _poll(self, name: str, spec: ToolServerSpec, manifest: Manifest, poll: _Poll) -> None:
        bridge = None
        if spec.mcp and (stdio := spec.mcp.stdio):
            try:
                bridge = await self._children.run(name, stdio, await secret_values(stdio, self))
            except Halt as halt:
                await self._children.stop(name)  # It must not go on with a Secret that has been withdrawn.
                raise ToolcribError(halt.cause) from None
            while (condition := await self._discovery.condition(stdio, bridge)).starting:
                pass  # The bridge waits for the server before it answers.
            crash, seen = condition.crash, poll.crashes
            poll.crashes = crash.count if crash else 0
            if condition.problem:
                raise ToolcribError(str(condition))
            if crash and crash.count != seen:
                log.warning("ToolServer %s %s. Its last words: %s", name, crash.ending, printable(crash.last_words))
        else:
            await self._children.stop(name)
        if is_discovered(spec, manifest):
            offer = await self._discovery.offer(name, spec, bridge)
            pins = await asyncio.to_thread(_pinned, spec, manifest, offer, poll.pins)
            if (offer, pins) != (poll.offer, poll.pins):
                poll.offer, poll.pins, self.has_news = offer, pins, True

    def plan(self, name: str, folder: Folder) -> adoption.Plan:
        """What to make of a server's last answer, under its spec in these files. Raises if it has given none."""
        poll, (spec, manifest) = self._polls.get(name), folder.servers[name]
        if not (poll and poll.offer and poll.source == _source(spec, manifest)):
            raise ToolcribError((poll and poll.failure) or "it has not been read")
        return _plan(spec, manifest, poll.offer, poll.pins)

    async def tools(self, folder: Folder) -> dict[str, ToolState]:
        """The discovered tools, by the names that models call."""
        self.has_news = False
        return await asyncio.to_thread(self._compile, folder, dict(self._polls)) if self._polls else {}

    def _compile(self, folder: Folder, polls: dict[str, _Poll]) -> dict[str, ToolState]:
        states: dict[str, ToolState] = {}
        resources = {state.resource for state, _ in folder.tools.values()}
        for name in sorted(polls.keys() & folder.servers.keys()):
            try:
                plan = self.plan(name, folder)
            except ToolcribError:
                continue
            spec, manifest = folder.servers[name]
            for upstream, tool in plan.tools.items():
                state, problem, _ = compile_tool(tool, endpoint=spec.mcp)
                if state is None:
                    plan.skipped[upstream] = str(problem)
                elif state.name in folder.tools or state.name in states or state.resource in resources:
                    plan.skipped[upstream] = "another Tool has its name"
                else:
                    states[state.name] = state
                    resources.add(state.resource)
            notes = [f"skipped {upstream}: {why}" for upstream, why in plan.skipped.items()]
            notes += [f"nothing matches {entry}" for entry in plan.unmatched]
            if plan.held:
                notes.append(f"held back {', '.join(plan.held)}. See `toolcrib accept {name} -f {manifest.file}`")
            for note in notes:
                if note not in polls[name].reported:
                    log.warning("ToolServer %s: %s", name, clip(printable(note), 1000))
            polls[name].reported = notes
        return states


def _pinned(spec: ToolServerSpec, manifest: Manifest, offer: Offer, known: dict[str, str] | None) -> dict[str, str]:
    """The first offer is trusted, and is pinned on disk before it is served. `spec.accepted` needs no pins."""
    if spec.accepted:
        return spec.accepted
    store = Pins(manifest)
    if (pins := store.read()) is None:
        store.write(pins := _plan(spec, manifest, offer, known).pins)
    return pins
