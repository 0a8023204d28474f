"""Which pods have which resources."""

from typing import Self

from toolcrib.admin.page.policy_cache import is_cluster_wide
from toolcrib.admin.page.tables import conditions_of
from toolcrib.admin.page.visible import Visible
from toolcrib.admin.propagation import lagging, tally
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import LEASE
from toolcrib.state.heartbeat import Pod


class Fleet:
    """One namespace's agents and gateways, as their Leases describe them."""

    def __init__(self, pods: list[Pod]) -> None:
        self._pods = pods

    @classmethod
    async def of(cls, visible: Visible) -> Self:
        return cls([Pod.of(lease) for lease in await visible.all_if_allowed(LEASE) or ()])

    def reach(self, resources: list[Json]) -> Json:
        """How many pods have all of these, and who does not. Empty if no pod is known."""
        own = (each for each in resources if not is_cluster_wide(each))  # Their status says nothing of one namespace.
        behind = {pod.name: pod for each in own for pod in lagging(each["kind"], each, self._pods)}
        return tally(list(behind.values()), self._pods) if self._pods else {}

    def lag(self, resources: list[Json]) -> str | None:
        """Who has yet to load any of these. For a viewer who may not list Leases, it is the operator's word."""
        if self._pods:
            names = self.reach(resources)["lagging"]
            return f"Not yet loaded by {names}." if names else None
        reports = (conditions_of(resource).get("Propagated", {}) for resource in resources)
        return next((each["message"] for each in reports if each.get("reason") == "Lagging"), None)
