"""ToolCallApproval: one call that waits for people."""

from typing import Literal

from pydantic import Field

from toolcrib.resources.base import Condition, Model, ObjectName, ObjectOrJson, Timestamp, guarded

Phase = Literal["Pending", "Approved", "Denied", "Expired", "Cancelled", "Running", "Succeeded", "Failed", "Unknown"]
OPEN = ("Pending", "Approved")


class CallerRecord(Model):
    agent: str | None = None
    """The agent that made the call."""
    user: str | None = None
    """The user that it was made for."""
    tenant: str | None = None
    """The user's tenant."""
    session: str | None = None
    """The conversation."""


class Decision(Model):
    verdict: Literal["Approve", "Deny"]
    """One Deny ends the call."""
    reason: str | None = Field(default=None, max_length=1024)
    """Why. The model is told the reason for a Deny."""
    arguments: ObjectOrJson | None = None
    """Approves these arguments in place of the call's: all of them, as an object or as one JSON string."""


class ToolCallApprovalSpec(Model):
    """A call that waits for approval. The runtime creates it; people add to `decisions`."""

    tool: ObjectName
    """The Tool resource. Deciding needs the RBAC verb `approve` on it."""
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
    why: str
    """What asked for approval."""
    expires_at: Timestamp
    """After this the call cannot start, approved or not."""
    decisions: dict[str, Decision] = Field(default={}, max_length=64)
    """Decisions, each under the Kubernetes user name of the person who made it. They are final."""


class ToolCallApprovalStatus(Model):
    """Where the call stands. It grants nothing: the runtime counts `spec.decisions` itself."""

    model_config = guarded(
        (
            "self.phase == oldSelf.phase || oldSelf.phase in ['Pending', 'Approved'] || "
            "(oldSelf.phase == 'Running' && self.phase in ['Cancelled', 'Unknown']) || "
            "(oldSelf.phase in ['Running', 'Unknown'] && self.phase in ['Succeeded', 'Failed'])",
            "an approval is used once: its phase cannot go back",
        )
    )

    phase: Phase = "Pending"
    """The call's phase."""
    message: str | None = None
    """The phase, for people."""
    required: int | None = None
    """The approvers needed now, where the policy has changed since the call was made."""
    approvers: list[str] = Field(default=[])
    """The people whose approvals count."""
    run_deadline: Timestamp | None = None
    """A call still Running at this time has lost its outcome."""
    finished_at: Timestamp | None = None
    """When it reached a final phase."""
    announced: bool = False
    """Whether the Event and the webhook have gone out."""
    collected: bool = False
    """Whether the caller has been told of a denial."""
    conditions: list[Condition] = Field(default=[])
    """Ready is true once the call no longer waits for a person."""
