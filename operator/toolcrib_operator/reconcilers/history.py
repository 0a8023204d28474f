"""Keeps each Tool's latest revisions. Its status lists them, so they need no watch and take no memory."""

import logging

from toolcrib.core.errors import ClusterError, SpecError
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import REVISION
from toolcrib.state import history
from toolcrib.state.format import FORMAT, ToolState
from toolcrib_operator.runtime.scope import Scope

log = logging.getLogger("toolcrib.operator")


class History:
    def __init__(self, scope: Scope) -> None:
        self._cluster, self._namespace = scope.cluster, scope.namespace

    async def record(self, tool: Json, state: ToolState) -> list[Json]:
        """Keeps the revision that the spec compiled to, and gives the list for status, newest first."""
        revision, status = state.revisions[-1], tool["status"]
        listed = {entry["revision"]: entry for entry in status.get("history", ())}
        name = history.revision_name(tool, revision.hash)
        if revision.hash not in listed or status["observedGeneration"] != state.generation:
            if revision.hash in listed:
                with ClusterError.ignoring(404):
                    await self._cluster.patch(
                        REVISION, name, {"metadata": history.restrictions_metadata(revision)}, self._namespace
                    )
            else:
                with ClusterError.ignoring(409):
                    await self._cluster.create(REVISION, history.encode(tool, revision), self._namespace)
        entry = listed.pop(revision.hash, {"revision": revision.hash})
        entries = [entry | ({} if state.canary else {"wasStable": True}), *listed.values()]
        served = [each.hash for each in state.revisions]
        for old in [entry for entry in entries if entry["revision"] not in served][history.KEPT - len(served) :]:
            with ClusterError.ignoring(404):
                path = REVISION.path(self._namespace, history.revision_name(tool, old["revision"]))
                await self._cluster.request("DELETE", path)
            entries.remove(old)
        return entries

    async def recover(self, tool: Json) -> ToolState | None:
        """The stable revision, for when its ConfigMap went while no operator was running."""
        name = history.revision_name(tool, tool["status"]["revision"])
        if kept := await self._cluster.get(REVISION, name, self._namespace):
            try:
                identity = {"resource": tool["metadata"]["name"], "uid": tool["metadata"]["uid"], "generation": 0}
                return ToolState(format=FORMAT, stable=history.revision_of(kept), **identity)
            except (SpecError, KeyError, ValueError) as error:
                log.warning("cannot read the ControllerRevision %s: %s", name, error)
        return None
