"""The options of `toolcrib operator`."""

from pydantic import BaseModel


class Settings(BaseModel):
    kubeconfig: str | None = None
    context: str | None = None
    namespaces: list[str] = []
    """Empty: all."""
    retention: float = 24 * 3600
    """Seconds for which a finished approval is kept."""
