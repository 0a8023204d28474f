"""One namespace's ToolServers, and the Tools that they own."""

import asyncio
import random
from collections import defaultdict
from typing import NamedTuple

from toolcrib.clients.kubernetes.informer import Change
from toolcrib.core import jsontext
from toolcrib.core.errors import ClusterError, SpecError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import printable
from toolcrib.resources.base import seconds
from toolcrib.resources.kinds import SERVER, TOOL, labels_of
from toolcrib.resources.server import SERVER_LABEL, Offer, ToolServerSpec
from toolcrib.state.freshness import is_observed
from toolcrib.upstreams import adoption
from toolcrib.upstreams.discovery import Discovery
from toolcrib_operator.runtime.scope import Condition, Scope, doubtful, ready, stalled, waiting


class Look(NamedTuple):
    """What came of asking one upstream. The last offer outlives a failure."""

    source: object
    offer: Offer | None = None
    failure: str | None = None


def _source(server: Json) -> object:
    return server["metadata"]["uid"], server["spec"].get("mcp"), server["spec"].get("openapi")


class Servers:
    """Looks at each upstream in the background, and keeps each ToolServer's Tools as its spec and the last look say."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._discovery = scope, Discovery(scope.cluster, scope.namespace, scope.http_client)
        self._looks: dict[str, Look] = {}
        self._labelled: defaultdict[str, set[str]] = defaultdict(set)

    async def aclose(self) -> None:
        await self._discovery.aclose()

    def note_server(self, change: Change) -> None:
        name = change.latest["metadata"]["name"]
        self._scope.queue.add((self.reconcile, name))
        old, new = (server and (_source(server), server["spec"].get("interval")) for server in change)
        if old != new:
            self._scope.slow.add((self.look, name))

    def note_tool(self, change: Change) -> None:
        for tool, note in ((change.old, set.discard), (change.new, set.add)):
            if tool and (server := labels_of(tool).get(SERVER_LABEL)):
                note(self._labelled[server], tool["metadata"]["name"])
                self._scope.queue.add_after(0.2, (self.reconcile, server))

    def unsettled(self) -> list[str]:
        """The servers whose Tools may not yet be as their specs say, deleted servers among them."""
        names = {*self._scope.names(SERVER), *(name for name, tools in self._labelled.items() if tools)}
        return [name for name in names if not ((server := self._scope.get(SERVER, name)) and is_observed(server))]

    async def look(self, name: str) -> None:
        server, old = self._scope.get(SERVER, name), self._looks.get(name)
        if server is None:
            self._looks.pop(name, None)
            return
        look, pause = old if old and old.source == _source(server) else Look(_source(server)), 5.0
        try:
            spec = ToolServerSpec.read(server["spec"], "spec")
            pause = min(pause, seconds(spec.interval))
            look, pause = Look(look.source, await self._discovery.offer(name, spec)), seconds(spec.interval)
        except ToolcribError as error:
            look = look._replace(failure=printable(str(error)))
        self._looks[name] = look
        if look != old:
            self._scope.queue.add((self.reconcile, name))
        self._scope.slow.add_after(pause * random.uniform(0.9, 1), (self.look, name))

    async def reconcile(self, name: str) -> None:
        """If this returns, every Tool of the server carries the restrictions of its spec as cached, whether or not the
        upstream has been reached, and even if the spec is invalid.
        """
        scope = self._scope
        server, look = scope.get(SERVER, name), self._looks.get(name)
        if server and server["metadata"].get("deletionTimestamp"):
            if "orphan" in server["metadata"].get("finalizers", ()):
                return None  # Whoever deleted it asked for its Tools to stay.
            server = None
        for tool in self._tools(name):
            if _left_behind(name, server, tool):  # The garbage collector can take a minute.
                await scope.delete(TOOL, tool)
        if server is None:
            return None
        look = look if look and look.source == _source(server) else None
        owned = await self._owned(server)
        pinned = {key: server["status"][key] for key in ("pinned", "pins") if key in server["status"]}
        try:
            spec = ToolServerSpec.read(server["spec"], "spec")
        except SpecError as problem:
            await self._apply(server, await asyncio.to_thread(adoption.plan_for_invalid, server, owned), owned)
            return await scope.report(SERVER, server, stalled("InvalidSpec", f"{problem}."), **pinned)
        plan = await asyncio.to_thread(adoption.plan, server, spec, look and look.offer, owned)
        if look and look.offer and not pinned:  # What is trusted goes on record before it is served.
            trusted = {"pinned": True, "pins": spec.accepted or plan.pins}
            await scope.write_status(SERVER, server, server["status"] | trusted)
            return await self.reconcile(name)
        await self._apply(server, plan, owned)
        if look:
            held = list(plan.shown_held()) if look.offer else server["status"].get("held")
            skipped = [{"name": _shown(key), "reason": _shown(why)} for key, why in plan.skipped.items()][:500]
            count = len(plan.tools.keys() - plan.held.keys() - plan.skipped.keys())
            fields = {"tools": count, "held": held, "skipped": skipped}
            fields |= pinned | ({"pins": plan.pins} if look.offer and not spec.accepted else {})
            await scope.report(SERVER, server, _conditions(name, look, plan, count), **fields)
        return None

    def _tools(self, server: str) -> list[Json]:
        return [tool for name in self._labelled.get(server, ()) if (tool := self._scope.get(TOOL, name))]

    async def _owned(self, server: Json) -> dict[str, Json]:
        """The server's Tools by the upstream's names, with the orphans that it is about to adopt."""
        name, uid = server["metadata"]["name"], server["metadata"]["uid"]
        owned = {
            upstream: tool
            for tool in self._tools(name)
            if (upstream := _upstream_name(name, tool)) and (_owns(server, tool) or _is_orphan(server, tool))
        }
        if not all(map(_owners, owned.values())):
            # `kubectl delete --cascade=orphan` makes orphans too, and the cache may show them before it shows the
            # deletion. To adopt them then would hand them to the garbage collector, so the API server is asked.
            live = await self._scope.cluster.get(SERVER, name, self._scope.namespace)
            if not live or live["metadata"]["uid"] != uid or live["metadata"].get("deletionTimestamp"):
                raise ClusterError(409, f'the ToolServer "{name}" is being deleted')
        return owned

    async def _apply(self, server: Json, plan: adoption.Plan, owned: dict[str, Json]) -> None:
        """Removes and switches off before it adds. What cannot be had is added to `plan.skipped`."""
        scope = self._scope
        for gone in owned.keys() - plan.tools.keys():
            await scope.delete(TOOL, owned[gone])
        # A Tool whose label or annotations were edited away is not in `owned`. It is found by its name and its owner.
        known = {*plan.pins, *server["spec"].get("accepted", ())}
        for gone in known - plan.tools.keys() - owned.keys():
            tool = scope.get(TOOL, adoption.resource_name(server["metadata"]["name"], gone))
            if tool and _owns(server, tool):
                await scope.delete(TOOL, tool)
        for upstream, tool in sorted(plan.tools.items(), key=lambda item: item[0] not in plan.held):
            if refusal := await self._keep(server, tool, adopting=upstream in owned):
                plan.skipped[upstream] = refusal

    async def _keep(self, server: Json, tool: Json, *, adopting: bool) -> str | None:
        """Says why, if the Tool cannot be had."""
        name = tool["metadata"]["name"]
        actual = self._scope.get(TOOL, name)
        if actual and not (_owns(server, actual) or (adopting and _is_orphan(server, actual))):
            return f'the Tool "{name}" exists, and is not this server\'s'
        try:
            await self._scope.publish(TOOL, tool)
        except ClusterError as error:
            if error.code != 422:
                raise
            if actual:  # It must not go on serving without what the template now asks for.
                await self._scope.delete(TOOL, actual)
            return str(error)
        return None


def _upstream_name(server: str, tool: Json) -> str | None:
    """None unless the Tool has the label, the annotations and the very name that the operator gives. A copy that a
    user made under another name is the user's own.
    """
    notes = tool["metadata"].get("annotations", {})
    name = str(notes.get(adoption.NAME, ""))
    marked = name and adoption.DIGEST in notes and labels_of(tool).get(SERVER_LABEL) == server
    return name if marked and tool["metadata"]["name"] == adoption.resource_name(server, name) else None


def _owners(tool: Json) -> list[Json]:
    return list(tool["metadata"].get("ownerReferences", ()))


def _owns(server: Json, tool: Json) -> bool:
    return any(owner["uid"] == server["metadata"]["uid"] for owner in _owners(tool))


def _is_orphan(server: Json, tool: Json) -> bool:
    """Whether the operator made it for a server of this name, and it has lost its owner, as in a restore."""
    return not _owners(tool) and _upstream_name(server["metadata"]["name"], tool) is not None


def _left_behind(name: str, server: Json | None, tool: Json) -> bool:
    """Whether it belongs to a ToolServer of this name that is gone. `server` is the one that has the name now."""
    namesake = any((owner["kind"], owner["name"]) == (SERVER.name, name) for owner in _owners(tool))
    return namesake and not (server and _owns(server, tool)) and not tool["metadata"].get("deletionTimestamp")


def _shown(text: str) -> str:
    return jsontext.clip(printable(text), 300)


def _conditions(name: str, look: Look, plan: adoption.Plan, count: int) -> list[Condition]:
    if look.failure:
        return waiting("Unreachable", f"Cannot read the upstream, so its Tools stay as they are: {look.failure}")
    unmatched = (
        f" Nothing matches {jsontext.clip(printable(', '.join(plan.unmatched)), 2000)}." if plan.unmatched else ""
    )
    if plan.held:
        some = jsontext.clip(", ".join(plan.held), 500)
        advice = f"See `toolcrib diff server/{name}`."
        return stalled("Held", f"{len(plan.held)} held back until accepted ({some}). {advice}{unmatched}")
    summary = f"{count} Tools are kept, and {len(plan.skipped)} skipped.{unmatched}"
    return doubtful("NoMatch", summary) if unmatched else ready("Discovered", summary)
