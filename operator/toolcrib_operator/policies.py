"""One namespace's ToolPolicies, and the one ConfigMap that carries them."""

import asyncio
import time

from toolcrib.backends.mirror import Change, version_of
from toolcrib.core.errors import SpecError
from toolcrib.core.jsontext import Json
from toolcrib.resources.base import STOP_LABEL
from toolcrib.resources.kinds import CONFIG_MAP, POLICY, labels_of
from toolcrib.rules.policy import Policy
from toolcrib.state.compile import check_size
from toolcrib.state.format import POLICIES, encode_policies, policy_record
from toolcrib_operator.scope import Scope


class Policies:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.compiled: dict[str, Policy] = {}
        self.too_large: set[str] = set()
        self._stops: set[str] = set()
        """These stay out of the state: Toolboxes watch them directly, so `enable` needs no operator either."""
        self._encoded: Json | None = None
        self._listed_at = 0.0
        self._removals = self._cleared = 0
        self._lock = asyncio.Lock()

    def note(self, change: Change) -> bool:
        """Takes in a change, and says whether it is more than one of status."""
        name = change.latest["metadata"]["name"]
        old, was_stop = self.compiled.get(name), name in self._stops
        (self._stops.add if change.new and STOP_LABEL in labels_of(change.new) else self._stops.discard)(name)
        if change.new is None:
            self.compiled.pop(name, None)
            self._removals += 1
        elif old and old.record == policy_record(change.new) and was_stop == (name in self._stops):
            return False
        else:
            self.compiled[name] = Policy(policy_record(change.new))
        self._encoded = None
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

    async def publish(self, as_of: float = 0) -> None:
        """On return, the state holds every policy that was created before the monotonic time `as_of`."""
        async with self._lock:
            if self._listed_at < as_of:
                started = time.monotonic()
                await self._catch_up()
                self._listed_at = started
            while (removals := self._removals) != self._cleared:
                if await self._scope.cluster.terminating(CONFIG_MAP, self._scope.namespace):
                    return  # Its policies may go before its tools do, and must hold until then.
                self._cleared = removals
            if self._encoded is None:
                records = [policy.record for name, policy in self.compiled.items() if name not in self._stops]
                self._encoded, self.too_large = encode_policies(records)
            await self._scope.publish(CONFIG_MAP, self._encoded)

    async def _catch_up(self) -> None:
        """Tools and policies come on separate watches, so a tool can overtake the policy that guards it."""
        scope = self._scope
        listed, _ = await scope.cluster.list(POLICY, scope.namespace, metadata_only=True)
        for item in listed:
            name = item["metadata"]["name"]
            behind = version_of(scope.get(POLICY, name)) < version_of(item)
            if behind and (policy := await scope.cluster.get(POLICY, name, scope.namespace)):
                scope.saw(POLICY, policy)

    def state_version(self, resource: Json) -> Json:
        """Where this spec entered the state, so that a change to one policy leaves the others' status alone."""
        status, now = resource["status"], version_of(self._scope.get(CONFIG_MAP, POLICIES))
        if resource["metadata"]["name"] in self._stops:
            return {}
        same = status["observedGeneration"] == resource["metadata"]["generation"]
        return {"stateVersion": str(min(int(status.get("stateVersion", now)), now) if same else now)}

    @property
    def published(self) -> bool:
        return self._scope.get(CONFIG_MAP, POLICIES) is not None
