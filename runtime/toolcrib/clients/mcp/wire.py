"""MCP's Streamable HTTP: one request and its answer, in any revision."""

import asyncio
import base64
import contextlib
import re
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, NamedTuple

import aiohttp
from pydantic_core import to_json
from yarl import URL

from toolcrib.clients.http import HttpClient, read_capped
from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt, outcome_unknown, too_large

STATELESS = "2026-07-28"
WITH_SESSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
CLIENT = {"name": "toolcrib", "version": version("toolcrib")}
WITH_FORMS: Json = {"elicitation": {"form": {}}}
"""The capabilities of a client whose user can be asked a question."""
_ENVELOPE = {"io.modelcontextprotocol/protocolVersion": STATELESS, "io.modelcontextprotocol/clientInfo": CLIENT}
_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
_PROGRESS = "progressToken"
_EVERY_LOG = {"io.modelcontextprotocol/logLevel": "debug"}
Take = Callable[[Json], bool]
"""Is offered a server's own request or notification, and says whether it has dealt with it."""
_TOKEN = re.compile(r"[!#$%&'*+\-.^_`|~0-9A-Za-z]+")
_LINGER_SECONDS = 0.05
_RESUME_ATTEMPTS = 5
_RESUME_SECONDS = 0.25


class McpRequest(NamedTuple):
    """One JSON-RPC request, before it is given an ID and a session."""

    method: str
    params: Json
    limit: int = 2**20
    """The most bytes in each message that comes back."""
    schema: Any = None
    """For `tools/call`, the schema of the arguments, which may ask for some to be repeated in headers."""
    proceed: Callable[[], None] | None = None
    """Called just before the request is sent. It may raise Halt."""
    capabilities: Json | None = None
    """What the server is told that the client can do."""
    on_progress: Callable[[Json], None] | None = None
    """Each of these three takes the `params` of a message that the server sends in the course of this request."""
    on_log: Callable[[Json], None] | None = None
    on_question: Callable[[Json, str], Awaitable[Json]] | None = None
    """It also takes a name for the question."""


class Answer(NamedTuple):
    """What a server said to one request."""

    status: int
    message: Json
    """Empty if an HTTP error came without a JSON-RPC one."""
    data: bytes
    """The message as it was written."""
    response: aiohttp.ClientResponse

    @property
    def result(self) -> Json | None:
        result = self.message.get("result")
        return result if type(result) is dict and self.status < 300 and not self.error else None

    @property
    def error(self) -> Json:
        error = self.message.get("error")
        return error if type(error) is dict else {}

    @property
    def refused(self) -> bool:
        """As by a server that does not know the session or the revision. A POST that became a GET may have run."""
        return self.status in (400, 404) and self.response.method == "POST"

    def fault(self, method: str) -> str:
        """Why there is no result, in words that quote nothing but numbers."""
        code = self.error.get("code")
        facts = [f"HTTP {self.status}"] if self.status >= 300 else []
        if self.error:
            facts.append(f"error {code}" if type(code) is int and abs(code) < 2**31 else "an error")
        return f"The MCP server answered {method} with {' and '.join(facts) or 'a result that is not an object'}."


@dataclass
class _Position:
    """How far an event stream has been read, which is where another connection takes it up."""

    last_id: str = ""
    retry: float = _RESUME_SECONDS
    """How long to wait before that. The server may say."""


class _Reader(NamedTuple):
    """What is known of one request while its event stream is read."""

    id: int
    request: McpRequest
    position: _Position
    token: str | None = None
    """What the server names this request by, in its reports of progress."""
    take: Take | None = None


