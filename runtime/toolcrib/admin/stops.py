"""The emergency stop: a labelled Deny policy that Git does not own, and that Toolboxes watch directly."""

import logging
import re
from typing import Literal, NamedTuple

from toolcrib.admin.tools import find_tool, hosts_reached, names_of, selecting
from toolcrib.approvals import revocation
from toolcrib.approvals.tally import current_status, phase_of, with_phase
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core import jsontext
from toolcrib.core.errors import ClusterError, SpecError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.policy import hosts
from toolcrib.policy.policy import Policy
from toolcrib.resources.approval import OPEN
from toolcrib.resources.base import GROUP, STOP_LABEL, STOP_TARGET
from toolcrib.resources.kinds import APPROVAL, CONFIG_MAP, POLICY, TOOL, Kind, labels_of
from toolcrib.resources.selectors import ToolSelector
from toolcrib.state.compile import restrictions_of
from toolcrib.state.format import ToolState, Unreadable, decode_tool, map_name
from toolcrib.state.policies import policy_record

BY, REASON = f"{GROUP}/stop-by", f"{GROUP}/stop-reason"
log = logging.getLogger("toolcrib")


class Target(NamedTuple):
    """What a stop is for. As text, such as `group/money`, it is the annotation that `enable` finds the stop by."""

    kind: Literal["tool", "group", "host", "all"]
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
    tools, _ = await cluster.list(TOOL, cluster.namespace)
    return target, await selector_among(cluster, target, tools, cluster.namespace)


async def selector_among(cluster: Cluster, target: Target, tools: list[Json], namespace: str | None) -> Json:
    """The selector for a group or a host, which one of these Tools must have. They are of `namespace`, or of all."""
    if target.kind == "group":
        groups = {tool["spec"].get("group") for tool in tools} - {None}
        if target.name not in groups:
            known = ", ".join(sorted(groups)) or "none"
            raise ToolcribError(f'no Tool is in the group "{target.name}". The groups: {known}')
        return {"tools": {"groups": [target.name]}}
    # Nobody knows where a registered function connects, and a stop for one host must not stop them all.
    selector = {"hosts": [target.name], "types": ["http", "mcp", "python"]}
    try:
        ToolSelector.read(selector)
    except SpecError:
        raise ToolcribError(f'"{target.name}" is not a host: give a name or an address, with no port') from None
    reached = await hosts_reached(cluster, tools, namespace)
    if not hosts.among(target.name, reached):
        known = jsontext.clip(", ".join(sorted(reached)), 1000) or "none"
        raise ToolcribError(f'no Tool connects to "{target.name}". The hosts: {known}')
    return {"tools": selector}


async def content(cluster: Cluster, selector: Json, reason: str) -> tuple[Json, Json]:
    """The spec and the metadata of a stop, apart from its name and its target."""
    message = jsontext.clip(f"Emergency stop: {reason}" if reason else "Emergency stop", 1024)
    metadata = {"labels": {STOP_LABEL: "true"}, "annotations": {BY: await cluster.username(), REASON: reason}}
    return selector | {"rules": [{"action": "Deny", "message": message}]}, metadata


def name_for(target: Target) -> str:
    subject = re.sub(r"[^a-z0-9]+", "-", str(target).removeprefix("tool/").lower())
    return f"stop-{subject[:200]}".rstrip("-")


async def write(cluster: Cluster, kind: Kind, metadata: Json, spec: Json, namespace: str | None = None) -> Json:
    """Creates a stop, or replaces the one of that name."""
    while old := await cluster.get(kind, metadata["name"], namespace):
        with ClusterError.ignoring(409):  # The operator has just written its status.
            return await cluster.replace(kind, kind.new(old["metadata"] | metadata, spec=spec), namespace)
    return await cluster.create(kind, kind.new(metadata, spec=spec), namespace)


async def disable(cluster: Cluster, target: Target, reason: str = "", by: str | None = None) -> Json:
    """Creates the stop, or renews it, and returns it. `by` is the person for whom a service does so."""
    target, selector = await _selector(cluster, target)
    spec, metadata = await content(cluster, selector, reason)
    metadata["name"], metadata["annotations"][STOP_TARGET] = name_for(target), str(target)
    metadata["annotations"] |= {BY: by} if by else {}
    old = await cluster.get(POLICY, metadata["name"])
    if old and _target_of(old) != str(target):  # Replacing a policy that only shares the name would lift it.
        metadata["name"] += f"-{jsontext.digest(str(target), 6)}"
    stop = await write(cluster, POLICY, metadata, spec)
    await end_approvals(cluster, Policy(policy_record(stop)), cluster.namespace)
    return stop


async def end_approvals(cluster: Cluster, stop: Policy, namespace: str) -> None:
    try:
        await _cancel_approvals(cluster, stop, namespace)
    except ClusterError as error:
        log.warning("the stop stands, but the approvals that it ends could not be cancelled yet: %s", error)


async def _cancel_approvals(cluster: Cluster, stop: Policy, namespace: str) -> None:
    """Someone who may stop tools but not touch approvals leaves this to the operator and the Toolboxes."""
    with ClusterError.ignoring(403):
        waiting = [each for each in (await cluster.list(APPROVAL, namespace))[0] if phase_of(each) in OPEN]
        states: dict[str, ToolState | Unreadable | None] = {}
        for approval in waiting:
            if (name := map_name(approval["spec"]["name"])) not in states:
                found, _ = await cluster.list(CONFIG_MAP, namespace, fieldSelector=f"metadata.name={name}")
                states[name] = decode_tool(found[0]) if found else None
            if revocation.selects(stop, approval, states[name]):
                await _cancel(cluster, approval, revocation.stopped_by(stop))


async def _cancel(cluster: Cluster, approval: Json | None, message: str) -> None:
    while approval and current_status(approval)["phase"] in OPEN:
        with ClusterError.ignoring(404), ClusterError.ignoring(409):
            await cluster.replace_status(APPROVAL, approval, with_phase(approval, "Cancelled", message))
            return
        approval = await cluster.get(APPROVAL, approval["metadata"]["name"], approval["metadata"]["namespace"])


async def lift(cluster: Cluster, stop: Json) -> None:
    # A Toolbox that had yet to see the stop may have asked for an approval after `disable` looked.
    await _cancel_approvals(cluster, Policy(policy_record(stop)), stop["metadata"]["namespace"])
    await cluster.delete(POLICY, stop, as_read=False)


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
        await lift(cluster, stop)
    others = [Policy(policy_record(stop)) for stop in every if stop not in lifted]
    remaining = ["spec.enabled is false in the Tool"] if tool and not restrictions_of(tool).enabled else []
    remaining += [f"{stop.name} still stands" for stop in (selecting(tool, others) if tool else others)]
    return [stop["metadata"]["name"] for stop in lifted], remaining
