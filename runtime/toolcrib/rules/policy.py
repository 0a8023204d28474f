"""One ToolPolicy, ready to be applied."""

from toolcrib.core.caller import Caller
from toolcrib.core.errors import SpecError
from toolcrib.core.jsontext import Json
from toolcrib.resources.policy import Rule, ToolPolicySpec, ToolSelector


class BoundRule:
    """A rule that knows which policy it is in."""

    def __init__(self, policy: str, index: int, rule: Rule) -> None:
        self.id = f"{policy}/rules[{index}]"
        self.policy = policy
        self.spec = rule
        self.action = rule.action


class Policy:
    def __init__(self, record: Json) -> None:
        self.record = record
        self.name: str = record["name"]
        self.problem: SpecError | None = None
        self.spec: ToolPolicySpec | None = None
        self.rules: list[BoundRule] = []
        try:
            self.spec = ToolPolicySpec.read(record["spec"], "spec")
        except SpecError as problem:
            self.problem = problem
            self.tools = _salvaged_selector(record["spec"])
        else:
            self.tools = self.spec.tools
            self.rules = [BoundRule(self.name, index, rule) for index, rule in enumerate(self.spec.rules)]

    def selects(self, name: str, group: str | None, labels: dict[str, str]) -> bool:
        return self.tools is None or self.tools.selects(name, group, labels)

    def rules_for(self, caller: Caller) -> list[BoundRule]:
        assert self.spec
        if self.spec.callers and not self.spec.callers.selects(caller, if_lacking=True):
            return []
        return self.rules


def _salvaged_selector(spec: Json) -> ToolSelector | None:
    """A policy that cannot be read closes the tools that it selects, or all if even that is unclear."""
    try:
        return ToolSelector.read(spec["tools"])
    except (SpecError, KeyError, TypeError):
        return None
