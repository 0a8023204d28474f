"""The list of policies, and one policy with its rules."""

from toolcrib.admin.page.fields import label, words
from toolcrib.admin.page.fleet import Fleet
from toolcrib.admin.page.policy_cache import compile_policy, is_cluster_wide
from toolcrib.admin.page.tables import Search, address, by_name, conditions_of, flag, needs_attention
from toolcrib.admin.page.visible import NotFound, Visible
from toolcrib.core.jsontext import Json
from toolcrib.policy.policy import Policy
from toolcrib.resources.base import STOP_LABEL
from toolcrib.resources.kinds import CLUSTER_POLICY, POLICY, labels_of
from toolcrib.state.freshness import is_observed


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
    elif STOP_LABEL in labels_of(resource):
        found.append(flag("bad", "Emergency stop"))
    elif not cause:
        found.append(flag("good", "Enforced") if is_observed(resource) else flag("wait", "Waiting for the operator"))
    return found + [flag("wait", "Warning", text) for text in resource.get("status", {}).get("warnings", ())]


def row(policy: Policy, resource: Json) -> Json:
    spec = resource["spec"]
    return address(resource) | {
        "flags": _flags(policy, resource),
        "clusterWide": is_cluster_wide(resource),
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
    """With a namespace in the address, it leaves out the ClusterToolPolicies that do not select it."""
    wide = () if visible.namespace else await visible.cluster_policies() or ()
    every = {each["metadata"]["uid"]: (compile_policy(each), each) for each in wide}
    for namespace in await visible.listed(POLICY):
        there = await visible.within(namespace).policies() or {}
        every |= {resource["metadata"]["uid"]: (policy, resource) for policy, resource in there.items()}
    found = [
        (policy, resource)
        for policy, resource in every.values()
        if not search.q or search.matches(resource["metadata"]["name"], words(resource["spec"]))
        if search.show != "attention" or needs_attention(_flags(policy, resource))
    ]
    shown, page = search.page(sorted(found, key=lambda pair: by_name(pair[1])))
    return page | {"rows": [row(*each) for each in shown]}


async def policy(visible: Visible, name: str) -> Json:
    resource = await visible.get(POLICY, name)
    return described(compile_policy(resource), resource) | (await Fleet.of(visible)).reach([resource])


async def cluster_policy(visible: Visible, name: str) -> Json:
    await visible.viewer.require("list", CLUSTER_POLICY, None)
    for resource in await visible.cluster_policies() or ():
        if resource["metadata"]["name"] == name:
            counts = {key: resource["status"].get(key) for key in ("selectedNamespaces", "propagatedNamespaces")}
            return described(compile_policy(resource), resource) | counts
    raise NotFound(f'There is no ClusterToolPolicy "{name}".')
