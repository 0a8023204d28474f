"""What the audit trail says of each resource. No I/O.

A resource tells a story, which has parts: an approval has each of its decisions and its ending, and the policies'
ConfigMap has each policy. The register keeps a summary of every part. A part is recorded when its summary differs from
the register's, and again when it is gone, so the records do not depend on which changes the operator happened to see.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic_core import from_json

from toolcrib.admin.stops import BY, REASON
from toolcrib.approvals.tally import phase_of
from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.resources.approval import OPEN
from toolcrib.resources.base import STOP_LABEL, STOP_TARGET
from toolcrib.resources.kinds import APPROVAL, CONFIG_MAP, POLICY, SERVER, TOOL, Kind, labels_of
from toolcrib.state.format import Unreadable
from toolcrib.state.freshness import is_observed
from toolcrib.state.policies import POLICIES, decode_policies
from toolcrib.state.policies_version import policies_version
from toolcrib_operator.reconcilers.audit.masking import State, masked_parts

KINDS = (CONFIG_MAP, SERVER, POLICY, APPROVAL)
UNFINISHED = (*OPEN, "Running")


class Part(NamedTuple):
    """One thing that the trail follows. `summary` is small, and begins its records. `details` gives the rest."""

    summary: Json
    details: Callable[[], Json] = dict


Story = dict[str, Part]


def subject_of(kind: Kind, resource: Json) -> str:
    """Names a resource's story in the register. State is followed by its name, since the operator may make it anew."""
    return f"{kind.name}/{resource['metadata']['name' if kind is CONFIG_MAP else 'uid']}"


def story_of(kind: Kind, resource: Json, state: State) -> Story | None:
    """None if the resource's present form has not taken effect, so that the story stays as it was."""
    if kind is APPROVAL:
        return _approval(resource, state)
    return {POLICY: _stop, SERVER: _server, CONFIG_MAP: _state}[kind](resource)


def record_of(part: Part, seen_before: bool) -> Json | None:
    """The record of a part that is new or has changed. None if that needs no record."""
    match part.summary:
        case {"event": "approval", "phase": phase} if phase in UNFINISHED:
            return None
        case {"event": "change"}:
            return part.summary | {"action": "changed" if seen_before else "added"} | part.details()
        case {"event": "stop"}:
            return part.summary | {"action": "stopped"} | part.details()
    return part.summary | part.details()


def record_of_going(summary: Json) -> Json | None:
    """The record of a part that is gone, if it needs one."""
    match summary:
        case {"event": "approval", "phase": phase} if phase in UNFINISHED:
            ending = "Unknown" if phase == "Running" else "Cancelled"
            return summary | {"phase": ending, "message": f"It was deleted while it was {phase}"}
        case {"event": "change", "kind": kind} if kind != "PolicySet":
            return summary | {"action": "removed"}
        case {"event": "stop"}:
            return {name: summary[name] for name in summary if name not in ("by", "reason")} | {"action": "lifted"}
    return None


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def _approval(approval: Json, state: State) -> Story:
    metadata, spec, status = approval["metadata"], approval["spec"], approval.get("status", {})
    about = {"approval": metadata["name"], "uid": metadata["uid"], "tool": spec["name"], "caller": spec["caller"]}
    decisions = spec.get("decisions", {})

    def with_call(words: Json, **edit: Any) -> Json:
        """`spec.facts` stays out, since what a lookup returns is never recorded."""
        asked = {name: spec.get(name) for name in ("revision", "requester", "why", "askedAt", "expiresAt")}
        # Nobody checked the decisions that an approval was created with, as a restore creates it.
        asked["restored"] = metadata["generation"] <= len(decisions) or None
        return masked_parts(spec, state, {"arguments": spec["arguments"]} | edit, _given(words)) | _given(asked)

    def decision(answer: Json) -> Json:
        edit = {"edit": answer["arguments"]} if "arguments" in answer else {}
        said = _given({name: answer.get(name) for name in ("verdict", "vouchedBy", "groups")})
        return about | said | with_call({"reason": answer.get("reason")}, **edit)

    def ending() -> Json:
        # The names come from the decisions, which the API server has checked. An agent can write the status.
        approvers = sorted(user for user, answer in decisions.items() if answer["verdict"] == "Approve")
        outcome = {"approvers": approvers} | _given({"finishedAt": status.get("finishedAt")})
        return outcome | with_call({"message": status.get("message")})

    story = {
        f"decision/{user}": Part({"event": "decision", "approver": user}, functools.partial(decision, answer))
        for user, answer in sorted(decisions.items())
    }
    return story | {"ending": Part({"event": "approval", **about, "phase": phase_of(approval)}, ending)}


