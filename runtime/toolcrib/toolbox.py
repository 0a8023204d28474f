"""The Toolbox: what an agent holds."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import AsyncIterator, Callable
from typing import Any, Literal, Self, TypeVar

from toolcrib.approvals.desk import Desk
from toolcrib.approvals.store import ClusterStore, MemoryStore, Store
from toolcrib.backends.cluster import Cluster
from toolcrib.backends.secrets import Secrets, WatchedSecrets
from toolcrib.calls.call import Call
from toolcrib.calls.catalogue import Catalogue
from toolcrib.calls.path import CallPath
from toolcrib.calls.paused import PausedCalls
from toolcrib.calls.turns import Turns
from toolcrib.core.background import Background
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Result
from toolcrib.executors.builtin import Builtins
from toolcrib.executors.http import HttpTools
from toolcrib.executors.inline import InlineTools
from toolcrib.executors.outbound import Outbound
from toolcrib.sources.cluster import ClusterSource
from toolcrib.sources.files import FileSource

log = logging.getLogger("toolcrib")
Function = TypeVar("Function", bound=Callable[..., Any])
PathLike = str | os.PathLike[str]
_NOBODY = Caller()


class Toolbox:
    """Open one with `Toolbox.connect` or `Toolbox.from_files`, and share it across an event loop."""

    def __init__(self, agent: str | None, secrets: Secrets, approvals: Store, background: Background) -> None:
        self.agent = agent
        self._background = background
        self._builtins = Builtins()
        outbound = Outbound()
        inline = InlineTools(outbound, secrets)
        self.sandbox = inline.loader.counters
        self.catalogue = Catalogue({"builtin": self._builtins, "http": HttpTools(outbound, secrets), "python": inline})
        self.catalogue.observers.append(lambda: inline.loader.retain(lambda key: self.catalogue.serves(*key[:2])))
        self.desk = Desk(approvals, background)
        turns = Turns()
        self._paused = PausedCalls(self.desk, turns)
        self._path = CallPath(turns, self._paused)

    @classmethod
    @contextlib.asynccontextmanager
    async def connect(
        cls,
        namespace: str | None = None,
        agent: str | None = None,
        kubeconfig: PathLike | None = None,
        *,
        context: str | None = None,
        patience: float = 30,
    ) -> AsyncIterator[Self]:
        """Follows a namespace: by default the pod's, or the kubeconfig's.

        Raises ToolcribError if the API server refuses, or stays out of reach for `patience` seconds.
        """
        async with Cluster(kubeconfig, context, namespace) as cluster:
            background = Background()
            secrets = WatchedSecrets(cluster, background)
            async with contextlib.aclosing(cls(agent, secrets, ClusterStore(cluster, background), background)) as box:
                await ClusterSource(cluster, secrets, box.catalogue).start(background, patience)
                yield box

    @classmethod
    @contextlib.asynccontextmanager
    async def from_files(cls, *paths: PathLike, agent: str | None = None) -> AsyncIterator[Self]:
        """Follows files and folders, with no cluster. Raises ToolcribError, with lines, if any is faulty."""
        background, source = Background(), FileSource(paths)
        async with contextlib.aclosing(cls(agent, source, MemoryStore(), background)) as box:
            await source.start(box.catalogue, background)
            yield box

    async def aclose(self) -> None:
        await self._background.aclose()
        for executor in self.catalogue.executors.values():
            await executor.close()

    def register(self, function: Function, name: str | None = None) -> Function:
        """Offers a function to the Tools that name it. Nothing is callable without a Tool."""
        self._builtins.register(name or function.__name__, function)
        self.catalogue.touch()
        return function

    def identify(self, caller: Caller | None) -> Caller:
        """The caller as policies see it."""
        return _with_agent(caller or _NOBODY, self.agent)

    def tools(self, caller: Caller | None = None, format: Literal["mcp"] = "mcp") -> list[Json]:
        """The tools that this caller may use."""
        return [
            {"name": tool.name, "description": version.release.definition.description}
            | {"inputSchema": version.release.definition.parameters}
            for tool, version in self.catalogue.offered(self.identify(caller))
        ]

    async def call(
        self, name: str, arguments: str | Json | None = None, caller: Caller | None = None, *, wait: float = 0
    ) -> Result:
        """Never raises for what a model or a tool did. Waits up to `wait` seconds for an approval."""
        call = Call(self.catalogue, name, arguments, self.identify(caller))
        return await self._path.conclude(call, self._path.run(call, wait))

    async def resume(self, approval: str, caller: Caller | None = None, *, wait: float = 0) -> Result:
        """Runs a pending call if it is approved within `wait` seconds. Only its own caller can."""
        call = Call(self.catalogue, "", None, self.identify(caller))
        return await self._path.conclude(call, self._paused.resume(call, approval, wait))

    async def confirm(self, approval: str, caller: Caller | None = None, *, approve: bool) -> Result:
        """Gives the user's answer to a call that needs `by: Caller`, and returns the call's result."""
        call = Call(self.catalogue, "", None, self.identify(caller))
        return await self._path.conclude(call, self._paused.resume(call, approval, 0, approve is True))

    async def cancel_pending(self, caller: Caller | None = None) -> list[str]:
        """Cancels the calls of this caller's session that have not run, and returns their approvals' names."""
        try:
            return await self.desk.cancel_all(self.identify(caller))
        except ClusterError as error:  # A chat goes on without the API server. The approvals will expire.
            log.warning("cannot cancel pending calls: %s", error)
            return []


@functools.lru_cache(maxsize=4096)
def _with_agent(caller: Caller, agent: str | None) -> Caller:
    return caller if caller.agent else dataclasses.replace(caller, agent=agent)
