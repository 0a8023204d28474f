"""ToolPolicy: rules about who may call what, and how."""

import fnmatch
import functools
import re
from typing import Literal, Self

from pydantic import Field, model_validator

from toolcrib.core.caller import Caller
from toolcrib.resources.base import Model, Status, Words, guarded
from toolcrib.resources.tool import Approval


class Selector(Model):
    model_config = {"json_schema_extra": {"minProperties": 1}}  # noqa: RUF012

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.wire():
            raise ValueError("an empty selector is ambiguous: give it a field, or leave it out")
        return self


class ToolSelector(Selector):
    names: Words | None = None
    """Names that models call. `*` and `?` are wildcards."""
    groups: Words | None = None
    """Values of `spec.group`."""
    match_labels: dict[str, str] | None = Field(default=None, min_length=1)
    """Labels that the Tool must all have."""

    @functools.cached_property
    def _names(self) -> re.Pattern[str]:
        return wildcards(self.names or ["*"])

    def selects(self, name: str, group: str | None, labels: dict[str, str]) -> bool:
        return (
            (self.groups is None or group in self.groups)
            and (self.match_labels is None or self.match_labels.items() <= labels.items())
            and self._names.match(name) is not None
        )


def wildcards(patterns: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))


class CallerSelector(Selector):
    agents: Words | None = None
    """Agent names."""
    users: Words | None = None
    """User names."""
    tenants: Words | None = None
    """Tenant names."""
    groups: Words | None = None
    """Groups, of which the caller must be in one."""

    def selects(self, caller: Caller, *, if_lacking: bool) -> bool:
        """`if_lacking` is the answer for a field that the caller has no value for."""
        for wanted, value in (
            (self.agents, caller.agent),
            (self.users, caller.user),
            (self.tenants, caller.tenant),
        ):
            if wanted and not (value in wanted if value else if_lacking):
                return False
        if self.groups and not caller.groups:
            return if_lacking
        return not self.groups or any(group in self.groups for group in caller.groups)


class Rule(Model):
    model_config = guarded(
        ("!has(self.approval) || self.action == 'RequireApproval'", "approval goes with RequireApproval"),
    )

    action: Literal["Deny", "RequireApproval"]
    """What the rule does."""
    message: str | None = Field(default=None, min_length=1, max_length=1024)
    """Why, for the model and for approvers."""
    approval: Approval | None = None
    """For RequireApproval: who approves. Default: one approver."""

    @model_validator(mode="after")
    def _fits_action(self) -> Self:
        if self.approval and self.action != "RequireApproval":
            raise ValueError("approval goes with RequireApproval")
        return self


class ToolPolicySpec(Model):
    """Rules for the calls that the selected callers make to the selected tools."""

    tools: ToolSelector | None = None
    """Every field given must match. Omitted: every tool."""
    callers: CallerSelector | None = None
    """Every field given must match. Omitted: everyone."""
    rules: list[Rule] = Field(min_length=1, max_length=100)
    """The rules. Their order never matters."""


class ToolPolicyStatus(Status):
    """What the operator made of the spec."""
