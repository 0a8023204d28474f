"""Tools whose Python source is in the resource."""

import asyncio
import dataclasses
import functools
import logging
import os
from collections.abc import Callable
from typing import Any, cast

from toolcrib.clients.http import HttpClient
from toolcrib.clients.kubernetes.secrets import Secrets
from toolcrib.core import jsontext
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import printable
from toolcrib.core.messages import Progress
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, failed, outcome_unknown
from toolcrib.executors.base import Executor, Job, Probe, not_taken
from toolcrib.executors.fetch import Fetcher
from toolcrib.executors.sandbox.inside import confine
from toolcrib.executors.sandbox.loader import Loader, SourceKey
from toolcrib.executors.sandbox.worker import Worker
from toolcrib.resources.base import amount, seconds
from toolcrib.state.format import Revision

UNCONFINED = "TOOLCRIB_RUN_INLINE_TOOLS_UNCONFINED"
log = logging.getLogger("toolcrib.inline")


def _health_job(revision: Revision) -> Job:
    """A job with no arguments at all, which a worker takes as a call of `health`."""
    return Job(revision.restrictions.name, revision, Caller(), cast(Json, None), 2**16)


class InlineTools(Executor):
    """The executor of `python` Tools. Their source runs in the sandbox, never in this process."""

    def __init__(self, http_client: HttpClient, secrets: Secrets) -> None:
        self._http_client, self._secrets = http_client, secrets
        self._lacking = lacking = confine.obstacle()
        if lacking and os.environ.get(UNCONFINED) == "1":
            log.warning("there is no sandbox here (%s): inline tools run with all of this user's rights", lacking)
            self._lacking = None
        self.loader = Loader(confined=not lacking)
        self.on_load_failure: Callable[[Revision], None] = lambda revision: None

    def obstacle(self, revision: Revision) -> str | None:
        return self._lacking and f"needs the sandbox, and {self._lacking}. On a laptop, {UNCONFINED}=1 runs it without."

    def probe(self, revision: Revision) -> Probe | None:
        name = revision.restrictions.name
        probe = Probe((name, revision.hash), lambda: self.run(_health_job(revision)))
        return probe if revision.restrictions.health_check else None

    async def run(self, job: Job) -> Any:
        definition = job.revision.definition
        python = definition.python
        assert python
        secrets = {name: await self._secrets.read(name) for name in python.secrets}
        job.secrets += [value for data in secrets.values() for value in data.values()]
        entry = self.loader.entry(SourceKey(job.name, definition.code, job.caller.tenant))
        load = functools.partial(self._load, job)
        worker = await self.loader.acquire(entry, load)
        fetcher, on_log = Fetcher(self._http_client, python.egress), functools.partial(_log, job)
        try:
            job.proceed()
            context = [dataclasses.asdict(job.caller), secrets] if worker.takes_context or job.arguments is None else []
            message, on_progress = [job.arguments, *context], functools.partial(_report, job)
            kind, content = await worker.exchange(message, job.max_output, on_log, fetcher.fetch, on_progress)
            if kind == b"R":
                return content
            raise not_taken(content) if kind == b"I" else _failure(job, worker, content)
        except Halt as halt:
            if (fetcher.wrote and halt.reason == Reason.CRASHED) or (fetcher.lost_write and halt.status == "error"):
                raise outcome_unknown(halt.cause) from None
            raise
        finally:
            self.loader.release(entry, worker, load)

    def is_loaded(self, revision: Revision) -> bool:
        return self.loader.holds(revision.restrictions.name, revision.definition.code)

    async def load_failure(self, revision: Revision) -> str | None:
        """Why the source cannot be loaded, if it cannot.

        It is tried in a worker of its own, outside the cache. That worker is given no Secret and no argument, so the
        cause holds none and may be shown to anyone who can read the source.
        """
        try:
            (await self._start(_health_job(revision), quiet=True)).kill()
        except Halt as halt:
            return None if halt.status == "unavailable" else halt.cause  # The machine's fault, or the source's.
        return None

    async def _load(self, job: Job) -> Worker:
        try:
            return await self._start(job, quiet=False)
        except Halt:
            self.on_load_failure(job.revision)
            raise

    async def _start(self, job: Job, *, quiet: bool) -> Worker:
        on_log = (lambda line: None) if quiet else functools.partial(_log, job)
        python, limits = job.revision.definition.python, job.revision.definition.limits
        assert python
        worker = await self.loader.pool.spawn(job.name, int(amount(limits.memory)), amount(limits.cpu))
        try:
            async with asyncio.timeout(seconds(limits.timeout)):
                kind, content = await worker.exchange(python.source, 2**20, on_log, _refuse_fetch)
        except TimeoutError:
            cause = f"The tool did not load within {limits.timeout}."
            raise Halt("timeout", Reason.LOAD, cause, advice=" Do not retry.") from None
        if kind != b"R":
            worker.kill()
            cause = f"The tool cannot be loaded: {_explain(job, worker, content, quiet=quiet)}"
            raise Halt("error", Reason.LOAD, cause, advice="\nDo not retry: its author must fix it.")
        worker.takes_context = content is True
        return worker

    async def close(self) -> None:
        await self.loader.close()


async def _refuse_fetch(request: Any) -> Json:
    return {"error": "only a call can fetch"}


def _report(job: Job, line: Any) -> None:
    job.report(Progress(*line))


def _log(job: Job, line: Any) -> None:
    level, text = line
    if log.isEnabledFor(level := min(int(level), logging.ERROR)):
        log.log(level, "%s: %s", job.name, printable(jsontext.clip(job.scrub(str(text)), 2000)))


def _failure(job: Job, worker: Worker, report: Any) -> Halt:
    if out_of_memory := isinstance(report, dict) and report.get("memory"):
        worker.kill()
    reason = Reason.MEMORY if out_of_memory else Reason.EXCEPTION
    return failed(reason, f"The tool failed: {_explain(job, worker, report)}")


def _explain(job: Job, worker: Worker, report: Any, *, quiet: bool = False) -> str:
    """Logs the traceback for the tool's author, and gives one line for the model."""
    report = report if isinstance(report, dict) else {}
    cause = job.scrub(str(report.get("cause")), failure=True)
    if report.get("memory"):
        cause = f"it needs more than its memory limit of {worker.memory // 2**20} MiB"
    if not quiet:
        trace = "\n".join(map(printable, job.scrub(str(report.get("trace"))).split("\n")))
        log.warning("%s (revision %s) failed:\n%s%s", job.name, job.revision.hash, trace, printable(cause[:2000]))
    return jsontext.clip(cause, 1000) + (f" (line {report['line']})" if type(report.get("line")) is int else "")
