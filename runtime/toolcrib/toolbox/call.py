"""One call, and what is learned about it on the way."""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NoReturn

from pydantic_core import to_json

from toolcrib.clients.http import HttpClient
from toolcrib.core.caches import keep
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import leaves, masked
from toolcrib.core.result import Halt, denied, unavailable
from toolcrib.policy.access import Access, Verdict, applies
from toolcrib.policy.expression import Outcome, caller_facts
from toolcrib.policy.policy import BoundRule
from toolcrib.policy.snapshot import Snapshot, Tool, Version
from toolcrib.state.format import Revision
from toolcrib.toolbox import opa
from toolcrib.toolbox.catalogue import Catalogue

_CLEARED_KEPT = 20_000


class Call:
    # Class-level defaults keep the cost of making one low.
    tool: Tool | None = None
    version: Version | None = None
    verdict = Verdict()
    rule: str | None = None
    approval: str | None = None
    approvers: Sequence[str] = ()
    pinned: tuple[str, str] | None = None
    """The only Tool and revision that may run, because an approval is for them."""
    sensitive: frozenset[str] = frozenset()
    withheld: Json | None = None
    """The sensitive values that its approval does not hold."""
    shown: bytes | None = None
    """The arguments as JSON, masked, from before the tool could change them."""
    trace_id: str | None = None
    charged: frozenset[str] = frozenset()
    """The rate limit windows that it has been counted in."""
    edited = ran = False
    started = False
    """Whether its executor got past `proceed`. Until then, the call cannot have had an effect."""
    would_limit: Sequence[BoundRule] = ()
    straggler: Future[Any] | None = None
    arguments: Json
    judged_in: Snapshot
    _answers: Mapping[BoundRule, Outcome] = {}

    def __init__(self, catalogue: Catalogue, http_client: HttpClient, name: str, sent: Any, caller: Caller) -> None:
        self.catalogue = catalogue
        self._http_client = http_client
        self.name = name
        self.sent = sent
        self.caller = caller
        self.secrets: list[Any] = []

    @property
    def release(self) -> Revision:
        assert self.version
        return self.version.revision

    @property
    def max_output(self) -> int:
        assert self.version
        return self.version.max_output

    @property
    def stale(self) -> bool:
        """Whether the tool or the policies have changed since the call was judged."""
        now, then = self.catalogue.snapshot, self.judged_in
        return now is not then and (now.policies is not then.policies or now.tools.get(self.name) is not self.tool)

    async def admit(self) -> None:
        """Raises Halt unless the call may go on. Returns only with a judgement that is still current."""
        while True:
            self.judged_in = self.catalogue.snapshot
            tool, version, access = self._look_up()
            self.arguments, shown = version.parameters.accept_with_text(self.sent, self.sensitive)
            if self.sensitive:
                self.secrets += leaves([self.arguments[name] for name in self.sensitive & self.arguments.keys()])
                shown = to_json(masked(self.arguments, self.sensitive))
            self.shown = shown
            if not self.verdict.open:
                return None
            if remote := [rule for rule in self.verdict.open if rule.spec.opa]:
                answers = await asyncio.gather(*(self._ask(rule, tool) for rule in remote))
                self._answers = dict(zip(remote, answers, strict=True))
            if not self.stale:
                return self._judge_arguments(tool, access)

    async def refuse(self) -> NoReturn:
        self._look_up()
        raise denied("not_offered", "That tool is not in your list.")

    def normalise(self, sent: Any) -> Json:
        return self._look_up()[1].parameters.accept(sent, self.sensitive)

    def _look_up(self) -> tuple[Tool, Version, Access]:
        cleared, key = self.catalogue.cleared, (self.name, self.caller)
        if not self.pinned and (known := cleared.get(key)):
            tool, version, access, self.verdict = known
            self.tool, self.version, self.rule = tool, version, None
            return tool, version, access
        self.tool, self.version = tool, version = self.catalogue.find(*key)
        self.sensitive |= tool.sensitive
        access = self._judge_caller(tool)
        self._check_version(tool, version)
        if not (tool.sensitive or self.verdict.need):
            keep(cleared, key, (tool, version, access, self.verdict), _CLEARED_KEPT)
        return tool, version, access

    def proceed(self) -> None:
        if self.stale:
            tool, _ = self.catalogue.find(self.name, self.caller)
            needed, counters = self.verdict.need, {rule.counter for rule in self.verdict.limits}
            self._judge_arguments(tool, self._judge_caller(tool))
            if self.verdict.need not in (None, needed):
                raise unavailable("policy_changed", "The policy changed just before the call could start.")
            if any(rule.counter not in counters for rule in self.verdict.limits):  # `Rates.execute` takes it from here.
                raise unavailable("limit_added", "A rate limit was added just before the call could start.")
        self.started = True

    def _check_version(self, tool: Tool, version: Version) -> None:
        if self.pinned and self.pinned != (tool.state.resource, version.revision):
            text = "The tool has changed since approval was asked for, so that approval is void. The call did not run."
            raise Halt("denied", "revision_changed", f"{text} Call it afresh if it is still wanted.")
        if obstacle := self.catalogue.obstacle(version):
            raise unavailable(obstacle[0], f'"{self.name}" {obstacle[1]}')

    def _judge_caller(self, tool: Tool) -> Access:
        policies = self.catalogue.snapshot.policies
        access = policies.access(tool)
        self._accept(policies.verdict(access, self.caller))
        return access

    def _judge_arguments(self, tool: Tool, access: Access) -> None:
        def test(rule: BoundRule) -> Outcome:
            if not rule.when:
                return self._answers.get(rule, "it changed while the call was waiting")
            if len(tool.facts) == 1:
                outcome = rule.when.test(self.arguments, self.caller, tool.facts[0])
            else:
                outcome = _strictest(rule, [rule.when.test(self.arguments, self.caller, each) for each in tool.facts])
            if type(outcome) is str and not rule.when.problem and rule.when.may_read(self.sensitive):
                return "the cause could quote a sensitive argument"
            return outcome

        self._accept(access.complete(self.verdict, self.caller, test))

    async def _ask(self, rule: BoundRule, tool: Tool) -> Outcome:
        assert rule.spec.opa
        about = {"args": masked(self.arguments, self.sensitive), "caller": caller_facts(self.caller)}
        return _strictest(
            rule, [await opa.ask(self._http_client, rule.spec.opa, about | {"tool": f}) for f in tool.facts]
        )

    def _accept(self, verdict: Verdict) -> None:
        self.verdict = verdict
        if verdict.denial:
            self.rule = verdict.denial.rule
            raise verdict.denial.halt(self.name)
        self.rule = verdict.need.rule if verdict.need else None


def _strictest(rule: BoundRule, outcomes: list[Outcome]) -> Outcome:
    """One outcome for all the specs in play."""
    return (min if rule.action == "Grant" else max)(outcomes, key=lambda outcome: applies(rule, outcome))
