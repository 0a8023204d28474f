"""What one call holds in the ledger while it runs: the amounts that it has spent, and its notes on lists."""

import asyncio
import contextlib
from collections import Counter
from typing import Any

from prometheus_client import Counter as Metric
from pydantic_core import from_json, to_json

from toolcrib.core.errors import RedisUnavailable
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, Result
from toolcrib.policy.decision import Decision
from toolcrib.policy.evaluation import Fault, MemoryList
from toolcrib.policy.findings import Findings
from toolcrib.policy.policy import BoundRule
from toolcrib.toolbox.facts import budgets
from toolcrib.toolbox.facts.inquiry import Inquiry, as_fact
from toolcrib.toolbox.facts.memory import key_for

SPENT = Metric("toolcrib_budget_spent", "Amounts that calls have spent, by Budget rule.", ["rule"])
REMEMBERED = Metric("toolcrib_remembered", "Values that were added to memory, by Remember rule.", ["rule"])
_HOLD_SECONDS = 30
"""How long a note outlasts its tool's time-out. If the process dies, readers are let through after that."""
_GIVE_BACK_TRIES = 300


class Stake:
    """Takes what a call needs just before it runs, and settles it afterwards.

    Policies in DryRun take theirs in separate steps, whose failures are only noted. That way they change nothing.
    """

    def __init__(self, inquiry: Inquiry, overtime: float) -> None:
        """`overtime` is how much longer than its tool's time-out the call may run."""
        self._hold = overtime + _HOLD_SECONDS
        self._inquiry, self._id, self._sources = inquiry, inquiry.id, inquiry.sources
        self._taken_for: Decision | None = None
        self._spent: budgets.Owed = {}
        self._spends = 0
        self._notes: set[str] = set()
        self._arguments: Json = {}
        self.would_refuse: set[BoundRule] = set()
        """The Budget rules in DryRun that would have refused the call."""

    def announce(self, decision: Decision) -> None:
        """Tells this process's other calls which lists this one may add to, before it is known whether it will."""
        rules, caller = (*decision.verdict.open, *decision.verdict.stateful), decision.request.caller
        if keys := {key for rule in rules if rule.enforced and (key := key_for(rule, caller))}:
            self._sources.memory.announce(self._id, keys)

    async def take(self, decision: Decision) -> bool:
        """Raises Halt if the call may not run. False if there was nothing to do, so that no time has passed."""
        if decision is self._taken_for:
            return False
        self._inquiry.hold_slot(decision.request.name)
        await self._reserve(decision, enforced=True)
        if self._inquiry.is_outdated():
            return True
        with contextlib.suppress(Halt):
            await self._reserve(decision, enforced=False)
        await self._spend(decision)
        if self._notes:  # A tool may change the arguments that it is given.
            self._arguments = from_json(to_json(decision.arguments))
        self._taken_for = decision
        return True

    async def _reserve(self, decision: Decision, *, enforced: bool) -> None:
        """The lists that the call was judged on are read again with this, since a writer may have come and gone."""
        caller, answers = decision.request.caller, self._inquiry.answers
        rules = (rule for rule in decision.verdict.stateful if rule.enforced == enforced)
        if not (writes := {key: rule for rule in rules if (key := key_for(rule, caller)) and key not in self._notes}):
            return
        assert decision.prepared
        known = (each for each in answers if isinstance(each, MemoryList) and type(answers[each]) is not Fault)
        lists, hold = [each for each in known if enforced and each.enforced], decision.prepared.timeout + self._hold
        self._notes |= writes.keys()  # Before it asks: the ledger may take the notes and its answer be lost.
        try:
            found, waited = await self._sources.memory.reserve(
                self._id, writes, hold, lists, decision.snapshot.policies, caller
            )
        except Halt as halt:
            if halt.reason != Reason.REDIS or not enforced:
                self._notes -= writes.keys()
            raise
        if waited or any(answers[each] != values for each, values in found.items()):
            self._inquiry.expire()

    async def _spend(self, decision: Decision) -> None:
        due, tried = budgets.owed(decision, enforced=True), budgets.owed(decision, enforced=False)
        if self._spent:  # It has been judged again, and its amounts may differ.
            if self._spent.keys() == due.keys() | tried.keys():
                return
            await self._give_back(notes=False)
        self._spends += 1
        await self._take_amounts(decision, due)
        self.would_refuse = {rule for rule, fault in decision.faults.items() if fault.halt and rule.spec.budget}
        try:
            await self._take_amounts(decision, tried)
        except Halt as halt:
            self.would_refuse |= {rule for rule in tried.values() if halt.rule in (None, rule.id)}

    async def _take_amounts(self, decision: Decision, due: budgets.Owed) -> None:
        before, self._spent = self._spent, self._spent | due  # Before it asks, as with the notes.
        try:
            await budgets.spend(self._sources.ledger, self._spend_id, decision.request.name, due, commit=True)
        except Halt as halt:
            if halt.reason != Reason.REDIS:
                self._spent = before
            raise

    @property
    def _spend_id(self) -> str:
        """Each attempt has its own, so that a refund which arrives late cannot take back the next attempt's amounts."""
        return f"{self._id}.{self._spends}"

    async def settle(self, decision: Decision, result: Result, *, started: bool) -> Result:
        """The stage after the run. A result is withheld unless all that it should add to memory has been stored."""
        if result.status == "ok" and self._notes:
            try:
                await self._remember(decision, result)
            except Halt as halt:
                cause = f"The tool ran, but its result is withheld, because it could not be remembered. {halt.cause}"
                result = Result("error", Reason.NOT_REMEMBERED, f"{cause}\nThe call had its effect. Do not repeat it.")
        await self.release(ran=started and result.status in ("ok", "error", "timeout"))
        return result

    async def _remember(self, decision: Decision, result: Result) -> None:
        caller = decision.request.caller
        rules = {
            rule: key for rule in decision.verdict.stateful if (key := key_for(rule, caller)) in self._notes and key
        }
        findings, values = await self._values(decision, list(rules), result)
        if halts := [fault.halt for rule, fault in findings.faults.items() if rule.enforced and fault.halt]:
            raise halts[0].copy()
        marks = [
            (key, rule, text) for rule, key in rules.items() if rule not in findings.faults for text in values[rule]
        ]
        try:
            await self._sources.memory.store(self._id, self._notes, marks)
        except Halt:
            if any(rule.enforced for _, rule, _ in marks):
                raise
            return
        self._notes = set()
        for _, rule, _ in marks:
            REMEMBERED.labels(rule.id).inc()

    async def _values(
        self, decision: Decision, rules: list[BoundRule], result: Result
    ) -> tuple[Findings, dict[BoundRule, set[str]]]:
        """What each rule adds. Its value may need lookups of its own."""
        assert decision.tool
        plain = as_fact(result) if any(rule.reads_result for rule in rules) else None
        used: Counter[Any] = Counter()
        while True:
            request, answers, now = decision.request, self._inquiry.answers, self._sources.known.now
            findings = Findings(decision.tool, self._arguments, decision.sensitive, request.caller, answers, now, plain)
            values = {rule: findings.marks(rule) for rule in rules}
            if not (findings.evaluation and findings.evaluation.questions):
                return findings, values
            await self._inquiry.answer(decision, findings.evaluation.questions, used, ran=True)

    async def release(self, *, ran: bool) -> None:
        """Removes the call's notes. Unless it `ran`, it also gets back what it spent."""
        self._taken_for = None
        for spend, rule in self._spent.items() if ran else ():
            SPENT.labels(rule.id).inc(spend.amount / 1e6)
        self._spent = {} if ran else self._spent
        try:
            await self._give_back(notes=True)
        finally:
            self._sources.memory.withdraw(self._id)

    async def _give_back(self, *, notes: bool) -> None:
        """This is a task of its own, which goes on if the call is cancelled, and tries again while Redis is away."""
        spends, self._spent = list(self._spent), {}
        writes, self._notes = (list(self._notes), set()) if notes else ([], self._notes)
        ledger, spend_id, tried = self._sources.ledger, self._spend_id, asyncio.Event()

        async def give_back() -> None:
            for _ in range(_GIVE_BACK_TRIES):
                with contextlib.suppress(RedisUnavailable):
                    if spends:
                        await ledger.refund(spend_id, spends)
                    if writes:
                        await ledger.close(self._id, writes, ())
                    break
                tried.set()
                await asyncio.sleep(1)
            tried.set()

        if spends or writes:
            self._sources.background.start(give_back())
            await tried.wait()
