"""Tool: one thing that a model may call."""

import functools
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from toolcrib.core import jsontext
from toolcrib.core.caller import Caller, in_share
from toolcrib.resources.base import (
    Duration,
    Model,
    ObjectName,
    ObjectOrJson,
    PublishedStatus,
    Quantity,
    Url,
    Word,
    exactly_one,
    require_one,
    seconds,
    with_rules,
)
from toolcrib.resources.callers import CallerSelector
from toolcrib.resources.http import Http, secret_names

ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_./:-]+$", max_length=253)]
_HOST_PORT = r"^((\*\.)?[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?$"
_ALONE = "a caller confirms alone: leave count out"
_NO_GROUPS = "groups are for approvers: leave them out, or use by: Approver"
IMPLEMENTATIONS = ("builtin", "http", "mcp", "python")


class ApprovalSettings(Model):
    """Who must approve a call, and how soon."""

    model_config = with_rules(
        ("!has(self.by) || self.by != 'Caller' || !has(self.count) || self.count == 1", _ALONE),
        ("!has(self.by) || self.by != 'Caller' || !has(self.groups)", _NO_GROUPS),
    )

    by: Literal["Approver", "Caller"] = "Approver"
    """Approver: people with the RBAC verb `approve` on the Tool. Caller: the user in the chat."""
    count: int = Field(default=1, ge=1, le=16)
    """How many different people must approve."""
    groups: list[Word] | None = Field(default=None, min_length=1, max_length=16)
    """Only members of any of these Kubernetes groups count. They still need the verb `approve`."""
    expires_after: Duration = "10m"
    """How long the call may take to be approved and resumed."""

    @model_validator(mode="after")
    def _caller_is_alone(self) -> Self:
        if self.by == "Caller" and self.count != 1:
            raise ValueError(_ALONE)
        if self.by == "Caller" and self.groups:
            raise ValueError(_NO_GROUPS)
        return self

    @staticmethod
    def strictest(every: "Sequence[ApprovalSettings]") -> "ApprovalSettings":
        """The most people that any of them needs, within the least time that any allows. For groups, see `quorums`."""
        most = max(every, key=lambda each: (each.by == "Approver", each.count))
        return most.model_copy(update={"expires_after": min((each.expires_after for each in every), key=seconds)})


class Limits(Model):
    """Bounds on the time, the concurrency and the size of calls."""

    timeout: Duration = "30s"
    """How long a call may run, and how long it may wait in the queue before that."""
    concurrency: int = Field(default=10, ge=1, le=10_000)
    """Calls that may run at once in each process."""
    queue: int = Field(default=1000, ge=0, le=100_000)
    """Calls that may wait for a turn in each process. Further ones are `limited`."""
    output: Quantity = "1Mi"
    """The largest result."""
    memory: Quantity = "256Mi"
    """For inline Python: the address space of each worker, of which the interpreter takes about 40Mi."""
    cpu: Quantity = "1"
    """For inline Python: each worker's share of a CPU."""


class Python(Model):
    """Inline source, and what it may reach from the sandbox."""

    source: str = Field(min_length=1)
    """A module that defines `execute`. It runs only in the sandbox."""
    egress: list[Annotated[str, Field(pattern=_HOST_PORT, max_length=300)]] = Field(default=[], max_length=100)
    """What `ctx.fetch` may reach, each as `host:port` or `*.domain:port`. The port defaults to 443."""
    secrets: list[ObjectName] = Field(default=[], max_length=20)
    """The labelled Secrets that `ctx.secrets` holds."""


class Builtin(Model):
    """A function that the agent registered."""

    function: Word | None = None
    """The name that the agent registered. Default: the tool's name."""


class Mcp(Model):
    """A tool of an MCP server."""

    server: ObjectName
    """A ToolServer with `spec.mcp`."""
    tool: Word
    """The server's name for the tool."""


class HealthCheck(Model):
    """How a Toolbox checks that it can reach a tool."""

    url: Url | None = None
    """Healthy if a GET is answered below 400. Default: the MCP server's list, or the tool's `health` function."""
    interval: Duration = "30s"
    """The time between checks, give or take a tenth."""
    timeout: Duration = "5s"
    """How long a check may take."""
    unhealthy_threshold: int = Field(default=3, ge=1, le=100)
    """After this many failures in a row the tool is unavailable, until a check passes."""


class SharedRestrictions(Model):
    """What selects and restricts a tool. A change to these makes no new revision."""

    group: Word | None = None
    """A group that policies can select."""
    enabled: bool = True
    """When false, the tool leaves every list and calls to it are denied."""
    read_only: bool = False
    """Whether its calls change nothing. Only such a tool can be used in a rule's `lookup()`."""
    sensitive: list[Word] = Field(default=[], max_length=100)
    """Arguments that are masked wherever a call is shown or stored."""
    required_permissions: list[Word] = Field(default=[], max_length=100)
    """The caller needs all of these, from the host program or from a Grant."""
    required_policies: list[ObjectName] = Field(default=[], max_length=100)
    """The tool is unavailable until these ToolPolicies are loaded."""
    approval: ApprovalSettings | None = None
    """Makes every call wait for a person."""
    health_check: HealthCheck | None = None
    """How each Toolbox checks that the tool can be reached from where it is."""


