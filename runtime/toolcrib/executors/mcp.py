"""Tools of an MCP server."""

from toolcrib.clients.bridges import WithBridges
from toolcrib.clients.http import HttpClient
from toolcrib.clients.kubernetes.secrets import Secrets
from toolcrib.clients.mcp.client import McpClient
from toolcrib.clients.mcp.wire import McpRequest
from toolcrib.clients.stdio import address_of
from toolcrib.core import tracing
from toolcrib.core.jsontext import Json
from toolcrib.executors.base import Content, Executor, Job, Probe
from toolcrib.executors.mcp_content import content_of
from toolcrib.state.format import Revision


class McpTools(Executor):
    """The executor of `mcp` Tools."""

    def __init__(self, http_client: HttpClient, secrets: Secrets) -> None:
        self._bridges = WithBridges(http_client)
        self._client, self._secrets = McpClient(self._bridges), secrets

    def probe(self, revision: Revision) -> Probe:
        endpoint = revision.endpoint
        assert endpoint

        async def list_tools() -> None:
            await self._client.list_tools(*await address_of(revision, self._secrets, []))

        return Probe(("mcp", endpoint.stdio and revision.server, endpoint.model_dump_json()), list_tools)

    async def run(self, job: Job) -> Content:
        definition, endpoint = job.revision.definition, job.revision.endpoint
        assert definition.mcp and endpoint
        url, headers = await address_of(job.revision, self._secrets, job.secrets, job.caller)
        params: Json = {"name": definition.mcp.tool, "arguments": job.arguments}
        if trace := tracing.carrier():
            params["_meta"] = trace
        request = McpRequest("tools/call", params, job.max_output, definition.parameters, job.proceed)
        answer = await self._client.call_tool(url, headers, job.caller, request)
        return content_of(answer.result or {}, answer.data)

    async def close(self) -> None:
        await self._client.close()
        await self._bridges.close()
