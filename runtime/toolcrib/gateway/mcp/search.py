"""The two tools that stand for a catalogue which is too large to list: one finds tools, and the other calls them."""

from collections.abc import Mapping
from typing import Any

from toolcrib.core import jsontext
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Result, invalid
from toolcrib.schemas.arguments import Schema
from toolcrib.toolbox.lists.search import MAX_QUERY
from toolcrib.toolbox.toolbox import Toolbox

SEARCH, CALL = "search_tools", "call_tool"
_SEARCH_ARGUMENTS = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "maxLength": MAX_QUERY, "description": "A few keywords for what you want to do."},
        "limit": {"type": "integer", "minimum": 1, "maximum": 50, "default": 10},
    },
    "required": ["query"],
    "additionalProperties": False,
}
_CALL_ARGUMENTS = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": f"The tool's name, as {SEARCH} gave it."},
        "arguments": {"type": "object", "description": "Arguments that fit the tool's inputSchema."},
    },
    "required": ["name"],
    "additionalProperties": False,
}
TOOLS: list[Json] = [
    {
        "name": SEARCH,
        "title": "Search tools",
        "description": f"Finds tools by keywords, best match first, each with its inputSchema. Run one with {CALL}.",
        "inputSchema": _SEARCH_ARGUMENTS,
        "annotations": {"readOnlyHint": True, "openWorldHint": False},
    },
    {
        "name": CALL,
        "title": "Call a tool",
        "description": f"Runs a tool that {SEARCH} found, and gives its result.",
        "inputSchema": _CALL_ARGUMENTS,
    },
]
_search_schema = Schema(_SEARCH_ARGUMENTS)


def search(box: Toolbox, caller: Caller, arguments: Any) -> Result:
    """Raises Halt if the arguments are wrong."""
    asked, _ = _search_schema.accept_with_text(arguments, frozenset())
    found = {"tools": box.tools(caller, "mcp", query=asked["query"], limit=int(asked["limit"]))}
    text = jsontext.dump(found) if found["tools"] else "No tool matches. Try other words, or fewer."
    return Result("ok", Reason.OK, text, found)


def inner_call(arguments: Mapping[str, Any] | None) -> tuple[str, Any]:
    """The name and the arguments that `call_tool` was given. The call path checks those arguments, as any others."""
    name = (arguments or {}).get("name")
    if not arguments or type(name) is not str or not arguments.keys() <= {"name", "arguments"}:
        raise invalid(f"{CALL} takes a tool's `name`, and that tool's arguments inside `arguments`.")
    return name, arguments.get("arguments")
