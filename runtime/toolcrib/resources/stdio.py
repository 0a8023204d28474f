"""How a ToolServer describes an MCP server that speaks on standard input and output."""

import functools
from typing import Annotated, Self

from pydantic import Field, model_validator

from toolcrib.core import jsontext
from toolcrib.resources.base import GROUP, Duration, Model, Quantity, exactly_one, require_one, with_rules
from toolcrib.resources.references import KeyRef

ADDRESSES = "toolcrib-stdio"
"""The Secret in which Toolboxes find each stdio server of their namespace: `NAME.url`, and `NAME.token`."""
WORKLOAD_LABEL = f"{GROUP}/stdio-server"
NO_HEADERS = "a stdio server takes no headers: give it what it needs in stdio.env"
MAX_BYTES = 64 * 1024
_Text = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=4096)]


class VariableSource(Model):
    """Where a variable's value comes from, when it is not written in the spec."""

    secret_key_ref: KeyRef
    """A Secret labelled `toolcrib.dev/tool-secret: "true"`. A change to it starts the server again."""


class Variable(Model):
    """An environment variable, with a fixed value or one from a Secret."""

    model_config = with_rules(exactly_one("value", "valueFrom"))

    name: str = Field(pattern=r"^[A-Za-z_][A-Za-z0-9_.-]*$", max_length=253)
    """The variable's name."""
    value: _Text | None = None
    """A fixed value. `$(NAME)` in it is replaced by an earlier variable."""
    value_from: VariableSource | None = None
    """A value from a Secret."""

    @model_validator(mode="after")
    def _one_value(self) -> Self:
        require_one(self, "value", "value_from")
        return self


class PerUser(Model):
    """Bounds on the processes of a server that has one for each user."""

    max: int = Field(default=10, ge=1, le=1000)
    """How many users may have a process at once. Calls from further users are `unavailable`."""
    idle: Duration = "30m"
    """How long a process is kept after its user's last call."""


class Stdio(Model):
    """The program to run, and what it is given."""

    command: list[_Text] = Field(min_length=1, max_length=256)
    """The program and its arguments, with no shell. `$(NAME)` is replaced by that variable of `env`."""
    image: str | None = Field(default=None, pattern=r"^\S+$", max_length=512)
    """The image to run it in. A cluster needs it. `toolcrib up` and `from_files` ignore it."""
    env: list[Variable] = Field(default=[], max_length=64)
    """Its environment variables."""
    working_dir: _Text | None = None
    """The folder that it starts in. Default: the image's, or the one that Toolcrib was started in."""
    memory: Quantity = "512Mi"
    """The memory limit of its pod, for all of its processes together."""
    per_user: PerUser | None = None
    """Gives each user a process of their own. Omitted: all callers share one."""

    @model_validator(mode="after")
    def _can_be_started(self) -> Self:
        if not self.command[0]:
            raise ValueError("the command must begin with a program")
        if len({variable.name for variable in self.env}) < len(self.env):
            raise ValueError("env names a variable twice")
        if len(jsontext.dump(self.wire()).encode()) > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES // 1024} KiB")
        return self

    @functools.cached_property
    def digest(self) -> str:
        return jsontext.digest(self.wire())
