"""What the customer sees. A result's text is written for the model, so it is shown only when the tool ran."""

import json

from agentscope.message import ToolResultBlock
from agentscope.state import AgentState

from toolcrib.integrations.agentscope import pending

# By the result's reason: the word in the line's heading, and the sentence below it.
_ENDINGS = {
    "outcome_unknown": ("unknown", "It is not known whether this went through. Please check before you ask again."),
    "approval_denied": ("denied", "It did not run."),
    "approval_expired": ("expired", "It was not approved in time, and did not run."),
    "approval_cancelled": ("cancelled", "It did not run."),
}
# By AgentScope's state, for any other reason.
_OTHERWISE = {
    "success": ("ran", "This had already gone through, and was not repeated."),
    "denied": ("denied", "It did not run."),
    "interrupted": ("cancelled", "It was stopped."),
    "error": ("failed", "Something went wrong."),
}


def notes(state: AgentState) -> dict:
    """The chat's own part of the state: approvers' answers by call id, and what went wrong in the last turn."""
    return state.middle_context.setdefault("chat", {"answers": {}, "fault": ""})


def _tool_line(block: ToolResultBlock, answers: list) -> dict:
    reason = block.metadata.get("toolcrib", {}).get("reason")
    outcome, text = _ENDINGS.get(reason) or _OTHERWISE.get(block.state, _OTHERWISE["error"])
    if reason == "ok":
        text = "\n".join(part.text for part in block.output if part.type == "text")
    for user, verdict, why in answers:
        text += f"\n{'Approved' if verdict == 'Approve' else 'Denied'} by {user}" + (f": {why}" if why else ".")
    return {"from": "tool", "tool": block.name, "outcome": outcome, "text": text}


def _lines(state: AgentState):
    for message in state.context:
        for block in message.content:
            if block.type == "text":
                yield {"from": message.role, "text": block.text}
            elif block.type == "tool_result":
                yield _tool_line(block, notes(state)["answers"].get(block.id, []))


def view(state: AgentState, *, busy: bool = False) -> dict:
    """A turn that is under way takes no answers, so it shows no question."""
    questions = [
        # As text, since JavaScript would round a long number.
        about | {"call": call, "arguments": json.dumps(about["arguments"], indent=2, ensure_ascii=False)}
        for call, about in pending(state).items()
    ]
    fault = notes(state)["fault"]
    return {"lines": list(_lines(state)), "pending": [] if busy else questions, "busy": busy, "fault": fault}
