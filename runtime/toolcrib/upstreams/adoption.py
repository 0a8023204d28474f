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
from toolcrib.resources.metadata import is_label_key
from toolcrib.resources.selectors import wildcards
from toolcrib.resources.server import SERVER_INVALID_LABEL, SERVER_LABEL, Offer, ToolServerSpec
from toolcrib.resources.tool import default_name
from toolcrib.schemas import check
from toolcrib.schemas.patterns import with_patterns_described
from toolcrib.schemas.walk import argument_names, facets
from toolcrib.state.compile import compile_tool
from toolcrib.upstreams import hints

NAME, DIGEST, HELD = (f"{GROUP}/upstream-{part}" for part in ("name", "digest", "held"))
_SCHEMAS = ("parameters", "returns")
_CREDENTIALS = ("headers", "auth")
_DIFF_BYTES = 400 * 1024
_SEPARATORS = str.maketrans("", "", "-_. ")


@dataclass
class Plan:
    """The Tools that a ToolServer should have, and what its status should say of the rest."""

    tools: dict[str, Json] = field(default_factory=dict)
    """The keys here, and in `held`, `skipped` and `pins`, are the upstream's names."""
    held: dict[str, Json] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    pins: dict[str, str] = field(default_factory=dict)
    hinted: dict[str, Json] = field(default_factory=dict)
    """Tools that were accepted before hints were pinned. Each is served without its hints until they are accepted."""
    unmatched: list[str] = field(default_factory=list)
    """The entries of the spec that match nothing at the upstream, each with its field."""

    def shown_held(self) -> Iterator[Json]:
        """As many of the held definitions as fit in a status."""
        room = _DIFF_BYTES
        for held in (*self.held.values(), *self.hinted.values()):
            if room > 0:
                yield held
            room -= len(jsontext.dump(held).encode())


def checked(offer: Offer, spec: ToolServerSpec) -> Offer:
    """Leaves out what would not compile."""
    definitions, skipped = {}, dict(offer.skipped)
    for name, definition in offer.definitions.items():
        for attempt in _fallbacks(definition):
            trial = TOOL.new({"name": "trial"}, spec=_as_spec(attempt) | {"name": name})
            if not (problem := compile_tool(trial, endpoint=spec.mcp).problem):
                definitions[name] = attempt
                break
        else:
            skipped[name] = str(problem).removeprefix("spec.")
    return Offer(definitions, skipped)


def _fallbacks(definition: Json) -> Iterator[Json]:
    """Neither an `outputSchema` nor a pattern that will not compile is a reason to lose the tool.

    Users have stored the digest of the first of these that compiles, so a new fallback goes at the end. That is also
    why an `outputSchema` is dropped and never repaired.
    """
    bare = {key: value for key, value in definition.items() if key != "returns"}
    yield from (definition, bare)
    described = {"parameters": with_patterns_described(definition["parameters"])}
    yield from (definition | described, bare | described)


def resource_name(server: str, name: str) -> str:
    """The `metadata.name` of the Tool for one of the upstream's names."""
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower())[:150].strip("-")
    return "-".join(filter(None, (server, slug, "" if slug.replace("-", "_") == name else jsontext.digest(name, 6))))