def _stop(policy: Json) -> Story:
    """A stop takes effect without the operator, so it is read from the resource. Other policies are read from state."""
    if STOP_LABEL not in labels_of(policy):
        return {}
    metadata, notes = policy["metadata"], policy["metadata"].get("annotations") or {}
    target, _, tool = notes.get(STOP_TARGET, "").partition("/")
    summary = {"event": "stop", "name": metadata["name"], "uid": metadata["uid"]}
    summary |= {"generation": metadata["generation"], "target": notes.get(STOP_TARGET)}
    summary |= {"tool": tool if target == "tool" else None, "by": notes.get(BY), "reason": notes.get(REASON)}
    details = {"createdAt": metadata["creationTimestamp"], "spec": policy.get("spec")}
    return {"stop": Part(_given(summary), details.copy)}


def _server(server: Json) -> Story | None:
    """The spec stays out, since it can hold settings that the trail's readers may not see. Its Tools are recorded."""
    conditions = server.get("status", {}).get("conditions", ())
    if not is_observed(server) or any(condition["reason"] == "InvalidSpec" for condition in conditions):
        return None
    summary = _change(SERVER.name, server["metadata"]) | {"digest": jsontext.digest(server["spec"])}
    return {"server": Part(summary)}


def _state(config_map: Json) -> Story | None:
    """State is what agents act on, so a broken edit, which never reaches it, is no change."""
    if config_map["metadata"]["name"] == POLICIES:
        records = decode_policies(config_map)
        return None if isinstance(records, Unreadable) else _policies(records)
    data = config_map["data"]
    state = from_json(data["state.json"])
    summary = _change(TOOL.name, state | {"name": state["resource"]})
    summary |= {"tool": data["name"], "digest": jsontext.digest(data["state.json"])}
    return {"tool": Part(summary, functools.partial(_served, state))}


def _served(state: Json) -> Json:
    """Reads the stored keys, as `state/format.py` names them. Building its models would slow a large `apply`."""
    stable, canary = state.get("stable", {}), state.get("canary")
    tried = canary and {"revision": canary["release"]["revision"], "rollout": canary["rollout"]}
    restrictions = [stable.get("face"), canary and canary["release"]["face"], state.get("unserved")]
    return _given({"revision": stable.get("revision"), "canary": tried, "restrictions": [*filter(None, restrictions)]})


def _policies(records: list[Json]) -> Story:
    policies = [record for record in records if "stop" not in record]
    story = {
        f"policy/{record['name']}": Part(_policy(record), {"spec": record["spec"]}.copy)
        for record in policies
        if not record.get("superseded")
    }
    members = [{key: each[key] for key in ("name", "generation", "provisional") if key in each} for each in policies]
    summary = {"event": "change", "kind": "PolicySet", "policies": policies_version(policies)}
    return story | {"set": Part(summary, {"members": members}.copy)}


def _policy(record: Json) -> Json:
    """A ClusterToolPolicy, or a stop that is one, is recorded in each namespace where it takes effect."""
    if record.get("clusterStop"):
        return {"event": "stop"} | {key: record[key] for key in ("name", "uid", "generation")}
    return _change("ClusterToolPolicy" if record["name"].startswith("cluster:") else POLICY.name, record)


def _change(kind: str, about: Json) -> Json:
    return {"event": "change", "kind": kind} | {key: about[key] for key in ("name", "uid", "generation")}
