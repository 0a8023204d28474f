"""The list of policies, and one policy with its rules."""

from toolcrib.admin.page.fields import label, words
from toolcrib.admin.page.fleet import Fleet
from toolcrib.admin.page.tables import Search, address, by_name, conditions_of, flag, needs_attention
from toolcrib.admin.page.visible import Visible
from toolcrib.core.jsontext import Json
from toolcrib.policy.policy import Policy
from toolcrib.resources.kinds import POLICY
from toolcrib.state.freshness import is_observed
from toolcrib.state.policies import policy_record


def problem(policy: Policy, resource: Json) -> str | None:
    """Why it fails closed. The operator knows of more causes, but the compiler's word is there when it is down."""
    ready = conditions_of(resource).get("Ready", {})
    if is_observed(resource) and ready.get("status") == "False":
        return str(ready["message"])
    return f"{policy.problem}. It fails closed until this is fixed." if policy.problem else None


def _flags(policy: Policy, resource: Json) -> list[Json]:
    cause, dry_run = problem(policy, resource), resource["spec"].get("mode") == "DryRun"
    found = [flag("bad", "Broken", cause)] if cause else []
    if dry_run:
        found.append(flag("plain", "Dry run", "It changes nothing, and only records what it would do."))
    elif policy.is_stop:
        found.append(flag("bad", "Emergency stop"))
    elif not cause:
        found.append(flag("good", "Enforced") if is_observed(resource) else flag("wait", "Waiting for the operator"))
    return found + [flag("wait", "Warning", text) for text in resource.get("status", {}).get("warnings", ())]


def row(policy: Policy, resource: Json) -> Json:
    spec = resource["spec"]
    return address(resource) | {
        "flags": _flags(policy, resource),
        "dryRun": spec.get("mode") == "DryRun",
        "actions": list(dict.fromkeys(label(rule["action"]) for rule in spec.get("rules", ()))),
        "selectedTools": resource.get("status", {}).get("selectedTools"),
    }


def _settings(written: Json, *apart: str) -> dict[str, str]:
    """Every field but those shown apart, so that one which this page does not know is never hidden."""
    return {label(key): words(value) for key, value in written.items() if key not in apart}


def described(policy: Policy, resource: Json) -> Json:
    spec = resource["spec"]
    rules = [
        {"action": label(rule["action"]), "when": rule.get("when"), "message": rule.get("message")}
        | {"always": not rule.keys() & {"when", "opa"}, "settings": _settings(rule, "action", "when", "message")}
        for rule in spec.get("rules", ())
    ]
    return row(policy, resource) | {
        "scope": {"Tools": "Every tool", "Callers": "Everyone"} | _settings(spec, "rules", "mode", "variables"),
        "variables": spec.get("variables", []),
        "asksApproval": any(rule["action"] == "RequireApproval" for rule in spec.get("rules", ())),
        "rules": rules,
    }


async def table(visible: Visible, search: Search) -> Json:
    found = []
    for namespace in await visible.listed(POLICY):
        for policy, resource in (await visible.within(namespace).policies() or {}).items():
            wanted = not search.q or search.matches(resource["metadata"]["name"], words(resource["spec"]))
            if wanted and (search.show != "attention" or needs_attention(_flags(policy, resource))):
                found.append((policy, resource))
    shown, page = search.page(sorted(found, key=lambda pair: by_name(pair[1])))
    return page | {"rows": [row(*each) for each in shown]}


async def policy(visible: Visible, name: str) -> Json:
    resource = await visible.get(POLICY, name)
    return described(Policy(policy_record(resource)), resource) | (await Fleet.of(visible)).reach([resource])
