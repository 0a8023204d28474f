"""The state format, and how a tool is laid into its ConfigMap."""

import functools
from dataclasses import dataclass
from typing import Literal

from pydantic import Field
from pydantic_core import from_json

from toolcrib.core import jsontext, names
from toolcrib.core.errors import SpecError
from toolcrib.core.jsontext import Json
from toolcrib.resources.auth import Auth
from toolcrib.resources.base import GROUP, Model
from toolcrib.resources.http import Endpoint, secret_names
from toolcrib.resources.kinds import CONFIG_MAP, TOOL
from toolcrib.resources.stdio import ADDRESSES
from toolcrib.resources.tool import Definition, Restrictions, Rollout
from toolcrib.schemas import walk
from toolcrib.state import hints

FORMAT: Literal[1] = 1
STATE_LABEL = f"{GROUP}/state"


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
        if self.endpoint and self.endpoint.stdio:
            return {ADDRESSES}
        return secret_names(self.endpoint) if self.endpoint else self.definition.secrets

    @functools.cached_property
    def auth(self) -> Auth | None:
        upstream = self.endpoint or self.definition.http
        return upstream.auth if upstream else None

    @functools.cached_property
    def url(self) -> str:
        """Where an `http` or `mcp` tool's calls go."""
        upstream = self.endpoint or self.definition.http
        return upstream.url if upstream else ""

    @functools.cached_property
    def function(self) -> str:
        """The registered function that a `builtin` tool calls."""
        assert self.definition.builtin and self.definition.builtin.function
        return self.definition.builtin.function

    @functools.cached_property
    def is_read(self) -> bool:
        """Whether a call may be made again for less, or for the next page. Never a reason to allow one."""
        http = self.definition.http
        return self.restrictions.read_only or (http is not None and http.method in ("GET", "HEAD"))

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
    stored = state.wire()
    apart = {place: taken for place, each in hints.places(stored).items() if (taken := hints.take(each))}
    data = {"name": state.name, "state.json": jsontext.dump(stored)}
    return CONFIG_MAP.new(metadata, data=data | ({"hints.json": jsontext.dump(apart)} if apart else {}))


def decode_tool(config_map: Json) -> ToolState | Unreadable:
    data = config_map.get("data", {})
    try:
        stored = from_json(data["state.json"])
        for place, taken in from_json(data.get("hints.json", "{}")).items():
            hints.places(stored)[place].update(taken)
        return ToolState.read(stored)
    except (SpecError, KeyError, ValueError, TypeError, AttributeError) as error:
        return Unreadable(data.get("name", config_map["metadata"]["name"]), str(error))
