"""An unchanging view of the tools and policies. A change makes a new one that shares what it did not touch."""

import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

from toolcrib.core import jsontext
from toolcrib.core.caches import keep
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.resources.base import amount, seconds
from toolcrib.resources.tool import Face
from toolcrib.policy.access import Access, Bar, Verdict, Versions
from toolcrib.policy.policy import Policy
from toolcrib.schemas.arguments import Schema
from toolcrib.schemas.signature import as_meant
from toolcrib.policy.coverage import unmet_requirements
from toolcrib.state.format import Release, ToolState, Unreadable

_VERDICTS_KEPT = 20_000


class Version:
    """A release, with what calls need of it worked out once and only when first needed."""

    trial: str | None = None

    def __init__(self, release: Release) -> None:
        self.release = release
        self.revision = release.revision
        self.implementation = release.definition.implementation
        self.limits = release.definition.limits
        self.timeout = seconds(self.limits.timeout)
        self.max_output = int(amount(self.limits.output))
        self.exports: dict[object, Json] = {}

    @functools.cached_property
    def parameters(self) -> Schema:
        assert isinstance(self.release.definition.parameters, dict)
        python = self.release.definition.python
        return Schema(as_meant(self.release.definition.parameters, python.source if python else None))

    @functools.cached_property
    def returns(self) -> Schema | None:
        schema = self.release.definition.returns
        return Schema(schema) if isinstance(schema, dict) else None


class Tool:
    def __init__(self, state: ToolState) -> None:
        self.state = state
        self.name = state.name
        self.faces = state.faces
        self.versions = [Version(release) for release in state.releases]
        self.sensitive = frozenset(name for face in self.faces for name in face.sensitive)
        self.versions[-1].trial = state.trial
        self.by_caller = state.canary is not None
        """Whether callers may be given different versions."""
        self.access_under: tuple[Policies, Access] | None = None

    def version_for(self, caller: Caller) -> Version | None:
        if canary := self.state.canary:
            if canary.rollout.includes(caller, self.state.resource):
                return self.versions[-1]
            return self.versions[0] if self.state.stable else None
        return self.versions[0]

    @functools.cached_property
    def facts(self) -> list[Json]:
        """What rules see as `tool`, for each spec in play that differs."""
        each = ({"name": face.name, "group": face.group or "", "labels": face.labels} for face in self.faces)
        return list({jsontext.canonical(facts): facts for facts in each}.values())

    @functools.cached_property
    def restrictions(self) -> str:
        unrestricting = ("name", "group", "labels", "sensitive", "healthCheck")
        return jsontext.dump([{k: v for k, v in face.wire().items() if k not in unrestricting} for face in self.faces])


class Policies:
    """`bar`, if set, closes every tool: the policies are not loaded, or cannot be read."""

    def __init__(self, policies: Iterable[Policy] = (), bar: Bar | None = None) -> None:
        self.all = sorted(policies, key=lambda policy: policy.name)
        self.bar = bar
        self._versions = {name: tuple(group) for name, group in itertools.groupby(self.all, lambda each: each.name)}
        self._accesses: dict[object, Access] = {}
        self._verdicts: dict[tuple[Access, Caller], Verdict] = {}

    def access(self, tool: Tool) -> Access:
        if tool.access_under is None or tool.access_under[0] is not self:
            selecting = tuple(filter(tool.state.is_selected_by, self.all))
            grantors = tuple(self._grantors(face, selecting) for face in tool.faces)
            unmet = tuple(unmet_requirements(tool.state, self._versions.get).values())
            key = tool.restrictions, selecting, grantors, unmet
            if key not in self._accesses:
                self._accesses[key] = Access(tool.faces, selecting, grantors, unmet)
            tool.access_under = self, self._accesses[key]
        return tool.access_under[1]

    def _grantors(self, face: Face, selecting: Iterable[Policy]) -> tuple[Versions, ...]:
        candidates = (self._versions[policy.name] for policy in selecting if face.required_permissions)
        return tuple(
            each for each in candidates if all(not one.provisional and one.selects_by_name(face) for one in each)
        )

    def verdict(self, access: Access, caller: Caller) -> Verdict:
        verdict = self._verdicts.get((access, caller))
        if verdict is None:
            verdict = Verdict(self.bar) if self.bar else access.verdict(caller)
            keep(self._verdicts, (access, caller), verdict, _VERDICTS_KEPT)
        return verdict


NOT_LOADED = Policies(bar=Bar("unavailable", "policies_not_loaded", "waits for the policies to be loaded."))


@dataclass(frozen=True, eq=False)
class Snapshot:
    tools: dict[str, Tool] = field(default_factory=dict)
    unreadable: dict[str, Unreadable] = field(default_factory=dict)
    policies: Policies = NOT_LOADED

    def changed(self, states: dict[str, ToolState | Unreadable | None], policies: Policies) -> "Snapshot":
        tools, unreadable = self.tools.copy(), self.unreadable.copy()
        for name, state in states.items():
            unreadable.pop(name, None)
            if isinstance(state, ToolState):
                tools[name] = Tool(state)
            else:
                tools.pop(name, None)
                if state:
                    unreadable[name] = state
        return Snapshot(tools, unreadable, policies)
