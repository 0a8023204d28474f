"""Turns a Tool into state. Pure: the operator, `lint` and `Toolbox.from_files` all use it."""

import re
from typing import Any, NamedTuple

from toolcrib.core import jsontext
from toolcrib.core.errors import SpecError
from toolcrib.core.jsontext import Json
from toolcrib.resources.base import MAX_SPEC_BYTES, amount
from toolcrib.resources.http import Endpoint, Http
from toolcrib.resources.kinds import labels_of
from toolcrib.resources.server import SERVER_INVALID_LABEL
from toolcrib.resources.tool import (
    Definition,
    HealthCheck,
    NamedRestrictions,
    Restrictions,
    Rollout,
    ToolSpec,
    default_name,
)
from toolcrib.schemas.check import checked
from toolcrib.schemas.signature import Signature
from toolcrib.schemas.walk import argument_names
from toolcrib.state.format import FORMAT, Canary, Revision, ToolState

_NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}
_RESTRICTING_FIELDS = {field.alias for field in NamedRestrictions.model_fields.values()}
CONTENT = {field.alias for field in Definition.model_fields.values()}


class Compiled(NamedTuple):
    """The state to serve for a Tool, if any, and what is wrong with its spec, if anything."""

    state: ToolState | None
    problem: SpecError | None
    reason: str = "InvalidSpec"


def server_of(resource: Json) -> str | None:
    """The ToolServer that a Tool calls."""
    mcp = resource["spec"].get("mcp")
    return name if isinstance(mcp, dict) and isinstance(name := mcp.get("server"), str) else None


def compile_tool(resource: Json, previous: ToolState | None = None, endpoint: Endpoint | None = None) -> Compiled:
    """`endpoint` is that of the Tool's server. A revision whose server is gone is not served."""
    if not endpoint and (server := server_of(resource)):
        missing = SpecError(("spec", "mcp", "server"), f'there is no ToolServer "{server}" with spec.mcp')
        return Compiled(keep_last_good(resource, previous, without=server), missing, "ServerMissing")
    if SERVER_INVALID_LABEL in labels_of(resource):
        return Compiled(keep_last_good(resource, previous), SpecError((), "The spec of its ToolServer is invalid"))
    try:
        revision = _revision(resource, endpoint)
        if (verdict := rolled_back(resource)).get("revision") == revision.hash:
            failure = SpecError((), f"Revision {revision.hash} was rolled back: {verdict['message']}")
            return Compiled(keep_last_good(resource, previous), failure, "RolledBack")
        return Compiled(_rolled_out(resource, revision, previous), None)
    except SpecError as problem:
        return Compiled(keep_last_good(resource, previous), problem)


def rolled_back(resource: Json) -> Json:
    return dict((resource.get("status") or {}).get("rolledBack") or {})


def _rolled_out(resource: Json, revision: Revision, previous: ToolState | None) -> ToolState:
    stable, canary = (previous.stable, previous.canary) if previous else (None, None)
    rollout = Rollout.read(resource["spec"].get("rollout") or {"percent": 100})
    if rollout.percent == 100 or (stable and stable.hash == revision.hash):
        return _state(resource, stable=revision)
    if stable and stable.restrictions.name != revision.restrictions.name:
        raise SpecError(("spec", "name"), "cannot change together with a canary's content: promote it first")
    continued = canary and canary.revision.hash == revision.hash
    since = canary.since if canary and continued else resource["metadata"].get("generation", 0)
    return _state(resource, stable=stable, canary=Canary(release=revision, rollout=rollout, since=since))


def keep_last_good(resource: Json, previous: ToolState | None, without: str = "") -> ToolState | None:
    """What served before goes on serving, under the restrictions of the unusable spec as well."""
    stable, canary = (previous.stable, previous.canary) if previous else (None, None)
    if stable and stable.server == without:
        stable = None
    if canary and (canary.revision.server == without or canary.revision.hash == rolled_back(resource).get("revision")):
        canary = None
    if not (stable or canary):
        return None
    return _state(resource, stable=stable, canary=canary, unserved=restrictions_of(resource))


