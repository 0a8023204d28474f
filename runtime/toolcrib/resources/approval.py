"""ToolCallApproval: one call that waits for people."""

from typing import Literal

from pydantic import Field

from toolcrib.resources.base import GROUP, Condition, Model, ObjectName, ObjectOrJson, Timestamp, Word, with_rules

Phase = Literal["Pending", "Approved", "Denied", "Expired", "Cancelled", "Running", "Succeeded", "Failed", "Unknown"]
OPEN = ("Pending", "Approved")
Notice = Literal["None", "Request", "Reminder", "Outcome"]
REQUESTER_LABEL = f"{GROUP}/requester"
CALLER_LABEL = f"{GROUP}/caller"


class CallerRecord(Model):
    """The attributes of a caller that an approval records."""

    agent: str | None = None
    """The agent that made the call."""
    user: str | None = None
    """The user that it was made for."""
    tenant: str | None = None
    """The user's tenant."""
    session: str | None = None
    """The conversation."""


class ApproverDecision(Model):
    """One person's answer."""

    verdict: Literal["Approve", "Deny"]
    """One Deny ends the call."""
    reason: str | None = Field(default=None, max_length=1024)
    """Why. The model is told the reason for a Deny."""
    arguments: ObjectOrJson | None = None
    """Approves these arguments in place of the call's: all of them, as an object or as one JSON string."""
    groups: list[Word] | None = Field(default=None, max_length=512)
    """The person's groups, which the API server checks. Omitted: they count toward every one of `spec.quorums`."""
    vouched_by: str | None = None
    """The account that recorded the decision for this person. It needs the RBAC verb `vouch`."""


class QuorumRecord(Model):
    """The approvers that one Tool or rule needs from its groups."""

    groups: list[Word] = Field(min_length=1, max_length=16)
    """A member of any of these counts."""
    count: int = Field(ge=1)
    """How many different members must approve."""


class ToolCallApprovalSpec(Model):
    """A call that waits for approval. The runtime creates it; people add to `decisions`."""

    tool: ObjectName
    """The Tool resource. Deciding needs the RBAC verb `approve` on it."""
    tool_uid: str | None = None
    """The Tool's uid. Another Tool of the same name may not run the call."""
    name: str
    """The name that the model called."""
    revision: str
    """The only revision that may run."""
    arguments: str
    """The exact arguments, as JSON text, with sensitive ones masked."""
    sensitive: list[str] = Field(default=[])
    """The tool's sensitive arguments. They cannot be edited."""
    digest: str | None = None
    """A keyed digest that binds the masked values."""
    caller: CallerRecord
    """Who the call is for."""
    requester: str
    """The Kubernetes user that created this object."""
    by: Literal["Approver", "Caller"]
    """Whose word the call needed when it was made."""
    count: int = Field(ge=1)
    """How many approvers it needed when it was made."""
    quorums: list[QuorumRecord] = Field(default=[], max_length=32)
    """The groups that those approvers had to come from. Every entry must be met."""
    facts: dict[str, str] = Field(default={}, max_length=32)
    """The variables that policies show to approvers, each as JSON text, as they were when the call was made."""
    why: str
    """What asked for approval, after a warning if there is an `earlierAttempt`."""
    earlier_attempt: str | None = None
    """An approval of the same call that may have run, and whose outcome was not known when this one was asked for."""
    asked_at: Timestamp | None = None
    """When it was asked for."""
    expires_at: Timestamp
    """After this the call cannot start, approved or not."""
    decisions: dict[str, ApproverDecision] = Field(default={}, max_length=64)
    """Decisions, each under the Kubernetes user name of the person who made it. They are final."""


class ToolCallApprovalStatus(Model):
    """Where the call stands. It grants nothing: the runtime counts `spec.decisions` itself."""

    model_config = with_rules(
        (
            "self.phase == oldSelf.phase || oldSelf.phase in ['Pending', 'Approved'] || "
            "(oldSelf.phase in ['Running', 'Unknown'] && "
            "self.phase in ['Succeeded', 'Failed', 'Cancelled', 'Unknown'])",
            "an approval is used once: its phase cannot go back",
        )
    )

    phase: Phase = "Pending"
    """The call's phase."""
    message: str | None = None
    """The phase, for people."""
    required: int | None = None
    """The approvers needed now, where the policy has changed since the call was made."""
    quorums: list[QuorumRecord] | None = None
    """The groups needed now, where the policy has changed since the call was made."""
    approvers: list[str] = Field(default=[])
    """The people whose approvals count."""
    uid: str | None = None
    """The uid that this object was created with. A copy, such as a restore makes, has another and never runs."""
    asked_version: str | None = Field(default=None, pattern=r"^[0-9]{1,20}$")
    """The resource version that it was created at. A stop that stood after that ends it."""
    claim: str | None = None
    """A random mark by which the replica that claimed the call knows its own claim."""
    run_deadline: Timestamp | None = None
    """A call still Running at this time has lost its outcome."""
    finished_at: Timestamp | None = None
    """When it reached a final phase."""
    ask_again_at: Timestamp | None = None
    """For an Unknown call that was sent again: until this time, sending it once more makes no new request."""
    announced: bool = False
    """Whether the Event has gone out, and the webhooks have been chosen."""
    notices: dict[str, Notice] = Field(default={})
    """The last notice that each webhook has taken: `operator`, `namespace` or `group/NAME`."""
    collected: bool = False
    """Whether the caller has been told of a denial."""
    conditions: list[Condition] = Field(default=[])
    """Ready is true once the call no longer waits for a person."""
