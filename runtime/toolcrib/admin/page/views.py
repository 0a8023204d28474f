"""One screenful of the catalogue, and of recent calls. The browser is never sent all of either."""

import heapq
import json
import time
from collections import Counter
from collections.abc import Collection, Iterable

from toolcrib.admin.audit import AuditEntry
from toolcrib.admin.propagation import lagging, reach, tally
from toolcrib.admin.stops import BY, REASON
from toolcrib.admin.tools import selecting
from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.policy.policy import Policy
from toolcrib.resources.base import STOP_LABEL, STOP_TARGET
from toolcrib.resources.kinds import POLICY, TOOL, labels_of
from toolcrib.state.compile import restrictions_of
from toolcrib.state.heartbeat import Pod
from toolcrib.state.policies import policy_record

ROWS = 50
BARS = 60
_CONDITIONS = ("Ready", "Healthy", "Propagated")
Resources = list[tuple[str, Json]]
"""Resources, each with the name of its kind."""


class ToolTable:
    """The Tools section. A row is Propagated only when every pod has the Tool and each policy that selects it."""

    def __init__(self) -> None:
        self._compiled: dict[str, Policy] = {}
        self.pods: list[Pod] = []

    def page(self, tools: Collection[Json], policies: Collection[Json], query: str, troubled: bool, start: int) -> Json:
        versions = {each["metadata"]["resourceVersion"]: each for each in policies}
        self._compiled = {key: self._compiled.get(key) or Policy(policy_record(each)) for key, each in versions.items()}
        stops = {each["metadata"]["name"]: self._stop(each) for each in policies if STOP_LABEL in labels_of(each)}
        late = {self._compiled[key]: each for key, each in versions.items() if self._lag([(POLICY.name, each)])}
        words = query.lower().split()
        found = [tool for tool in tools if not words or _matches(tool, words)]
        if troubled:
            found = [tool for tool in found if _troubled(tool) or self._lag(_awaited(tool, late))]
        start = max(0, min(start, (len(found) - 1) // ROWS * ROWS))
        shown = heapq.nsmallest(start + ROWS, found, key=lambda tool: tool["metadata"]["name"])[start:]
        rows = [self._row(tool, stops, late) for tool in shown]
        return {"rows": rows, "start": start, "size": ROWS, "found": len(found), "stops": list(stops.values())}

    def _row(self, tool: Json, stops: dict[str, Json], late: dict[Policy, Json]) -> Json:
        restrictions, status, resources = restrictions_of(tool), tool.get("status", {}), _awaited(tool, late)
        policies = sorted(policy.name for policy in selecting(tool, self._compiled.values()))
        conditions = _conditions(tool)
        if conditions.get("Propagated", {}).get("reason") != "NotServed" and (lag := self._lag(resources)):
            conditions["Propagated"] = {"status": "False", "message": lag}
        return {key: status.get(key) for key in ("revision", "implementation", "canary", "rolledBack")} | {
            "pods": self._reach(resources)["pods"] if self.pods else None,
            "resource": tool["metadata"]["name"],
            "name": status.get("name", restrictions.name),
            "group": restrictions.group,
            "enabled": restrictions.enabled,
            "description": jsontext.clip(tool["spec"].get("description", ""), 200),
            "conditions": conditions,
            "policies": [name for name in policies if name not in stops],
            "stops": [stops[name] for name in policies if name in stops],
        }

    def _stop(self, policy: Json) -> Json:
        annotations = policy["metadata"].get("annotations", {})
        fields = {"target": annotations.get(STOP_TARGET), "by": annotations.get(BY), "reason": annotations.get(REASON)}
        reached = reach(POLICY.name, policy, self.pods) if self.pods else {}
        return fields | reached | {"name": policy["metadata"]["name"]}

    def _reach(self, resources: Resources) -> Json:
        behind = {pod.name: pod for kind, resource in resources for pod in lagging(kind, resource, self.pods)}
        return tally(list(behind.values()), self.pods)

    def _lag(self, resources: Resources) -> str | None:
        """Who has yet to load any of these. For a reader who may not list Leases, it is the operator's word."""
        if self.pods:
            names = self._reach(resources)["lagging"]
            return f"Not yet loaded by {names}." if names else None
        reports = (_conditions(resource).get("Propagated", {}) for _, resource in resources)
        return next((each["message"] for each in reports if each.get("reason") == "Lagging"), None)


def _awaited(tool: Json, late: dict[Policy, Json]) -> Resources:
    """The Tool, and those of the policies still on their way that select it."""
    return [(TOOL.name, tool), *((POLICY.name, late[policy]) for policy in selecting(tool, late))]


def _conditions(resource: Json) -> dict[str, Json]:
    every = resource.get("status", {}).get("conditions", ())
    return {each["type"]: each for each in every if each["type"] in _CONDITIONS}


def _troubled(tool: Json) -> bool:
    states = {each["status"] for each in _conditions(tool).values()}
    return states != {"True"} or bool(tool.get("status", {}).get("rolledBack"))


def _matches(tool: Json, words: list[str]) -> bool:
    spec, names = tool["spec"], f"{tool['metadata']['name']} {tool.get('status', {}).get('name', '')}"
    text = f"{names} {spec.get('group', '')} {spec.get('description', '')}".lower()
    return all(word in text for word in words)


def calls(entries: Collection[AuditEntry], query: str, status: str) -> Json:
    """The chart reaches back to the oldest call in hand, from a minute to an hour."""
    now, words = time.time(), query.lower().split()
    age = now - next(iter(entries)).time if entries else 0
    step = next((step for step in (1, 5, 15) if age <= step * (BARS - 1)), 60)
    found = [entry for entry in entries if status in ("", entry.record["status"]) and _about(entry, words)]
    first = int(now // step) - BARS + 1
    bars: list[Counter[str]] = [Counter() for _ in range(BARS)]
    for entry in found:
        if (index := int(entry.time // step) - first) >= 0:
            bars[min(index, BARS - 1)][entry.record["status"]] += 1
    rows = [_call(entry) for entry in reversed(found[-ROWS:])]
    return {"rows": rows, "bars": bars, "step": step, "from": first * step, "found": len(found), "kept": len(entries)}


def _about(entry: AuditEntry, words: Iterable[str]) -> bool:
    caller = entry.record["caller"]
    names = (entry.record["tool"], *(caller.get(key, "") for key in ("user", "agent", "tenant")))
    return all(any(word in name.lower() for name in names) for word in words)


def _call(entry: AuditEntry) -> Json:
    arguments = json.dumps(entry.record["arguments"], indent=2, ensure_ascii=False)
    return entry.record | {"id": entry.cursor, "arguments": arguments}
