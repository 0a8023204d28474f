"""What a Toolbox would do for a caller, and why. Only lookups run, and nothing is counted or spent."""

from collections.abc import Iterable, Mapping
from typing import Any

from toolcrib.core import jsontext
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import MASK
from toolcrib.core.reasons import Reason
from toolcrib.core.result import unavailable
from toolcrib.executors.base import Executor, Job
from toolcrib.policy import amounts
from toolcrib.policy.access import Verdict
from toolcrib.policy.decision import Decision
from toolcrib.policy.policy import BoundRule, Policy
from toolcrib.toolbox.catalogue import Catalogue


class _Elsewhere(Executor):
    """An executor that finds no obstacle, and runs only lookups.

    Agents can run what this process cannot, such as their own functions, so those tools must not look unavailable.
    """

    def __init__(self, real: Executor, results: Mapping[str, Any]) -> None:
        self._real, self._results = real, results

    async def run(self, job: Job) -> Any:
        if job.name in self._results:
            job.proceed()
            return self._results[job.name]
        if self._real.obstacle(job.revision):
            raise unavailable(Reason.NOT_RUNNABLE, f'"{job.name}" cannot run here. Give its value with --result.')
        return await self._real.run(job)

    async def close(self) -> None:
        await self._real.close()


def look_only(catalogue: Catalogue, results: Mapping[str, Any] = {}) -> None:
    """Makes the catalogue judge calls as an agent's would. `results` stand in for the lookups of those tools."""
    catalogue.executors.update({kind: _Elsewhere(real, results) for kind, real in catalogue.executors.items()})
    catalogue.touch()


def given_results(options: Iterable[str]) -> Json:
    results = {}
    for tool, _, text in (option.partition("=") for option in options):
        try:
            results[tool] = jsontext.parse(text)
        except ValueError as error:
            raise ToolcribError(f"--result takes TOOL=JSON, and what follows {tool}= is not JSON: {error}") from None
    return results


def overview(catalogue: Catalogue, caller: Caller) -> list[Json]:
    """Every tool, hidden ones too, with this caller's access to it."""
    policies, rows = catalogue.snapshot.policies, []
    for name, tool in sorted(catalogue.snapshot.tools.items()):
        prepared = tool.revision_for(caller)
        verdict = policies.verdict(policies.access(tool), caller)
        shown = prepared or tool.prepared_revisions[0]
        about = {"name": name, "group": shown.revision.restrictions.group, "type": shown.implementation}
        rows.append(
            about | {"revision": shown.hash, "listed": bool(prepared and not verdict.denial)} | _access(verdict)
        )
    return rows


def _access(verdict: Verdict) -> Json:
    if verdict.denial:
        return {"access": verdict.denial.status, "rule": verdict.denial.rule}
    if verdict.requirement:
        return {"access": "needs approval", "rule": verdict.requirement.rule}
    deciding = [
        rule.id for rule in verdict.open if rule.enforced and rule.action not in ("RateLimit", "Remember", "Redact")
    ]
    return {"access": "depends on the call" if deciding else "allowed", "rule": ", ".join(deciding) or None}


def explain(decision: Decision) -> Json:
    policies = decision.snapshot.policies.access(decision.tool).policies if decision.tool else []
    rules = [
        {"rule": rule.id, "action": rule.action, "when": rule.spec.opa.url if rule.spec.opa else rule.spec.when}
        | {"outcome": _outcome(decision, policy, rule) + ("" if rule.enforced else " (DryRun)")}
        for policy in policies
        for rule in policy.rules
    ]
    return {
        "decision": "allowed" if decision.status == "ok" else decision.status,
        "reason": str(Reason.APPROVAL if decision.status == "pending" else decision.reason),
        "text": decision.text,
        "rule": decision.rule,
        "rules": rules,
        "revision": decision.prepared and decision.prepared.hash,
        "arguments": decision.shown and jsontext.parse(decision.shown),
        "facts": {name: jsontext.parse(text) for name, text in decision.facts_shown.items()},
    }


def _outcome(decision: Decision, policy: Policy, rule: BoundRule) -> str:
    if rule not in policy.rules_for(decision.request.caller):
        return "not for this caller"
    outcome, tool = decision.verdict.outcomes.get(rule), decision.tool
    if fault := decision.faults.get(rule):
        said = f"fails closed: {fault.cause}{f' ({fault.detail})' if fault.detail else ''}"
        return "not reached" if fault.unanswered else said
    for charge in decision.charges:
        if charge.rule is rule:
            hidden = rule.value and rule.value.may_read(decision.sensitive)
            return f"would spend {MASK if hidden else amounts.as_text(charge.amount)}"
    if isinstance(outcome, str):
        return f"fails closed: {outcome}"
    if outcome:
        return "applies"
    if rule.action == "Grant" and tool and not any(each.required_permissions for each in tool.all_restrictions):
        return "not needed"
    return "does not hold" if outcome is False or decision.shown else "not reached"
