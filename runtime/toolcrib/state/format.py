"""The state format, and how it is laid into ConfigMaps."""

import base64
import functools
import gzip
import json
from dataclasses import dataclass
from typing import Literal

from pydantic import Field
from pydantic_core import from_json

from toolcrib.core import jsontext, names
from toolcrib.core.errors import SpecError
from toolcrib.core.jsontext import Json
from toolcrib.resources.base import GROUP, STOP_LABEL, STOP_TARGET, Model
from toolcrib.resources.http import Endpoint, secret_names
from toolcrib.resources.kinds import CONFIG_MAP, TOOL, labels_of
from toolcrib.resources.tool import Definition, Restrictions, Rollout
from toolcrib.schemas import walk

FORMAT: Literal[1] = 1
STATE_LABEL = f"{GROUP}/state"
POLICIES = "toolcrib-state-policies"
MAX_POLICY_BYTES = 1_000_000


class Revision(Model):
    """One version of a tool's content, with the restrictions of the spec that it came from."""

    hash: str = Field(alias="revision")
    definition: Definition
    restrictions: Restrictions = Field(alias="face")
    endpoint: Endpoint | None = None
    """Where an `mcp` tool's server is."""

    @property
    def server(self) -> str | None:
        return self.definition.mcp.server if self.definition.mcp else None

    @property
    def secrets(self) -> set[str]:
        return secret_names(self.endpoint.headers) if self.endpoint else self.definition.secrets

    @functools.cached_property
    def function(self) -> str:
        """The registered function that a `builtin` tool calls."""
        assert self.definition.builtin and self.definition.builtin.function
        return self.definition.builtin.function

    @functools.cached_property
    def argument_names(self) -> set[str]:
        assert isinstance(self.definition.parameters, dict)
        return walk.argument_names(self.definition.parameters)


class Canary(Model):
    """A revision that only some callers get."""

    revision: Revision = Field(alias="release")
    rollout: Rollout
    since: int
    """The generation at which it began, so that a revision which is tried again is counted afresh."""


class ToolState(Model):
    """All that a Toolbox needs of one Tool. Each is stored in a ConfigMap of its own."""

    format: Literal[1]
    resource: str
    uid: str
    generation: int
    stable: Revision | None = None
    canary: Canary | None = None
    unserved: Restrictions | None = None
    """The current spec's restrictions, while that spec is not being served."""

    @property
    def revisions(self) -> list[Revision]:
        return ([self.stable] if self.stable else []) + ([self.canary.revision] if self.canary else [])

    @property
    def canary_key(self) -> str | None:
        """Names the canary's counts, if its errors can roll it back."""
        if self.canary and self.canary.rollout.max_error_percent is not None:
            return f"{self.uid}:{self.canary.revision.hash}:{self.canary.since}"
        return None

    @property
    def name(self) -> str:
        return self.revisions[0].restrictions.name

    @property
    def all_restrictions(self) -> list[Restrictions]:
        """Every spec in play. The restrictions of all of them apply to everyone."""
        return [revision.restrictions for revision in self.revisions] + ([self.unserved] if self.unserved else [])

    @functools.cached_property
    def aliases(self) -> set[str]:
        """Its other names, beside its own and its resource's: the one that providers see, and its MCP server's."""
        upstream = {revision.definition.mcp.tool for revision in self.revisions if revision.definition.mcp}
        return upstream | {names.exported(self.name)} - {self.name}


@dataclass(frozen=True)
class Unreadable:
    """State from a newer operator. Whatever it touches is unavailable."""

    name: str
    cause: str


def map_name(tool: str) -> str:
    """Named for what models call, so that the API server itself keeps those names unique."""
    slug = "".join(char if char.isalnum() else "-" for char in tool.lower())[:40]
    return f"toolcrib-state-{slug}-{jsontext.digest(tool, 12)}"


def encode_tool(state: ToolState) -> Json:
    owner = TOOL.reference({"metadata": {"name": state.resource, "uid": state.uid}})
    metadata = {"name": map_name(state.name), "labels": {STATE_LABEL: "tool"}, "ownerReferences": [owner]}
    return CONFIG_MAP.new(metadata, data={"name": state.name, "state.json": jsontext.dump(state.wire())})


def decode_tool(config_map: Json) -> ToolState | Unreadable:
    data = config_map.get("data", {})
    try:
        return ToolState.read(from_json(data["state.json"]))
    except (SpecError, KeyError, ValueError) as error:
        return Unreadable(data.get("name", config_map["metadata"]["name"]), str(error))


def policy_record(resource: Json) -> Json:
    """The spec travels as it was written, so each Toolbox judges for itself whether it understands it."""
    metadata = resource["metadata"]
    kind, _, stopped = (metadata.get("annotations") or {}).get(STOP_TARGET, "").partition("/")
    return {
        **({"stop": True} if STOP_LABEL in labels_of(resource) else {}),
        **({"stopped": stopped} if kind == "tool" else {}),
        "name": metadata["name"],
        "uid": metadata.get("uid", ""),
        "generation": metadata.get("generation", 0),
        "spec": resource.get("spec"),
    }


def encode_policies(records: list[Json]) -> tuple[Json, set[str]]:
    """The ConfigMap, and the policies that did not fit. Those are cut down to close what they select."""
    kept = sorted(records, key=lambda record: record["name"])
    cut: set[int] = set()
    while len(packed := _pack(kept)) > MAX_POLICY_BYTES:
        largest = sorted(range(len(kept)), key=lambda index: len(jsontext.dump(kept[index])), reverse=True)
        if not kept[largest[0]]["spec"]:
            return _policy_map(_pack(None)), {record["name"] for record in kept}
        for index in largest[: 1 + len(cut)]:
            tools = None if index in cut else kept[index]["spec"].get("tools")
            kept[index] = kept[index] | {"spec": {"tools": tools} if tools else {}}
            cut.add(index)
    return _policy_map(packed), {kept[index]["name"] for index in cut if not kept[index].get("superseded")}


def _pack(records: list[Json] | None) -> bytes:
    """Stops and superseded versions have a key of their own, since release 0.1 would take them for policies."""
    state: Json = {"format": FORMAT, "policies": None if records is None else []}
    for record in records or ():
        state.setdefault("held" if record.get("stop") or record.get("superseded") else "policies", []).append(record)
    return gzip.compress(jsontext.canonical(state).encode(), 6, mtime=0)


def _policy_map(packed: bytes) -> Json:
    metadata = {"name": POLICIES, "labels": {STATE_LABEL: "policies"}}
    return CONFIG_MAP.new(metadata, binaryData={"policies.json.gz": base64.b64encode(packed).decode()})


def decode_policies(config_map: Json) -> list[Json] | Unreadable:
    try:
        state = json.loads(gzip.decompress(base64.b64decode(config_map["binaryData"]["policies.json.gz"])))
        if state["format"] == FORMAT:
            return [*state["policies"], *state.get("held", ())]
        return Unreadable(POLICIES, f"format {state['format']}")
    except (KeyError, TypeError, ValueError, OSError, EOFError) as error:
        return Unreadable(POLICIES, repr(error))
