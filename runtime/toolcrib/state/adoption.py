"""Which Tools a ToolServer should own, given what its upstream offers and what has been accepted. Pure."""

import contextlib
import difflib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from toolcrib.core import jsontext
from toolcrib.core.errors import SpecError
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import printable
from toolcrib.resources.base import GROUP
from toolcrib.resources.kinds import SERVER, TOOL
from toolcrib.resources.policy import wildcards
from toolcrib.resources.server import SERVER_LABEL, Offer, ToolServerSpec
from toolcrib.resources.tool import default_name
from toolcrib.schemas import check
from toolcrib.schemas.walk import argument_names
from toolcrib.state.compile import compile_tool

NAME, DIGEST, HELD = (f"{GROUP}/upstream-{part}" for part in ("name", "digest", "held"))
_SCHEMAS = ("parameters", "returns")
_DIFF_BYTES = 400 * 1024


@dataclass
class Plan:
    tools: dict[str, Json] = field(default_factory=dict)
    """By the upstream's names, as are the rest."""
    held: dict[str, Json] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    pins: dict[str, str] = field(default_factory=dict)

    def shown_held(self) -> Iterator[Json]:
        room = _DIFF_BYTES
        for held in self.held.values():
            if room > 0:
                yield held
            room -= len(jsontext.dump(held).encode())


def checked(offer: Offer, spec: ToolServerSpec) -> Offer:
    """Leaves out what would not compile. An `outputSchema` that would not is no reason to lose the tool."""
    definitions, skipped = {}, dict(offer.skipped)
    for name, definition in offer.definitions.items():
        for attempt in (definition, {key: value for key, value in definition.items() if key != "returns"}):
            trial = TOOL.new({"name": "trial"}, spec=_as_spec(attempt) | {"name": name})
            if not (problem := compile_tool(trial, endpoint=spec.mcp).problem):
                definitions[name] = attempt
                break
        else:
            skipped[name] = str(problem).removeprefix("spec.")
    return Offer(definitions, skipped)


def plan(server: Json, spec: ToolServerSpec, offer: Offer | None, owned: dict[str, Json]) -> Plan:
    """With no `offer`, the upstream has not been reached: its Tools keep their definitions, under the current spec."""
    included, excluded = wildcards(spec.include or ["*"]), wildcards(spec.exclude or [""])
    notes = {name: tool["metadata"]["annotations"] for name, tool in owned.items()}
    served = {name: note[DIGEST] for name, note in notes.items()}
    definitions = offer.definitions if offer else {name: _definition(tool) for name, tool in owned.items()}
    digests = {name: _digest(definition, spec) for name, definition in definitions.items()} if offer else served
    written_by_owner = spec.openapi and spec.openapi.config_map_key_ref
    status = server.get("status", {})
    first_seen = status.get("pins", {}) if status.get("pinned") else served or digests
    result = Plan(pins=digests if written_by_owner else first_seen)
    accepted = spec.accepted or result.pins
    for name in sorted(definitions.keys() | (offer.skipped if offer else ())):
        if not included.match(name) or excluded.match(name):
            continue
        if offer and name in offer.skipped:
            result.skipped[name] = offer.skipped[name]
        elif accepted.get(name) == digests[name] and (offer or HELD not in notes[name]):
            result.tools[name] = _tool(server, spec, name, definitions[name], {DIGEST: digests[name]})
        else:
            before = _definition(owned[name]) if name in owned else None
            if before:
                result.tools[name] = _tool(server, spec, name, before, {DIGEST: served[name], HELD: "true"})
            diff = _diff(before if served.get(name) != digests[name] else None, definitions[name])
            change = "Changed" if name in accepted else "Added"
            result.held[name] = {"name": name, "change": change, "digest": digests[name], "diff": diff}
    return result


def _digest(definition: Json, spec: ToolServerSpec) -> str:
    if spec.openapi and spec.openapi.base_url:  # That is the owner's choice, not a change at the upstream.
        path = definition["http"]["url"].removeprefix(spec.openapi.base_url.rstrip("/"))
        definition = definition | {"http": definition["http"] | {"url": path}}
    return jsontext.digest({key: value for key, value in definition.items() if key != "mcp"}, 32)


def _as_spec(definition: Json) -> Json:
    """Schemas go as JSON text, which Kubernetes keeps exactly."""
    return {key: jsontext.dump(value) if key in _SCHEMAS else value for key, value in definition.items()}


def _definition(tool: Json) -> Json:
    spec = tool["spec"]
    definition = {key: spec[key] for key in ("description", "mcp") if key in spec}
    definition["parameters"] = {}
    for key in spec.keys() & _SCHEMAS:
        with contextlib.suppress(SpecError):  # Someone may have edited the Tool.
            definition[key] = check.checked(spec[key], ())
    if "http" in spec:
        definition["http"] = {key: value for key, value in spec["http"].items() if key != "headers"}
    return definition


def _tool(server: Json, spec: ToolServerSpec, name: str, definition: Json, notes: Json) -> Json:
    owner = server["metadata"]["name"]
    template = spec.template.wire()
    labels = template.pop("labels", {}) | {SERVER_LABEL: owner}
    if sensitive := _holding(definition, set(template.pop("sensitive", ()))):
        template["sensitive"] = sensitive
    prefix = f"{default_name(owner)}_" if spec.prefix is None else spec.prefix
    content: Json = (
        template | _as_spec(definition) | {"name": prefix + name} | ({"enabled": False} if HELD in notes else {})
    )
    if spec.openapi and spec.openapi.headers and "http" in content:
        if content["http"]["url"].startswith(f"{(spec.openapi.base_url or '').rstrip('/')}/"):
            content["http"] = content["http"] | {"headers": [header.wire() for header in spec.openapi.headers]}
        else:  # It dates from another baseUrl, for which these headers are not meant.
            content["enabled"] = False
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower())[:150].strip("-")
    resource = "-".join(filter(None, (owner, slug, "" if slug.replace("-", "_") == name else jsontext.digest(name, 6))))
    metadata = {"name": resource, "labels": labels, "annotations": notes | {NAME: name}}
    return TOOL.new(metadata | {"ownerReferences": [SERVER.reference(server) | {"controller": True}]}, spec=content)


def _holding(definition: Json, names: set[str]) -> list[str]:
    """The arguments that have one of these names, are sent under one, or may hold a field of one."""
    if not names:
        return []
    schema = definition["parameters"]
    marks = [f"{jsontext.dump(name)}:" for name in names]
    marks += ['"$ref":'] if any(mark in jsontext.dump(schema | {"properties": None}) for mark in marks) else []
    holders = {
        key for key, part in schema.get("properties", {}).items() if any(m in jsontext.dump(part) for m in marks)
    }
    renamed = {spot["argument"] for spot in definition.get("http", {}).get("place", ()) if spot.get("name") in names}
    return sorted((names | holders | renamed) & argument_names(schema))


def _diff(before: Json | None, after: Json) -> str:
    old, new = (json.dumps(each, indent=1, sort_keys=True, ensure_ascii=False).split("\n") for each in (before, after))
    lines = list(difflib.unified_diff(old if before else [], new, lineterm="", n=2))[2:]
    return jsontext.clip("\n".join(map(printable, lines)), _DIFF_BYTES)
