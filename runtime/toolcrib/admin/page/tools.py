"""The list of Tools, the list of their canaries, and one Tool."""

import asyncio
from typing import Self

from toolcrib.admin import revisions
from toolcrib.admin.page import fields, policies, rollouts
from toolcrib.admin.page.fleet import Fleet
from toolcrib.admin.page.stops import may_stop, stop_row
from toolcrib.admin.page.tables import Search, address, by_name, conditions_of, flag, needs_attention
from toolcrib.admin.page.visible import Visible
from toolcrib.admin.tools import selecting
from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.policy.policy import Policy
from toolcrib.resources.kinds import REVISION, TOOL, labels_of
from toolcrib.resources.server import SERVER_LABEL
from toolcrib.state import history
from toolcrib.state.compile import restrictions_of

_TOOLS_AT_A_TIME = 200
"""A search gives other requests a turn after this many Tools."""


class Surroundings:
    """What a Tool's state depends on in its namespace: the policies, and the pods that load them."""

    def __init__(self, visible: Visible, known: dict[Policy, Json] | None, fleet: Fleet) -> None:
        self.visible, self.fleet = visible, fleet
        self.policies_known, self.policies = known is not None, known or {}
        self._late = {policy for policy, each in self.policies.items() if fleet.lag([each])}
        notable = (each for each in self.policies if each.is_stop or each in self._late or self._breaks(each))
        self._notable = visible.selection(notable)

    @classmethod
    async def of(cls, visible: Visible, namespace: str) -> Self:
        visible = visible.within(namespace)
        return cls(visible, await visible.policies(), await Fleet.of(visible))

    def _breaks(self, policy: Policy) -> str | None:
        """A rule in DryRun does nothing, even if it is broken."""
        return None if policy.spec and policy.spec.mode == "DryRun" else policies.problem(policy, self.policies[policy])

    def awaited(self, tool: Json) -> list[Json]:
        """The Tool, and those of the policies still on their way that select it."""
        return [tool, *(self.policies[policy] for policy in self._notable.of(tool) if policy in self._late)]

    async def flags(self, tool: Json) -> list[Json]:
        """What is wrong comes first. A Tool is called Serving only if nothing keeps its calls from running."""
        conditions, notable = conditions_of(tool), self._notable.of(tool)
        ready, healthy = conditions.get("Ready"), conditions.get("Healthy")
        found = [flag("bad", "Stopped", f"By the emergency stop {each.name}.") for each in notable if each.is_stop]
        found += [
            flag("bad", "Broken policy", f"{each.name}: {cause}") for each in notable if (cause := self._breaks(each))
        ]
        if not ready:
            found.append(flag("wait", "Waiting for the operator"))
        elif ready["status"] != "True":
            found.append(flag("bad", fields.label(ready["reason"]), ready["message"]))
        elif ready["reason"] == "NoRedis":
            found.append(flag("wait", "No automatic rollback", ready["message"]))
        if healthy and healthy["status"] != "True":
            found.append(
                flag("bad", "Unhealthy" if healthy["status"] == "False" else "Health unknown", healthy["message"])
            )
        if not tool.get("status", {}).get("enabled", tool["spec"].get("enabled", True)):
            found.append(flag("plain", "Disabled"))
        canary = await rollouts.canary(self.visible, tool)
        if not found and not (canary and canary["flag"]["tone"] == "bad"):
            found.append(flag("good", "Serving"))
        if canary:
            found.append(canary["flag"])
        served = conditions.get("Propagated", {}).get("reason") != "NotServed"
        if ready and served and (lag := self.fleet.lag(self.awaited(tool))):
            found.append(flag("wait", "Not on every pod", lag))
        return found

    async def row(self, tool: Json) -> Json:
        restrictions, status = restrictions_of(tool), tool.get("status", {})
        chosen = sorted(selecting(tool, self.policies), key=lambda policy: policy.name)
        own_stop = next((each for each in chosen if each.is_stop and each.stopped == tool["metadata"]["name"]), None)
        rows = [policies.row(policy, self.policies[policy]) for policy in chosen if not policy.is_stop]
        return address(tool) | {
            **{key: status.get(key) for key in ("revision", "implementation", "rolledBack")},
            "tool": status.get("name", restrictions.name),
            "group": restrictions.group,
            "description": jsontext.clip(tool["spec"].get("description", ""), 200),
            "flags": await self.flags(tool),
            "canary": await rollouts.canary(self.visible, tool),
            "pods": self.fleet.reach(self.awaited(tool)).get("pods"),
            "policies": rows if self.policies_known else None,
            "stop": own_stop and await stop_row(self.visible, self.policies[own_stop], self.fleet),
            "mayStop": await may_stop(self.visible),
        }


