"""An unchanging view of the tools and policies. A change makes a new one that shares what it did not touch."""

import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

from toolcrib.core import jsontext
from toolcrib.core.caches import keep
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.core.result import denied, unavailable
from toolcrib.policy.access import Access, Denial, Verdict, Versions
from toolcrib.policy.coverage import unmet_requirements
from toolcrib.policy.evaluation import MemoryList
from toolcrib.policy.expression import tool_facts
from toolcrib.policy.policy import BoundRule, Policy
from toolcrib.resources.base import amount, seconds
from toolcrib.resources.tool import Restrictions
from toolcrib.schemas.arguments import Schema
from toolcrib.schemas.signature import as_meant
from toolcrib.state.format import Revision, ToolState, Unreadable

_VERDICTS_KEPT = 20_000


class PreparedRevision:
    """A revision, with what calls need of it worked out once and only when first needed."""

    canary_key: str | None = None

    def __init__(self, revision: Revision) -> None:
        self.revision = revision
        self.name, self.hash = revision.restrictions.name, revision.hash
        self.implementation = revision.definition.implementation
        self.limits = revision.definition.limits
        self.timeout = seconds(self.limits.timeout)
        self.max_output = int(amount(self.limits.output))
        self.exports: dict[object, Json] = {}

    @functools.cached_property
    def parameters(self) -> Schema:
        assert isinstance(self.revision.definition.parameters, dict)
        python = self.revision.definition.python
        return Schema(as_meant(self.revision.definition.parameters, python.source if python else None))

    @functools.cached_property
    def returns(self) -> Schema | None:
        schema = self.revision.definition.returns
        return Schema(schema) if isinstance(schema, dict) else None


class Tool:
    """One tool's state, with what calls need of it."""

    def __init__(self, state: ToolState) -> None:
        self.state = state
        self.name = state.name
        self.all_restrictions = state.all_restrictions
        self.prepared_revisions = [PreparedRevision(revision) for revision in state.revisions]
        self.sensitive = frozenset(name for restrictions in self.all_restrictions for name in restrictions.sensitive)
        self.prepared_revisions[-1].canary_key = state.canary_key
        self.read_only = all(restrictions.read_only for restrictions in self.all_restrictions)
        self.by_caller = state.canary is not None
        """Whether callers may be given different revisions."""
        self.access_under: tuple[PolicySet, Access] | None = None

    def revision_for(self, caller: Caller) -> PreparedRevision | None:
        if self.by_caller and (canary := self.state.canary):
            if canary.rollout.includes(caller, self.state.resource):
                return self.prepared_revisions[-1]
            return self.prepared_revisions[0] if self.state.stable else None
        return self.prepared_revisions[0]

    @functools.cached_property
    def facts(self) -> list[Json]:
        """What rules see as `tool`, for each spec in play that differs."""
        each = map(tool_facts, self.all_restrictions)
        return list({jsontext.canonical(facts): facts for facts in each}.values())

    @functools.cached_property
    def restrictions_key(self) -> str:
        unrestricting = {"name", "group", "labels", "sensitive", "health_check", "read_only", "title", "annotations"}
        return jsontext.dump([each.model_dump(exclude=unrestricting) for each in self.all_restrictions])


class PolicySet:
    """Every policy in force. `denial`, if set, closes every tool: the policies are not loaded, or cannot be read."""

    def __init__(self, policies: Iterable[Policy] = (), denial: Denial | None = None) -> None:
        self.all = sorted(policies, key=lambda policy: policy.name)
        self.denial = denial
        self._versions = {name: tuple(group) for name, group in itertools.groupby(self.all, lambda each: each.name)}
        self._accesses: dict[object, Access] = {}
        self._verdicts: dict[tuple[Access, Caller], Verdict] = {}

    def access(self, tool: Tool) -> Access:
        if tool.access_under is None or tool.access_under[0] is not self:
            selecting = tuple(policy for policy in self.all if policy.selects_tool(tool.state))
            grantors = tuple(self._grantors(each, tool.state, selecting) for each in tool.all_restrictions)
            unmet = tuple(unmet_requirements(tool.state, self._versions.get).values())
            key = tool.restrictions_key, selecting, grantors, unmet
            if key not in self._accesses:
                self._accesses[key] = Access(tool.all_restrictions, selecting, grantors, unmet)
            tool.access_under = self, self._accesses[key]
        return tool.access_under[1]

    def _grantors(
        self, restrictions: Restrictions, state: ToolState, selecting: Iterable[Policy]
    ) -> tuple[Versions, ...]:
        candidates = (self._versions[policy.name] for policy in selecting if restrictions.required_permissions)
        return tuple(
            each
            for each in candidates
            if all(not one.provisional and one.may_grant(restrictions, state) for one in each)
        )

    @functools.cached_property
    def use_ledger(self) -> bool:
        """Whether any has a budget, or adds to memory."""
        return any(rule.value for policy in self.all for rule in policy.rules)

    @functools.cached_property
    def writers(self) -> dict[MemoryList, list[BoundRule]]:
        """The Remember rules that add to each list."""
        writers: dict[MemoryList, list[BoundRule]] = {}
        for rule in (rule for policy in self.all for rule in policy.rules):
            if rule.spec.remember:
                writers.setdefault(MemoryList.of(rule.owner, rule.spec.remember.name), []).append(rule)
        return writers

    def verdict(self, access: Access, caller: Caller) -> Verdict:
        verdict = self._verdicts.get((access, caller))
        if verdict is None:
            verdict = Verdict(self.denial) if self.denial else access.verdict(caller)
            keep(self._verdicts, (access, caller), verdict, _VERDICTS_KEPT)
        return verdict


NOT_LOADED = PolicySet(denial=Denial("unavailable", Reason.POLICIES_NOT_LOADED, "waits for the policies to be loaded."))


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The tools and policies of one moment."""

    tools: dict[str, Tool] = field(default_factory=dict)
    unreadable: dict[str, Unreadable] = field(default_factory=dict)
    policies: PolicySet = NOT_LOADED

    def find(self, name: str, caller: Caller) -> tuple[Tool, PreparedRevision]:
        tool = self.tools.get(name)
        if tool and (prepared := tool.revision_for(caller)):
            return tool, prepared
        shown = jsontext.dump(jsontext.clip(name, 100))
        if state := self.unreadable.get(name):
            raise unavailable(Reason.STATE_UNREADABLE, f"{shown} needs a newer Toolcrib here ({state.cause}).")
        raise denied(Reason.UNKNOWN_TOOL, f"There is no tool {shown}: it never existed, or it has been removed.")

    def changed(self, states: dict[str, ToolState | Unreadable | None], policies: PolicySet) -> "Snapshot":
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
