"""Live tools, rules and approvals for AI agents."""

import importlib
from typing import TYPE_CHECKING

from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolcribError
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Result

if TYPE_CHECKING:
    from toolcrib.core.messages import Elicitation, Log, Progress
    from toolcrib.executors.builtin import report_progress
    from toolcrib.policy.decision import Decision
    from toolcrib.toolbox.batches import Batch
    from toolcrib.toolbox.blocking import BlockingToolbox
    from toolcrib.toolbox.toolbox import Toolbox

__all__ = ["Batch", "BlockingToolbox", "Caller", "Decision", "Reason", "Result", "Toolbox", "ToolcribError"]
__all__ += ["Elicitation", "Log", "Progress", "report_progress"]
_LAZY = {
    **dict.fromkeys(("Elicitation", "Log", "Progress"), "core.messages"),
    "report_progress": "executors.builtin",
    "Decision": "policy.decision",
    "Batch": "toolbox.batches",
    "BlockingToolbox": "toolbox.blocking",
    "Toolbox": "toolbox.toolbox",
}


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `toolcrib --help` does not pay for the call path.
    if name in _LAZY:
        return getattr(importlib.import_module(f"toolcrib.{_LAZY[name]}"), name)
    raise AttributeError(f"module 'toolcrib' has no attribute {name!r}")
