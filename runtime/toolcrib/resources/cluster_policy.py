"""ClusterToolPolicy: a ToolPolicy for many namespaces, which none of them can change."""

from typing import Literal, Self

from pydantic import Field, model_validator

from toolcrib.resources.base import Model, ResourceStatus, Word, with_rules
from toolcrib.resources.policy import ToolPolicySpec

_VALUES = "In and NotIn need values, and Exists and DoesNotExist take none"


class LabelRequirement(Model):
    """One entry of a Kubernetes label selector's `matchExpressions`."""

    model_config = with_rules(("(has(self.values) && size(self.values) > 0) == self.operator.endsWith('In')", _VALUES))

    key: Word
    """The label's key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label must relate to `values`. NotIn also holds where the label is absent."""
    values: list[str] = Field(default=[], max_length=1000)
    """For In and NotIn: the label's values."""

    @model_validator(mode="after")
    def _values_fit_operator(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError(_VALUES)
        return self

    def holds(self, labels: dict[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class NamespaceSelector(Model):
    """A Kubernetes label selector. As everywhere in Kubernetes, an empty one selects everything."""

    match_labels: dict[str, str] = Field(default={}, max_length=100)
    """Labels that the namespace must all have."""
    match_expressions: list[LabelRequirement] = Field(default=[], max_length=100)
    """Requirements that its labels must all meet."""

    @property
    def is_empty(self) -> bool:
        return not (self.match_labels or self.match_expressions)

    def selects(self, labels: dict[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(one.holds(labels) for one in self.match_expressions)


class ClusterToolPolicySpec(ToolPolicySpec):
    """Rules for the calls to tools in the selected namespaces. Nothing in a namespace can loosen them."""

    namespace_selector: NamespaceSelector | None = None
    """Selects namespaces by their labels. Omitted: every namespace."""


class ClusterToolPolicyStatus(ResourceStatus):
    """What the operator made of the spec, over all the namespaces that it serves."""

    selected_namespaces: int | None = None
    """How many namespaces it selects, of those that have had a Tool or a ToolPolicy."""
    propagated_namespaces: int | None = None
    """In how many of those every connected Toolbox has this spec."""
    selected_tools: int | None = None
    """How many tools it selects in them."""
    warnings: list[str] = Field(default=[])
    """What is probably not as its author meant."""