def plan(server: Json, spec: ToolServerSpec, offer: Offer | None, owned: dict[str, Json]) -> Plan:
    """With no `offer`, the upstream has not been reached: its Tools keep their definitions, under the current spec."""
    included, excluded = wildcards(spec.include or ["*"]), wildcards(spec.exclude or [""])
    annotations = {name: tool["metadata"]["annotations"] for name, tool in owned.items()}
    served = {name: each[DIGEST] for name, each in annotations.items()}
    definitions = offer.definitions if offer else {name: _definition(tool) for name, tool in owned.items()}
    digests = {name: _digest(definition, spec) for name, definition in definitions.items()} if offer else served
    written_by_owner = spec.openapi and spec.openapi.config_map_key_ref
    status = server.get("status", {})
    first_seen = status.get("pins", {}) if status.get("pinned") else served or digests
    # A document in a ConfigMap changes only when its owner edits it, so that edit needs no accepting.
    result = Plan(pins=digests if written_by_owner else first_seen)
    accepted = spec.accepted or result.pins
    owner, prefix = server["metadata"]["name"], prefix_of(server, spec)
    known_as = {
        name: (name, prefix + name, resource_name(owner, name))
        for name in sorted(definitions.keys() | (offer.skipped if offer else ()))
    }
    # `exclude` restricts, so any name will do. `include` loosens, so only the upstream's own name counts.
    selected = [
        name for name, names in known_as.items() if included.match(name) and not any(map(excluded.match, names))
    ]
    if offer:
        result.unmatched = list(_unmatched(spec, known_as, [definitions[n] for n in selected if n in definitions]))
    for name in selected:
        if offer and name in offer.skipped:
            result.skipped[name] = offer.skipped[name]
        elif accepted.get(name) == digests[name] and (offer or HELD not in annotations[name]):
            result.tools[name] = _tool(server, spec, name, definitions[name], {DIGEST: digests[name]})
        elif offer and spec.mcp and accepted.get(name) == _digest_without_hints(definitions[name], spec):
            bare = _without_hints(definitions[name])
            result.tools[name] = _tool(server, spec, name, bare, {DIGEST: accepted[name]})
            if bare != definitions[name]:
                diff = _diff(bare, definitions[name])
                result.hinted[name] = {"name": name, "change": "Hinted", "digest": digests[name], "diff": diff}
        else:
            before = _definition(owned[name]) if name in owned else None
            if before:
                result.tools[name] = _tool(server, spec, name, before, {DIGEST: served[name], HELD: "true"})
            diff = _diff(before if served.get(name) != digests[name] else None, definitions[name])
            change = "Changed" if name in accepted else "Added"
            result.held[name] = {"name": name, "change": change, "digest": digests[name], "diff": diff}
    return result


def plan_for_invalid(server: Json, owned: dict[str, Json]) -> Plan:
    """Nothing is added, and what the spec leaves out is removed. The other Tools get the spec's restrictions and a
    mark, under which each keeps its last good revision and that revision's restrictions too.
    """
    result = plan(server, _restrictions(server["spec"]), None, owned)
    for tool in result.tools.values():
        tool["metadata"]["labels"][SERVER_INVALID_LABEL] = "true"
    return result


def _restrictions(spec: Json) -> ToolServerSpec:
    """The parts of an invalid spec that select and restrict tools, with an upstream that is never asked."""
    template = {key: value for key, value in spec.get("template", {}).items() if key not in ("limits", "healthCheck")}
    template["labels"] = {key: value for key, value in template.get("labels", {}).items() if is_label_key(key)}
    selection = {key: spec[key] for key in ("include", "exclude", "prefix", "accepted") if key in spec}
    upstream = {"mcp": {"url": "http://unused.invalid"}}
    try:
        return ToolServerSpec.read(upstream | selection | {"template": template})
    except SpecError:  # Restrictions that cannot be read are taken at their strictest.
        return ToolServerSpec.read(upstream | {"template": {"enabled": False}})


def _unmatched(spec: ToolServerSpec, known_as: dict[str, tuple[str, str, str]], selected: list[Json]) -> Iterator[str]:
    every_name = {name for names in known_as.values() for name in names}
    for where, entries, names in (("exclude", spec.exclude, every_name), ("include", spec.include, set(known_as))):
        for entry in entries or ():
            if not any(map(wildcards([entry]).match, names)):
                yield f'{where} "{entry}"'
    for entry in spec.template.sensitive:
        if not any(_arguments_holding(definition, {entry}) for definition in selected):
            yield f'template.sensitive "{entry}"'


def prefix_of(server: Json, spec: ToolServerSpec) -> str:
    return f"{default_name(server['metadata']['name'])}_" if spec.prefix is None else spec.prefix


def _digest(definition: Json, spec: ToolServerSpec) -> str:
    """An MCP tool's digest covers its hints, and the lack of any. So it never equals one from before hints were pinned,
    which is how an upstream that adds a hint is told apart from one whose hints nobody has been shown yet.
    """
    plain = _digest_without_hints(definition, spec)
    return jsontext.digest([plain, *map(definition.get, hints.FIELDS)], 32) if spec.mcp else plain


def _without_hints(definition: Json) -> Json:
    return {key: value for key, value in definition.items() if key not in hints.FIELDS}


