"""Names a set of policies, so that a call's audit record can say which ones judged it."""

from collections.abc import Iterable

from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json


def policies_version(records: Iterable[Json]) -> str:
    """The same in a Toolbox and in the operator, which records what each version holds.

    Stops are left out, since a Toolbox learns of them before the operator does. A policy from a file has no uid or
    generation, so its spec counts instead.
    """
    versions = (
        [each["name"], each.get("provisional"), [each["uid"], each["generation"]] if each.get("uid") else each["spec"]]
        for each in records
        if "stop" not in each
    )
    return jsontext.digest(sorted(map(jsontext.canonical, versions)), 12)
