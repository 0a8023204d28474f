"""Remembers which resource links each caller was given, and reads them for that caller alone."""

import contextlib
import copy
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec.structs import replace
from pydantic_core import to_json

from toolcrib.clients.redis import RedisStore
from toolcrib.core import jsontext
from toolcrib.core.caller import Caller
from toolcrib.core.errors import RedisUnavailable
from toolcrib.core.masking import MASK
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, Result, unavailable
from toolcrib.executors.base import Executor, Job, Outdated
from toolcrib.executors.mcp import McpTools
from toolcrib.policy.access import Verdict, redactions_for
from toolcrib.policy.decision import Decision, Request
from toolcrib.policy.policy import BoundRule
from toolcrib.policy.redaction.redactor import Redactor
from toolcrib.toolbox.call import Call
from toolcrib.toolbox.deadlines import Deadlines
from toolcrib.toolbox.execute import execute, redacted
from toolcrib.toolbox.limits.concurrency import ConcurrencyLimiter
from toolcrib.toolbox.limits.memory import owner
from toolcrib.toolbox.redact import apply_redactions

READ = "resources/read"
"""What the audit trail has as the tool of a read."""
SECONDS = 3600
MAX_RESULTS = 64
"""For how many of one user's latest results the links are kept."""
MAX_LINKS = 200
_MAX_ARGUMENTS = 2048
MAX_BYTES = 32 * 2**20
"""What a process keeps itself. Past it, the user who was given a link longest ago has only what Redis holds."""
_PER_USER = 1024

Judging = Callable[[Request], Awaitable[Decision]]


class Links(msgspec.Struct):
    """The links in one result, and what is needed to judge its call again. This is what Redis holds."""

    caller: str
    """A digest, as each of `uris` is."""
    uris: list[str]
    tool: str
    server: str | None
    until: float
    arguments: str | None
    """None if they are long, or might have to be masked. `conditions` then stands in for them."""
    conditions: str
    """A digest of the rules that the call was tested against."""
    sensitive: list[str] = []
    redactions: list[str] = []
    """A digest of each Redact rule that applied to the result."""


class LinkStore:
    """Keeps links in this process, and in Redis for the other replicas."""

    def __init__(self, redis: RedisStore | None, namespace: str) -> None:
        self._redis, self._namespace = redis, namespace
        self._own: OrderedDict[str, deque[bytes]] = OrderedDict()
        self._bytes = 0

    async def note(self, decision: Decision, result: Result) -> None:
        """Called before the caller has the result, so that a read which follows at once finds the links."""
        uris = [block["uri"] for block in result.content or () if block["type"] == "resource_link"][:MAX_LINKS]
        if not (uris and decision.prepared and decision.prepared.revision.server):
            return
        caller, shown = decision.request.caller, decision.shown or b"{}"
        redactions = [_digest(rule) for rule in decision.verdict.redactions if rule.enforced]
        links = Links(
            _whose(caller),
            [jsontext.digest(uri, 32) for uri in uris],
            decision.request.name,
            decision.prepared.revision.server,
            time.time() + SECONDS,
            None if decision.sensitive or redactions or len(shown) > _MAX_ARGUMENTS else shown.decode(),
            _conditions(decision),
            sorted(decision.sensitive),
            redactions,
        )
        key, record = _share(caller), msgspec.json.encode(links)
        self._keep(key, record)
        if self._redis:
            with contextlib.suppress(RedisUnavailable):
                await self._redis.add_links(self._namespace, key, record, MAX_RESULTS, SECONDS)

    def _keep(self, key: str, record: bytes) -> None:
        records = self._own.pop(key, deque(maxlen=MAX_RESULTS))
        self._bytes -= _size(records)
        records.appendleft(record)
        self._own[key], self._bytes = records, self._bytes + _size(records)
        while self._bytes > MAX_BYTES:
            self._bytes -= _size(self._own.popitem(last=False)[1])

    async def find(self, uri: str, caller: Caller) -> Links:
        """The answer is the same for a link that is someone else's as for one that does not exist."""
        key, whose, wanted = _share(caller), _whose(caller), jsontext.digest(uri, 32)

        def among(records: "deque[bytes] | list[str]") -> Links | None:
            every = (msgspec.json.decode(record, type=Links) for record in records)
            return next((e for e in every if e.caller == whose and wanted in e.uris and e.until > time.time()), None)

        found = among(self._own.get(key, []))
        if not found and self._redis:
            try:
                found = among(await self._redis.links(self._namespace, key))
            except RedisUnavailable:
                raise unavailable(Reason.REDIS, "The link cannot be looked up while Redis is away.") from None
        if not found:
            raise _lapsed("No recent call of yours gave this link.")
        return found


