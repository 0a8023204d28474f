"""The options of `toolcrib operator`."""

import os

from pydantic import BaseModel, Field

from toolcrib.backends.fleet import REDIS_URL


class Settings(BaseModel):
    kubeconfig: str | None = None
    context: str | None = None
    namespaces: list[str] = []
    """Empty: all."""
    retention: float = 24 * 3600
    """Seconds for which a finished approval is kept."""
    listen: str | None = None
    webhook: str = Field(default_factory=lambda: os.environ.get("TOOLCRIB_APPROVAL_WEBHOOK", "").strip(), repr=False)
    redis_url: str = Field(default_factory=lambda: os.environ.get(REDIS_URL, ""), repr=False)
