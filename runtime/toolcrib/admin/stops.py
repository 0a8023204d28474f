"""The emergency stop: a labelled Deny policy that Git does not own, and that Toolboxes watch directly."""

import logging
import re
from typing import Literal, NamedTuple

from toolcrib.admin.tools import find_tool, names_of, selecting
from toolcrib.approvals import revocation
from toolcrib.approvals.tally import current_status, phase_of, with_phase
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core import jsontext
from toolcrib.core.errors import ClusterError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.policy.policy import Policy
from toolcrib.resources.approval import OPEN
from toolcrib.resources.base import GROUP, STOP_LABEL, STOP_TARGET
from toolcrib.resources.kinds import APPROVAL, CONFIG_MAP, POLICY, TOOL, labels_of
from toolcrib.state.compile import restrictions_of
from toolcrib.state.format import ToolState, Unreadable, decode_tool, map_name
from toolcrib.state.policies import policy_record

BY, REASON = f"{GROUP}/stop-by", f"{GROUP}/stop-reason"
log = logging.getLogger("toolcrib")


class Target(NamedTuple):
    """What a stop is for. As text, such as `group/money`, it is the annotation that `enable` finds the stop by."""

    kind: Literal["tool", "group", "all"]
    name: str = ""

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}".removesuffix("/")


def _target_of(policy: Json) -> str | None:
    return policy["metadata"].get("annotations", {}).get(STOP_TARGET) if STOP_LABEL in labels_of(policy) else None


async def _selector(cluster: Cluster, target: Target) -> tuple[Target, Json]:
    """A stop that would select nothing is refused: otherwise a typing mistake would look like a working stop."""
    if target.kind == "tool":
        tool = await find_tool(cluster, target.name)
        return Target("tool", tool["metadata"]["name"]), {"tools": {"names": names_of(tool)}}
    if target.kind == "all":
        if not (await cluster.request("GET", TOOL.path(cluster.namespace), limit="1"))["items"]:
            raise ToolcribError(f"there are no Tools in the namespace {cluster.namespace}")
        return target, {}
    groups = {tool["spec"].get("group") for tool in (await cluster.list(TOOL, cluster.namespace))[0]} - {None}
    if target.name not in groups:
        known = ", ".join(sorted(groups)) or "none"
        raise ToolcribError(f'no Tool is in the group "{target.name}". The groups: {known}')
    return target, {"tools": {"groups": [target.name]}}


async def disable(cluster: Cluster, target: Target, reason: str = "") -> Json:
    """Creates the stop, or renews it, and returns it."""
    target, selector = await _selector(cluster, target)
    message = jsontext.clip(f"Emergency stop: {reason}" if reason else "Emergency stop", 1024)
    spec = selector | {"rules": [{"action": "Deny", "message": message}]}
    annotations = {STOP_TARGET: str(target), BY: await cluster.username(), REASON: reason}
    subject = re.sub(r"[^a-z0-9]+", "-", str(target).removeprefix("tool/").lower())
    name = f"stop-{subject[:200]}".rstrip("-")
    old = await cluster.get(POLICY, name)
    if old and _target_of(old) != str(target):  # Replacing a policy that only shares the name would lift it.
        name += f"-{jsontext.digest(str(target), 6)}"
        old = await cluster.get(POLICY, name)
    metadata = {"name": name, "labels": {STOP_LABEL: "true"}, "annotations": annotations}
    if old:
        stop = await cluster.replace(POLICY, POLICY.new(old["metadata"] | metadata, spec=spec))
    else:
        stop = await cluster.create(POLICY, POLICY.new(metadata, spec=spec))
    try:
        await _cancel_approvals(cluster, Policy(policy_record(stop)))
    except ClusterError as error:
        log.warning("the stop stands, but the approvals that it ends could not be cancelled yet: %s", error)
    return stop


async def _cancel_approvals(cluster: Cluster, stop: Policy) -> None:
    """Someone who may stop tools but not touch approvals leaves this to the operator and the Toolboxes."""
    with ClusterError.ignoring(403):
        waiting = [each for each in (await cluster.list(APPROVAL, cluster.namespace))[0] if phase_of(each) in OPEN]
        states: dict[str, ToolState | Unreadable | None] = {}
        for approval in waiting:
            if (name := map_name(approval["spec"]["name"])) not in states:
                found, _ = await cluster.list(CONFIG_MAP, cluster.namespace, fieldSelector=f"metadata.name={name}")
                states[name] = decode_tool(found[0]) if found else None
            if revocation.selects(stop, approval, states[name]):
                await _cancel(cluster, approval, revocation.stopped_by(stop))


async def _cancel(cluster: Cluster, approval: Json | None, message: str) -> None:
    while approval and current_status(approval)["phase"] in OPEN:
        with ClusterError.ignoring(404), ClusterError.ignoring(409):
            await cluster.replace_status(APPROVAL, approval, with_phase(approval, "Cancelled", message))
            return
        approval = await cluster.get(APPROVAL, approval["metadata"]["name"])


async def enable(cluster: Cluster, target: Target) -> tuple[list[str], list[str]]:
    """Deletes the target's stop. Gives the names of what it deleted, and whatever still keeps the target off."""
    every, _ = await cluster.list(POLICY, cluster.namespace, labelSelector=STOP_LABEL)
    tool = None
    if target.kind == "tool":
        try:
            tool = await find_tool(cluster, target.name)
            target = Target("tool", tool["metadata"]["name"])
        except ToolcribError:  # The stop may have outlived its Tool.
            if str(target) not in map(_target_of, every):
                raise
    lifted = [stop for stop in every if _target_of(stop) == str(target)]
    for stop in lifted:
        # A Toolbox that had yet to see the stop may have asked for an approval after `disable` looked.
        await _cancel_approvals(cluster, Policy(policy_record(stop)))
        await cluster.delete(POLICY, stop, as_read=False)
    others = [Policy(policy_record(stop)) for stop in every if stop not in lifted]
    remaining = ["spec.enabled is false in the Tool"] if tool and not restrictions_of(tool).enabled else []
    remaining += [f"{stop.name} still stands" for stop in (selecting(tool, others) if tool else others)]
    return [stop["metadata"]["name"] for stop in lifted], remaining
