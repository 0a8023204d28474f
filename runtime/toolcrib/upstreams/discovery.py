"""Asks a ToolServer's upstream what it offers."""

import asyncio
import base64

from yarl import URL

from toolcrib.clients.http import HttpClient, header_values, read_capped
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.kubernetes.secrets import usable
from toolcrib.clients.mcp.client import McpClient
from toolcrib.core.errors import ClusterError, ToolcribError
from toolcrib.core.masking import reveals, scrub
from toolcrib.core.result import Halt
from toolcrib.resources.kinds import CONFIG_MAP, SECRET
from toolcrib.resources.server import Offer, OpenApi, ToolServerSpec
from toolcrib.upstreams import hints, openapi
from toolcrib.upstreams.adoption import checked

_SECONDS = 20
_DOCUMENT_BYTES = 16 * 2**20


class Discovery:
    """Reads one namespace's upstreams, with that namespace's Secrets."""

    def __init__(self, cluster: Cluster, namespace: str, http_client: HttpClient) -> None:
        self._cluster, self._namespace, self._http_client = cluster, namespace, http_client
        self._mcp = McpClient(http_client)
        self._survey = hints.Survey(self._mcp)

    async def aclose(self) -> None:
        """Ends the MCP sessions. Call it before closing the HttpClient, which carries those last requests."""
        await self._mcp.close()

    async def read(self, name: str) -> dict[str, str]:
        """The data of a Secret. This is what `header_values` calls."""
        try:
            return usable(name, await self._cluster.get(SECRET, name, self._namespace))
        except ClusterError as error:
            raise ToolcribError(f'the operator needs `get` on the Secret "{name}": {error}') from None

    async def offer(self, server: str, spec: ToolServerSpec) -> Offer:
        """Raises ToolcribError, with text that may go into status."""
        used: list[str] = []
        try:
            async with asyncio.timeout(_SECONDS):
                if spec.mcp:
                    headers = await header_values(spec.mcp.headers, self, used)
                    tools = await self._mcp.list_tools(spec.mcp.url, headers)
                    offer = _of_mcp(server, tools)
                    offer.skipped.update(await self._survey.unsupported(spec.mcp.url, headers, tools))
                else:
                    assert spec.openapi
                    document = await self._document(spec.openapi, used)
                    offer = await asyncio.to_thread(openapi.offer, document, spec.openapi.url, spec.openapi.base_url)
        except TimeoutError:
            raise ToolcribError(f"no answer within {_SECONDS} s") from None
        except (Halt, ToolcribError) as error:
            cause = error.cause if isinstance(error, Halt) else str(error)
            kind = openapi.InvalidDocument if isinstance(error, openapi.InvalidDocument) else ToolcribError
            raise kind(scrub(cause, used).partition("\n")[0]) from None
        if await asyncio.to_thread(lambda: bool(used) and reveals(repr(offer), used)):
            raise ToolcribError("its definitions quote a Secret that it was sent")
        return await asyncio.to_thread(checked, offer, spec)

    async def _document(self, source: OpenApi, used: list[str]) -> bytes:
        if reference := source.config_map_key_ref:
            config_map = await self._cluster.get(CONFIG_MAP, reference.name, self._namespace) or {}
            if text := config_map.get("data", {}).get(reference.key):
                return str(text).encode()
            if encoded := config_map.get("binaryData", {}).get(reference.key):
                return base64.b64decode(encoded)
            raise ToolcribError(f'there is no ConfigMap "{reference.name}" with a key "{reference.key}"')
        url = URL(source.url or "")
        trusted = source.base_url and URL(source.base_url).origin() == url.origin()
        headers = await header_values(source.headers if trusted else [], self, used)
        async with self._http_client.request("GET", url, headers=headers) as response:
            if response.status != 200:
                raise ToolcribError(f"the document's address answered {response.status}")
            try:
                return await read_capped(response, _DOCUMENT_BYTES)
            except Halt:
                raise openapi.InvalidDocument("the document is over the limit of 16 MiB") from None


def _of_mcp(server: str, tools: list[dict[str, object]]) -> Offer:
    offer = Offer({}, {})
    for tool in tools:
        name = str(tool.get("name"))
        if name in offer.definitions or name in offer.skipped:
            offer.definitions.pop(name, None)
            offer.skipped[name] = "the server lists this name more than once"
        elif not isinstance(tool.get("inputSchema"), dict):
            offer.skipped[name] = "its inputSchema is not an object"
        elif hints.needs_tasks(tool):
            offer.skipped[name] = "it runs only as an MCP task"
        else:
            offer.definitions[name] = (
                hints.hints_of(tool)
                | {
                    "description": tool.get("description") or tool.get("title") or name,
                    "parameters": tool["inputSchema"],
                    "mcp": {"server": server, "tool": name},
                }
                | ({"returns": tool["outputSchema"]} if isinstance(tool.get("outputSchema"), dict) else {})
            )
    return offer
