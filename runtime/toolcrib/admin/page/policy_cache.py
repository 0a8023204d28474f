"""A namespace's policies, compiled once for each version, and which tools some of them select."""

from collections.abc import Iterable, Sequence

from toolcrib.admin.tools import selecting
from toolcrib.core.caches import keep
from toolcrib.core.jsontext import Json
from toolcrib.policy.policy import Policy
from toolcrib.state.cluster_policies import ClusterRecord
from toolcrib.state.policies import policy_record

_SELECTIONS_KEPT = 8
_TOOLS_KEPT = 30_000


def compile_policy(resource: Json) -> Policy:
    """A ToolPolicy or a ClusterToolPolicy."""
    return Policy(ClusterRecord.of(resource).record if is_cluster_wide(resource) else policy_record(resource))


def is_cluster_wide(resource: Json) -> bool:
    return "namespace" not in resource["metadata"]


class Selection:
    """Which of some policies select each Tool. Working that out for 10,000 Tools is too slow for every refresh."""

    def __init__(self, policies: Sequence[Policy]) -> None:
        self._policies = policies
        self._known: dict[str, list[Policy]] = {}

    def of(self, tool: Json) -> list[Policy]:
        if (version := tool["metadata"]["resourceVersion"]) not in self._known:
            keep(self._known, version, selecting(tool, self._policies), _TOOLS_KEPT)
        return self._known[version]


class PolicyCache:
    """The compiled form of one namespace's policies."""

    def __init__(self) -> None:
        self._compiled: dict[tuple[str, str], Policy] = {}
        self._selections: dict[tuple[Policy, ...], Selection] = {}

    def compiled(self, resources: Iterable[Json]) -> dict[Policy, Json]:
        """Each policy with its resource. Pass all the policies, since any that is left out is forgotten."""
        versions = {(each["metadata"]["uid"], each["metadata"]["resourceVersion"]): each for each in resources}
        self._compiled = {key: self._compiled.get(key) or compile_policy(each) for key, each in versions.items()}
        return {self._compiled[key]: each for key, each in versions.items()}

    def selection(self, policies: Iterable[Policy]) -> Selection:
        key = tuple(policies)
        return self._selections.get(key) or keep(self._selections, key, Selection(key), _SELECTIONS_KEPT)
