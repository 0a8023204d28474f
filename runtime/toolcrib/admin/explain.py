"""What a Toolbox would do for a caller, and why. Nothing is run, counted or asked of anyone but OPA."""

from typing import Any

from toolcrib.core import jsontext
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt
from toolcrib.executors.base import Job
from toolcrib.policy.access import Verdict
from toolcrib.policy.policy import BoundRule, Policy
from toolcrib.state.format import Revision
from toolcrib.toolbox.call import Call
from toolcrib.toolbox.catalogue import Catalogue


class _Elsewhere:
    """Agents can run what this process cannot, such as their own functions."""

    def obstacle(self, revision: Revision) -> None:
        return None

    def probe(self, revision: Revision) -> None:
        return None

    async def run(self, job: Job) -> Any:
        raise AssertionError("this catalogue is only looked at")

    async def close(self) -> None:
        return None


def look_only(catalogue: Catalogue) -> None:
    catalogue.executors.update(dict.fromkeys(catalogue.executors, _Elsewhere()))
    catalogue.touch()


def overview(catalogue: Catalogue, caller: Caller) -> list[Json]:
    """Every tool, hidden ones too, with this caller's access to it."""
    policies, rows = catalogue.snapshot.policies, []
    for name, tool in sorted(catalogue.snapshot.tools.items()):
        prepared = tool.revision_for(caller)
        verdict = policies.verdict(policies.access(tool), caller)
        shown = prepared or tool.prepared_revisions[0]
        about = {"name": name, "group": shown.revision.restrictions.group, "type": shown.implementation}
        rows.append(
            about | {"revision": shown.revision, "listed": bool(prepared and not verdict.denial)} | _access(verdict)
        )
    return rows


def _access(verdict: Verdict) -> Json:
    if verdict.denial:
        return {"access": verdict.denial.status, "rule": verdict.denial.rule}
    if verdict.need:
        return {"access": "needs approval", "rule": verdict.need.rule}
    deciding = [rule.id for rule in verdict.open if rule.enforced and rule.action != "RateLimit"]
    return {"access": "depends on the call" if deciding else "allowed", "rule": ", ".join(deciding) or None}


async def explain(call: Call) -> Json:
    try:
        await call.admit()
    except Halt as halt:
        status, reason, text = halt.result.status, halt.result.reason, halt.result.text
        decision = {"decision": status, "reason": reason, "text": text}
    else:
        decision = {"decision": "allowed", "reason": "ok", "text": "Nothing stops this call."}
        if need := call.verdict.need:
            who = "the caller's confirmation" if need.by == "Caller" else f"{need.people} approver(s)"
            decision = {"decision": "pending", "reason": "approval", "text": f"It needs {who}. {' '.join(need.why)}"}
    policies = call.catalogue.snapshot.policies.access(call.tool).policies if call.tool else []
    rules = [
        {"rule": rule.id, "action": rule.action, "when": rule.spec.opa.url if rule.spec.opa else rule.spec.when}
        | {"outcome": _outcome(call, policy, rule) + ("" if rule.enforced else " (DryRun)")}
        for policy in policies
        for rule in policy.rules
    ]
    about = {
        "revision": call.prepared and call.prepared.revision,
        "arguments": call.shown and jsontext.parse(call.shown),
    }
    return decision | {"rule": call.rule, "rules": rules} | about


def _outcome(call: Call, policy: Policy, rule: BoundRule) -> str:
    if rule not in policy.rules_for(call.caller):
        return "not for this caller"
    outcome = call.verdict.outcomes.get(rule)
    if isinstance(outcome, str):
        return f"fails closed: {outcome}"
    if outcome:
        return "applies"
    if (
        rule.action == "Grant"
        and call.tool
        and not any(restrictions.required_permissions for restrictions in call.tool.all_restrictions)
    ):
        return "not needed"
    return "does not hold" if outcome is False or call.shown else "not reached"
