"""Probes tools from where they are called, and takes those that keep failing out of service."""

import asyncio
import functools
import random
from collections.abc import Hashable
from dataclasses import dataclass, field

from yarl import URL

from toolcrib.clients.http import HttpClient
from toolcrib.core.background import Background
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, unavailable
from toolcrib.executors.base import Probe
from toolcrib.executors.inline import InlineTools
from toolcrib.executors.oauth import OAuthExecutor
from toolcrib.resources.base import seconds
from toolcrib.resources.tool import HealthCheck
from toolcrib.state.format import Revision
from toolcrib.toolbox.catalogue import Catalogue
from toolcrib.toolbox.load_checks import LoadChecks, log_health


@dataclass
class _SharedProbe:
    """One probe, and all the tools that share it."""

    probe: Probe
    check: HealthCheck
    tools: list[tuple[str, str]] = field(default_factory=list)
    cause: str | None = None
    task: asyncio.Task[None] | None = None


class Health:
    """Keeps the catalogue's list of unhealthy tools, from their probes and from loading their source."""

    def __init__(self, catalogue: Catalogue, http_client: HttpClient, background: Background) -> None:
        self._catalogue, self._http_client, self._background = catalogue, http_client, background
        self._probes: dict[Hashable, _SharedProbe] = {}
        self._usual = HealthCheck()
        inline = catalogue.executors["python"]
        assert isinstance(inline, InlineTools)
        self._loads = LoadChecks(inline, self._publish)

    async def follow(self) -> None:
        self._background.start(self._loads.check_new())
        self._background.start(self._loads.retry_failed())
        changed = asyncio.Event()
        changed.set()
        with self._catalogue.listening(changed):
            while await changed.wait():
                await asyncio.sleep(0.05 + len(self._catalogue.snapshot.tools) / 10_000)
                changed.clear()
                self._sync()

    def _in_service(self, revision: Revision) -> bool:
        executor = self._catalogue.executors[revision.definition.implementation]
        return revision.restrictions.enabled and not executor.obstacle(revision)

    def _probe(self, revision: Revision) -> Probe | None:
        if (check := revision.restrictions.health_check) and check.url:
            return Probe(check.url, functools.partial(self._get, check.url))
        return self._catalogue.executors[revision.definition.implementation].probe(revision)

    def _token_probe(self, revision: Revision) -> Probe | None:
        executor = self._catalogue.executors[revision.definition.implementation]
        return executor.token_probe(revision) if revision.auth and isinstance(executor, OAuthExecutor) else None

    async def _get(self, url: str) -> None:
        async with self._http_client.request("GET", URL(url)) as response:
            if response.status >= 400:
                raise unavailable(Reason.UNHEALTHY, f"It answered {response.status}.")

    def _sync(self) -> None:
        old, self._probes = self._probes, {}
        inline = {}
        for name, tool in self._catalogue.snapshot.tools.items():
            for revision in filter(self._in_service, tool.state.revisions):
                if revision.definition.python:
                    inline[name, revision.hash] = revision
                for probe in filter(None, (self._probe(revision), self._token_probe(revision))):
                    check = revision.restrictions.health_check or self._usual
                    if (shared := self._probes.get(key := (probe.key, check))) is None:
                        shared = self._probes[key] = old.pop(key) if key in old else _SharedProbe(probe, check)
                        shared.probe, shared.tools = probe, []
                        shared.task = shared.task or self._background.start(self._keep_probing(shared))
                    shared.tools.append((name, revision.hash))
        for shared in old.values():
            assert shared.task
            shared.task.cancel()
        self._loads.track(inline)
        self._publish()

    async def _keep_probing(self, shared: _SharedProbe) -> None:
        interval, failures = seconds(shared.check.interval), 0
        await asyncio.sleep(random.uniform(0, interval))
        while True:
            cause = await _failure(shared)
            failures = failures + 1 if cause else 0
            if bool(shared.cause) != (failures >= shared.check.unhealthy_threshold):
                shared.cause = cause
                log_health(shared.tools[0][0], cause)
                self._publish()
            await asyncio.sleep(interval * random.uniform(0.9, 1.1))

    def _publish(self) -> None:
        unhealthy = {tool: shared.cause for shared in self._probes.values() if shared.cause for tool in shared.tools}
        unhealthy |= self._loads.causes
        if unhealthy != self._catalogue.unhealthy:
            self._catalogue.unhealthy = unhealthy
            self._catalogue.touch()


async def _failure(shared: _SharedProbe) -> str | None:
    """Only the kind of failure is told, since its text may hold a Secret."""
    try:
        async with asyncio.timeout(seconds(shared.check.timeout)):
            return "the check gave False" if await shared.probe.run() is False else None
    except TimeoutError:
        return f"no answer within {shared.check.timeout}"
    except Halt as halt:
        if halt.reason == Reason.TOKEN:  # This cause quotes nothing that the server said.
            return halt.cause.removesuffix(".")
        busy = halt.status == "limited"
        return None if busy else f"{halt.status}, {halt.reason}"
    except (Exception, SystemExit) as error:
        return type(error).__name__