@dataclass(eq=False, repr=False)  # The headers may hold a Secret.
class Session:
    """How to address one server. Without a revision, it is good only for `initialize`."""

    http_client: HttpClient
    url: URL
    configured_headers: dict[str, str]
    revision: str | None = None
    id: str | None = None
    offers: Json = field(default_factory=dict)
    """The server's capabilities."""
    requests: int = 0
    """How many are under way."""

    def __post_init__(self) -> None:
        self.stateless = self.revision == STATELESS
        own = {
            "content-type": "application/json",
            "accept": "application/json, text/event-stream",
            "mcp-protocol-version": self.revision,
            "mcp-session-id": self.id,
        }
        merged = {name.lower(): value for name, value in self.configured_headers.items()} | own
        self._headers = {name: value for name, value in merged.items() if value is not None}

    async def ask(self, id: int, request: McpRequest, take: Take | None = None) -> Answer:
        method, params, headers, meta = request.method, request.params, self._headers, Json()
        # The token is random, so that it is unique even where many processes reach a server through one session.
        if token := request.on_progress and secrets.token_hex(12):
            meta[_PROGRESS] = token
        if self.stateless:
            meta |= _ENVELOPE | {_CAPABILITIES: request.capabilities or {}} | (_EVERY_LOG if request.on_log else {})
            headers = headers | {"mcp-method": method}
            if method == "tools/call":
                headers = dict(_mirrored(request.schema, params["arguments"])) | headers
                headers["mcp-name"] = _header_value(params["name"])
            elif method == "resources/read":
                headers["mcp-name"] = _header_value(params["uri"])
        if meta:
            params = params | {"_meta": params.get("_meta", {}) | meta}
        body = to_json({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        self.requests += 1
        try:
            return await self._post(headers, body, _Reader(id, request, _Position(), token, take))
        finally:
            self.requests -= 1

    async def _post(self, headers: dict[str, str], body: bytes, reader: _Reader) -> Answer:
        id, limit, proceed = reader.id, reader.request.limit, reader.request.proceed
        async with self.http_client.request("POST", self.url, proceed, headers=headers, data=body) as response:
            if response.status >= 300:
                return Answer(response.status, await _error_message(response), b"", response)
            if response.content_type != "text/event-stream":
                data = await read_capped(response, limit)
                if (message := _message(data)).get("id") != id and "error" not in message:
                    raise outcome_unknown("The MCP server's answer is not for the request that it was sent.")
                return Answer(response.status, message, data, response)
            if answer := await self._from_stream(response, reader):
                return answer
        if answer := await self._resume(response, reader):
            return answer._replace(response=response)
        raise outcome_unknown("The MCP server's stream ended without an answer, and could not be resumed.")

    async def _resume(self, first: aiohttp.ClientResponse, reader: _Reader) -> Answer | None:
        """Asks for the rest of a stream. That is a GET, so the request itself is not sent again."""
        headers, position = self._headers_for_get(), reader.position
        if not self.id and (begun := first.headers.get("mcp-session-id")):  # The stream answers `initialize`.
            headers["mcp-session-id"] = begun
        attempts = 0
        while attempts < _RESUME_ATTEMPTS and not self.stateless and (last_id := position.last_id):
            await asyncio.sleep(position.retry)
            request = self.http_client.request("GET", self.url, headers=headers | {"last-event-id": last_id})
            async with contextlib.AsyncExitStack() as stack:
                response = None
                with contextlib.suppress(Halt):  # It would tell of the GET's fate, and that is not the request's.
                    response = await stack.enter_async_context(request)
                if response and response.status == 200 and response.content_type == "text/event-stream":
                    if answer := await self._from_stream(response, reader):
                        return answer
                elif response and response.status < 500 and response.status not in (409, 429):
                    return None
            attempts = attempts + 1 if position.last_id == last_id else 0
        return None

    def _headers_for_get(self) -> dict[str, str]:
        return {name: value for name, value in self._headers.items() if name != "content-type"}

    async def listen(self, opened: Callable[[], None], take: Take) -> None:
        """Reads the session's stream of messages that belong to no request, until it ends."""
        with contextlib.suppress(Halt):
            async with self.http_client.request("GET", self.url, headers=self._headers_for_get()) as response:
                opened()
                if response.status == 200 and response.content_type == "text/event-stream":
                    await self._from_stream(response, _Reader(0, McpRequest("", {}), _Position(), take=take))

    async def _from_stream(self, response: aiohttp.ClientResponse, reader: _Reader) -> Answer | None:
        """None if the stream ends or breaks before the answer."""
        with contextlib.suppress(aiohttp.ClientError):
            async with contextlib.aclosing(_events(response.content, reader.request.limit, reader.position)) as events:
                async for data in events:
                    message = _message(data)
                    if "method" in message:
                        await self._hear(message, reader)
                    elif message.get("id") == reader.id or (message.get("id") is None and "error" in message):
                        await _linger(response)
                        return Answer(response.status, message, data, response)
        return None

    async def _hear(self, message: Json, reader: _Reader) -> None:
        """Deals with a request or a notification of the server's own."""
        method, params, request = message["method"], message.get("params"), reader.request
        if reader.take and reader.take(message):
            return
        if "id" in message:
            declined = {"error": {"code": -32601, "message": "Method not found"}}
            reply: Json = {"result": {}} if method == "ping" else declined
            with contextlib.suppress(Halt):  # The reply's fate says nothing of the call's.
                await self.tell({"id": message["id"]} | reply)
        elif type(params) is not dict:
            return
        elif method == "notifications/message" and request.on_log:
            request.on_log(params)
        elif method == "notifications/progress" and request.on_progress and params.get(_PROGRESS) == reader.token:
            request.on_progress(params)

    async def tell(self, message: Json) -> None:
        """Sends a notification or a reply."""
        body = to_json({"jsonrpc": "2.0"} | message)
        async with self.http_client.request("POST", self.url, headers=self._headers, data=body):
            pass

    async def end(self) -> None:
        async with self.http_client.request("DELETE", self.url, headers=self._headers):
            pass


async def _linger(response: aiohttp.ClientResponse) -> None:
    """Only a stream that has ended gives its connection back."""
    if not response.content.is_eof():
        with contextlib.suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(_LINGER_SECONDS):
                await response.content.wait_eof()


def _message(data: bytes) -> Json:
    try:
        message = jsontext.parse(data)
    except ValueError as error:
        raise outcome_unknown(f"The MCP server's answer cannot be read as JSON: {error}.") from None
    if type(message) is not dict:
        raise outcome_unknown("The MCP server's answer is not a JSON-RPC message.")
    return message


async def _error_message(response: aiohttp.ClientResponse) -> Json:
    """The JSON-RPC message in an HTTP error, whose status counts whatever its body is."""
    try:
        return _message(await read_capped(response, 2**16))
    except Halt:
        return {}


async def _events(stream: aiohttp.StreamReader, limit: int, position: _Position) -> AsyncGenerator[bytes, None]:
    """The data of each server-sent event that has any.

    An event's ID goes into `position` only once the event is whole. Otherwise a stream that broke in the middle of the
    answer would be resumed after it.
    """
    line, data, after_cr, event_id = bytearray(), bytearray(), False, position.last_id
    async for chunk in stream.iter_any():
        pieces = (chunk.removeprefix(b"\n") if after_cr else chunk).splitlines(keepends=True)
        after_cr = chunk.endswith(b"\r")
        for piece in pieces:
            line += piece
            if len(line) + len(data) > limit:
                raise too_large(limit)
            if not piece.endswith((b"\n", b"\r")):
                continue
            name, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
            if name == b"data":
                data += value
            elif name == b"id":
                text = value.rstrip(b"\r\n").removeprefix(b" ").decode(errors="replace")
                event_id = text if text.isprintable() else event_id
            elif name == b"retry" and re.fullmatch(rb" ?[0-9]{1,9}\s+", value):
                position.retry = int(value) / 1000
            elif line[0] in b"\r\n":
                position.last_id = event_id
                if data.strip():
                    yield bytes(data)
                data.clear()
            line.clear()


def _mirrored(schema: Any, arguments: Json) -> Iterator[tuple[str, str]]:
    """The headers that `x-mcp-header` asks for."""
    properties = schema.get("properties") if type(schema) is dict else None
    if type(properties) is not dict:
        return
    for name, value in arguments.items():
        if type(child := properties.get(name)) is not dict:
            continue
        token = child.get("x-mcp-header")
        if type(value) is dict:
            yield from _mirrored(child, value)
        elif type(token) is str and _TOKEN.fullmatch(token) and isinstance(value, str | int | float):
            yield f"mcp-param-{token.lower()}", _header_value(jsontext.as_text(value))


def _header_value(text: str) -> str:
    looks_encoded = text.startswith("=?base64?") and text.endswith("?=")
    if text.isascii() and text.isprintable() and text == text.strip() and not looks_encoded:
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="