class Annotations(Model):
    """MCP's hints about a tool. Clients use them to decide what to ask their users."""

    title: Word | None = None
    """A name for people, for clients that do not read the Tool's `title`."""
    read_only_hint: bool | None = None
    """Whether its calls change nothing. True makes `readOnly` true, unless that is set."""
    destructive_hint: bool | None = None
    """Whether its calls may delete or overwrite something. Clients assume so, unless it is read-only."""
    idempotent_hint: bool | None = None
    """Whether repeating a call has no further effect."""
    open_world_hint: bool | None = None
    """Whether it deals with the world outside its own system. Clients assume so."""


class NamedRestrictions(SharedRestrictions):
    """The restrictions in a Tool's spec. Unlike a ToolServer's template, they may include a name."""

    name: ToolName | None = None
    """What the model calls. Default: `metadata.name` with `-` and `.` as `_`."""
    title: Word | None = None
    """A name for people, which MCP clients show."""
    annotations: Annotations | None = None
    """Hints for MCP clients and for rules."""


class Restrictions(NamedRestrictions):
    """One spec's name, labels and restrictions: what policies see of a tool."""

    name: str
    labels: dict[str, str] = Field(default={})

    @property
    def hints(self) -> jsontext.Json:
        """The annotations as clients and rules get them. `readOnly` has the last word on `readOnlyHint`."""
        hints = self.annotations.wire() if self.annotations else {}
        return hints | {"readOnlyHint": self.read_only} if self.read_only or "readOnlyHint" in hints else hints


class Definition(Model):
    """What a revision is the hash of."""

    description: str = Field(min_length=1, max_length=65_536)
    """What the tool does, for the model."""
    parameters: ObjectOrJson | None = None
    """A JSON Schema (draft 2020-12 or 7) for the arguments, as an object or as one JSON string."""
    returns: ObjectOrJson | None = None
    """A JSON Schema for the result. A result that breaks it is an `error`."""
    limits: Limits = Limits()
    """Bounds on each call."""
    builtin: Builtin | None = None
    """Runs a function that the agent registered."""
    http: Http | None = None
    """Sends an HTTP request."""
    mcp: Mcp | None = None
    """Calls a tool of an MCP server."""
    python: Python | None = None
    """Runs the source given here."""

    @model_validator(mode="after")
    def _one_implementation(self) -> Self:
        require_one(self, *IMPLEMENTATIONS)
        return self

    @functools.cached_property
    def implementation(self) -> str:
        return next(kind for kind in IMPLEMENTATIONS if getattr(self, kind) is not None)

    @property
    def secrets(self) -> set[str]:
        return secret_names(self.http) if self.http else set(self.python.secrets if self.python else ())

    @functools.cached_property
    def code(self) -> str:
        """A hash of an inline tool's source and all that it is granted."""
        return jsontext.digest([self.python and self.python.wire(), self.limits.memory, self.limits.cpu], 32)


class Rollout(Model):
    """Who gets a changed Tool first, and when that canary is rolled back."""

    percent: int = Field(ge=0, le=100)
    """The share that gets a changed Tool, while the others keep the stable revision. 100 makes it the stable one."""
    by: Literal["user", "session"] = "user"
    """What the share is of. A caller that lacks it is not in the share."""
    callers: CallerSelector | None = None
    """Callers that get the change as well, whatever the share."""
    max_error_percent: int | None = Field(default=None, ge=0, le=99)
    """If more of the canary's calls than this fail, everyone returns to the stable revision. Omitted: never."""
    min_calls: int = Field(default=50, ge=1)
    """How many calls there must be, across the fleet, before that is judged."""

    def includes(self, caller: Caller, tool: str) -> bool:
        named = self.callers is not None and self.callers.selects(caller, if_lacking=False)
        return named or in_share(caller.user if self.by == "user" else caller.session, tool, self.percent)


class ToolSpec(Definition, NamedRestrictions):
    """A tool that agents may call."""

    model_config = with_rules(exactly_one(*IMPLEMENTATIONS))

    version: Word | None = None
    """A label for people."""
    rollout: Rollout | None = None
    """Tries each change on some callers first."""


class CanaryStatus(Model):
    """A rollout that is under way."""

    revision: str
    """The revision that is being tried."""
    percent: int
    """The share that gets it."""
    counts_key: str | None = None
    """Names its counts of calls and errors in Redis. Omitted if the rollout has no `maxErrorPercent`."""


class RolledBack(Model):
    """A canary that failed too often."""

    revision: str
    """The revision that is not served while the spec still describes it."""
    message: str
    """Why."""


class KeptRevision(Model):
    """An entry in a Tool's history."""

    revision: str
    """Its hash."""
    was_stable: bool = False
    """Whether everyone has had it."""


class ToolStatus(PublishedStatus):
    """What the operator made of the spec."""

    name: str | None = None
    """The name that models call."""
    implementation: str | None = None
    """The kind of tool that is serving."""
    enabled: bool | None = None
    """Whether the spec lets it serve. Policies may still deny it."""
    revision: str | None = None
    """The stable revision."""
    canary: CanaryStatus | None = None
    """The rollout under way."""
    rolled_back: RolledBack | None = None
    """The canary that failed."""
    history: list[KeptRevision] = Field(default=[])
    """The revisions that are kept as ControllerRevisions, newest first."""


def default_name(resource: str) -> str:
    return resource.replace("-", "_").replace(".", "_")
