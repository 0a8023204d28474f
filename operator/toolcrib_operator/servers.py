"""One namespace's ToolServers, and the Tools that they own."""

import asyncio
import contextlib
import random
from collections import defaultdict
from typing import NamedTuple

from toolcrib.backends.mirror import Change
from toolcrib.core import jsontext
from toolcrib.core.errors import ClusterError, SpecError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import printable
from toolcrib.resources.base import seconds
from toolcrib.resources.kinds import SERVER, TOOL, labels_of
from toolcrib.resources.server import SERVER_LABEL, Offer, ToolServerSpec
from toolcrib.state import adoption
from toolcrib_operator.discovery import Discovery
from toolcrib_operator.scope import Condition, Scope, ready, stalled, waiting


class Look(NamedTuple):
    """What came of asking one upstream. The last offer outlives a failure."""

    source: object
    offer: Offer | None = None
    failure: str | None = None


def _source(server: Json) -> object:
    return server["metadata"]["uid"], server["spec"].get("mcp"), server["spec"].get("openapi")


class Servers:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._discovery = scope, Discovery(scope.cluster, scope.namespace, scope.outbound)
        self._looks: dict[str, Look] = {}
        self._labelled: defaultdict[str, set[str]] = defaultdict(set)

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

    def _owned(self, server: Json) -> dict[str, Json]:
        tools = (self._scope.get(TOOL, name) for name in self._labelled[server["metadata"]["name"]])
        return {_upstream_name(tool): tool for tool in tools if tool and _upstream_name(tool) and _owns(server, tool)}

    async def reconcile(self, name: str) -> None:
        scope = self._scope
        server, look = scope.get(SERVER, name), self._looks.get(name)
        if server is None or server["metadata"].get("deletionTimestamp"):
            return None  # The garbage collector deletes its Tools.
        pinned = {key: server["status"][key] for key in ("pinned", "pins") if key in server["status"]}
        try:
            spec = ToolServerSpec.read(server["spec"], "spec")
        except SpecError as problem:
            return await scope.report(SERVER, server, stalled("InvalidSpec", f"{problem}."), **pinned)
        look = look if look and look.source == _source(server) else None
        for tool in [scope.get(TOOL, labelled) for labelled in self._labelled[name]]:
            if tool and _left_behind(server, tool):  # The garbage collector can take a minute.
                await scope.delete(TOOL, tool)
        owned = self._owned(server)
        plan = await asyncio.to_thread(adoption.plan, server, spec, look and look.offer, owned)
        if look and look.offer and not pinned:  # What is trusted goes on record before it is served.
            trusted = {"pinned": True, "pins": spec.accepted or plan.pins}
            return await scope.write_status(SERVER, server, server["status"] | trusted)
        refusal: object = None
        for gone in owned.keys() - plan.tools.keys():
            await scope.delete(TOOL, owned[gone])
        for upstream, tool in sorted(plan.tools.items(), key=lambda item: item[0] not in plan.held):
            try:
                await self._keep(server, tool)
            except SpecError as error:
                plan.skipped[upstream] = error.cause
                refusal = refusal or (error.path and error)
        if look:
            held = list(plan.shown_held()) if look.offer else server["status"].get("held")
            skipped = [{"name": _shown(key), "reason": _shown(why)} for key, why in plan.skipped.items()][:500]
            count = len(plan.tools.keys() - plan.held.keys() - plan.skipped.keys())
            fields = {"tools": count, "held": held, "skipped": skipped}
            fields |= pinned | ({"pins": plan.pins} if look.offer and not spec.accepted else {})
            conditions = stalled("InvalidSpec", f"{refusal}.") if refusal else _conditions(name, look, plan, count)
            await scope.report(SERVER, server, conditions, **fields)
        return None

    async def _keep(self, server: Json, tool: Json) -> None:
        """Raises SpecError if the Tool cannot be had."""
        actual = self._scope.get(TOOL, tool["metadata"]["name"])
        if actual and not _owns(server, actual):
            raise SpecError((), f'the Tool "{tool["metadata"]["name"]}" exists, and is not this server\'s')
        try:
            await self._scope.publish(TOOL, tool)
        except ClusterError as error:
            if error.code != 422:
                raise
            if actual:  # It must not go on serving without what the template now asks for.
                with contextlib.suppress(ClusterError):
                    await self._scope.delete(TOOL, actual)
            raise SpecError(("spec", "template") if "metadata.labels" in str(error) else (), str(error)) from None


def _upstream_name(tool: Json) -> str:
    notes = tool["metadata"].get("annotations", {})
    return str(notes.get(adoption.NAME, "")) if adoption.DIGEST in notes else ""


def _owns(server: Json, tool: Json) -> bool:
    return any(owner["uid"] == server["metadata"]["uid"] for owner in tool["metadata"].get("ownerReferences", ()))


def _left_behind(server: Json, tool: Json) -> bool:
    """Whether it belongs to an earlier ToolServer of the same name."""
    namesake = SERVER.name, server["metadata"]["name"]
    owners = [(owner["kind"], owner["name"]) for owner in tool["metadata"].get("ownerReferences", ())]
    return namesake in owners and not _owns(server, tool) and not tool["metadata"].get("deletionTimestamp")


def _shown(text: str) -> str:
    return jsontext.clip(printable(text), 300)


def _conditions(name: str, look: Look, plan: adoption.Plan, count: int) -> list[Condition]:
    if look.failure:
        return waiting("Unreachable", f"Cannot read the upstream, so its Tools stay as they are: {look.failure}")
    if plan.held:
        some = jsontext.clip(", ".join(plan.held), 500)
        return stalled(
            "Held", f"{len(plan.held)} held back until accepted ({some}). See `toolcrib diff server/{name}`."
        )
    return ready("Discovered", f"{count} Tools are kept, and {len(plan.skipped)} skipped.")
