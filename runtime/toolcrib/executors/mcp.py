"""Tools of an MCP server."""

import functools
from typing import Any

from toolcrib.backends.secrets import Secrets
from toolcrib.core import jsontext, tracing
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt, failed
from toolcrib.executors.base import Content, Job, Probe
from toolcrib.executors.mcp_client import McpClient
from toolcrib.executors.outbound import Outbound, header_values
from toolcrib.resources.http import Endpoint
from toolcrib.state.format import Release


class McpTools:
    def __init__(self, outbound: Outbound, secrets: Secrets) -> None:
        self._client, self._secrets = McpClient(outbound), secrets

    def obstacle(self, release: Release) -> None:
        return None

    def probe(self, release: Release) -> Probe:
        assert release.endpoint
        return Probe(("mcp", release.endpoint.model_dump_json()), functools.partial(self._list, release.endpoint))

    async def _list(self, endpoint: Endpoint) -> None:
        await self._client.list_tools(endpoint.url, await header_values(endpoint.headers, self._secrets, []))

    async def run(self, job: Job) -> Content:
        definition, endpoint = job.release.definition, job.release.endpoint
        assert definition.mcp and endpoint
        headers = await header_values(endpoint.headers, self._secrets, job.secrets)
        params: Json = {"name": definition.mcp.tool, "arguments": job.arguments}
        if trace := tracing.carrier():
            params["_meta"] = trace
        result = await self._client.call_tool(
            endpoint.url, headers, params, schema=definition.parameters, limit=job.max_output, proceed=job.proceed
        )
        return _content(result)

    async def close(self) -> None:
        await self._client.close()


def _content(result: Json) -> Content:
    if result.get("resultType") not in (None, "complete"):
        raise failed("result", "The MCP server wants input or another request before it answers, which is unsupported.")
    blocks, structured = result.get("content"), result.get("structuredContent")
    if blocks is None and (structured is not None or result.get("isError")):
        blocks = []
    if type(blocks) is not list or not all(map(_is_block, blocks)):
        raise failed("result", "The MCP server's `content` is not a list of content blocks.")
    texts = [_text(block) for block in blocks]
    if structured is not None and not any(block["type"] == "text" for block in blocks):
        texts.append(jsontext.dump(structured))
    text = "\n".join(texts)
    if result.get("isError"):
        raise Halt("error", "tool_error", text or "The tool failed, and did not say why.")
    if structured is not None:
        return Content(structured, text, blocks)
    return Content(text if all(block["type"] == "text" for block in blocks) else blocks, text, blocks)


def _is_block(block: Any) -> bool:
    kind = block.get("type") if type(block) is dict else None
    return type(kind) is str and (kind != "text" or type(block.get("text")) is str)


def _text(block: Json) -> str:
    """What a model that reads only text is given for a block."""
    inner = block.get("resource") if block["type"] == "resource" else None
    about = inner if type(inner) is dict else block
    if type(text := about.get("text")) is str:
        return text
    facts = [about[field] for field in ("name", "uri", "mimeType") if type(about.get(field)) is str]
    return f"[{' '.join(jsontext.clip(fact, 500) for fact in (block['type'], *facts))}]"
