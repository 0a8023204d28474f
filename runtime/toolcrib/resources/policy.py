"""ToolPolicy: rules about who may call what, and how."""

from typing import Literal, Self

from pydantic import Field, model_validator

from toolcrib.core.caller import Caller, in_share
from toolcrib.resources.base import Duration, Model, PublishedStatus, Url, Words, with_rules
from toolcrib.resources.callers import CallerSelector
from toolcrib.resources.redact import Redact
from toolcrib.resources.selectors import ToolSelector
from toolcrib.resources.tool import ApprovalSettings


class Exceptions(CallerSelector):
    """The callers that a policy leaves out."""

    percent: int | None = Field(default=None, ge=0, le=100)
    """A share of users: the same ones in every process, who stay in it when it grows."""

    def excepts(self, caller: Caller, policy: str, *, if_lacking: bool) -> bool:
        shared = self.percent is None or (in_share(caller.user, policy, self.percent) if caller.user else if_lacking)
        return shared and self.selects(caller, if_lacking=if_lacking)


class RateLimit(Model):
    """How many calls a RateLimit rule allows, and whose calls are counted together."""

    calls: int = Field(ge=1, le=1_000_000)
    """How many calls may start in any period."""
    per: Duration
    """The period."""
    by: Literal["user", "tenant", "agent", "tool"] = "user"
    """Who has a count of their own. Callers that lack the attribute share one."""


class Opa(Model):
    """An OPA query that decides whether a rule applies."""

    url: Url
    """A boolean in OPA's Data API, such as `http://opa:8181/v1/data/tools/deny`. True means that the rule applies."""
    timeout: Duration = "2s"
    """With no answer by then, the rule fails closed."""


_APPROVAL = "approval goes with RequireApproval"
_RATE_LIMIT = "RateLimit needs rateLimit, and no other action takes it"
_PERMISSIONS = "Grant needs permissions, and no other action takes them"
_REDACT = "Redact needs redact, and no other action takes it"
_CONDITION = "give when or opa, not both"


class Rule(Model):
    """One rule of a policy, as it was written."""

    model_config = with_rules(
        ("!has(self.approval) || self.action == 'RequireApproval'", _APPROVAL),
        ("has(self.rateLimit) == (self.action == 'RateLimit')", _RATE_LIMIT),
        ("has(self.permissions) == (self.action == 'Grant')", _PERMISSIONS),
        ("has(self.redact) == (self.action == 'Redact')", _REDACT),
        ("!has(self.when) || !has(self.opa)", _CONDITION),
    )

    action: Literal["Deny", "RequireApproval", "RateLimit", "Grant", "Redact"]
    """What the rule does."""
    when: str | None = Field(default=None, min_length=1, max_length=8192)
    """CEL over `args`, `caller`, `tool` and `now`. Omitted: always."""
    opa: Opa | None = None
    """Asks an OPA server, in place of `when`."""
    message: str | None = Field(default=None, min_length=1, max_length=1024)
    """Why, for the model and for approvers."""
    approval: ApprovalSettings | None = None
    """For RequireApproval: who approves. Default: one approver."""
    rate_limit: RateLimit | None = None
    """For RateLimit: how many calls, counted over all the tools that the policy selects."""
    permissions: Words | None = None
    """For Grant: what the caller gains, toward the selected tools' `requiredPermissions`."""
    redact: Redact | None = None
    """For Redact: what to mask in the result, in errors and in the audit trail."""

    @model_validator(mode="after")
    def _fits_action(self) -> Self:
        for message, broken in {
            _APPROVAL: self.approval and self.action != "RequireApproval",
            _RATE_LIMIT: bool(self.rate_limit) != (self.action == "RateLimit"),
            _PERMISSIONS: bool(self.permissions) != (self.action == "Grant"),
            _REDACT: bool(self.redact) != (self.action == "Redact"),
            _CONDITION: self.when and self.opa,
        }.items():
            if broken:
                raise ValueError(message)
        return self


class ToolPolicySpec(Model):
    """Rules for the calls that the selected callers make to the selected tools."""

    tools: ToolSelector | None = None
    """Every field given must match. Omitted: every tool."""
    callers: CallerSelector | None = None
    """Every field given must match. Omitted: everyone."""
    except_callers: Exceptions | None = None
    """Callers that the policy leaves out. Every field given must match. Omitted: nobody."""
    mode: Literal["Enforce", "DryRun"] = "Enforce"
    """DryRun changes nothing, and records in the audit trail what it would have done."""
    rules: list[Rule] = Field(min_length=1, max_length=100)
    """The rules. Their order never matters."""


class ToolPolicyStatus(PublishedStatus):
    """What the operator made of the spec."""

    selected_tools: int | None = None
    """How many tools it selects."""
    warnings: list[str] = Field(default=[])
    """What is probably not as its author meant."""
