"""A tool's parameters in the plain form that providers take. It may allow more than the original, never less."""

import json
import re
from collections import Counter
from typing import Any

from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.schemas.places import NEW_WORDS, Document
from toolcrib.schemas.walk import Path, facets, required_by, rewrite, subschemas, types, without

_ADDRESSING = {"$schema", "$id", "$anchor", "$dynamicAnchor", "$defs", "definitions"}
_NOT_AT_ROOT = {"$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const", "if", "then", "else"}
PORTABLE_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def tidy(schema: Json) -> Json:
    """Draft 2020-12 with an object at the root, `items` on every array, and every reference into `$defs`."""
    document = Document(json.loads(json.dumps(schema)))
    names: dict[Path, str] = {}
    targets = {}
    left_open = False
    parts = list(subschemas(document.schema))
    anchors = Counter(str(part["$dynamicAnchor"]) for _, part in parts if "$dynamicAnchor" in part)
    for path, part in parts:
        for word in ("$ref", "$dynamicRef"):
            if isinstance(reference := part.get(word), str):
                del part[word]
                if word == "$dynamicRef" and anchors[reference.partition("#")[2]] > 1:
                    left_open = True  # Its target depends on the route taken.
                elif target := document.follow(document.part(path, part), reference):
                    if target.path not in names:
                        name = re.sub(r"[^A-Za-z0-9_]", "_", str(target.path[-1])) if target.path else "root"
                        names[target.path] = name = f"{name}-{len(names)}" if name in targets else name
                        targets[name] = target.schema
                    part["$ref"] = f"#/$defs/{names[target.path]}"

    used: Json = {}
    waiting: list[str] = []

    def change(part: Json) -> Json:
        if "$ref" in part:
            waiting.append(part["$ref"].removeprefix("#/$defs/"))
        if left_open:
            part = {word: value for word, value in part.items() if not word.startswith("unevaluated")}
        return _modern(part, document.old_draft)

    root: Json = rewrite(_without_definitions(document.schema), change)
    for name in waiting:
        if name not in used and name in targets:
            used[name] = rewrite(_without_definitions(targets[name]), change)
    return root | {"type": "object"} | ({"$defs": used} if used else {})


def _without_definitions(schema: Any) -> Any:
    return rewrite(schema, lambda part: without(part, _ADDRESSING))


def _modern(part: Json, old_draft: bool) -> Json:
    if old_draft and "$ref" in part:  # There, a `$ref` hides its siblings.
        return {word: part[word] for word in ("$ref", "description", "default") if word in part}
    if old_draft:
        part = _upgraded(without(part, NEW_WORDS))
    if isinstance(part.get("items"), list):
        part["prefixItems"], part["items"] = part["items"], part.pop("additionalItems", {})
    if "array" in types(part) and part.get("items", True) is True:
        part["items"] = {}
    if "properties" in part:
        part["properties"] = {name: {} if below is True else below for name, below in part["properties"].items()}
    return part


def _upgraded(part: Json) -> Json:
    """Respells the keywords that draft 2020-12 would ignore or refuse."""
    for name, needs in part.pop("dependencies", {}).items():
        part.setdefault("dependentRequired" if isinstance(needs, list) else "dependentSchemas", {})[name] = needs
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(part.get(flag), bool) and part.pop(flag) and bound in part:  # Draft 4.
            part[flag] = part.pop(bound)
    return part


def flat(root: Json) -> Json:
    """A tidy schema whose root lists every argument in `properties`, with no union, condition or reference."""
    if not root.keys() & _NOT_AT_ROOT:
        return root | {"properties": root.get("properties", {})}
    always, every = facets(root, certain=True), facets(root)
    certain, possible = _declared(always), _declared(every)
    properties = {}
    for name, options in possible.items():
        word, schemas = ("allOf", certain[name]) if name in certain else ("anyOf", options)
        distinct = list({jsontext.canonical(schema): schema for schema in schemas}.values())
        properties[name] = distinct[0] if len(distinct) == 1 else {word: distinct}
    required = required_by(always)
    notes = [root["description"]] if "description" in root else []
    for branches in (part[word] for part in always for word in ("anyOf", "oneOf") if word in part):
        needs = [required_by(facets(root, branch, certain=True)) for branch in branches]
        required += [name for name in needs[0] if all(name in others for others in needs)]
        if all(rest := [[name for name in names if name not in required] for names in needs]):
            sets = " or ".join(dict.fromkeys(map(jsontext.dump, rest)))
            notes.append(f"Give one of these sets of arguments: {sets}.")
    dropped = _NOT_AT_ROOT | {"unevaluatedProperties", "additionalProperties"}
    merged = without(root, dropped) | {"properties": properties}
    closed = any(part.get("additionalProperties") is False for part in always)
    if any("patternProperties" in part for part in every):
        closed = False
    elif not closed and any(part.get("additionalProperties", False) is not False for part in every):
        merged["additionalProperties"] = True
    extras = {"required": list(dict.fromkeys(required)), "description": " ".join(notes)}
    return merged | {k: v for k, v in extras.items() if v} | ({"additionalProperties": False} if closed else {})


def _declared(parts: list[Json]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for part in parts:
        for name, schema in part.get("properties", {}).items():
            found.setdefault(name, []).append(schema)
    return found


def with_safe_keys(root: Json) -> Json:
    """Claude refuses some property names, such as `$filter`. As patterns they keep their spelling in calls."""
    odd = {name: schema for name, schema in root["properties"].items() if not PORTABLE_KEY.fullmatch(name)}
    if not odd:
        return root
    patterns = {"^" + re.sub(r"[\\^$.*+?()[\]{}|]", r"\\\g<0>", name) + "$": schema for name, schema in odd.items()}
    note = f"Also takes the arguments {jsontext.dump(list(odd))}, which patternProperties describes."
    return root | {
        "properties": without(root["properties"], odd),
        "patternProperties": root.get("patternProperties", {}) | patterns,
        "description": f"{root.get('description', '')} {note}".strip(),
    }
