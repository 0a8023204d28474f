"""Which approvals an emergency stop ends. Shared by the runtime, the operator and the CLI.

A stop that has been lifted leaves nothing behind, so everyone who sees one cancels the approvals that it selects:
`disable` and `enable`, the operator, and each Toolbox. Any one of them is enough.
"""

from collections.abc import Sequence

from toolcrib.approvals.tally import ballots
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.names import exported
from toolcrib.core.result import Halt
from toolcrib.policy.expression import tool_facts
from toolcrib.policy.policy import BoundRule, Policy
from toolcrib.resources.tool import Restrictions
from toolcrib.schemas.arguments import read
from toolcrib.state.format import ToolState, Unreadable

DISABLED = "Its Tool was disabled while it waited"
DELETED = "Its Tool was deleted while it waited"


def stopped_by(stop: Policy) -> str:
    return f"The emergency stop {stop.name} was made while it waited"


def asked_version(approval: Json) -> int:
    """A resource version at which the approval existed: its first, where that was recorded."""
    return int(approval["status"].get("askedVersion", approval["metadata"]["resourceVersion"]))


def selects(stop: Policy, approval: Json, state: ToolState | Unreadable | None, caller: Caller | None = None) -> bool:
    """Whether the stop denies the approval's call. Without the tool's `state`, only its name is known.

    An approval does not record all that a stop may select on, such as the caller's groups. Without `caller`, such a
    stop is left to the Toolbox that resumes the call. That one passes the caller, and takes any doubt for a yes.
    """
    spec = approval["spec"]
    all_restrictions, aliases = [Restrictions(name=spec["name"])], {exported(spec["name"])}
    revisions = state.revisions if isinstance(state, ToolState) else []
    if isinstance(state, ToolState):
        all_restrictions, aliases = state.all_restrictions, state.aliases
    if not any(stop.selects(restrictions, spec["tool"], aliases, revisions) for restrictions in all_restrictions):
        return False
    if stop.spec is None:
        return True
    if not caller and any(chosen and chosen.groups for chosen in (stop.spec.callers, stop.spec.except_callers)):
        return False
    denials = (rule for rule in stop.rules_for(caller or Caller(**spec["caller"])) if rule.action == "Deny")
    return any(rule.enforced and _holds(rule, approval, all_restrictions, caller) for rule in denials)


def _holds(rule: BoundRule, approval: Json, all_restrictions: Sequence[Restrictions], caller: Caller | None) -> bool:
    if not rule.conditional:
        return True
    when, sensitive = rule.when, frozenset(approval["spec"].get("sensitive", ()))
    if not when or when.may_read(sensitive) or when.needs_reader:
        return caller is not None
    if "now" in when.inputs or ("caller" in when.inputs and not caller):
        return caller is not None
    try:
        every = [read(ballot.arguments) for ballot in ballots(approval)]
    except Halt:
        return caller is not None
    tools = list(map(tool_facts, all_restrictions))
    return any(when.test(arguments, caller or Caller(), tool) is not False for arguments in every for tool in tools)
