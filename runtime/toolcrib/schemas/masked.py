"""The schema that a result still fits after it has been redacted."""

from toolcrib.core.jsontext import Json
from toolcrib.schemas.walk import rewrite

_SHAPE = {"properties", "items", "prefixItems", "allOf", "anyOf", "$schema", "$defs", "$ref", "title", "description"}


def allowing_masks(schema: Json) -> Json:
    """Keeps the shape and the descriptions of a tidied schema, and drops whatever a mask could break.

    Any value may become the text `***`, and any key may be masked. The other way would be to put a value that fits in
    its place, such as 0 or the first of an enum, but a model would take that for a fact.
    """
    return dict(rewrite(schema, _loosened)) | {"type": schema["type"]}


def _loosened(part: Json) -> Json:
    kept = {keyword: value for keyword, value in part.items() if keyword in _SHAPE}
    if "oneOf" in part:  # Once they are loosened, several branches may fit.
        kept.setdefault("anyOf", part["oneOf"])
    if types := part.get("type"):
        kept["type"] = types if "string" in types else [*([types] if isinstance(types, str) else types), "string"]
    return kept
