"""A Tool's revisions: what they were, how they differ, and the spec that promotes or restores one."""

import difflib
import re
from typing import NamedTuple

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.errors import ClusterError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.policy import quorums
from toolcrib.resources import yamltext
from toolcrib.resources.kinds import REVISION, TOOL, labels_of
from toolcrib.resources.server import SERVER_LABEL
from toolcrib.state import history
from toolcrib.state.compile import compile_tool, restrictions_of
from toolcrib.state.format import Revision
from toolcrib.state.freshness import is_observed

_ROLES = {"canary": "canary", "rolledBack": "rolled back"}
_MANAGERS = {
    "argocd.argoproj.io/": "Argo CD",
    "kustomize.toolkit.fluxcd.io/": "Flux",
    "helm.toolkit.fluxcd.io/": "Flux",
}
_TRACKING_PREFIXES = (*_MANAGERS, "kubectl.kubernetes.io/", "meta.helm.sh/")
_TRACKING_NAME = re.compile(r"tracking-id|instance|last-applied-configuration|(release-)?(name|namespace)")


class HistoryEntry(NamedTuple):
    """One of a Tool's kept revisions: its hash, its part in the Tool's life, and what it held."""

    revision: str
    role: str
    was_stable: bool
    created: str
    content: Json
    served: Revision


async def revisions(cluster: Cluster, tool: Json) -> list[HistoryEntry]:
    """Newest first."""
    status, found = tool["status"], []
    roles = {status.get(field, {}).get("revision"): role for field, role in _ROLES.items()}
    roles[status.get("revision")] = "stable"
    for entry in status.get("history", ()):
        revision = entry["revision"]
        if kept := await cluster.get(REVISION, history.revision_name(tool, revision)):
            about = revision, roles.get(revision, ""), "wasStable" in entry, kept["metadata"]["creationTimestamp"]
            found.append(HistoryEntry(*about, history.content_of(kept), history.revision_of(kept)))
    return found


def pick(known: list[HistoryEntry], prefix: str) -> HistoryEntry:
    """The revision whose hash starts with `prefix`, or else whose version it is."""
    matches = [each for each in known if each.revision.startswith(prefix)]
    matches = matches or [each for each in known if each.content.get("version") == prefix]
    if len(matches) != 1:
        every = ", ".join(each.revision for each in known) or "none"
        raise ToolcribError(f'"{prefix}" matches {len(matches)} revisions. The kept ones: {every}')
    return matches[0]


def fallback(known: list[HistoryEntry], tool: Json) -> HistoryEntry:
    """What `rollback` restores: the stable revision if the spec differs from it, or else the stable one before it."""
    if not is_observed(tool):
        raise ToolcribError("the operator has not yet seen this spec, so name the revision")
    moved_on = history.moved_on(tool)
    for each in known:
        if each.was_stable and (each.role == "stable") == moved_on:
            return each
    raise ToolcribError(f'the Tool "{tool["metadata"]["name"]}" has no earlier stable revision')


def diff(old: HistoryEntry, name: str, new: Json) -> str:
    before, after = (yamltext.dump([content]).splitlines() for content in (old.content, new))
    return "\n".join(difflib.unified_diff(before, after, old.revision, name, lineterm="")) or "There is no difference."


def restored(tool: Json, target: HistoryEntry, known: list[HistoryEntry]) -> Json:
    """The Tool with the target's content, for everyone at once, and with no restriction lifted that either had."""
    spec = {key: value for key, value in tool["spec"].items() if key not in history.written(tool)} | target.content
    stable = next((each.served.restrictions for each in known if each.role == "stable"), restrictions_of(tool))
    every = restrictions_of(tool), stable, target.served.restrictions
    approvals = [each.approval for each in every if each.approval]
    sensitive = {name for each in every for name in each.sensitive}
    health = target.served.restrictions.health_check
    restrictions = {
        "approval": quorums.as_one(approvals).wire() if approvals else None,
        "requiredPermissions": sorted({name for each in every for name in each.required_permissions}) or None,
        "requiredPolicies": sorted({name for each in every for name in each.required_policies}) or None,
        "sensitive": sorted(sensitive & target.served.argument_names) or None,
        "healthCheck": health and health.wire(),
        "group": stable.group or spec.get("group"),
        "enabled": spec.get("enabled") if stable.enabled else False,
    }
    spec = {key: value for key, value in (spec | restrictions).items() if value is not None}
    spec = _for_everyone(spec) if "rollout" in spec and target.role != "stable" else spec
    changed = tool | {"metadata": tool["metadata"] | {"labels": labels_of(tool) | stable.labels}, "spec": spec}
    if problem := compile_tool(changed, endpoint=target.served.endpoint).problem:
        raise ToolcribError(f"revision {target.revision} cannot be restored: {problem}")
    return changed


def promoted(tool: Json) -> Json:
    status = tool["status"]
    if "rolledBack" in status:
        raise ToolcribError(f"that revision was rolled back: {status['rolledBack']['message']}. Change its content")
    if "canary" not in status or not is_observed(tool):
        raise ToolcribError(f'the Tool "{tool["metadata"]["name"]}" has no canary of its present spec')
    return tool | {"spec": _for_everyone(tool["spec"])}


def _for_everyone(spec: Json) -> Json:
    return spec | {"rollout": spec.get("rollout", {}) | {"percent": 100}}


def _tracks(key: str) -> bool:
    """Whether a label or annotation is one that a deployment tool adds for itself, and that nobody keeps in Git."""
    return key.startswith(_TRACKING_PREFIXES) and bool(_TRACKING_NAME.fullmatch(key.rpartition("/")[2]))


def manager(tool: Json) -> str | None:
    """The GitOps tool whose next sync would undo a change to the Tool. It raises if a ToolServer owns the Tool."""
    if server := labels_of(tool).get(SERVER_LABEL):
        raise ToolcribError(f'the ToolServer "{server}" owns this Tool: change that, or use `toolcrib disable`')
    keys = filter(_tracks, (*labels_of(tool), *tool["metadata"].get("annotations", ())))
    return next((name for key in keys for prefix, name in _MANAGERS.items() if key.startswith(prefix)), None)


def manifest(tool: Json) -> Json:
    """The Tool as it would be kept in Git."""
    metadata = {"name": tool["metadata"]["name"], "namespace": tool["metadata"]["namespace"]}
    for field in ("labels", "annotations"):
        if kept := {key: value for key, value in tool["metadata"].get(field, {}).items() if not _tracks(key)}:
            metadata[field] = kept
    return TOOL.new(metadata, spec=tool["spec"])


async def write(cluster: Cluster, tool: Json, changed: Json) -> None:
    """Replaces the Tool's spec and labels.

    The operator often writes the status in between, so a conflict is tried again. If the spec has changed too, it gives
    up, since writing would silently undo someone else's edit.
    """
    now: Json | None = tool
    while now and now["spec"] == tool["spec"]:
        with ClusterError.ignoring(409):
            metadata = now["metadata"] | {"labels": labels_of(changed)}
            await cluster.replace(TOOL, TOOL.new(metadata, spec=changed["spec"]))
            return
        now = await cluster.get(TOOL, tool["metadata"]["name"])
    raise ToolcribError("the Tool has just been changed by someone else. Look again")
