"""Discovers what each ToolServer's upstream offers, and keeps a Tool for each tool that is accepted."""

import asyncio
import random
from collections import defaultdict
from typing import NamedTuple

from toolcrib.clients.kubernetes.informer import Change
from toolcrib.core.errors import ClusterError, SpecError, ToolcribError
from toolcrib.core.jsontext import Json, clip
from toolcrib.core.masking import printable
from toolcrib.core.stdio import Condition
from toolcrib.resources.base import seconds
from toolcrib.resources.kinds import SERVER, TOOL, Kind, labels_of
from toolcrib.resources.server import SERVER_LABEL, Offer, ToolServerSpec
from toolcrib.state.freshness import is_observed
from toolcrib.upstreams import adoption
from toolcrib.upstreams.discovery import Discovery
from toolcrib.upstreams.openapi import InvalidDocument, was_refused_as_swagger
from toolcrib_operator.reconcilers.servers.ownership import is_orphan, left_behind, owners, owns, upstream_name
from toolcrib_operator.reconcilers.servers.references import ClusterReferences
from toolcrib_operator.reconcilers.servers.stdio import StdioServers
from toolcrib_operator.runtime.conditions import StatusCondition, ready, reconciling, stalled
from toolcrib_operator.runtime.scope import Scope


class Poll(NamedTuple):
    """The result of asking one upstream what it offers. After a failure, `offer` is still the last good one."""

    source: object
    offer: Offer | None = None
    failure: str | None = None
    invalid: bool = False
    """Whether the failure is in the document, so that asking again soon will not help."""
    stdio: Condition | None = None


def _source(server: Json) -> object:
    """Identifies the upstream, so that an answer from a server's old address is not taken for the new one's."""
    return server["metadata"]["uid"], server["spec"].get("mcp"), server["spec"].get("openapi")


