"""The Toolbox: what an agent holds."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
import math
import os
import time
from collections.abc import AsyncIterator, Callable
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from toolcrib.approvals import waiting
from toolcrib.approvals.service import ApprovalService
from toolcrib.approvals.store import ClusterStore, MemoryStore, Store
from toolcrib.clients.http import HttpClient
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.kubernetes.secrets import Secrets, WatchedSecrets
from toolcrib.clients.ledger import Ledger
from toolcrib.clients.local_ledger import LocalLedger
from toolcrib.clients.oauth.connections import Connections
from toolcrib.clients.oauth.tokens import Tokens
from toolcrib.clients.redis import RedisStore
from toolcrib.clients.redis_ledger import RedisLedger
from toolcrib.core.background import Background
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.core.messages import Listener, OnElicit, OnLog, OnProgress
from toolcrib.core.result import Result
from toolcrib.executors.builtin import Builtins
from toolcrib.executors.http import HttpTools
from toolcrib.executors.inline import InlineTools
from toolcrib.executors.mcp import McpTools
from toolcrib.policy.decision import Decision, Facts, Request
from toolcrib.state.heartbeat import HeartbeatReport
from toolcrib.toolbox.batches import NO_ID, Batch, ToolCall, calls_in
from toolcrib.toolbox.call import Call
from toolcrib.toolbox.catalogue import Catalogue
from toolcrib.toolbox.facts.inquiry import Sources
from toolcrib.toolbox.facts.memory import Memory
from toolcrib.toolbox.facts.sealing import Sealer
from toolcrib.toolbox.health import Health
from toolcrib.toolbox.limits.rates import RateLimiter
from toolcrib.toolbox.links import READ, LinkStore
from toolcrib.toolbox.lists.lists import Lists
from toolcrib.toolbox.lists.providers import Format
from toolcrib.toolbox.path import CallPath
from toolcrib.toolbox.sources.cluster import ClusterSource
from toolcrib.toolbox.sources.files import FileSource
from toolcrib.toolbox.sources.heartbeat import Heartbeat
from toolcrib.toolbox.telemetry import metrics
from toolcrib.toolbox.telemetry.telemetry import Telemetry

log = logging.getLogger("toolcrib")
Function = TypeVar("Function", bound=Callable[..., Any])
PathLike = str | os.PathLike[str]
_NOBODY = Caller()


class Toolbox:
    """An agent's live copy of the tools and policies, through which it lists tools and calls them.

    Open one with `Toolbox.connect` or `Toolbox.from_files`, and share it across an event loop.
    """

    def __init__(
        self,
        agent: str | None,
        secrets: Secrets,
        approvals: Store,
        background: Background,
        redis: RedisStore | None = None,
        namespace: str = "",
        connections: Connections | None = None,
    ) -> None:
        self.agent, self.namespace = agent, namespace
        self._redis = self.redis = redis
        self._background = background
        self._builtins = Builtins()
        self._http_client = http_client = HttpClient()
        inline = InlineTools(http_client, secrets)
        self.sandbox = inline.loader.counters
        self.tokens = Tokens(http_client, secrets, connections)
        http, mcp = HttpTools(self.tokens, secrets), McpTools(self.tokens, secrets)
        self.catalogue = Catalogue({"builtin": self._builtins, "http": http, "mcp": mcp, "python": inline})
        background.start(Health(self.catalogue, http_client, background).follow())
        self.catalogue.observers.append(lambda: inline.loader.retain(lambda key: self.catalogue.serves(*key[:2])))
        self._lists = Lists(self.catalogue)
        self.approvals = ApprovalService(approvals, background, redis, namespace)
        self.catalogue.observers.append(lambda: self.approvals.observe(self.catalogue.snapshot))
        self.age: Callable[[], float] = lambda: 0
        """Seconds since the state was last known to be whole."""
        self._rates = RateLimiter(redis, namespace, background)
        ledger = RedisLedger(redis, namespace) if namespace else LocalLedger()
        sealer = Sealer(approvals.key)
        background.start(self._once_policies_use_ledger(ledger, sealer))
        known = Facts(self.catalogue.obstacle)
        sources = Sources(self.catalogue, known, http_client, ledger, Memory(ledger, sealer), background)
        self._telemetry = Telemetry(redis, namespace, background)
        self._path = CallPath(sources, self._rates, self.approvals, self._telemetry, LinkStore(redis, namespace))
        self.memory = self._path.memory
        metrics.readers.add(self._readings)

    async def _once_policies_use_ledger(self, ledger: Ledger, sealer: Sealer) -> None:
        changed = asyncio.Event()
        with self.catalogue.listening(changed):
            while not self.catalogue.snapshot.policies.use_ledger:
                await changed.wait()
                changed.clear()
        await asyncio.gather(ledger.watch(), sealer.prepare())

    def _readings(self) -> dict[str, float]:
        sandbox = {f"sandbox_{name}_total": value for name, value in dataclasses.asdict(self.sandbox).items()}
        loaded = {"tools": len(self.catalogue.snapshot.tools), "state_age_seconds": self.age()}
        calls = {"running_calls": self._path.concurrency.running, "call_memory_bytes": self.memory.used}
        return sandbox | loaded | calls | {"unhealthy_tools": len(self.catalogue.unhealthy)}

    @classmethod
    @contextlib.asynccontextmanager
    async def connect(
        cls,
        namespace: str | None = None,
        agent: str | None = None,
        kubeconfig: PathLike | None = None,
        *,
        context: str | None = None,
        redis_url: str | None = None,
        patience: float = 30,
        report: bool = True,
        console_url: str | None = None,
    ) -> AsyncIterator[Self]:
        """Follows a namespace: by default the pod's, or the kubeconfig's. `redis_url` defaults to $TOOLCRIB_REDIS_URL.

        Raises ToolcribError if the API server refuses, or stays out of reach for `patience` seconds.
        With `report=False` it keeps no Lease, and is left out of the proof that a change has propagated.
        A gateway gives `console_url`, where users connect their accounts for tools with `auth.user`.
        """
        async with Cluster(kubeconfig, context, namespace) as cluster:
            background = Background()
            secrets = WatchedSecrets(cluster, background)
            store, redis = ClusterStore(cluster, background), RedisStore.configured(redis_url)
            connections = Connections(cluster, background, console_url) if console_url else None
            box = cls(agent, secrets, store, background, redis, cluster.namespace, connections)
            source = ClusterSource(cluster, secrets, box.catalogue)
            about = HeartbeatReport(agent=agent, lacks_redis=not redis)
            heartbeat = Heartbeat(cluster, source, box.catalogue, about) if report else None
            try:
                if heartbeat:
                    await heartbeat.register()
                await source.start(background, patience)
                box.age = source.age
                if heartbeat:
                    background.start(heartbeat.follow())
                yield box
            finally:
                await box.aclose()
                if heartbeat:
                    await heartbeat.deregister()

    @classmethod
    @contextlib.asynccontextmanager
    async def from_files(cls, *paths: PathLike, agent: str | None = None) -> AsyncIterator[Self]:
        """Follows files and folders, with no cluster. Raises ToolcribError, with lines, if any is faulty."""
        background, source = Background(), FileSource(paths)
        async with (
            contextlib.aclosing(source),
            contextlib.aclosing(cls(agent, source, MemoryStore(), background)) as box,
        ):
            await source.start(box.catalogue, background)
            yield box

    async def aclose(self) -> None:
        self.catalogue.close()
        self.approvals.closed = True
        give_up = time.monotonic() + 5
        while self._path.open_calls and time.monotonic() < give_up:
            await asyncio.sleep(0.01)
        metrics.readers.discard(self._readings)
        await self.tokens.close()
        await self._rates.flush()
        await self._telemetry.aclose()
        await self._background.aclose()
        for executor in self.catalogue.executors.values():
            await executor.close()
        await self._http_client.close()
        if self._redis:
            await self._redis.aclose()

    def register(
        self, function: Function, name: str | None = None, *, health: Callable[[], Any] | None = None
    ) -> Function:
        """Offers a function to the Tools that name it. `health`, sync or async, fails by raising or giving False."""
        self._builtins.register(name or function.__name__, function, health)
        self.catalogue.touch()
        return function

    def identify(self, caller: Caller | None) -> Caller:
        """The caller as policies see it."""
        return _with_agent(caller or _NOBODY, self.agent)

    def tools(
        self,
        caller: Caller | None = None,
        format: Format = "openai",
        *,
        group: str | None = None,
        permission: str | None = None,
        query: str | None = None,
        limit: int | None = None,
        strict: bool = False,
    ) -> list[Json]:
        """The tools that this caller may use, as the provider takes them."""
        return self._lists.tools(
            self.identify(caller), format, group=group, permission=permission, query=query, limit=limit, strict=strict
        )

    def _request(self, name: str, arguments: Any, caller: Caller | None) -> Request:
        return Request(self.catalogue.resolve(name), arguments, _with_agent(caller or _NOBODY, self.agent))

    def _begin(self, request: Request, wait: float = 0, *hearing: Any) -> Call:
        listener = Listener(*hearing) if any(hearing) else None
        return Call(self.catalogue, Decision(request, self.catalogue.snapshot), wait, listener)

    async def check(self, name: str, arguments: str | Json | None = None, caller: Caller | None = None) -> Decision:
        """What the policies make of a call. Only their lookups run. Nothing is counted, spent or asked of a person."""
        return await self._path.check(self._request(name, arguments, caller))

    async def call(
        self,
        name: str,
        arguments: str | Json | None = None,
        caller: Caller | None = None,
        *,
        wait: float = 0,
        on_progress: OnProgress = None,
        on_log: OnLog = None,
        on_elicit: OnElicit = None,
    ) -> Result:
        """Never raises for what a model or a tool did. Waits up to `wait` seconds for an approval."""
        unjudged = Decision(self._request(name, arguments, caller), self.catalogue.snapshot)
        listener = Listener(on_progress, on_log, on_elicit) if on_progress or on_log or on_elicit else None
        call = Call(self.catalogue, unjudged, wait, listener)
        return await self._path.conclude(call, self._path.stages(call))

    async def read_resource(self, uri: str, caller: Caller | None = None) -> Result:
        """Reads a `resource_link` that a recent call gave this caller. `content` has it as `resource` blocks."""
        call = self._begin(Request(READ, None, self.identify(caller)))
        return await self._path.conclude(call, self._path.read(call, uri))

    async def refuse(self, name: str, caller: Caller | None = None) -> Result:
        """Answers, and records, a call to a tool that was not in the model's list. Nothing runs."""
        call = self._begin(replace(self._request(name, None, caller), offered=False))
        return await self._path.conclude(call, self._path.stages(call))

    async def call_batch(
        self, calls: object, caller: Caller | None = None, *, format: Format, wait: float = 0
    ) -> Batch:
        """Runs a model turn's tool calls concurrently. `calls` is the provider's list, or the message that holds it."""
        asked, caller = calls_in(calls, format), self.identify(caller)

        async def answer(call: ToolCall) -> Result:
            if not call.answerable:
                return dataclasses.replace(NO_ID)
            return await self.call(call.name, call.arguments, caller, wait=wait)

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(answer(call)) for call in asked]
        return Batch(format, asked, [task.result() for task in tasks])

    async def resume(
        self,
        approval: str,
        caller: Caller | None = None,
        *,
        wait: float = 0,
        arguments: str | Json | None = None,
        on_progress: OnProgress = None,
        on_log: OnLog = None,
        on_elicit: OnElicit = None,
    ) -> Result:
        """Runs a pending call if it is approved within `wait` seconds. Only its own caller can.

        Sensitive arguments are not stored, so a call that has any needs them again, in `arguments`.
        """
        call = self._begin(self._request("", arguments, caller), wait, on_progress, on_log, on_elicit)
        return await self._path.conclude(call, self._path.resume(call, approval))

    async def confirm(
        self,
        approval: str,
        caller: Caller | None = None,
        *,
        approve: bool,
        arguments: str | Json | None = None,
        on_progress: OnProgress = None,
        on_log: OnLog = None,
        on_elicit: OnElicit = None,
    ) -> Result:
        """Gives the user's answer to a call that needs `by: Caller`, and returns the call's result."""
        call = self._begin(self._request("", arguments, caller), 0, on_progress, on_log, on_elicit)
        return await self._path.conclude(call, self._path.resume(call, approval, approve is True))

    async def decided(
        self, approval: str, caller: Caller | None = None, *, wait: float = math.inf
    ) -> waiting.ApprovalState:
        """Waits until a pending call is approved, denied, expired or cancelled. It runs nothing: `resume` does."""
        return await waiting.decided(self.approvals, approval, self.identify(caller), wait)

    async def cancel_pending(self, caller: Caller | None = None) -> list[str]:
        """Cancels the calls of this caller's session that have not run, and returns their approvals' names."""
        try:
            return await self.approvals.cancel_all(self.identify(caller))
        except ClusterError as error:  # A chat goes on without the API server. The approvals will expire.
            log.warning("cannot cancel pending calls: %s", error)
            return []


@functools.lru_cache(maxsize=4096)
def _with_agent(caller: Caller, agent: str | None) -> Caller:
    return caller if caller.agent else dataclasses.replace(caller, agent=agent)
