"""Emergency stops: those that stand, and making and lifting one."""

from typing import Literal

from pydantic import BaseModel

from toolcrib.admin import stops
from toolcrib.admin.page.fleet import Fleet
from toolcrib.admin.page.tables import address, by_name
from toolcrib.admin.page.visible import Visible
from toolcrib.core.jsontext import Json
from toolcrib.resources.base import STOP_LABEL, STOP_TARGET
from toolcrib.resources.kinds import POLICY, TOOL, labels_of

_TO_STOP = ("create", "update")
"""The verbs on policies. Stopping what is stopped already renews the stop."""


class StopRequest(BaseModel):
    """Asks for an emergency stop, or with `lift` for its end."""

    kind: Literal["tool", "group", "host", "all"]
    name: str = ""
    reason: str = ""
    lift: bool = False


async def may_stop(visible: Visible) -> bool:
    return all([await visible.viewer.may(verb, POLICY, visible.namespace) for verb in _TO_STOP])


async def stop_row(visible: Visible, policy: Json, fleet: Fleet) -> Json:
    annotations = policy["metadata"].get("annotations", {})
    return address(policy) | {
        **fleet.reach([policy]),
        "target": annotations.get(STOP_TARGET),
        "by": annotations.get(stops.BY),
        "reason": annotations.get(stops.REASON),
        "mayLift": STOP_TARGET in annotations and await visible.viewer.may("delete", POLICY, visible.namespace),
    }


async def standing(visible: Visible) -> list[Json]:
    every = await visible.all_if_allowed(POLICY) or ()
    rows = []
    for stop in sorted((each for each in every if STOP_LABEL in labels_of(each)), key=by_name):
        there = visible.within(stop["metadata"]["namespace"])
        rows.append(await stop_row(there, stop, await Fleet.of(there)))
    return rows


async def change(visible: Visible, request: StopRequest) -> Json:
    """It needs the right to list Tools too, since a refusal can name them and their groups."""
    for verb in ("delete",) if request.lift else _TO_STOP:
        await visible.viewer.require(verb, POLICY, visible.namespace)
    cluster = await visible.cluster("list", TOOL)
    target = stops.Target(request.kind, "" if request.kind == "all" else request.name)
    if request.lift:
        await stops.enable(cluster, target)
    else:
        viewer = visible.viewer
        await stops.disable(cluster, target, request.reason, by=viewer.name if viewer.vouched else None)
    return {}