class ToolServerReconciler:
    """Reconciles the ToolServers of one namespace.

    `_poll` asks each upstream from the slow queue, and `reconcile` works from the last answer. That way an upstream
    that hangs cannot hold back a change to its server's restrictions.
    """

    def __init__(self, scope: Scope) -> None:
        references = ClusterReferences(scope)
        self._scope, self.discovery = scope, Discovery(references, scope.http_client)
        self.stdio = StdioServers(scope, references, self.discovery)
        self._polls: dict[str, Poll] = {}
        self._labelled: defaultdict[str, set[str]] = defaultdict(set)
        """For each server, the names of the Tools that carry its label."""

    def on_change(self, kind: Kind, change: Change) -> None:
        scope, name = self._scope, change.latest["metadata"]["name"]
        if kind is SERVER:
            scope.queue.add(self.reconcile, name)
            old, new = (server and (_source(server), server["spec"].get("interval")) for server in change)
            if old != new:
                scope.slow_queue.add(self._poll, name)
        elif kind is TOOL:
            for tool, update in ((change.old, set.discard), (change.new, set.add)):
                if tool and (server := labels_of(tool).get(SERVER_LABEL)):
                    update(self._labelled[server], name)
                    scope.queue.add_after(0.2, self.reconcile, server)

    async def catch_up(self) -> None:
        """On return, every edit or deletion of a ToolServer that came before this call has reached its Tools."""
        scope = self._scope
        await scope.catch_up(SERVER)
        names = {*scope.names(SERVER), *(name for name, tools in self._labelled.items() if tools)}
        stale = [name for name in names if not ((server := scope.get(SERVER, name)) and is_observed(server))]
        await scope.queue.run((self.reconcile, name) for name in stale)

    async def _poll(self, name: str) -> None:
        server, old = self._scope.get(SERVER, name), self._polls.get(name)
        if server is None:
            self._polls.pop(name, None)
            await self.stdio.remove(name)
            return
        poll, pause = old if old and old.source == _source(server) else Poll(_source(server)), 5.0
        try:
            spec = ToolServerSpec.read(server["spec"], "spec")
            pause = min(pause, seconds(spec.interval))
            bridge, condition = await self.stdio.run(server, spec)
            poll = poll._replace(stdio=condition)
            if condition and condition.problem:
                pause = min(pause, 2)
                raise ToolcribError(str(condition))
            offer = await self.discovery.offer(name, spec, bridge)
            poll, pause = Poll(poll.source, offer, stdio=condition), seconds(spec.interval)
        except InvalidDocument as error:
            poll, pause = poll._replace(failure=printable(str(error)), invalid=True), seconds(spec.interval)
        except ToolcribError as error:
            poll = poll._replace(failure=printable(str(error)), invalid=False)
        self._polls[name] = poll
        if poll != old:
            self._scope.queue.add(self.reconcile, name)
        self._scope.slow_queue.add_after(pause * random.uniform(0.9, 1), self._poll, name)

    async def reconcile(self, name: str) -> None:
        """Creates, updates and deletes the server's Tools, and writes its status.

        If this returns, each of them carries the restrictions of the spec as cached, even if the upstream has not been
        reached or the spec is invalid. `catch_up`, and so the retiring of old policies, relies on that.
        """
        scope = self._scope
        server, poll = scope.get(SERVER, name), self._polls.get(name)
        if server and server["metadata"].get("deletionTimestamp"):
            if "orphan" in server["metadata"].get("finalizers", ()):
                return None  # Whoever deleted it asked for its Tools to stay.
            server = None
        for tool in self._labelled_tools(name):
            if left_behind(name, server, tool):  # The garbage collector can take a minute.
                await scope.delete(TOOL, tool)
        if server is None:
            return None
        poll = poll if poll and poll.source == _source(server) else None
        owned = await self._owned_tools(server)
        pinned = {key: server["status"][key] for key in ("pinned", "pins") if key in server["status"]}
        if not pinned and was_refused_as_swagger(server):
            await scope.write_status(SERVER, server, server["status"] | {"pinned": True})
            return await self.reconcile(name)
        try:
            spec = ToolServerSpec.read(server["spec"], "spec")
        except SpecError as problem:
            await self._apply_plan(server, await asyncio.to_thread(adoption.plan_for_invalid, server, owned), owned)
            return await scope.report(SERVER, server, stalled("InvalidSpec", f"{problem}."), **pinned)
        plan = await asyncio.to_thread(adoption.plan, server, spec, poll and poll.offer, owned)
        if poll and poll.offer and not pinned:
            # The first offer is trusted, and is pinned before it is served. Otherwise an operator that died in between
            # would trust a second offer as well.
            trusted = {"pinned": True, "pins": spec.accepted or plan.pins}
            await scope.write_status(SERVER, server, server["status"] | trusted)
            return await self.reconcile(name)
        await self._apply_plan(server, plan, owned)
        if poll:
            held = list(plan.shown_held()) if poll.offer else server["status"].get("held")
            skipped = [{"name": _shown(key), "reason": _shown(why)} for key, why in plan.skipped.items()][:500]
            count = len(plan.tools.keys() - plan.held.keys() - plan.skipped.keys())
            fields = {"tools": count, "held": held, "skipped": skipped, "process": _process_status(poll.stdio)}
            fields |= pinned | ({"pins": plan.pins} if poll.offer and not spec.accepted else {})
            await scope.report(SERVER, server, _conditions(name, poll, plan, count), **fields)
        return None

    def _labelled_tools(self, server: str) -> list[Json]:
        return [tool for name in self._labelled.get(server, ()) if (tool := self._scope.get(TOOL, name))]

    async def _owned_tools(self, server: Json) -> dict[str, Json]:
        """The server's Tools by the upstream's names, with the orphans that it is about to adopt."""
        name, uid = server["metadata"]["name"], server["metadata"]["uid"]
        owned = {
            upstream: tool
            for tool in self._labelled_tools(name)
            if (upstream := upstream_name(name, tool)) and (owns(server, tool) or is_orphan(server, tool))
        }
        if not all(map(owners, owned.values())):
            # `kubectl delete --cascade=orphan` makes orphans too, and the cache may show them before it shows the
            # deletion. To adopt them then would hand them to the garbage collector, so the API server is asked.
            live = await self._scope.cluster.get(SERVER, name, self._scope.namespace)
            if not live or live["metadata"]["uid"] != uid or live["metadata"].get("deletionTimestamp"):
                raise ClusterError(409, f'the ToolServer "{name}" is being deleted')
        return owned

    async def _apply_plan(self, server: Json, plan: adoption.Plan, owned: dict[str, Json]) -> None:
        """Removes and switches off Tools before it adds any. Those that cannot be written join `plan.skipped`."""
        scope = self._scope
        for gone in {*owned, *plan.pins, *server["spec"].get("accepted", ())} - plan.tools.keys():
            # A Tool whose label or annotations were edited away is not in `owned`. It is found by its name and owner.
            tool = owned.get(gone) or scope.get(TOOL, adoption.resource_name(server["metadata"]["name"], gone))
            if tool and (gone in owned or owns(server, tool)):
                await scope.delete(TOOL, tool)
        for upstream, tool in sorted(plan.tools.items(), key=lambda item: item[0] not in plan.held):
            if refusal := await self._apply_tool(server, tool, adopting=upstream in owned):
                plan.skipped[upstream] = refusal

    async def _apply_tool(self, server: Json, tool: Json, *, adopting: bool) -> str | None:
        """Returns the reason if the Tool cannot be written."""
        name = tool["metadata"]["name"]
        actual = self._scope.get(TOOL, name)
        if actual and not (owns(server, actual) or (adopting and is_orphan(server, actual))):
            return f'the Tool "{name}" exists, and is not this server\'s'
        try:
            await self._scope.apply(TOOL, tool)
        except ClusterError as error:
            if error.code != 422:
                raise
            if actual:  # It must not go on serving without what the template now asks for.
                await self._scope.delete(TOOL, actual)
            return str(error)
        return None


def _shown(text: str) -> str:
    return clip(printable(text), 300)


def _process_status(condition: Condition | None) -> Json | None:
    if not (condition and (crash := condition.crash)):
        return None
    words = "\n".join(map(printable, crash.last_words.splitlines()))
    return {"crashes": crash.count, "lastExit": _shown(crash.ending), "lastWords": words}


def _conditions(name: str, poll: Poll, plan: adoption.Plan, count: int) -> list[StatusCondition]:
    if poll.invalid:
        return stalled("InvalidDocument", f"Cannot use the document, so its Tools stay as they are: {poll.failure}")
    if poll.failure and poll.stdio and poll.stdio.problem:
        return reconciling("NotRunning", poll.failure)
    if poll.failure:
        return reconciling("Unreachable", f"Cannot read the upstream, so its Tools stay as they are: {poll.failure}")
    entries = clip(printable(", ".join(plan.unmatched)), 2000)
    unmatched = f" Nothing matches {entries}." if plan.unmatched else ""
    if plan.held:
        some = clip(", ".join(plan.held), 500)
        advice = f"See `toolcrib diff server/{name}`."
        return stalled("Held", f"{len(plan.held)} held back until accepted ({some}). {advice}{unmatched}")
    summary = f"{count} Tools are kept, and {len(plan.skipped)} skipped.{unmatched}"
    if plan.hinted:
        summary += (
            f" {len(plan.hinted)} have hints that are not used until accepted: see `toolcrib diff server/{name}`."
        )
    return ready("NoMatch", summary, warning=True) if unmatched else ready("Discovered", summary)
