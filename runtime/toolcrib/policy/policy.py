"""One ToolPolicy, ready to be applied."""

import functools
from collections.abc import Iterable, Sequence

from toolcrib.core import jsontext
from toolcrib.core.caller import Caller
from toolcrib.core.errors import SpecError
from toolcrib.core.jsontext import Json
from toolcrib.policy.expression import Expression
from toolcrib.policy.redaction.patterns import pattern_problem
from toolcrib.policy.selection import Selection
from toolcrib.policy.variables import Variables
from toolcrib.resources.policy import Rule, ToolPolicySpec
from toolcrib.resources.selectors import ToolSelector
from toolcrib.resources.tool import Restrictions
from toolcrib.state.cluster_policies import is_cluster_wide
from toolcrib.state.format import Revision, ToolState


class BoundRule:
    """A rule that knows which policy it is in."""

    def __init__(self, owner: "Policy", index: int, rule: Rule) -> None:
        self.id = f"{owner.name}/rules[{index}]"
        self.owner, self.policy, self.enforced = owner, owner.name, owner.enforced
        self.bad_pattern = pattern_problem(rule.redact, "spec", "rules", index, "redact") if rule.redact else None
        if self.bad_pattern:  # The result could not be shown, so the tool must not run.
            rule = rule.model_copy(update={"action": "Deny", "message": "Its Redact rule has a broken pattern."})
        self.spec = rule
        self.action = rule.action
        compiled = functools.partial(Expression, variable=owner.variables.get, after_run=bool(rule.remember))
        self.when = compiled(rule.when) if rule.when else None
        self.conditional = bool(rule.when or rule.opa)
        source = rule.budget.amount if rule.budget else rule.remember and rule.remember.value
        self.value = compiled(source, condition=False) if source else None
        """A Budget's amount, or the value that a Remember adds."""
        self.reads_result = any(each.refers.result for each in (self.when, self.value) if each)
        limit, asks = rule.rate_limit or rule.budget, rule.opa.url if rule.opa else rule.when
        terms = limit and [limit.by, limit.per, asks, self.enforced, *([source] if source else [])]
        self.counter = terms and f"{owner.name}:{jsontext.digest(terms, 8)}"
        """Names a rate limit's or a budget's counts. They outlive a reordering of the rules, and a new limit."""


class Policy:
    """One version of a ToolPolicy. Several versions of one policy are in force while a change is under way."""

    def __init__(self, record: Json, exempt: frozenset[str] = frozenset()) -> None:
        self.record = record
        self.name: str = record["name"]
        self.cluster_wide = is_cluster_wide(self.name)
        """Whether it is a ClusterToolPolicy. Its name is then `cluster:NAME`, which no ToolPolicy can have."""
        self.is_stop: bool = record.get("stop", False) or record.get("clusterStop", False)
        self.stopped: str | None = record.get("stopped")
        """The Tool that a stop is for. It stays stopped under whatever name a sync gives it."""
        self.exempt = exempt
        """The Tools from which a deleted stop has been lifted already."""
        self.provisional: bool = self.is_stop or record.get("provisional", False)
        """Whether it only restricts, as a policy does while it comes or goes: no Grant, no `requiredPolicies`."""
        self.restricts, self.redacts = True, False
        self.problem: SpecError | None = None
        self.spec: ToolPolicySpec | None = None
        self.rules: list[BoundRule] = []
        self.enforced = True
        self.variables = Variables()
        self.expressions: dict[tuple[str | int, ...], Expression] = {}
        """All that it has, by their paths in the resource."""
        try:
            self.spec = ToolPolicySpec.read(record["spec"], "spec")
        except SpecError as problem:
            self.problem = problem
            self.tools = _salvaged_selector(record["spec"])
            self.selection = Selection(self.tools)
            return
        self.tools = self.spec.tools
        self.selection = Selection(self.tools, self.spec.except_tools)
        self.restricts = any(rule.action != "Grant" for rule in self.spec.rules)
        self.enforced = self.spec.mode == "Enforce"
        self.redacts = self.enforced and any(rule.redact for rule in self.spec.rules)
        self.variables = Variables(self.spec.variables)
        for index, variable in enumerate(self.spec.variables):
            self.expressions["spec", "variables", index, "expression"] = self.variables.get(variable.name)
        for index, rule in enumerate(self.spec.rules):
            self.rules.append(bound := BoundRule(self, index, rule))
            value_path = ("budget", "amount") if rule.budget else ("remember", "value")
            for path, expression in ((("when",), bound.when), (value_path, bound.value)):
                if expression:
                    self.expressions["spec", "rules", index, *path] = expression
        problems = (SpecError(path, each.problem) for path, each in self.expressions.items() if each.problem)
        self.problem = next(problems, None) or next((rule.bad_pattern for rule in self.rules if rule.bad_pattern), None)

    def selects(
        self, restrictions: Restrictions, resource: str, aliases: Iterable[str] = (), revisions: Sequence[Revision] = ()
    ) -> bool:
        """A restriction matches under any name of the tool's. A stop for one Tool reaches no other by an alias."""
        if resource in self.exempt:
            return False
        if self.stopped:
            return resource == self.stopped or self.selection.restricts(restrictions, (), revisions)
        covers = self.selection.restricts if self.restricts else self.selection.grants
        return covers(restrictions, (resource, *aliases), revisions)

    def selects_tool(self, state: ToolState) -> bool:
        revisions = state.revisions if self.selection.reads_revisions else ()
        return any(self.selects(each, state.resource, state.aliases, revisions) for each in state.all_restrictions)

    def may_grant(self, restrictions: Restrictions, state: ToolState) -> bool:
        """Whether its Grants count for one of the tool's specs. They match only the name that models call."""
        return self.selection.grants(restrictions, (state.resource, *state.aliases), state.revisions)

    def rules_for(self, caller: Caller) -> list[BoundRule]:
        restricted, granted = self._covers(caller, in_doubt=True), self._covers(caller, in_doubt=False)
        return [rule for rule in self.rules if (granted if rule.action == "Grant" else restricted)]

    def _covers(self, caller: Caller, *, in_doubt: bool) -> bool:
        assert self.spec
        chosen, excepted = self.spec.callers, self.spec.except_callers
        if chosen and not chosen.selects(caller, if_lacking=in_doubt):
            return False
        return not (excepted and excepted.excepts(caller, self.name, if_lacking=not in_doubt))


def _salvaged_selector(spec: Json) -> ToolSelector | None:
    """A policy that cannot be read closes the tools that it selects, or all if even that is unclear."""
    try:
        return ToolSelector.read(spec["tools"])
    except (SpecError, KeyError, TypeError):
        return None
