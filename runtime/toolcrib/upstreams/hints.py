"""What an MCP server says of its tools besides their definitions, and what it has that Toolcrib cannot serve."""

import asyncio
from collections.abc import Mapping

from toolcrib.clients.mcp.client import McpClient
from toolcrib.core.caches import keep
from toolcrib.core.jsontext import Json, clip, digest
from toolcrib.core.result import Halt

FIELDS = ("title", "annotations")
"""The keys of a definition that hold its hints."""
_FLAGS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_SURVEY_SECONDS = 5
_NEEDS_MORE = "the server offers it only to a client that has sampling, roots, tasks or URL elicitation"
_BESIDES_TOOLS = {
    "prompts": "the server has prompts, and only tools are served",
    "resources": "the server has resources, and only those that a call links to can be read",
}


def hints_of(tool: Mapping[str, object]) -> Json:
    """An entry's title and annotations, as a Tool's spec takes them. A malformed hint is left out."""
    given = tool.get("annotations")
    given = given if isinstance(given, dict) else {}
    annotations = {name: given[name] for name in _FLAGS if type(given.get(name)) is bool} | _title(given)
    return _title(tool) | ({"annotations": annotations} if annotations else {})


def _title(holder: Mapping[str, object]) -> Json:
    title = holder.get("title")
    return {"title": clip(title, 253)} if isinstance(title, str) and title else {}


def needs_tasks(tool: Mapping[str, object]) -> bool:
    execution = tool.get("execution")
    return isinstance(execution, dict) and execution.get("taskSupport") == "required"


class Survey:
    """Finds what servers have beyond the tools that they list for Toolcrib. It asks again only when a list changes."""

    def __init__(self, client: McpClient) -> None:
        self._client = client
        self._known: dict[str, dict[str, str]] = {}

    async def unsupported(self, url: str, headers: dict[str, str], listed: list[Json]) -> dict[str, str]:
        """Why each such thing is skipped. This is only for people to read, so a failure gives nothing."""
        names = {tool["name"] for tool in listed}
        if (key := digest([url, sorted(names)])) not in self._known:
            try:
                async with asyncio.timeout(_SURVEY_SECONDS):
                    every, kinds = await self._client.survey(url, headers)
                # The list is read again, or a tool that was added just now would pass for one that is kept back.
                if hidden := {tool["name"] for tool in every} - names:
                    hidden -= {tool["name"] for tool in await self._client.list_tools(url, headers)}
            except (Halt, TimeoutError):
                return {}
            others = {f"({kind})": _BESIDES_TOOLS[kind] for kind in kinds}
            keep(self._known, key, dict.fromkeys(sorted(hidden), _NEEDS_MORE) | others, 1024)
        return {name: why for name, why in self._known[key].items() if name not in names}
