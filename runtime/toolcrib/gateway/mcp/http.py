"""`/mcp`. A plain, valid `tools/call` or `tools/list` takes a direct route. The SDK answers the rest, errors too."""

from typing import Any

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.inbound import InboundModernRoute, classify_inbound_request
from mcp_types import (
    CLIENT_CAPABILITIES_META_KEY,
    DEFAULT_NEGOTIATED_VERSION,
    SERVER_INFO_META_KEY,
    CallToolRequestParams,
    PaginatedRequestParams,
)
from mcp_types.methods import serialize_server_result, validate_client_request
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from toolcrib.core.jsontext import Json
from toolcrib.gateway import streams
from toolcrib.gateway.auth.identity import Identity
from toolcrib.gateway.mcp import sessions as mcp_sessions
from toolcrib.gateway.mcp.calls import has_forms, traced
from toolcrib.gateway.mcp.headers import accepts, normalise
from toolcrib.gateway.mcp.server import McpServer
from toolcrib.gateway.request import AuthenticatedRequest
from toolcrib.toolbox.toolbox import Toolbox

_ENVELOPE = {"jsonrpc", "id", "method", "params"}
_DIRECT: dict[str, type[BaseModel]] = {"tools/call": CallToolRequestParams, "tools/list": PaginatedRequestParams}


class McpHttp:
    def __init__(self, box: Toolbox, source: streams.Streams, wait: float) -> None:
        self._box, self._streams = box, source
        self._server = McpServer(box, source, wait, lambda context: AuthenticatedRequest.of(context.request).who)
        self._stamp = self._server.server_info_stamp
        self.sdk = StreamableHTTPSessionManager(self._server, json_response=True, stateless=True)

    async def __call__(self, visit: AuthenticatedRequest, scope: Scope, receive: Receive, send: Send) -> None:
        normalise(scope, visit.headers)
        version = visit.headers.get("mcp-protocol-version", DEFAULT_NEGOTIATED_VERSION)
        legacy = version in HANDSHAKE_PROTOCOL_VERSIONS
        if scope["method"] == "POST":
            message = _parsed(visit.body)
            if len(visit.headers) == len(scope["headers"]) and self.is_plain(message, visit.headers, version):
                if message["method"] == "tools/list":
                    return await self._list(visit, message, version, send)
                return await self._call(visit, message, version, receive, send)
            if legacy and message.get("method") == "initialize":
                send = mcp_sessions.opening(message, send)
            elif legacy and "method" not in message and message.keys() & {"result", "error"}:
                await mcp_sessions.hand_over(self._box, visit.who, message)
                return await Response(status_code=202)(scope, receive, send)
            del message  # The SDK parses the body for itself, and may keep a second copy in its models.
            visit.will_parse(copies=2)
        elif scope["method"] == "GET" and legacy and accepts(visit.headers["accept"])[1]:
            return await streams.response(mcp_sessions.notifications(self._streams, visit.who))(scope, receive, send)
        return await self.sdk.handle_request(scope, visit.replay(receive), send)

    def is_plain(self, message: Json, headers: dict[str, str], version: str) -> bool:
        if not (
            message.keys() <= _ENVELOPE
            and type(method := message.get("method")) is str
            and method in _DIRECT
            and message.get("jsonrpc") == "2.0"
            and type(message.get("id")) in (int, str)
            and type(params := message.get("params", {})) is dict
            and headers["content-type"] == "application/json"
            and accepts(headers["accept"])[0]
        ):
            return False
        legacy = version in HANDSHAKE_PROTOCOL_VERSIONS
        if not legacy and type(classify_inbound_request(message, headers=headers)) is not InboundModernRoute:
            return False
        try:
            validate_client_request(method, version, params)
            _DIRECT[method].model_validate(params, by_name=False)
        except ValidationError:
            return False
        if "requestState" in params or "inputResponses" in params:
            return False
        return legacy or method == "tools/list" or not self._server.schema_with_headers(params["name"])

    async def _list(self, visit: AuthenticatedRequest, message: Json, version: str, send: Send) -> None:
        """The SDK would check and copy every schema twice, at each request."""
        result = self._server.listing(visit.who)
        result = serialize_server_result("tools/list", version, result | {"tools": []}) | {"tools": result["tools"]}
        await _send_json(self._answer(message, result, version), send)

    async def _call(
        self, visit: AuthenticatedRequest, message: Json, version: str, receive: Receive, send: Send
    ) -> None:
        who: Identity = visit.who
        params, question, legacy = message["params"], None, version in HANDSHAKE_PROTOCOL_VERSIONS
        meta = params.get("_meta") or {}
        if not legacy:
            forms = has_forms(meta[CLIENT_CAPABILITIES_META_KEY])
        elif forms := _can_be_asked(visit.headers):
            question = mcp_sessions.Question(self._box, self._streams, who, receive, send)
        with traced(meta, visit.headers):
            result = await self._server.calls.answer(who, params, version, forms, question.ask if question else None)
        answer = self._answer(message, result, version)
        if question and question.asked:
            return await question.write(streams.frame("message", answer), more=False)
        return await _send_json(answer, send)

    def _answer(self, message: Json, result: Json, version: str) -> Json:
        if version not in HANDSHAKE_PROTOCOL_VERSIONS:
            result.setdefault("_meta", {})[SERVER_INFO_META_KEY] = self._stamp
        return {"jsonrpc": "2.0", "id": message["id"], "result": result}


async def _send_json(answer: Json, send: Send) -> None:
    body = to_json(answer, inf_nan_mode="null")
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def _parsed(body: bytes) -> Json:
    try:
        message: Any = from_json(body, cache_strings="keys")
    except ValueError:
        return {}
    return message if type(message) is dict else {}


def _can_be_asked(headers: dict[str, str]) -> bool:
    """The question comes in an event stream, so a client that takes only JSON is told `pending` instead."""
    return headers.get(mcp_sessions.HEADER, "").startswith(mcp_sessions.WITH_FORMS) and accepts(headers["accept"])[1]
