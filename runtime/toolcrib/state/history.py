"""How a revision is kept in a ControllerRevision."""

import json

from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.resources.base import GROUP
from toolcrib.resources.kinds import REVISION, TOOL
from toolcrib.state import hints
from toolcrib.state.compile import CONTENT
from toolcrib.state.format import FORMAT, Revision

_RESTRICTIONS = f"{GROUP}/face"
_HINTS = f"{GROUP}/hints"
KEPT = 10


def revision_name(tool: Json, revision: str) -> str:
    """The uid keeps a Tool that is made anew apart from the one whose revisions are still being collected."""
    return f"{tool['metadata']['name'][:200].rstrip('.-')}-{revision}-{tool['metadata']['uid'][:8]}"


def moved_on(tool: Json) -> bool:
    """Whether, when the operator last looked, the spec was something other than the stable revision."""
    status = tool["status"]
    return "canary" in status or any(condition["type"] == "Stalled" for condition in status.get("conditions", ()))


def restrictions_metadata(revision: Revision) -> Json:
    """Metadata, since they change within a revision and a ControllerRevision's data cannot."""
    taken = hints.take(stored := revision.restrictions.wire())
    return {"annotations": {_RESTRICTIONS: jsontext.dump(stored), _HINTS: jsontext.dump(taken)}}


def written(tool: Json) -> Json:
    return {key: value for key, value in tool["spec"].items() if key in CONTENT or key == "version"}


def encode(tool: Json, revision: Revision) -> Json:
    served = {key: value for key, value in revision.wire().items() if key != "face"}
    metadata = {"name": revision_name(tool, revision.hash), "ownerReferences": [TOOL.reference(tool)]}
    data = {"format": FORMAT, "release": jsontext.dump(served), "spec": jsontext.dump(written(tool))}
    # The keys must be in order: the API server sorts them on a patch, and then finds `data` changed.
    return REVISION.new(metadata | restrictions_metadata(revision), data=data, revision=tool["metadata"]["generation"])


def content_of(kept: Json) -> Json:
    """The fields of the spec that made the revision, as they were written."""
    return dict(json.loads(kept["data"]["spec"]))


def revision_of(kept: Json) -> Revision:
    notes = kept["metadata"]["annotations"]
    restrictions = json.loads(notes[_RESTRICTIONS]) | json.loads(notes.get(_HINTS, "{}"))
    return Revision.read(json.loads(kept["data"]["release"]) | {"face": restrictions})
