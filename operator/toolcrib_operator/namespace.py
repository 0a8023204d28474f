"""Turns one namespace's changes into jobs, and settles the status of its Tools and policies."""

import asyncio

from toolcrib.backends.mirror import Change
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import APPROVAL, CONFIG_MAP, POLICY, SERVER, TOOL, Kind
from toolcrib.state.coverage import coverage
from toolcrib.state.format import POLICIES, ToolState, map_name
from toolcrib_operator.approvals import Approvals
from toolcrib_operator.policies import Policies
from toolcrib_operator.scope import Condition, Scope, ready, stalled, waiting
from toolcrib_operator.servers import Servers
from toolcrib_operator.tools import Outcome, Tools, identity


class Namespace:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._queue = scope, scope.queue
        self.policies = Policies(scope)
        self.tools = Tools(scope, self.policies)
        self._approvals = Approvals(scope)
        self._servers = Servers(scope)
        self._keyed = False

    def on_change(self, kind: Kind, change: Change) -> None:
        name = change.latest["metadata"]["name"]
        if kind is TOOL:
            self.tools.note(change)
            self._servers.note_tool(change)
            self._queue.add((self.reconcile_tool, name))
        elif kind is SERVER:
            self._servers.note_server(change)
            for tool in self.tools.affected_by(change):
                self._queue.add((self.reconcile_tool, tool))
        elif kind is POLICY:
            if self.policies.note(change):
                self._queue.add((self._publish_policies, POLICIES))
            self._queue.add((self._report_policy, name))
        elif kind is CONFIG_MAP:
            self._queue.add((self._publish_policies if name == POLICIES else self.tools.publish, name))
        elif kind is APPROVAL:
            # After a decision, an agent is racing to claim the call. A status write now would make it start over.
            self._queue.add_after(0.05, (self._approvals.reconcile, name))

    async def reconcile_tool(self, name: str) -> None:
        resource, before = self._scope.get(TOOL, name), self.tools.states.get(name)
        outcome = self.tools.decide(name)
        if before and (outcome.state is None or outcome.state.name != before.name):
            self._release(before.name)
        if _selectable(before) != _selectable(outcome.state):
            self._queue.add_after(0.2 + len(self.tools.states) / 1000, (self._recount, ""))
        if outcome.state:
            if not self._keyed and _has_sensitive(outcome.state):
                await self._keep_key("")
            await self.tools.publish(map_name(outcome.state.name))
        if resource:
            await self._report_tool(resource, outcome)

    async def _keep_key(self, _: str) -> None:
        self._keyed = False
        if any(map(_has_sensitive, self.tools.states.values())):
            await self._approvals.provide_key()
            self._keyed = True
            self._queue.add_after(30, (self._keep_key, ""))

    def _release(self, name: str) -> None:
        claimants = filter(None, (self._scope.get(TOOL, other) for other in self.tools.claimants.pop(name, ())))
        for claimant in sorted(claimants, key=age):
            self._queue.add((self.reconcile_tool, claimant["metadata"]["name"]))
        self._queue.add((self.tools.publish, map_name(name)))

    async def _report_tool(self, resource: Json, outcome: Outcome) -> None:
        state, fields = outcome.state, {}
        if state:
            fields = {
                "name": state.name,
                "implementation": state.releases[0].definition.implementation,
                "enabled": all(face.enabled for face in state.faces),
                "revision": state.releases[0].revision,
            }
        await self._scope.report(TOOL, resource, self._tool_conditions(outcome), **fields)

    def _tool_conditions(self, outcome: Outcome) -> list[Condition]:
        state = outcome.state
        if outcome.reason == "ServerMissing":
            return waiting(outcome.reason, f"{outcome.problem}.")
        if outcome.problem or state is None:
            meanwhile = f"Revision {state.releases[0].revision} keeps serving" if state else "Nothing is served"
            return stalled(outcome.reason, f"{outcome.problem}. {meanwhile} until this is fixed.")
        if missing := sorted(_required(state) - self.policies.compiled.keys()):
            return waiting("PolicyMissing", f"Unavailable until these ToolPolicies exist: {', '.join(missing)}.")
        if not all(face.enabled for face in state.faces):
            return ready("Disabled", "Switched off: it is in no list, and calls to it are denied.")
        return ready("Serving", f'Revision {state.releases[0].revision} is published as "{state.name}".')

    async def _publish_policies(self, _: str) -> None:
        if self.policies.compiled or self.tools.states or self.policies.published:
            await self.policies.publish()
        for name, state in self.tools.states.items():
            if _required(state):
                self._queue.add_after(0.05, (self.reconcile_tool, name))
        for name in self.policies.too_large:
            self._queue.add((self._report_policy, name))

    async def _report_policy(self, name: str) -> None:
        if resource := self._scope.get(POLICY, name):
            await self.policies.publish()
            if self._scope.get(POLICY, name) is not resource:
                return  # It changed meanwhile, and is queued again.
            policy = self.policies.compiled[name]
            selected, unknown = coverage(policy, self.tools.states.values())
            warnings = [("UnknownArgument", str(error)) for error in unknown[:20]]
            if not self._scope.settings.redis_url and any(rule.counter for rule in policy.rules):
                warnings.append(("NoRedis", "There is no Redis, so each process counts its rate limits alone"))
            conditions = ready("Published", "The policy is published.")
            if problem := self.policies.problem(resource):
                conditions = stalled("InvalidSpec", f"{problem}. It fails closed until this is fixed.")
            elif warnings:
                conditions = ready(warnings[0][0], f"{warnings[0][1]}.")
            texts = [text for _, text in warnings]
            await self._scope.report(POLICY, resource, conditions, selectedTools=selected, warnings=texts)

    async def _recount(self, _: str) -> None:
        """One policy at a time, with room between them for the jobs that agents are waiting on."""
        for name in list(self.policies.compiled):
            self._queue.add_after(0.005, (self._report_policy, name))
            await asyncio.sleep(len(self.tools.states) / 100_000)


def _selectable(state: ToolState | None) -> object:
    return state and (identity(state), [release.argument_names for release in state.releases])


def _has_sensitive(state: ToolState) -> bool:
    return any(face.sensitive for face in state.faces)


def _required(state: ToolState) -> set[str]:
    return {name for face in state.faces for name in face.required_policies}


def age(resource: Json) -> tuple[str, int]:
    """Oldest first. Timestamps are in whole seconds, so the resource version breaks ties."""
    return resource["metadata"]["creationTimestamp"], int(resource["metadata"]["resourceVersion"])
