"""The options of `toolcrib operator`."""

import os

from pydantic import BaseModel, Field


class Settings(BaseModel):
    """The options, which the CLI passes as JSON in the process's one argument."""

    kubeconfig: str | None = None
    context: str | None = None
    namespaces: list[str] = []
    """Empty: all."""
    retention: float = 24 * 3600
    """Seconds for which a finished approval is kept."""
    forget_after: float = 300
    """Seconds after which the Lease of a silent Toolbox is deleted."""
    identity: str = Field(default_factory=lambda: f"{os.uname().nodename}/{os.getpid()}")
    listen: str | None = None
    webhook: str = Field(default_factory=lambda: os.environ.get("TOOLCRIB_APPROVAL_WEBHOOK", "").strip(), repr=False)
    console_url: str = Field(default_factory=lambda: os.environ.get("TOOLCRIB_CONSOLE_URL", "").strip())
    """Where people reach the console. Notices link to it."""
