"""Tools of an MCP server."""

from toolcrib.clients.http import HttpClient, header_values
from toolcrib.clients.kubernetes.secrets import Secrets
from toolcrib.clients.mcp.client import McpClient
from toolcrib.clients.mcp.wire import McpRequest
from toolcrib.core import tracing
from toolcrib.core.jsontext import Json
from toolcrib.executors.base import Content, Executor, Job, Probe
from toolcrib.executors.mcp_content import content_of
from toolcrib.state.format import Revision


class McpTools(Executor):
    """The executor of `mcp` Tools."""

    def __init__(self, http_client: HttpClient, secrets: Secrets) -> None:
        self._client, self._secrets = McpClient(http_client), secrets

    def probe(self, revision: Revision) -> Probe:
        endpoint = revision.endpoint
        assert endpoint

        async def list_tools() -> None:
            await self._client.list_tools(endpoint.url, await header_values(endpoint.headers, self._secrets, []))

        return Probe(("mcp", endpoint.model_dump_json()), list_tools)

    async def run(self, job: Job) -> Content:
        definition, endpoint = job.revision.definition, job.revision.endpoint
        assert definition.mcp and endpoint
        headers = await header_values(endpoint.headers, self._secrets, job.secrets)
        params: Json = {"name": definition.mcp.tool, "arguments": job.arguments}
        if trace := tracing.carrier():
            params["_meta"] = trace
        request = McpRequest("tools/call", params, job.max_output, definition.parameters, job.proceed)
        answer = await self._client.call_tool(endpoint.url, headers, job.caller, request)
        return content_of(answer.result or {}, answer.data)

    async def close(self) -> None:
        await self._client.close()
