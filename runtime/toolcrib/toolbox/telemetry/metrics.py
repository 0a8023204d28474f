"""Prometheus metrics, in the default registry. Calls are counted in plain lists, which are read at each scrape."""

import itertools
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator

from prometheus_client import REGISTRY, Counter
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

DROPPED = Counter("toolcrib_audit_dropped", "Audit records that a sink never got.", ["sink"])
TRIMMED = Counter("toolcrib_audit_trimmed", "Audit records that were removed from Redis early, for lack of room.")
REDACTED = Counter("toolcrib_redacted_results", "Results in which a Redact rule masked something.", ["tool"])
_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0)
_READINGS = {
    "tools": "Tools that are loaded.",
    "unhealthy_tools": "Tools that are failing their health checks here.",
    "running_calls": "Calls that are running.",
    "call_memory_bytes": "Memory that calls in progress are counted as holding.",
    "state_age_seconds": "Time since the state was last known to be whole.",
    "sandbox_hits_total": "Inline calls that found their source loaded.",
    "sandbox_misses_total": "Inline calls that had to load their source.",
    "sandbox_evictions_total": "Sources that were unloaded to make room.",
    "sandbox_loads_total": "Sandbox workers that were loaded.",
    "sandbox_load_seconds_total": "Time spent loading inline sources.",
}

_calls: defaultdict[tuple[str, str, str], list[float]] = defaultdict(lambda: [0] * (len(_BOUNDS) + 2))
"""By tool, status and reason: the count in each bucket, then the sum of the durations."""
readers: set[Callable[[], dict[str, float]]] = set()
"""One for each open Toolbox."""


def count(tool: str, status: str, reason: str, seconds: float) -> None:
    row = _calls[tool, status, reason]
    row[bisect_left(_BOUNDS, seconds)] += 1
    row[-1] += seconds


class _Calls(Collector):
    """Gives Prometheus the counts of calls, and each Toolbox's readings, when it scrapes."""

    def collect(self) -> Iterator[Metric]:
        calls = CounterMetricFamily("toolcrib_calls", "Calls, by outcome.", labels=["tool", "status", "reason"])
        rows: defaultdict[str, list[list[float]]] = defaultdict(list)
        for key, row in _calls.copy().items():
            calls.add_metric(key, sum(row[:-1]))
            rows[key[0]].append(row)
        yield calls
        times = HistogramMetricFamily("toolcrib_call_seconds", "Time to a call's result.", labels=["tool"])
        for tool, its_rows in rows.items():
            *counts, total = map(sum, zip(*its_rows, strict=True))
            bounds = [*map(str, _BOUNDS), "+Inf"]
            times.add_metric([tool], list(zip(bounds, itertools.accumulate(counts), strict=True)), total)
        yield times
        readings = [read() for read in readers.copy()]
        for name in readings[0] if readings else ():
            value = (max if name == "state_age_seconds" else sum)(reading[name] for reading in readings)
            family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            yield family(f"toolcrib_{name}", _READINGS[name], value)


REGISTRY.register(_Calls())
