"""Live tools, rules and approvals for AI agents."""

from typing import TYPE_CHECKING

from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolcribError
from toolcrib.core.result import Result

if TYPE_CHECKING:
    from toolcrib.toolbox import Toolbox

__all__ = ["Caller", "Result", "Toolbox", "ToolcribError"]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `toolcrib --help` does not pay for the call path.
    if name == "Toolbox":
        from toolcrib import toolbox

        return getattr(toolbox, name)
    raise AttributeError(f"module 'toolcrib' has no attribute {name!r}")
