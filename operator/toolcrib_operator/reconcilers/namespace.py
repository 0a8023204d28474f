"""Turns one namespace's changes into jobs, and settles the status of its Tools and policies."""

import asyncio

from toolcrib.clients.kubernetes.informer import Change, version_of
from toolcrib.core.jsontext import Json
from toolcrib.policy.coverage import Index, coverage
from toolcrib.resources.kinds import APPROVAL, CONFIG_MAP, LEASE, POLICY, SERVER, TOOL, Kind
from toolcrib.state.compile import Compiled
from toolcrib.state.format import POLICIES, ToolState, map_name
from toolcrib.state.history import moved_on
from toolcrib_operator.reconcilers import tool_status
from toolcrib_operator.reconcilers.approvals import Approvals
from toolcrib_operator.reconcilers.history import History
from toolcrib_operator.reconcilers.pods import Pods
from toolcrib_operator.reconcilers.policies import Policies
from toolcrib_operator.reconcilers.rollouts import Rollouts
from toolcrib_operator.reconcilers.servers import Servers
from toolcrib_operator.reconcilers.tools import Tools, identity
from toolcrib_operator.runtime.scope import Scope, doubtful, ready, stalled


class Namespace:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._queue = scope, scope.queue
        self.policies = Policies(scope, lambda: scope.slow.add((self._retire_policies, "")))
        self.tools = Tools(scope, self.policies)
        self._approvals, self._servers, self._pods = Approvals(scope), Servers(scope), Pods(scope)
        self._history, self._rollouts = History(scope), Rollouts(scope, self.tools)
        self._keyed, self._redis = False, bool(scope.redis)
        self._index: Index | None = None

    async def aclose(self) -> None:
        await self._servers.aclose()

    def on_change(self, kind: Kind, change: Change) -> None:
        name = change.latest["metadata"]["name"]
        self._approvals.note(kind, change)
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
            self._queue.add_after(0.1, (self._report_policy, name))  # By then, most changes have settled.
        elif kind is CONFIG_MAP:
            self._queue.add((self._publish_policies if name == POLICIES else self.tools.publish, name))
        elif kind is APPROVAL:
            # After a decision, an agent is racing to claim the call. A status write now would make it start over.
            self._queue.add_after(0.05, (self._approvals.reconcile, name))
        elif kind is LEASE:
            if self._pods.note(change):
                self._note_redis()
                self._queue.add_after(0.1 + len(self.tools.states) / 10_000, (self._survey, ""))
            self._plan_sweep()

    async def reconcile_tool(self, name: str) -> None:
        tool = self.tools.wanted(name)
        if tool and name not in self.tools.states and _may_need_stable(tool):
            self.tools.restore(await self._history.recover(tool))
        tool, before = self.tools.wanted(name), self.tools.states.get(name)
        outcome = self.tools.decide(name)
        state = outcome.state
        if before and (state is None or state.name != before.name):
            self._release(before.name)
        if state is not before and _selectable(before) != _selectable(state):
            self._index = None
            self._queue.add_after(0.2 + len(self.tools.states) / 1000, (self._recount, ""))
        if state:
            if not self._keyed and _has_sensitive(state):
                await self._keep_key("")
            await self.tools.publish(map_name(state.name))
            if state.canary_key:
                self._queue.add_after(0.5, (self._rollouts.judge, name))
        if tool:
            await self._report_tool(tool, outcome)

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

    async def _report_tool(self, tool: Json, outcome: Compiled) -> None:
        scope, state = self._scope, outcome.state
        status = tool_status.fields(state)
        if state:
            status["stateVersion"] = str(version_of(scope.get(CONFIG_MAP, map_name(state.name))))
        if state and not outcome.problem:
            status["history"] = await self._history.record(tool, state)
        else:
            status |= {key: tool["status"].get(key) for key in ("history", "rolledBack")}
        conditions = tool_status.readiness(outcome, self.policies.compiled, redis=self._redis)
        conditions += self._pods.conditions(TOOL, tool, status, served=not outcome.problem)
        await scope.report(TOOL, tool, conditions, **status)

    async def _publish_policies(self, _: str) -> None:
        if self.policies.compiled or self.tools.states or self.policies.published:
            await self.policies.publish()
        for name, state in self.tools.states.items():
            if tool_status.required(state):
                self._queue.add_after(0.05, (self.reconcile_tool, name))
        for name in self.policies.too_large:
            self._queue.add((self._report_policy, name))

    async def _retire_policies(self, _: str) -> None:
        """Lets a change to a policy loosen anything only after every change before it has been published."""
        scope, versions = self._scope, self.policies.versions
        if due := [old for old in versions.superseded if not versions.grace_left(old)]:
            await scope.catch_up(SERVER)
            await self._queue.run((self._servers.reconcile, name) for name in self._servers.unsettled())
            await asyncio.gather(scope.catch_up(TOOL), scope.catch_up(CONFIG_MAP))
            stale = self.tools.out_of_date()
            await self._queue.run((self.reconcile_tool, name) for name in stale.values() if name)
            await self._queue.run((self.tools.publish, config_map) for config_map in stale)
            self.policies.retire(due)
            await self._queue.run([(self._publish_policies, POLICIES)])
            for old in due:
                self._queue.add((self._report_policy, old.name))
        if versions.superseded:
            scope.slow.add_after(min(map(versions.grace_left, versions.superseded)), (self._retire_policies, ""))

    async def _report_policy(self, name: str) -> None:
        scope = self._scope
        if resource := scope.get(POLICY, name):
            await self.policies.publish()
            if scope.get(POLICY, name) is not resource:
                return  # It changed meanwhile, and is queued again.
            policy = self.policies.compiled[name]
            self._index = self._index or Index(self.tools.states.values())
            selected, unmatched, unknown = coverage(policy, self._index)
            warnings = [("NoMatch", str(error)) for error in unmatched[:20]]
            warnings += [("UnknownArgument", str(error)) for error in unknown[:20]]
            if not self._redis and any(rule.counter for rule in policy.rules):
                warnings.append(("NoRedis", "Not every process has Redis, so some count their rate limits alone"))
            conditions = ready("Published", "The policy is published.")
            if problem := self.policies.problem(resource):
                conditions = stalled("InvalidSpec", f"{problem}. It fails closed until this is fixed.")
            elif warnings:
                conditions = doubtful(warnings[0][0], f"{warnings[0][1]}.")
            status: Json = {"selectedTools": selected, "warnings": [text for _, text in warnings]}
            status |= self.policies.state_version(resource)
            conditions += self._pods.conditions(POLICY, resource, status, served=not problem)
            await scope.report(POLICY, resource, conditions, **status)

    async def _recount(self, _: str) -> None:
        """One policy at a time, with room between them for the jobs that agents are waiting on."""
        for name in list(self.policies.compiled):
            self._queue.add_after(0.005, (self._report_policy, name))
            await asyncio.sleep(len(self.tools.states) / 100_000)

    def _note_redis(self) -> None:
        if self._redis != self._pods.share_redis:
            self._redis = not self._redis
            self._queue.add((self._recount, ""))
            for name in (name for name, state in self.tools.states.items() if state.canary_key):
                self._queue.add((self.reconcile_tool, name))

    async def _survey(self, _: str) -> None:
        for kind, names, job in (
            (TOOL, self.tools.states, self.reconcile_tool),
            (POLICY, self.policies.compiled, self._report_policy),
        ):
            for name in self._pods.doubtful(kind, list(filter(None, (self._scope.get(kind, n) for n in names)))):
                self._queue.add((job, name))

    def _plan_sweep(self) -> None:
        self._queue.add_after(min(10, self._scope.settings.forget_after / 10), (self._sweep, ""))

    async def _sweep(self, _: str) -> None:
        if await self._pods.sweep():
            self._plan_sweep()
        self._note_redis()
        await self._survey("")


def _may_need_stable(tool: Json) -> bool:
    """Whether it was served before, as something other than its present spec."""
    status = tool["status"]
    return "revision" in status and (moved_on(tool) or status["observedGeneration"] != tool["metadata"]["generation"])


def _selectable(state: ToolState | None) -> object:
    return state and (identity(state), state.aliases, [revision.argument_names for revision in state.revisions])


def _has_sensitive(state: ToolState) -> bool:
    return any(restrictions.sensitive for restrictions in state.all_restrictions)


def age(resource: Json) -> tuple[str, int]:
    """Oldest first. Timestamps are in whole seconds, so the resource version breaks ties."""
    return resource["metadata"]["creationTimestamp"], int(resource["metadata"]["resourceVersion"])
