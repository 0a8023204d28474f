"""Stores a tool's title, annotations and `readOnly` apart from its other restrictions.

An agent of an earlier release refuses a tool whose state has a field that it does not know. Most imported tools have
these fields, so they are kept where such an agent does not look. It can do without them: a rule that reads one cannot
be evaluated there, and so fails closed.
"""

from toolcrib.core.jsontext import Json

_FIELDS = ("title", "annotations", "readOnly")


def take(restrictions: Json) -> Json:
    """Removes the hints from stored restrictions, and gives them."""
    return {field: restrictions.pop(field) for field in _FIELDS if field in restrictions}


def places(state: Json) -> dict[str, Json]:
    """The restrictions in a stored ToolState, by the name that their hints are kept under."""
    found = {
        "stable": state.get("stable", {}).get("face"),
        "canary": state.get("canary", {}).get("release", {}).get("face"),
        "unserved": state.get("unserved"),
    }
    return {name: restrictions for name, restrictions in found.items() if restrictions}