def _digest_without_hints(definition: Json, spec: ToolServerSpec) -> str:
    """Users have stored these, so they must never change."""
    definition = _without_hints(definition)
    if spec.openapi and spec.openapi.base_url:  # That is the owner's choice, not a change at the upstream.
        path = definition["http"]["url"].removeprefix(spec.openapi.base_url.rstrip("/"))
        definition = definition | {"http": definition["http"] | {"url": path}}
    return jsontext.digest({key: value for key, value in definition.items() if key != "mcp"}, 32)


def _as_spec(definition: Json) -> Json:
    """Schemas go as JSON text, which Kubernetes keeps exactly."""
    return {key: jsontext.dump(value) if key in _SCHEMAS else value for key, value in definition.items()}


def _definition(tool: Json) -> Json:
    spec = tool["spec"]
    definition = {
        key: spec[key] for key in ("description", "mcp", *(hints.FIELDS if "mcp" in spec else ())) if key in spec
    }
    definition["parameters"] = {}
    for key in spec.keys() & _SCHEMAS:
        with contextlib.suppress(SpecError):  # Someone may have edited the Tool.
            definition[key] = check.checked(spec[key], ())
    if "http" in spec:
        definition["http"] = {key: value for key, value in spec["http"].items() if key not in _CREDENTIALS}
    return definition


def _tool(server: Json, spec: ToolServerSpec, name: str, definition: Json, annotations: Json) -> Json:
    """The Tool for one definition, with the ToolServer's template applied."""
    owner = server["metadata"]["name"]
    template = spec.template.wire()
    labels = template.pop("labels", {}) | {SERVER_LABEL: owner}
    if sensitive := _arguments_holding(definition, set(template.pop("sensitive", ()))):
        template["sensitive"] = sensitive
    content: Json = template | _as_spec(definition) | {"name": prefix_of(server, spec) + name}
    if "http" in content and content["http"].get("method", "GET") in ("GET", "HEAD"):
        content["annotations"] = {"readOnlyHint": True}  # The method is part of what was accepted.
    if "read_only" in spec.template.model_fields_set:  # Even `false`, for a server whose hints are not to be trusted.
        content["readOnly"] = spec.template.read_only
    elif content.get("annotations", {}).get("readOnlyHint"):
        content["readOnly"] = True
    if HELD in annotations:
        content["enabled"] = False
    if spec.openapi and (spec.openapi.headers or spec.openapi.auth) and "http" in content:
        if content["http"]["url"].startswith(f"{(spec.openapi.base_url or '').rstrip('/')}/"):
            content["http"] = content["http"] | {k: v for k, v in spec.openapi.wire().items() if k in _CREDENTIALS}
        else:  # It dates from another baseUrl, for which these credentials are not meant.
            content["enabled"] = False
    metadata = {"name": resource_name(owner, name), "labels": labels, "annotations": annotations | {NAME: name}}
    return TOOL.new(metadata | {"ownerReferences": [SERVER.reference(server) | {"controller": True}]}, spec=content)


def _arguments_holding(definition: Json, names: set[str]) -> list[str]:
    """The arguments that have one of these names, are sent under one, or may hold a field of one, however spelled."""
    if not names:
        return []
    schema, marks = definition["parameters"], {f"{_folded(name)}:" for name in names}

    def has_field(value: object, marks: set[str]) -> bool:
        text = _folded(value)
        return any(mark in text for mark in marks)

    referable = schema if '"#/properties/' in jsontext.dump(schema) else schema | {"properties": None}
    inside = marks | {'"$ref":'} if has_field(referable, marks) else marks
    holders = {
        name
        for facet in facets(schema)
        for name, part in facet.get("properties", {}).items()
        if has_field({name: part}, inside)
    }
    places = definition.get("http", {}).get("place", ())
    renamed = {spot["argument"] for spot in places if "name" in spot and f"{_folded(spot['name'])}:" in marks}
    return sorted((holders | renamed) & argument_names(schema))


def _folded(value: object) -> str:
    """JSON text in which `api_key`, `apiKey` and `API-KEY` are the same."""
    return jsontext.dump(value).casefold().translate(_SEPARATORS)


def _diff(before: Json | None, after: Json) -> str:
    old, new = (json.dumps(each, indent=1, sort_keys=True, ensure_ascii=False).split("\n") for each in (before, after))
    lines = list(difflib.unified_diff(old if before else [], new, lineterm="", n=2))[2:]
    return jsontext.clip("\n".join(map(printable, lines)), _DIFF_BYTES)
