"""Tools whose Python source is in the resource."""

import asyncio
import dataclasses
import functools
import logging
import os
from typing import Any

from toolcrib.backends.secrets import Secrets
from toolcrib.core import jsontext
from toolcrib.core.caller import Caller
from toolcrib.core.masking import printable, scrub
from toolcrib.core.result import Halt, failed
from toolcrib.executors.base import Job, Probe, not_taken
from toolcrib.executors.fetch import fetch
from toolcrib.executors.outbound import Outbound
from toolcrib.resources.base import amount, seconds
from toolcrib.sandbox.inside import confine
from toolcrib.sandbox.loader import Key, Loader
from toolcrib.sandbox.worker import Worker
from toolcrib.state.format import Release

UNCONFINED = "TOOLCRIB_RUN_INLINE_TOOLS_UNCONFINED"
log = logging.getLogger("toolcrib.inline")


@dataclasses.dataclass
class _Checkup:
    """A job with no arguments, which a worker takes as a call of `health`."""

    release: Release
    name: str
    caller: Caller = dataclasses.field(default_factory=Caller)
    arguments: Any = None
    secrets: list[str] = dataclasses.field(default_factory=list)
    straggler: Any = None
    max_output: int = 2**16

    def proceed(self) -> None:
        return None


class InlineTools:
    def __init__(self, outbound: Outbound, secrets: Secrets) -> None:
        self._outbound, self._secrets = outbound, secrets
        self._lacking = lacking = confine.obstacle()
        if lacking and os.environ.get(UNCONFINED) == "1":
            log.warning("there is no sandbox here (%s): inline tools run with all of this user's rights", lacking)
            self._lacking = None
        self.loader = Loader(confined=not lacking)

    def obstacle(self, release: Release) -> str | None:
        return self._lacking and f"needs the sandbox, and {self._lacking}. On a laptop, {UNCONFINED}=1 runs it without."

    def probe(self, release: Release) -> Probe | None:
        name = release.face.name
        probe = Probe((name, release.revision), lambda: self.run(_Checkup(release, name)))
        return probe if release.face.health_check else None

    async def run(self, job: Job) -> Any:
        definition = job.release.definition
        assert definition.python
        secrets = {name: await self._secrets.read(name) for name in definition.python.secrets}
        job.secrets += [value for data in secrets.values() for value in data.values()]
        entry = self.loader.entry(Key(job.name, definition.code, job.caller.tenant))
        load = functools.partial(self._load, job)
        worker = await self.loader.acquire(entry, load)
        try:
            job.proceed()
            context = [dataclasses.asdict(job.caller), secrets] if worker.takes_context or job.arguments is None else []
            aside = functools.partial(self._aside, job)
            kind, content = await worker.exchange([job.arguments, *context], job.max_output, aside)
            if kind == b"R":
                return content
            raise not_taken(content) if kind == b"I" else _failure(job, worker, content, loading=False)
        finally:
            self.loader.release(entry, worker, load)

    async def _load(self, job: Job) -> Worker:
        python, limits = job.release.definition.python, job.release.definition.limits
        assert python
        worker = await self.loader.pool.spawn(int(amount(limits.memory)), amount(limits.cpu))
        try:
            async with asyncio.timeout(seconds(limits.timeout)):
                kind, content = await worker.exchange(python.source, 2**20, functools.partial(self._aside, job))
        except TimeoutError:
            raise Halt("timeout", "load", f"The tool did not load within {limits.timeout}. Do not retry.") from None
        if kind != b"R":
            raise _failure(job, worker, content, loading=True)
        worker.takes_context = content is True
        return worker

    async def _aside(self, job: Job, kind: bytes, content: Any) -> Any:
        assert job.release.definition.python
        if kind == b"F":
            return await fetch(self._outbound, job.release.definition.python.egress, content)
        level, text = content
        if log.isEnabledFor(level := min(int(level), logging.ERROR)):
            log.log(level, "%s: %s", job.name, printable(jsontext.clip(scrub(str(text), job.secrets), 2000)))
        return None

    async def close(self) -> None:
        await self.loader.close()


def _failure(job: Job, worker: Worker, report: Any, *, loading: bool) -> Halt:
    """Logs the traceback for the tool's author, and gives the model one line."""
    report = report if isinstance(report, dict) else {}
    if loading or report.get("memory"):
        worker.kill()
    cause = scrub(str(report.get("cause")), job.secrets)
    if report.get("memory"):
        cause = f"it needs more than its memory limit of {worker.memory // 2**20} MiB"
    trace = "\n".join(map(printable, scrub(str(report.get("trace")), job.secrets).split("\n")))
    log.warning("%s (revision %s) failed:\n%s%s", job.name, job.release.revision, trace, printable(cause[:2000]))
    cause = jsontext.clip(cause, 1000) + (f" (line {report['line']})" if type(report.get("line")) is int else "")
    if loading:
        return Halt("error", "load", f"The tool cannot be loaded: {cause}\nDo not retry: its author must fix it.")
    return failed("memory" if report.get("memory") else "exception", f"The tool failed: {cause}")
