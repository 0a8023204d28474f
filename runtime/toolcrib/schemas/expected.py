"""Says in words what a schema expects. Nothing here has seen a value."""

from collections.abc import Iterable

from toolcrib.core.jsontext import clip, dump
from toolcrib.schemas.places import Place, Shape

_RULES = {
    "number": {
        "minimum": "at least {}",
        "exclusiveMinimum": "more than {}",
        "maximum": "at most {}",
        "exclusiveMaximum": "less than {}",
        "multipleOf": "a multiple of {}",
    },
    "string": {"minLength": "length at least {}", "maxLength": "length at most {}", "pattern": "matching {}"},
    "array": {
        "minItems": "at least {} items",
        "maxItems": "at most {} items",
        "uniqueItems": "no item twice",
        "contains": "containing an item that fits {}",
        "minContains": "at least {} such items",
        "maxContains": "at most {} such items",
    },
    "object": {
        "minProperties": "at least {} properties",
        "maxProperties": "at most {} properties",
        "propertyNames": "with names that fit {}",
    },
}


def listed(values: Iterable[object], limit: int = 300) -> str:
    shown: list[str] = []
    length, texts = 0, [clip(dump(value), 80) for value in values]
    for text in texts:
        if (length := length + len(text) + 2) > limit:
            return f"{', '.join(shown)} and {len(texts) - len(shown):,} more"
        shown.append(text)
    return ", ".join(shown)


def expected(place: Place, shapes: list[Shape] | None = None) -> str:
    ways = dict.fromkeys(_shape(shape) for shape in shapes or place.shapes if shape.kinds)
    return clip("; or ".join(ways), 500) or "nothing here"


def _shape(shape: Shape) -> str:
    options = next((part.options for part in shape.parts if part.options is not None), None)
    if options is not None:
        options = [option for option in options if shape.valid(option)]
        return f"one of {listed(options)}" if len(options) > 1 else listed(options) or "nothing here"
    integer = any("integer" in named and "number" not in named for named in shape.said("type"))
    kinds = sorted("integer" if kind == "number" and integer else kind for kind in shape.kinds)
    words = ["a value" if len(kinds) == 6 else " or ".join(kinds)]
    if "object" in shape.kinds and shape.required:
        words[0] += f" with {listed(shape.required)}"
    rules = [rule for kind, rules in _RULES.items() if kind in shape.kinds for rule in rules.items()]
    for word, phrase in [*rules, ("not", "not fitting {}")]:
        words += [phrase.format(clip(dump(said), 200)) for said in shape.said(word) if said is not False]
    if shape.said("unevaluatedProperties") == [False]:
        words.append("no other properties than those declared")
    return ", ".join(words)
