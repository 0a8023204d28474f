"""The emergency stop: a labelled Deny policy that Git does not own, and that Toolboxes watch directly."""

import re
from typing import Literal, NamedTuple

from toolcrib.backends.cluster import Cluster
from toolcrib.core import jsontext
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.operations.tools import find_tool, names_of
from toolcrib.resources.base import GROUP, STOP_LABEL, STOP_TARGET
from toolcrib.resources.kinds import POLICY, TOOL, labels_of
from toolcrib.rules.policy import Policy
from toolcrib.state.compile import face_of
from toolcrib.state.format import policy_record

BY, REASON = f"{GROUP}/stop-by", f"{GROUP}/stop-reason"


class Target(NamedTuple):
    kind: Literal["tool", "group", "all"]
    name: str = ""

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}".removesuffix("/")


async def stops(cluster: Cluster) -> list[Json]:
    return (await cluster.list(POLICY, cluster.namespace, labelSelector=STOP_LABEL))[0]


def _target_of(policy: Json) -> str | None:
    return policy["metadata"].get("annotations", {}).get(STOP_TARGET) if STOP_LABEL in labels_of(policy) else None


async def _selector(cluster: Cluster, target: Target) -> tuple[Target, Json]:
    """A stop that would select nothing is refused: a slip of the hand must not look like safety."""
    if target.kind == "tool":
        tool = await find_tool(cluster, target.name)
        return Target("tool", tool["metadata"]["name"]), {"tools": {"names": names_of(tool)}}
    if target.kind == "all":
        if not (await cluster.request("GET", TOOL.path(cluster.namespace), limit="1"))["items"]:
            raise ToolcribError(f"there are no Tools in the namespace {cluster.namespace}")
        return target, {}
    groups = {tool["spec"].get("group") for tool in (await cluster.list(TOOL, cluster.namespace))[0]} - {None}
    if target.name not in groups:
        raise ToolcribError(
            f'no Tool is in the group "{target.name}". The groups: {", ".join(sorted(groups)) or "none"}'
        )
    return target, {"tools": {"groups": [target.name]}}


async def disable(cluster: Cluster, target: Target, reason: str = "") -> Json:
    """Creates the stop, or renews it, and returns it."""
    target, selector = await _selector(cluster, target)
    message = jsontext.clip(f"Emergency stop: {reason}" if reason else "Emergency stop", 1024)
    spec = selector | {"rules": [{"action": "Deny", "message": message}]}
    notes = {STOP_TARGET: str(target), BY: await cluster.username(), REASON: reason}
    subject = re.sub(r"[^a-z0-9]+", "-", str(target).removeprefix("tool/").lower())
    name = f"stop-{subject[:200]}".rstrip("-")
    old = await cluster.get(POLICY, name)
    if old and _target_of(old) != str(target):
        name += f"-{jsontext.digest(str(target), 6)}"
        old = await cluster.get(POLICY, name)
    metadata = {"name": name, "labels": {STOP_LABEL: "true"}, "annotations": notes}
    if old:
        return await cluster.replace(POLICY, POLICY.new(old["metadata"] | metadata, spec=spec))
    return await cluster.create(POLICY, POLICY.new(metadata, spec=spec))


async def enable(cluster: Cluster, target: Target) -> tuple[list[str], list[str]]:
    """Deletes the target's stop. Gives the names of what it deleted, and whatever still keeps the target off."""
    standing = await stops(cluster)
    tool = None
    if target.kind == "tool":
        try:
            tool = await find_tool(cluster, target.name)
            target = Target("tool", tool["metadata"]["name"])
        except ToolcribError:  # The stop may have outlived its Tool.
            if str(target) not in map(_target_of, standing):
                raise
    lifted = [stop for stop in standing if _target_of(stop) == str(target)]
    for stop in lifted:
        await cluster.delete(POLICY, stop, as_read=False)
    others = [Policy(policy_record(stop)) for stop in standing if stop not in lifted]
    remaining = []
    if tool:
        face = face_of(tool)
        others = [stop for stop in others if stop.selects(face, tool["metadata"]["name"])]
        remaining = [] if face.enabled else ["spec.enabled is false in the Tool"]
    return [stop["metadata"]["name"] for stop in lifted], remaining + [f"{stop.name} still stands" for stop in others]
