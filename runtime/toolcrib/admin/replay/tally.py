"""Takes records one at a time, and adds up what would change, in memory that does not grow with their number."""

import math
from collections import Counter, OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from toolcrib.admin.offline import Resources
from toolcrib.admin.replay.judge import Judge, Judgement
from toolcrib.admin.replay.records import RecordedCall
from toolcrib.admin.replay.windows import Windows
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.toolbox.links import READ

MAX_ROWS = 10_000
"""Past this many, further callers are added up as one, and past twice as many, further tools and rules."""
OTHERS = "(others)"
_APPROVALS_KEPT = 20_000
_NEVER_FIRST = {Reason.ALREADY_RAN, Reason.UNKNOWN_APPROVAL, Reason.ARGUMENTS_DIFFER}
_STILL_OPEN = ("pending", "limited", "unavailable", "invalid")


class Change(NamedTuple):
    """Calls that would end otherwise. For those that would now be allowed, `rule` is the one that held them back."""

    namespace: str
    was: str
    now: str
    rule: str
    tool: str
    caller: str


class NotJudged(NamedTuple):
    """Calls whose outcome cannot be told."""

    namespace: str
    why: str
    rule: str
    tool: str


class Replay:
    """One replay. Records from before `since` are not counted: they only fill the rate limits and budgets."""

    def __init__(
        self,
        resources: Resources,
        namespace: str | None,
        labels: Mapping[str, str] | None,
        since: float = -math.inf,
        until: float = math.inf,
    ) -> None:
        """With a `namespace`, the records of others are left out, and those that name none are taken to be its."""
        self._resources, self._namespace, self._labels = resources, namespace, labels
        self._since, self._until = since, until
        self._judges: dict[str | None, Judge] = {}
        self._windows = Windows()
        self._waiting: OrderedDict[tuple[str | None, str], None] = OrderedDict()
        self.calls = self.unchanged = self.lost = 0
        self.changes: Counter[Change] = Counter()
        self.not_judged: Counter[NotJudged] = Counter()

    def longest_window(self, namespaces: list[str]) -> float:
        """How many seconds of earlier calls the rate limits and budgets depend on."""
        return max((self._judge_in(name).longest_window for name in namespaces), default=0)

    def _judge_in(self, name: str | None) -> Judge:
        if name not in self._judges:
            self._judges[name] = Judge(name or "", self._resources.namespace(name, self._labels), self._windows)
        return self._judges[name]

    def add(self, record: Json) -> Change | None:
        """Takes the next record, of any event. Gives the change, if its outcome would be another."""
        if record.get("event", "call") != "call":
            self.lost += record["event"] == "loss" and record.get("stream") != "events"
            return None
        try:
            call = msgspec.convert(record, RecordedCall)
        except msgspec.ValidationError:
            self.calls += 1
            self.not_judged[NotJudged("", "its record cannot be read", "", "")] += 1
            return None
        time, name = call.time.timestamp(), call.namespace or self._namespace
        if time >= self._until or self._namespace not in (None, name):
            return None
        if call.lookup_for or call.tool == READ or self._is_follow_up(call):
            return None
        judgement = self._judge_in(name).judge(call)
        return self._count(call, judgement, name or "") if time >= self._since else None

    def _is_follow_up(self, call: RecordedCall) -> bool:
        """A call that waits for approval has a record for each time that it is resumed. Only its first is judged."""
        if not call.approval:
            return call.reason in _NEVER_FIRST
        seen = (key := (call.namespace, call.approval)) in self._waiting
        self._waiting.pop(key, None)
        if call.status in _STILL_OPEN:
            self._waiting[key] = None
            if len(self._waiting) > _APPROVALS_KEPT:
                self._waiting.popitem(last=False)
        return seen or call.reason in _NEVER_FIRST

    def _count(self, call: RecordedCall, judgement: Judgement, namespace: str) -> Change | None:
        self.calls += 1
        was, (now, rule, why) = call.outcome, judgement
        if was is None:
            now, rule, why = None, None, f"it ended before the rules decided, or for another reason ({call.status})"
        if not (was and now):
            row = NotJudged(namespace, why, rule or "", call.tool)
            full = row not in self.not_judged and len(self.not_judged) >= MAX_ROWS
            self.not_judged[NotJudged("", OTHERS, "", "") if full else row] += 1
            return None
        if now == was:
            self.unchanged += 1
            return None
        rule = (call.rule or call.reason) if now == "allowed" else rule or why
        change = key = Change(namespace, was, now, rule, call.tool, _named(call))
        if key not in self.changes and len(self.changes) >= MAX_ROWS:
            key = key._replace(caller=OTHERS)
        if key not in self.changes and len(self.changes) >= 2 * MAX_ROWS:
            key = Change("", was, now, OTHERS, OTHERS, OTHERS)
        self.changes[key] += 1
        return change


def _named(call: RecordedCall) -> str:
    caller = call.recorded_caller
    who = caller.user or (f"agent:{caller.agent}" if caller.agent else "-")
    return f"{caller.tenant}/{who}" if caller.tenant else who