def _state(resource: Json, **fields: Any) -> ToolState:
    metadata = resource["metadata"]
    uid, generation = metadata.get("uid", ""), metadata.get("generation", 0)
    return ToolState(format=FORMAT, resource=metadata["name"], uid=uid, generation=generation, **fields)


def restrictions_of(resource: Json) -> Restrictions:
    name = default_name(resource["metadata"]["name"])
    fields = {key: value for key, value in resource.get("spec", {}).items() if key in _RESTRICTING_FIELDS}
    if isinstance(annotations := fields.get("annotations"), dict) and annotations.get("readOnlyHint") is True:
        fields.setdefault("readOnly", True)
    try:
        return Restrictions.read({"name": name, "labels": labels_of(resource)} | fields)
    except SpecError:
        return Restrictions(name=name, enabled=False)  # Restrictions that cannot be read are taken at their strictest.


def check_size(resource: Json) -> None:
    size = len(jsontext.dump(resource.get("spec")).encode())
    if size > MAX_SPEC_BYTES:
        raise SpecError(("spec",), f"{size // 1024} KiB is over the limit of {MAX_SPEC_BYTES // 1024} KiB")


def _revision(resource: Json, endpoint: Endpoint | None) -> Revision:
    check_size(resource)
    spec = ToolSpec.read(resource.get("spec"), "spec")
    restrictions = restrictions_of(resource)
    signature = Signature(spec.python.source) if spec.python else None
    parameters = _parameters(spec, signature)
    if signature and signature.has_health:
        restrictions = restrictions.model_copy(update={"health_check": restrictions.health_check or HealthCheck()})
    elif spec.health_check and not (spec.health_check.url or spec.mcp or spec.builtin):
        raise SpecError(("spec", "healthCheck"), "needs a url" + (", or a health() in the source" if signature else ""))
    if spec.python and amount(spec.limits.memory) < 64 * 2**20:
        raise SpecError(("spec", "limits", "memory"), "must be at least 64Mi, to hold the interpreter")
    for index, name in enumerate(spec.sensitive):
        _check_declared(name, argument_names(parameters), "sensitive", index)
    if spec.http:
        _check_http(spec.http, argument_names(parameters))
    content = {key: value for key, value in spec.wire().items() if key in CONTENT}
    content["parameters"] = parameters
    if spec.returns is not None:
        content["returns"] = checked(spec.returns, ("spec", "returns"))
    if spec.builtin:
        content["builtin"] = {"function": spec.builtin.function or restrictions.name}
    endpoint = endpoint if spec.mcp else None
    revision = jsontext.digest([content, endpoint.wire()] if endpoint else content)
    return Revision(revision=revision, definition=Definition.read(content), face=restrictions, endpoint=endpoint)


def _parameters(spec: ToolSpec, signature: Signature | None) -> Json:
    if spec.parameters is None:
        return checked(signature.schema(), ("spec", "python", "source")) if signature else _NO_PARAMETERS
    schema = checked(spec.parameters, ("spec", "parameters"))
    kind = schema.get("type", "object")
    if "object" not in (kind if isinstance(kind, list) else [kind]):
        raise SpecError(("spec", "parameters", "type"), "must be object: arguments are passed by name")
    if signature:
        signature.check_against(schema)
    return schema


def _check_declared(argument: str, declared: set[str], *path: str | int) -> None:
    if argument not in declared:
        known = ", ".join(sorted(declared)) or "none"
        raise SpecError(("spec", *path), f'"{argument}" is not among the parameters ({known})')


def _check_http(http: Http, declared: set[str]) -> None:
    for index, placement in enumerate(http.place):
        _check_declared(placement.argument, declared, "http", "place", index)
    renamed = {placement.name for placement in http.place if placement.where == "path"}
    for name in re.findall(r"{([^{}]*)}", http.url):
        if name not in renamed:
            _check_declared(name, declared, "http", "url")


def name_taken(name: str, holder: str, claimant: str) -> SpecError:
    return SpecError(
        ("spec", "name"),
        f'Tools "{holder}" and "{claimant}" both claim the name "{name}". "{holder}" had it first and keeps '
        "it: give one of them another spec.name",
    )
