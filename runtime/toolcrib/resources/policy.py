"""ToolPolicy: rules about who may call what, and how."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from toolcrib.core.caller import Caller, in_share
from toolcrib.resources.base import Duration, Model, PublishedStatus, Url, Words, with_rules
from toolcrib.resources.callers import CallerSelector
from toolcrib.resources.redact import Redact
from toolcrib.resources.selectors import ToolSelector
from toolcrib.resources.tool import ApprovalSettings

Cel = Annotated[str, Field(min_length=1, max_length=8192)]
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=63)]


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


class Budget(Model):
    """How much the calls under a Budget rule may add up to, and whose calls are added together."""

    amount: Cel
    """CEL for what a call spends: a number, a decimal number as text, or a list of those."""
    limit: float = Field(ge=0, le=1e12)
    """The most that may be spent in any period."""
    per: Duration
    """The period."""
    by: Literal["user", "session", "tenant", "agent", "tool"] = "user"
    """Who has a budget of their own. A caller that lacks the attribute is denied."""


class Remember(Model):
    """What a Remember rule adds to which list, after a call that was `ok`."""

    name: Identifier
    """Rules read the list as `memory.NAME`."""
    value: Cel = "true"
    """CEL for the value to add. It may read `result`."""
    by: Literal["session", "user"] = "session"
    """Who has a list of their own. A caller that lacks the attribute is denied."""
    lasts: Duration = Field(default="24h", alias="for")
    """How long a value is kept after it was last added."""


class Variable(Model):
    """A named expression that the policy's rules can read."""

    name: Identifier
    """Expressions read it as `variables.NAME`."""
    expression: Cel
    """CEL. It is evaluated only when it is read, and once for each judgement of a call."""
    show: bool = False
    """Whether approvers see its value beside the call's arguments."""


class Opa(Model):
    """An OPA query that decides whether a rule applies."""

    url: Url
    """A boolean in OPA's Data API, such as `http://opa:8181/v1/data/tools/deny`. True means that the rule applies."""
    timeout: Duration = "2s"
    """With no answer by then, the rule fails closed."""


_APPROVAL = "approval goes with RequireApproval"
_RATE_LIMIT = "RateLimit needs rateLimit, and no other action takes it"
_PERMISSIONS = "Grant needs permissions, and no other action takes them"
_BUDGET = "Budget needs budget, and no other action takes it"
_REMEMBER = "Remember needs remember, and no other action takes it"
_REDACT = "Redact needs redact, and no other action takes it"
_CONDITION = "give when or opa, not both"


class Rule(Model):
    """One rule of a policy, as it was written."""

    model_config = with_rules(
        ("!has(self.approval) || self.action == 'RequireApproval'", _APPROVAL),
        ("has(self.rateLimit) == (self.action == 'RateLimit')", _RATE_LIMIT),
        ("has(self.permissions) == (self.action == 'Grant')", _PERMISSIONS),
        ("has(self.budget) == (self.action == 'Budget')", _BUDGET),
        ("has(self.remember) == (self.action == 'Remember')", _REMEMBER),
        ("has(self.redact) == (self.action == 'Redact')", _REDACT),
        ("!has(self.when) || !has(self.opa)", _CONDITION),
    )

    action: Literal["Deny", "RequireApproval", "RateLimit", "Grant", "Budget", "Remember", "Redact"]
    """What the rule does."""
    when: Cel | None = None
    """CEL over `args`, `caller`, `tool`, `now`, `variables` and `memory`. Omitted: always."""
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
    budget: Budget | None = None
    """For Budget: how much, added up over all the tools that the policy selects."""
    remember: Remember | None = None
    """For Remember: what to add to which list."""
    redact: Redact | None = None
    """For Redact: what to mask in the result, in errors and in the audit trail."""

    @model_validator(mode="after")
    def _fits_action(self) -> Self:
        for message, broken in {
            _APPROVAL: self.approval and self.action != "RequireApproval",
            _RATE_LIMIT: bool(self.rate_limit) != (self.action == "RateLimit"),
            _PERMISSIONS: bool(self.permissions) != (self.action == "Grant"),
            _BUDGET: bool(self.budget) != (self.action == "Budget"),
            _REMEMBER: bool(self.remember) != (self.action == "Remember"),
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
    except_tools: ToolSelector | None = None
    """Tools that the policy leaves out. Every field given must match. Omitted: none."""
    callers: CallerSelector | None = None
    """Every field given must match. Omitted: everyone."""
    except_callers: Exceptions | None = None
    """Callers that the policy leaves out. Every field given must match. Omitted: nobody."""
    mode: Literal["Enforce", "DryRun"] = "Enforce"
    """DryRun changes nothing, and records in the audit trail what it would have done."""
    variables: list[Variable] = Field(default=[], max_length=32)
    """Named expressions for the rules. They may read each other, in any order but not in a cycle."""
    rules: list[Rule] = Field(min_length=1, max_length=100)
    """The rules. Their order never matters."""


class ToolPolicyStatus(PublishedStatus):
    """What the operator made of the spec."""

    selected_tools: int | None = None
    """How many tools it selects."""
    warnings: list[str] = Field(default=[])
    """What is probably not as its author meant."""
