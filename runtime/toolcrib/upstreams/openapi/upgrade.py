"""What an operator that could not read Swagger 2 left in a ToolServer's status."""

from toolcrib.core.jsontext import Json

# Those releases stored this fact only as text. They no longer change, so neither does the text.
_REFUSAL = "the document is Swagger 2: convert it to OpenAPI 3.0 or 3.1"


def was_refused_as_swagger(server: Json) -> bool:
    """Such a server has pinned nothing. If its first offer were trusted, an upgrade alone would serve a whole API."""
    return any(each.get("message", "").endswith(_REFUSAL) for each in server["status"].get("conditions", ()))
