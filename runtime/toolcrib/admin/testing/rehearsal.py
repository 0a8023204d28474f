"""The real call path, with a stand-in for everything that would leave the process."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from opentelemetry.trace import Span

from toolcrib.admin.testing.cases import Approver, Given, Mock
from toolcrib.approvals.service import ApprovalService
from toolcrib.approvals.store import MemoryStore
from toolcrib.approvals.tally import current_status
from toolcrib.clients.http import HttpClient
from toolcrib.clients.kubernetes.informer import Change
from toolcrib.clients.local_ledger import LocalLedger
from toolcrib.core import jsontext
from toolcrib.core.background import Background
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, Result, failed
from toolcrib.executors.base import Executor, Job
from toolcrib.policy.decision import Decision, Facts, Request
from toolcrib.policy.expression import Outcome
from toolcrib.policy.policy import BoundRule
from toolcrib.policy.snapshot import Snapshot
from toolcrib.resources.approval import OPEN
from toolcrib.resources.tool import IMPLEMENTATIONS
from toolcrib.toolbox.call import Call
from toolcrib.toolbox.catalogue import Catalogue
from toolcrib.toolbox.facts.inquiry import Sources
from toolcrib.toolbox.facts.memory import Memory
from toolcrib.toolbox.facts.sealing import Sealer
from toolcrib.toolbox.limits.rates import RateLimiter
from toolcrib.toolbox.links import LinkStore
from toolcrib.toolbox.path import CallPath
from toolcrib.toolbox.telemetry.telemetry import Telemetry

UNANSWERED = "the case does not say what OPA answers"


class Ending(NamedTuple):
    """How a call or a lookup ended."""

    call: Call
    result: Result
    rule: str | None


class _MockedTools(Executor):
    """Gives the results that a step or its case has for each tool."""

    def __init__(self) -> None:
        self.given: Sequence[Given] = ()
        self.unmocked: set[str] = set()
        """The tools that were run with no result to give."""

    async def run(self, job: Job) -> Any:
        job.proceed()
        for given in self.given:
            if mock := next((each for each in given.mocks if _fits(each, job)), None):
                if mock.error:
                    raise failed(Reason.TOOL_ERROR, mock.error)
                return mock.result
            if job.name in given.results:
                return given.results[job.name]
        self.unmocked.add(job.name)
        raise Halt("ok", Reason.OK, "")  # Returning nothing instead would not fit the tool's `returns`.


def _fits(mock: Mock, job: Job) -> bool:
    return mock.tool == job.name and mock.arguments.items() <= job.arguments.items()


class _NoNetwork(HttpClient):
    """Stands where the client for OPA would."""

    def __init__(self) -> None:
        """It needs none of a client's settings."""

    def request(self, *_: Any, **__: Any) -> NoReturn:
        raise AssertionError("a test case tried to send a request")


class _Recorder(Telemetry):
    """Keeps each ending, in place of the audit trail and the metrics."""

    def __init__(self) -> None:
        self.endings: list[Ending] = []

    def record(self, call: Call, result: Result, rule: str | None, seconds: float, span: Span | None) -> None:
        self.endings.append(Ending(call, result, rule))


class Observed(NamedTuple):
    """What one step did."""

    ending: Ending
    lookups: list[Ending]
    unmocked: set[str]


class Rehearsal:
    """One case's call path. A Toolbox would not do, since it probes its tools and loads their source."""

    def __init__(self, snapshot: Snapshot, opa_rules: Sequence[BoundRule], background: Background) -> None:
        self._tools, self._recorder, self._store = _MockedTools(), _Recorder(), MemoryStore()
        self._catalogue = catalogue = Catalogue(dict.fromkeys(IMPLEMENTATIONS, self._tools))
        catalogue.swap(snapshot)
        # OPA is asked only about rules that have no answer here, and every rule has one.
        self._opa: dict[BoundRule, Sequence[Outcome]] = dict.fromkeys(opa_rules, (UNANSWERED,))
        ledger, known = LocalLedger(), Facts(catalogue.obstacle, self._opa)
        sources = Sources(catalogue, known, _NoNetwork(), ledger, Memory(ledger, Sealer(self._store.key)), background)
        approvals = ApprovalService(self._store, background, None, "")
        rates = RateLimiter(None, "", background)
        self._path = CallPath(sources, rates, approvals, self._recorder, LinkStore(None, ""))
        self._asked: tuple[str, Request] | None = None
        """The latest call that was held for approval."""

    def assume(self, *given: Given) -> None:
        """Sets what tools and OPA answer. The first that has an answer counts."""
        self._tools.given = given
        for rule in self._opa:
            self._opa[rule] = [next((each.opa[rule.id] for each in given if rule.id in each.opa), UNANSWERED)]

    @property
    def has_asked(self) -> bool:
        return self._asked is not None

    async def call(self, name: str, arguments: Json | None, caller: Caller) -> Observed:
        request = Request(self._catalogue.resolve(name), arguments, caller)
        call = Call(self._catalogue, Decision(request, self._catalogue.snapshot))
        if approval := (await self._path.conclude(call, self._path.stages(call))).approval:
            self._asked = approval, request
        return self._observed()

    def decide(self, verdict: str, person: Approver) -> None:
        """As in a cluster, a decision is final, and none is taken once the approval has ended."""
        assert self._asked
        approval = self._store.known.by_name.get(self._asked[0])
        if approval and current_status(approval)["phase"] in OPEN:
            edit = {} if person.arguments is None else {"arguments": jsontext.by_name(person.arguments)}
            decisions = {person.user: {"verdict": verdict, "groups": person.groups} | edit}
            spec = approval["spec"] | {"decisions": decisions | approval["spec"].get("decisions", {})}
            self._store.known.apply([Change(approval, approval | {"spec": spec})])

    async def resume(self, confirmed: bool | None) -> Observed:
        assert self._asked
        approval, request = self._asked
        call = Call(self._catalogue, Decision(request, self._catalogue.snapshot))
        await self._path.conclude(call, self._path.resume(call, approval, confirmed))
        return self._observed()

    def _observed(self) -> Observed:
        (*lookups, ending), unmocked = self._recorder.endings, self._tools.unmocked
        self._recorder.endings, self._tools.unmocked = [], set()
        return Observed(ending, lookups, unmocked)
