"""Gathers the facts that one call's decisions ask for. This is the only I/O that judging a call can cause."""

import asyncio
import contextlib
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from time import monotonic
from typing import Any, NamedTuple

from msgspec.structs import replace
from pydantic_core import from_json, to_json

from toolcrib.clients.http import HttpClient
from toolcrib.clients.ledger import Ledger
from toolcrib.core import jsontext
from toolcrib.core.background import Background
from toolcrib.core.result import Result
from toolcrib.policy.decision import Decision, Facts, Request, decide, reconsider
from toolcrib.policy.evaluation import Fault, Lookup, MemoryList, Question
from toolcrib.policy.expression import holds_nul
from toolcrib.toolbox.catalogue import Catalogue
from toolcrib.toolbox.facts import opa
from toolcrib.toolbox.facts.memory import Memory

MAX_LOOKUPS = 64
MAX_ROUNDS = 4
"""How long a chain of lookups may be, in which each needs the value of the one before."""
FRESH_SECONDS = 1.0


class Sources(NamedTuple):
    """Where a Toolbox gets facts. `known` is what it can tell without asking anyone."""

    catalogue: Catalogue
    known: Facts
    http_client: HttpClient
    ledger: Ledger
    memory: Memory
    background: Background


LookUp = Callable[[Request, "Inquiry"], Awaitable[Result]]


class Inquiry:
    """Judges one call, as often as it needs, and keeps the answers between judgements for as long as they are fresh."""

    def __init__(self, sources: Sources, look_up: LookUp) -> None:
        self.id = secrets.token_urlsafe(12)
        """Ties the call to its lookups in the audit trail, and to its entries in the ledger."""
        self.sources, self._look_up = sources, look_up
        self.answers: dict[Question, Any] = {}
        self.looked_up = False
        self.slot: tuple[str, asyncio.Lock] | None = None
        """The tool whose concurrency slot the call holds. Lookups of that tool take turns in it."""
        self._returned: dict[tuple[str, str], Any] = {}
        self._snapshot = sources.catalogue.snapshot
        self._answered_at = 0.0
        self._expired = self._renewed = False

    def expire(self) -> None:
        """Says that the call has waited, so that it is judged on new answers before it runs."""
        self._expired, self._renewed = bool(self.answers), False

    def hold_slot(self, tool: str | None) -> None:
        self.slot = None if tool is None else (tool, asyncio.Lock())

    def is_outdated(self) -> bool:
        """A call can also wait unseen, as for a connection. That renews its facts only once, or it might never run."""
        if not self.answers:
            return False
        aged = not self._renewed and monotonic() > self._answered_at + FRESH_SECONDS
        return self._expired or aged or self._sources_changed()

    def _sources_changed(self) -> bool:
        """Whether a policy or a looked-up tool has changed. That tool may have been stopped since it answered."""
        now, then = self.sources.catalogue.snapshot, self._snapshot
        return now is not then and (
            now.policies is not then.policies
            or any(now.tools.get(tool) is not then.tools.get(tool) for tool, _ in self._returned)
        )

    def _forget(self) -> None:
        self.answers, self._returned, self._expired = {}, {}, False

    async def judge(self, request: Request, begun: Decision | None = None) -> Decision:
        """The decision is on the snapshot that is current when this returns. `begun` spares deciding it once more."""
        catalogue = self.sources.catalogue
        if self.is_outdated():
            self._renewed = self._renewed or not (self._expired or self._sources_changed())
            self._forget()
        while True:
            self._snapshot, facts = catalogue.snapshot, replace(self.sources.known, answers=self.answers)
            decision, begun, allowance = begun or decide(self._snapshot, request, facts), None, Counter[Any]()
            while questions := decision.questions:
                if questions.opa:
                    facts = replace(facts, opa=await opa.answers(self.sources.http_client, decision, questions.opa))
                else:
                    await self.answer(decision, questions.facts, allowance)
                if decision.is_outdated(catalogue.snapshot) or self._sources_changed():
                    self._forget()  # The answers may be about other arguments by now.
                    break
                decision = reconsider(decision, facts)
            else:
                return decision

    async def answer(
        self, decision: Decision, questions: Collection[Question], used: Counter[Any], *, ran: bool = False
    ) -> None:
        """Answers at least one question. `used` counts lookups and rounds toward the limits of one judgement.

        Lists come first. Reading one may mean waiting for another call, which may change what a lookup returns.
        """
        if lists := [each for each in questions if isinstance(each, MemoryList)]:
            await self._recall(decision, lists, ran)
        else:
            await self._fetch(decision, [each for each in questions if isinstance(each, Lookup)], used)
        self._answered_at = monotonic()

    async def _recall(self, decision: Decision, lists: list[MemoryList], ran: bool) -> None:
        """A call that has run waits for no other, which may be waiting for it in turn."""
        enforced = any(each.enforced for each in lists)
        lists = [each for each in lists if each.enforced == enforced]
        policies, caller, arriving = decision.snapshot.policies, decision.request.caller, self.slot is None
        found, waited = await self.sources.memory.recall(
            self.id, lists, policies, caller, wait=enforced and not ran, arriving=arriving
        )
        if waited:
            self._returned.clear()
            for lookup in [each for each in self.answers if isinstance(each, Lookup)]:
                del self.answers[lookup]
        self.answers.update(found.items())

    async def _fetch(self, decision: Decision, lookups: list[Lookup], used: Counter[Any]) -> None:
        used.update(lookup.enforced for lookup in lookups)
        used.update({("rounds", lookup.enforced) for lookup in lookups})
        allowed = []
        for lookup in lookups:
            if used[lookup.enforced] > MAX_LOOKUPS:
                self.answers[lookup] = Fault(f"the call needs more than the limit of {MAX_LOOKUPS} lookups")
            elif used["rounds", lookup.enforced] > MAX_ROUNDS:
                self.answers[lookup] = Fault(f"more than the limit of {MAX_ROUNDS} lookups depend on each other")
            else:
                allowed.append(lookup)
        new = list({lookup[:2] for lookup in allowed} - self._returned.keys())
        fetches = [self._value(decision, *each) for each in new]
        values = [await fetches[0]] if len(fetches) == 1 else await asyncio.gather(*fetches)
        self._returned.update(zip(new, values, strict=True))
        self.answers.update((lookup, self._returned[lookup[:2]]) for lookup in allowed)

    async def _value(self, decision: Decision, tool: str, arguments: str) -> Any:
        """Only the status and the reason of a failure are passed on. Its text could quote what the tool holds."""
        assert decision.tool
        redacted = any(policy.redacts for policy in decision.snapshot.policies.access(decision.tool).policies)
        # Any of a lookup's arguments may have been made from one of the call's that its record would mask.
        sensitive = frozenset(from_json(arguments) if decision.sensitive or redacted else ())
        self.looked_up = True
        result = await self._look_up(Request(tool, arguments, decision.request.caller, sensitive, lookup=True), self)
        if result.status != "ok":
            return Fault(f'the lookup of "{tool}" failed: {result.status}, {result.reason}', result.text)
        value = as_fact(result)
        return Fault(f'the lookup of "{tool}" returned a NUL character') if holds_nul(to_json(value)) else value


def as_fact(result: Result) -> Any:
    """A result's value as plain JSON. Many MCP servers, and all of AgentScope's tools, give their JSON as text."""
    if type(result.value) is str and result.value.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            return jsontext.parse(result.value)
    return from_json(to_json(result.value, inf_nan_mode="strings"))
