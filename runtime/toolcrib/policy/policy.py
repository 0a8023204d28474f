"""One ToolPolicy, ready to be applied."""

from collections.abc import Iterable

from toolcrib.core import jsontext
from toolcrib.core.caller import Caller
from toolcrib.core.errors import SpecError
from toolcrib.core.jsontext import Json
from toolcrib.policy.expression import Expression
from toolcrib.policy.redaction.patterns import pattern_problem
from toolcrib.resources.policy import Rule, ToolPolicySpec
from toolcrib.resources.selectors import ToolSelector
from toolcrib.resources.tool import Restrictions
from toolcrib.state.format import ToolState


class BoundRule:
    """A rule that knows which policy it is in."""

    def __init__(self, policy: str, index: int, rule: Rule, *, enforced: bool) -> None:
        self.id = f"{policy}/rules[{index}]"
        self.bad_pattern = pattern_problem(rule.redact, "spec", "rules", index, "redact") if rule.redact else None
        if self.bad_pattern:  # The result could not be shown, so the tool must not run.
            rule = rule.model_copy(update={"action": "Deny", "message": "Its Redact rule has a broken pattern."})
        self.policy = policy
        self.spec = rule
        self.action = rule.action
        self.enforced = enforced
        self.when = Expression(rule.when) if rule.when else None
        self.conditional = bool(rule.when or rule.opa)
        limit, asks = rule.rate_limit, rule.opa.url if rule.opa else rule.when
        self.counter = limit and f"{policy}:{jsontext.digest([limit.by, limit.per, asks, enforced], 8)}"
        """Names a rate limit's counts. They outlive a reordering of the rules, and a change of `calls`."""


class Policy:
    """One version of a ToolPolicy. Several versions of one policy are in force while a change is under way."""

    def __init__(self, record: Json, exempt: frozenset[str] = frozenset()) -> None:
        self.record = record
        self.name: str = record["name"]
        self.is_stop: bool = record.get("stop", False)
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
        try:
            self.spec = ToolPolicySpec.read(record["spec"], "spec")
        except SpecError as problem:
            self.problem = problem
            self.tools = _salvaged_selector(record["spec"])
            return
        self.tools = self.spec.tools
        self.restricts = any(rule.action != "Grant" for rule in self.spec.rules)
        self.redacts = self.spec.mode == "Enforce" and any(rule.redact for rule in self.spec.rules)
        for index, rule in enumerate(self.spec.rules):
            self.rules.append(bound := BoundRule(self.name, index, rule, enforced=self.spec.mode == "Enforce"))
            if bound.when and bound.when.problem and not self.problem:
                self.problem = SpecError(("spec", "rules", index, "when"), bound.when.problem)
            self.problem = self.problem or bound.bad_pattern

    def selects(self, restrictions: Restrictions, resource: str, aliases: Iterable[str] = ()) -> bool:
        """A restriction matches under any name of the tool's. A stop for one Tool reaches no other by an alias."""
        if resource in self.exempt:
            return False
        if self.stopped or not self.restricts:
            return resource == self.stopped or self.selects_by_name(restrictions)
        return self.tools is None or self.tools.selects(
            (restrictions.name, resource, *aliases), restrictions.group, restrictions.labels
        )

    def selects_tool(self, state: ToolState) -> bool:
        return any(self.selects(each, state.resource, state.aliases) for each in state.all_restrictions)

    def selects_by_name(self, restrictions: Restrictions) -> bool:
        """Whether it selects the name that models call, which is the only one that a Grant matches."""
        return self.tools is None or self.tools.selects((restrictions.name,), restrictions.group, restrictions.labels)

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
