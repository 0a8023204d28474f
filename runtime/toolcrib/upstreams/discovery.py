"""Asks a ToolServer's upstream what it offers."""

import asyncio
import base64
from typing import Protocol

import msgspec
from yarl import URL

from toolcrib.clients.bridges import WithBridges
from toolcrib.clients.http import HttpClient, header_values, read_capped
from toolcrib.clients.kubernetes.secrets import Secrets
from toolcrib.clients.mcp.client import McpClient
from toolcrib.clients.oauth.tokens import Tokens
from toolcrib.clients.stdio import Address
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import reveals, scrub
from toolcrib.core.result import Halt
from toolcrib.core.stdio import Condition
from toolcrib.resources.server import Offer, OpenApi, ToolServerSpec
from toolcrib.resources.stdio import Stdio
from toolcrib.upstreams import hints, openapi
from toolcrib.upstreams.adoption import checked

_SECONDS = 20
_DOCUMENT_BYTES = 16 * 2**20


class References(Secrets, Protocol):
    """The Secrets and ConfigMaps that ToolServers name: those of one namespace, or of a set of files."""

    async def config_map(self, name: str) -> Json | None: ...


class Discovery:
    """Reads the upstreams of one namespace, or of one set of files."""

    def __init__(self, references: References, http_client: HttpClient) -> None:
        self._tokens = Tokens(http_client, references)
        self._references, self._http_client = references, WithBridges(self._tokens)
        self._mcp = McpClient(self._http_client)
        self._survey = hints.Survey(self._mcp)

    async def aclose(self) -> None:
        """Ends the MCP sessions. Call it before closing the HttpClient, which carries those last requests."""
        await self._tokens.close()
        await self._mcp.close()
        await self._http_client.close()

    async def condition(self, stdio: Stdio, bridge: Address) -> Condition:
        """Asks a stdio server's bridge, which starts the server if it is not running."""
        url, headers = bridge.of(stdio)
        try:
            async with (
                asyncio.timeout(_SECONDS),
                self._http_client.request("GET", URL(url) / "status", headers=headers) as response,
            ):
                if response.status != 200:  # It is the one that ran the last spec.
                    return Condition("The server is being replaced.")
                return msgspec.json.decode(await read_capped(response, 2**16), type=Condition)
        except Halt as halt:
            return Condition(halt.cause)
        except (TimeoutError, msgspec.DecodeError):
            return Condition("The server's bridge does not answer.")

    async def offer(self, server: str, spec: ToolServerSpec, bridge: Address | None = None) -> Offer:
        """A stdio server is read through its `bridge`. Raises ToolcribError, with text that may go into status."""
        used: list[str] = []
        try:
            async with asyncio.timeout(_SECONDS):
                if spec.mcp:
                    url, headers = spec.mcp.url, await header_values(spec.mcp.headers, self._references, used)
                    if spec.mcp.stdio and bridge:
                        url, headers = bridge.of(spec.mcp.stdio)
                    async with self._tokens.authorizing(spec.mcp.auth, url, None, used) as token:
                        tools = await self._mcp.list_tools(url, headers := token.added_to(headers))
                        offer = of_mcp(server, tools)
                        offer.skipped.update(await self._survey.unsupported(url, headers, tools))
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
            config_map = await self._references.config_map(reference.name) or {}
            if text := config_map.get("data", {}).get(reference.key):
                return str(text).encode()
            if encoded := config_map.get("binaryData", {}).get(reference.key):
                return base64.b64decode(encoded)
            raise ToolcribError(f'there is no ConfigMap "{reference.name}" with a key "{reference.key}"')
        url = URL(source.url or "")
        trusted = source.base_url and URL(source.base_url).origin() == url.origin()
        headers = await header_values(source.headers if trusted else [], self._references, used)
        async with (
            self._tokens.authorizing(source.auth if trusted else None, str(url), None, used) as token,
            self._http_client.request("GET", url, headers=token.added_to(headers)) as response,
        ):
            if response.status != 200:
                raise ToolcribError(f"the document's address answered {response.status}")
            try:
                return await read_capped(response, _DOCUMENT_BYTES)
            except Halt:
                raise openapi.InvalidDocument("the document is over the limit of 16 MiB") from None


def of_mcp(server: str, tools: list[dict[str, object]]) -> Offer:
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
