"""Arguments as labelled fields. Values travel as text, since a browser would round big integers."""

import json
import re
from typing import Any

from toolcrib.core.jsontext import Json, as_text, clip, parse
from toolcrib.core.masking import MASK
from toolcrib.core.result import Halt
from toolcrib.schemas.arguments import read
from toolcrib.schemas.places import KINDS, Document, Place, Shape, entries

_MOST_FIELDS = 500
"""A call with more values than this is shown as JSON."""
_NESTED_FIELDS = 40
_NESTED_DEPTH = 3
_PREVIEWED = 8


def parsed(text: str) -> Json | None:
    """Anyone with kubectl can store any text as an edit."""
    try:
        return read(text)
    except Halt:
        return None


def indented(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def label(name: str) -> str:
    """`order_id` and `orderId` become "Order id"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\w)[_-](?=\w)", " ", name).capitalize()


def words(value: Any) -> str:
    """Settings on one line, such as `calls: 5; per: 1m`."""
    if isinstance(value, dict):
        return "; ".join(f"{key}: {words(item)}" for key, item in value.items())
    return ", ".join(map(words, value)) if isinstance(value, list) else as_text(value)


def preview(arguments: Any) -> list[list[str]]:
    """Names and values for one line. Short values come first, so that a long note cannot push an amount out."""
    if not isinstance(arguments, dict):
        return [["", clip(as_text(arguments), 120)]]
    pairs = [[clip(name, 40), clip(as_text(value), 60)] for name, value in arguments.items()]
    return sorted(pairs, key=lambda pair: len(pair[1]) > 24 or pair[1] == MASK)[:_PREVIEWED]


def _said(shapes: list[Shape], word: str) -> Any:
    return next((value for shape in shapes for value in shape.said(word)), None)


def _declared(shapes: list[Shape]) -> dict[str, Place]:
    return {name: place for shape in reversed(shapes) for name, place in shape.properties.items()}


def _about(name: str, place: Place | None) -> Json:
    """A name that the schema lacks is the model's own. It stays as it is, so that it cannot pass for another."""
    if place is None:
        return {"name": name, "label": name, "declared": False, "kinds": []}
    shapes = [shape for shape in place.shapes if shape.kinds != {"null"}]
    choices = [next((part.options for part in shape.parts if part.options), None) for shape in shapes]
    return {
        "name": name,
        "label": _said(shapes, "title") or label(name),
        "declared": True,
        "description": _said(shapes, "description"),
        "kinds": sorted({kind for shape in shapes for kind in shape.kinds}),
        "options": [indented(option) for each in choices for option in each or ()] if all(choices) else [],
    }


def _field(about: Json, value: Any, place: Place | None, depth: int) -> Json:
    field = about | {"kind": KINDS[type(value)], "json": indented(value)}
    if type(value) in (dict, list) and 0 < len(value) <= _NESTED_FIELDS and depth < _NESTED_DEPTH:
        shapes = place.shapes_for(value) if place else []
        declared, inside = _declared(shapes), []
        for key, item in entries(value):
            if isinstance(key, int):
                inner, named = shapes[0].below(key) if shapes else None, {"label": str(key + 1), "declared": True}
            else:
                inner, named = declared.get(key), _about(key, declared.get(key))
            inside.append(_field(named, item, inner, depth + 1))
        field["fields"] = inside
    return field


def _count(fields: list[Json]) -> int:
    return len(fields) + sum(_count(field.get("fields", [])) for field in fields)


def parameters(schema: Json) -> list[Json]:
    """What a tool takes, without values. The required ones come first, since Kubernetes has sorted the rest by name."""
    shapes = Document(schema).root.by_kind["object"]
    declared = _declared(shapes)
    required = [name for name in shapes[0].required if all(name in each.required for each in shapes)] if shapes else []
    names = dict.fromkeys(name for name in (*required, *declared) if name in declared)
    return [_about(name, declared[name]) | {"required": name in required} for name in names]


def shown(text: str, schema: Json | None = None) -> Json:
    """Arguments as `json`, and if they can be, as `fields`. `absent` has the parameters that they leave out."""
    if (arguments := parsed(text)) is None:
        return {"json": text, "fields": None, "absent": []}
    declared = _declared(Document(schema or {}).root.by_kind["object"])
    about = {each["name"]: each for each in parameters(schema or {})}
    names = [name for name in about | arguments if name in arguments]
    fields = [_field(about.get(name) or _about(name, None), arguments[name], declared.get(name), 0) for name in names]
    absent = [each for name, each in about.items() if name not in arguments]
    return {"json": indented(arguments), "fields": fields if _count(fields) <= _MOST_FIELDS else None, "absent": absent}


def value(text: str) -> Json:
    """One value, from its JSON text, as a field without a name."""
    try:
        return _field({"declared": True}, parse(text), None, 0)
    except ValueError:  # It was cut short.
        return {"declared": True, "kind": "object", "json": text}
