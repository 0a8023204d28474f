"""Counts the calls that each rule has applied to."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import REGISTRY
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from toolcrib.policy.access import applies
from toolcrib.policy.policy import BoundRule
from toolcrib.toolbox.call import Call

_hits: Counter[tuple[str, str, str]] = Counter()


def would_act(call: Call) -> tuple[BoundRule, ...]:
    """The rules in DryRun that would have acted on the call."""
    return *call.decision.verdict.dry_run, *call.charges.dry_run


def count_hits(call: Call, deciding: str | None) -> None:
    """While a policy changes, two versions of a rule may both apply. That is one hit."""
    hits = {(rule.id, rule.action, "dry_run") for rule in would_act(call)}
    for rule, outcome in call.decision.verdict.outcomes.items():
        if rule.enforced and applies(rule, outcome):
            hits.add((rule.id, rule.action, "decided" if rule.id == deciding else "applied"))
    for hit in hits:
        _hits[hit] += 1


class _Hits(Collector):
    """Gives Prometheus the counts when it scrapes."""

    def collect(self) -> Iterator[Metric]:
        about = "Calls that a rule decided, otherwise applied to, or would have acted on in DryRun."
        family = CounterMetricFamily("toolcrib_rule_hits", about, labels=["rule", "action", "effect"])
        for labels, count in dict(_hits).items():
            family.add_metric(labels, count)
        yield family


REGISTRY.register(_Hits())