async def _table(visible: Visible, search: Search, *, only_rollouts: bool) -> Json:
    found: list[tuple[Json, Surroundings]] = []
    for namespace, tools in (await visible.listed(TOOL)).items():
        around = await Surroundings.of(visible, namespace)
        named = around.visible.selection(
            policy for policy, each in around.policies.items() if each["metadata"]["name"] == search.q.strip()
        )
        for index, tool in enumerate(tools):
            spec, status = tool["spec"], tool.get("status", {})
            if index % _TOOLS_AT_A_TIME == 0:
                await asyncio.sleep(0)
            if only_rollouts and not ("canary" in status or "rolledBack" in status):
                continue
            texts = tool["metadata"]["name"], status.get("name"), spec.get("group"), spec.get("description")
            if search.q and not (search.matches(*texts) or named.of(tool)):
                continue
            if search.show != "attention" or needs_attention(await around.flags(tool)):
                found.append((tool, around))
    shown, page = search.page(sorted(found, key=lambda pair: by_name(pair[0])))
    return page | {"rows": [await around.row(tool) for tool, around in shown]}


async def catalogue(visible: Visible, search: Search) -> Json:
    """The exact name of a policy finds the Tools that it selects."""
    namespaces = list(await visible.listed(TOOL))
    stoppable = namespaces[0] if len(namespaces) == 1 and await may_stop(visible.within(namespaces[0])) else None
    return await _table(visible, search, only_rollouts=False) | {"mayStopAll": stoppable}


async def canaries(visible: Visible, search: Search) -> Json:
    return await _table(visible, search, only_rollouts=True)


async def definition(visible: Visible, tool: Json, revision: str) -> Json | None:
    """A revision's description and schema. Unlike the spec, it has those that were derived from source."""
    if kept := await visible.get_if_allowed(REVISION, history.revision_name(tool, revision)):
        served = history.revision_of(kept).definition
        return {"description": served.description, "parameters": served.parameters or {}}
    return None


async def _revisions(visible: Visible, tool: Json) -> list[Json] | None:
    if not await visible.viewer.may("get", REVISION, visible.namespace):
        return None
    kept = await revisions.revisions(await visible.cluster("get", REVISION), tool)
    return [
        {"revision": each.revision, "role": each.role, "created": each.created, "version": each.content.get("version")}
        | {"diff": revisions.diff(older, each.revision, each.content) if older else None}
        for each, older in zip(kept, [*kept[1:], None], strict=False)
    ]


async def tool(visible: Visible, name: str) -> Json:
    resource = await visible.get(TOOL, name)
    around = await Surroundings.of(visible, resource["metadata"]["namespace"])
    status, restrictions = resource["status"], restrictions_of(resource)
    revision = status.get("revision") or status.get("canary", {}).get("revision")
    served = await definition(visible, resource, revision) if revision else None
    return await around.row(resource) | {
        "description": (served or resource["spec"]).get("description", ""),
        "parameters": served and fields.parameters(served["parameters"]),
        "schema": served and fields.indented(served["parameters"]),
        "sensitive": restrictions.sensitive,
        "approval": restrictions.approval and restrictions.approval.model_dump(by_alias=True),
        "permissions": restrictions.required_permissions,
        "readOnly": restrictions.read_only,
        "server": labels_of(resource).get(SERVER_LABEL),
        "rules": [
            policies.described(policy, around.policies[policy])
            for policy in sorted(selecting(resource, around.policies), key=lambda policy: policy.name)
        ],
        "clusterPoliciesKnown": await visible.cluster_policies() is not None,
        "revisions": await _revisions(visible, resource),
    }
