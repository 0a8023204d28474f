"""One namespace's ToolPolicies, and the one ConfigMap that carries them."""

import asyncio
import math
import time
from collections.abc import Callable

from toolcrib.clients.kubernetes.informer import Change, version_of
from toolcrib.core.errors import SpecError
from toolcrib.core.jsontext import Json
from toolcrib.policy.policy import Policy
from toolcrib.resources.kinds import CONFIG_MAP, POLICY
from toolcrib.state.compile import check_size
from toolcrib.state.format import POLICIES, Unreadable, decode_policies, encode_policies, policy_record
from toolcrib_operator.reconcilers.versions import PolicyVersions, Superseded
from toolcrib_operator.runtime.scope import Scope

# Stands for policies that were published and then lost. It cannot be read, so it closes every tool.
_LOST = {"name": "(being rebuilt)", "uid": "", "generation": 0, "spec": {}, "superseded": True}


class Policies:
    """The watch only says when to look. What is published comes from a list, which shows one moment."""

    def __init__(self, scope: Scope, on_superseded: Callable[[], None]) -> None:
        self._scope, self._on_superseded = scope, on_superseded
        self.compiled: dict[str, Policy] = {}
        """The policies as the watch has them, for status."""
        self.too_large: set[str] = set()
        self.versions = PolicyVersions([])
        self._encoded: Json | None = None
        self._changed_at = time.monotonic()
        self._listed_at = -math.inf
        self._lock = asyncio.Lock()

    def note(self, change: Change) -> bool:
        """Takes in a change, and says whether it is more than one of status."""
        name = change.latest["metadata"]["name"]
        old, record = self.compiled.get(name), change.new and policy_record(change.new)
        if old and old.record == record:
            return False
        if record:
            self.compiled[name] = Policy(record)
        else:
            self.compiled.pop(name, None)
        if record != self.versions.latest.get(name):
            self._changed_at = time.monotonic()
        return True

    def problem(self, resource: Json) -> SpecError | None:
        name = resource["metadata"]["name"]
        try:
            check_size(resource)
        except SpecError as error:
            return error
        if name in self.too_large:
            return SpecError(("spec",), "the namespace's policies are over the limit of 1 MB, compressed")
        return self.compiled[name].problem

    def retire(self, retired: list[Superseded]) -> None:
        """Takes effect with the next `publish`."""
        self.versions.retire(retired)
        self._encoded = None

    async def publish(self, as_of: float = 0) -> None:
        """On return, the state has the policies of a moment after the monotonic time `as_of`."""
        async with self._lock:
            if self._listed_at < max(as_of, self._changed_at):
                await self._list()
            if self._encoded is None:
                self._encoded, self.too_large = encode_policies(self.versions.records())
            await self._scope.publish(CONFIG_MAP, self._encoded)
        if self.versions.superseded:
            self._on_superseded()

    async def _list(self) -> None:
        scope, started = self._scope, time.monotonic()
        items, _ = await scope.cluster.list(POLICY, scope.namespace)
        listed = {item["metadata"]["name"]: policy_record(item) for item in items}
        if self._listed_at == -math.inf:
            self.versions = PolicyVersions(self._last_published(listed))
        if self.versions.latest.keys() - listed.keys() and await scope.cluster.terminating(CONFIG_MAP, scope.namespace):
            listed = self.versions.latest | listed  # Its policies may go before its tools do, and must hold until then.
        if self.versions.advance(listed):
            self._encoded = None
        self._listed_at = started
        for item in items:
            scope.saw(POLICY, item)

    def _last_published(self, listed: dict[str, Json]) -> list[Json]:
        """If that cannot be told while tools are published, they stay closed until they are known to be current."""
        config_map = self._scope.get(CONFIG_MAP, POLICIES)
        if config_map and not isinstance(records := decode_policies(config_map), Unreadable):
            return records
        return [*listed.values(), _LOST] if set(self._scope.names(CONFIG_MAP)) - {POLICIES} else [*listed.values()]

    def is_settling(self, name: str) -> bool:
        """Whether an earlier version of the policy is still in force."""
        return any(old.name == name for old in self.versions.superseded)

    def state_version(self, resource: Json) -> Json:
        """Where this spec entered the state, so that a change to one policy leaves the others' status alone."""
        status, now = resource["status"], version_of(self._scope.get(CONFIG_MAP, POLICIES))
        name = resource["metadata"]["name"]
        if self.compiled[name].is_stop or self.is_settling(name):
            return {}
        same = status["observedGeneration"] == resource["metadata"]["generation"]
        return {"stateVersion": str(min(int(status.get("stateVersion", now)), now) if same else now)}

    @property
    def published(self) -> bool:
        return self._scope.get(CONFIG_MAP, POLICIES) is not None
