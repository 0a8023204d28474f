"""Which rules and tools the audit trail shows to be in use."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from toolcrib.core.jsontext import Json
from toolcrib.policy.snapshot import Snapshot

MAX_RULES = 100_000
"""How many rules that are no longer in force it keeps counts for."""
EFFECTS = ("decided", "applied", "dryRun")


class Usage:
    """Takes records one at a time. `snapshots` has each namespace's tools and policies, as they are now."""

    def __init__(self, snapshots: dict[str, Snapshot]) -> None:
        self._snapshots = snapshots
        self._actions = {
            (namespace, rule.id): rule.action + ("" if rule.enforced else " (DryRun)")
            for namespace, snapshot in snapshots.items()
            for policy in snapshot.policies.all
            for rule in policy.rules
        }
        self._hits: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._last_hit: dict[tuple[str, str], str] = {}
        self._uncalled = {(namespace, tool) for namespace, snapshot in snapshots.items() for tool in snapshot.tools}
        self.first: str | None = None
        """The time of the oldest call."""
        self.lost = 0

    def add(self, record: Json) -> None:
        """A lookup counts as a use of its tool, since rules would fail without it."""
        if record["event"] != "call":
            self.lost += record["event"] == "loss" and record.get("stream") != "events"
            return
        namespace, self.first = record["namespace"], self.first or record["time"]
        self._uncalled.discard((namespace, record["tool"]))
        for rule, effect in _hits(record).items():
            if (key := (namespace, rule)) in self._actions or key in self._hits or len(self._hits) < MAX_RULES:
                self._hits[key][effect] += 1
                self._last_hit[key] = record["time"]

    def rules(self) -> Iterable[Json]:
        """Every rule that is in force or has hits."""
        for key in sorted(self._actions.keys() | self._hits.keys()):
            counts = {effect: self._hits.get(key, Counter())[effect] for effect in EFFECTS}
            about = {"namespace": key[0], "rule": key[1], "action": self._actions.get(key)}
            yield about | counts | {"last": self._last_hit.get(key)}

    def unused(self) -> Iterable[Json]:
        for namespace, name in sorted(self._uncalled):
            tool = self._snapshots[namespace].tools[name]
            served = tool.prepared_revisions[0]
            about = {"namespace": namespace, "name": name, "resource": tool.state.resource}
            yield about | {"group": served.revision.restrictions.group, "type": served.implementation}


def _hits(record: Json) -> dict[str, str]:
    """As the metric counts them. `rule` may also be a field of the Tool, such as `spec.approval`."""
    hits = dict.fromkeys(record.get("rules", ()), "applied")
    hits.update((each["rule"], "dryRun") for each in record.get("dryRun", ()))
    if (deciding := record.get("rule")) and "/rules[" in deciding:
        hits[deciding] = "decided"
    return hits