class LinkReader:
    """Reads a link if its caller could still make the call that gave it. That call has had any approval that it needed.

    A read has the time-out, the output limit and the concurrency slots of the tool. Rate limits do not count it.
    """

    def __init__(self, store: LinkStore, judge: Judging, slots: ConcurrencyLimiter, deadlines: Deadlines) -> None:
        self._store, self._judge, self._slots, self._deadlines = store, judge, slots, deadlines

    async def read(self, call: Call, uri: str) -> Result:
        """`call` is only for the audit record. It has READ as its tool."""
        caller = call.decision.request.caller
        links = await self._store.find(uri, caller)
        about = to_json({"uri": MASK if links.sensitive else uri, "tool": links.tool})
        call.decision = replace(call.decision, shown=about, sensitive=frozenset(links.sensitive))
        if not self._slots.try_acquire(decision := await self._judged(links, caller)):
            await self._slots.acquire(decision)
        try:
            while True:
                with contextlib.suppress(Outdated):
                    return await self._run(call, decision, uri, _redactions(links, decision))
                decision = await self._judged(links, caller)
        finally:
            self._slots.release(links.tool)

    async def _judged(self, links: Links, caller: Caller) -> Decision:
        # A list is never valid as arguments, so without them the judgement stops just before the rules that read them.
        decision = await self._judge(Request(links.tool, links.arguments or "[]", caller))
        if decision.refusal and (links.arguments or decision.refusal.reason != Reason.ARGUMENTS):
            raise decision.refusal.copy()
        assert decision.prepared
        if decision.prepared.revision.server != links.server:
            raise _lapsed("The tool that gave this link now calls another server.")
        if not links.arguments and _conditions(decision) != links.conditions:
            raise _lapsed("The rules for the tool that gave this link have changed.")
        return decision

    async def _run(self, call: Call, decision: Decision, uri: str, rules: list[BoundRule]) -> Result:
        assert decision.prepared
        prepared = copy.copy(decision.prepared)
        prepared.returns = None  # That schema is for the tool's results.
        call.job = job = Job(prepared.name, prepared.revision, decision.request.caller, {}, prepared.max_output)
        job.is_outdated = lambda: decision.is_outdated(call.catalogue.snapshot)
        job.redactor = Redactor.enforcing(rules)
        call.decision = replace(call.decision, refusal=None, verdict=Verdict(redactions=rules))
        result = await execute(job, prepared, _Reading(call.catalogue.executors["mcp"], uri), self._deadlines)
        return await apply_redactions(result, call) if rules else redacted(result, job)


def has_links(result: Result) -> bool:
    return any(block["type"] == "resource_link" for block in result.content or ())


class _Reading(Executor):
    """Runs a job as the read of one resource."""

    def __init__(self, tools: Executor, uri: str) -> None:
        assert isinstance(tools, McpTools)
        self._tools, self._uri = tools, uri

    async def run(self, job: Job) -> Any:
        return await self._tools.read(job, self._uri)


def _size(records: deque[bytes]) -> int:
    return _PER_USER + sum(map(len, records)) if records else 0


def _redactions(links: Links, decision: Decision) -> list[BoundRule]:
    """The Redact rules that applied to the link's result, and those that would apply to its call now."""
    assert decision.tool
    covering = redactions_for(decision.snapshot.policies.access(decision.tool).policies, decision.request.caller)
    then = [rule for rule in covering if _digest(rule) in links.redactions]
    if set(map(_digest, then)) != set(links.redactions):
        raise _lapsed("A rule that redacted this link's result has changed.")
    return list(dict.fromkeys([*then, *(rule for rule in decision.verdict.redactions if rule.enforced)]))


def _digest(rule: BoundRule) -> str:
    return jsontext.digest(rule.spec.redact and rule.spec.redact.wire())


def _conditions(decision: Decision) -> str:
    assert decision.tool
    policies = decision.snapshot.policies
    verdict = policies.verdict(policies.access(decision.tool), decision.request.caller)
    names = {rule.policy for rule in verdict.open}
    return jsontext.digest([each.spec.wire() for each in policies.all if each.name in names and each.spec], 32)


def _lapsed(cause: str) -> Halt:
    return Halt("denied", Reason.UNKNOWN_LINK, cause, advice=" Call the tool again for a new link.")


def _whose(caller: Caller) -> str:
    return jsontext.digest(caller.identity, 32)


def _share(caller: Caller) -> str:
    return jsontext.digest(owner(caller), 32)
