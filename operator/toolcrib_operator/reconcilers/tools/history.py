"""Keeps each Tool's latest revisions in ControllerRevisions. Its status lists them, so they need no watch."""

from toolcrib.core.errors import ClusterError, SpecError
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import REVISION
from toolcrib.state import history
from toolcrib.state.format import FORMAT, ToolState
from toolcrib.state.freshness import is_observed
from toolcrib_operator import log
from toolcrib_operator.runtime.scope import Scope


async def record(scope: Scope, tool: Json, state: ToolState) -> list[Json]:
    """Stores the revision that the spec compiled to, deletes the oldest, and returns `status.history`, newest first."""
    cluster, revision = scope.cluster, state.revisions[-1]
    listed = {entry["revision"]: entry for entry in tool["status"].get("history", ())}
    if revision.hash not in listed:
        with ClusterError.ignoring(409):
            await cluster.create(REVISION, history.encode(tool, revision), scope.namespace)
    elif tool["status"]["observedGeneration"] != state.generation:
        name = history.revision_name(tool, revision.hash)
        with ClusterError.ignoring(404):
            await cluster.patch(REVISION, name, {"metadata": history.restrictions_metadata(revision)}, scope.namespace)
    entry = listed.pop(revision.hash, {"revision": revision.hash})
    entries = [entry | ({} if state.canary else {"wasStable": True}), *listed.values()]
    served = [each.hash for each in state.revisions]
    for old in [entry for entry in entries if entry["revision"] not in served][history.KEPT - len(served) :]:
        name = history.revision_name(tool, old["revision"])
        with ClusterError.ignoring(404):
            await cluster.request("DELETE", REVISION.path(scope.namespace, name))
        entries.remove(old)
    return entries


async def recover_stable(scope: Scope, tool: Json) -> ToolState | None:
    """Reads back the stable revision of a Tool whose ConfigMap was deleted while no operator was running.

    There is nothing to recover if the Tool was never served, or if its present spec is the stable revision.
    """
    if "revision" not in tool["status"] or (is_observed(tool) and not history.moved_on(tool)):
        return None
    name = history.revision_name(tool, tool["status"]["revision"])
    if kept := await scope.cluster.get(REVISION, name, scope.namespace):
        try:
            identity = {"resource": tool["metadata"]["name"], "uid": tool["metadata"]["uid"], "generation": 0}
            return ToolState(format=FORMAT, stable=history.revision_of(kept), **identity)
        except (SpecError, KeyError, ValueError) as error:
            log.warning("cannot read the ControllerRevision %s: %s", name, error)
    return None
