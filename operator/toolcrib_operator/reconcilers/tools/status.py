"""Words a Tool's status from the outcome of compiling it."""

from toolcrib.clients.kubernetes.informer import version_of
from toolcrib.core.jsontext import Json
from toolcrib.policy.coverage import unmet_requirements
from toolcrib.policy.policy import Policy
from toolcrib.state.compile import Compiled
from toolcrib.state.format import ToolState
from toolcrib_operator.runtime.conditions import StatusCondition, ready, reconciling, stalled


def is_enabled(state: ToolState) -> bool:
    return all(restrictions.enabled for restrictions in state.all_restrictions)


def fields(state: ToolState, config_map: Json | None) -> Json:
    canary, counts = state.canary, {"countsKey": state.canary_key} if state.canary_key else {}
    return {
        "name": state.name,
        "implementation": state.revisions[-1].definition.implementation,
        "enabled": is_enabled(state),
        "revision": state.stable and state.stable.hash,
        "canary": canary and {"revision": canary.revision.hash, "percent": canary.rollout.percent, **counts},
        "stateVersion": str(version_of(config_map)),
    }


def readiness(outcome: Compiled, policies: dict[str, Policy], *, redis: bool) -> list[StatusCondition]:
    """Ready, and Stalled or Reconciling where it is false. `redis` says whether every process has Redis."""
    state = outcome.state
    if outcome.reason == "ServerMissing" and not state:
        return reconciling(outcome.reason, f"{outcome.problem}.")
    if outcome.problem or state is None:
        meanwhile = f"Revision {state.revisions[0].hash} keeps serving" if state else "Nothing is served"
        end = "the content changes" if outcome.reason == "RolledBack" else "this is fixed"
        return stalled(outcome.reason, f"{outcome.problem}. {meanwhile} until {end}.")
    if unmet := unmet_requirements(state, lambda name: [policies[name]] if name in policies else None):
        return reconciling("PolicyMissing", f"Unavailable, because {'; '.join(unmet.values())}.")
    if not is_enabled(state):
        only_stable = state.all_restrictions[-1].enabled
        where = " in the stable revision's spec, which applies until promotion" if only_stable else ""
        return ready("Disabled", f"Switched off{where}: it is in no list, and calls to it are denied.")
    if canary := state.canary:
        others = f"revision {state.stable.hash}" if state.stable else "no tool"
        text = f"Revision {canary.revision.hash} serves {canary.rollout.percent}%, and the others get {others}."
        if state.canary_key and not redis:
            return ready("NoRedis", f"{text} Not every process has Redis, which an automatic rollback needs.")
        return ready("Canary", text)
    return ready("Serving", f'Revision {state.revisions[0].hash} is published as "{state.name}".')
