"""`/mcp`. A plain, valid `tools/call` or `tools/list` is answered directly, which is much faster than through the SDK.

The SDK answers everything else, errors too. tests/gateway/test_direct.py holds the two routes to the same answers.
"Legacy" means the revisions of MCP that begin with `initialize`, which are 2025-11-25 and earlier.
"""

import functools

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.inbound import InboundModernRoute, classify_inbound_request
from mcp_types import CLIENT_CAPABILITIES_META_KEY, DEFAULT_NEGOTIATED_VERSION, SERVER_INFO_META_KEY
from mcp_types.methods import serialize_server_result, validate_client_request
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import ValidationError
from pydantic_core import from_json, to_json
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from toolcrib.core.jsontext import Json
from toolcrib.gateway import streams
from toolcrib.gateway.auth.identity import Identity
from toolcrib.gateway.mcp import sessions
from toolcrib.gateway.mcp.calls import has_forms, traced
from toolcrib.gateway.mcp.headers import EVENTS, JSON, accepted, normalise
from toolcrib.gateway.mcp.server import Context, McpServer
from toolcrib.gateway.request import SCOPE_KEY, AuthenticatedRequest, send_json
from toolcrib.toolbox.toolbox import Toolbox

_ENVELOPE = {"jsonrpc", "id", "method", "params"}
_MAX_CACHED_BYTES = 1024
_SDK_ONLY_PARAMS = {"task", "requestState", "inputResponses"}


class McpHttp:
    """MCP's Streamable HTTP transport, with no state of its own, so that any replica can take any request."""

    def __init__(self, box: Toolbox, event_streams: streams.Streams, wait: float) -> None:
        self._box, self._streams = box, event_streams
        self._server = McpServer(box, event_streams, wait, _sender)
        self._server_info = self._server.server_info_stamp
        self.sdk = StreamableHTTPSessionManager(self._server, json_response=True, stateless=True)

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        request: AuthenticatedRequest = scope[SCOPE_KEY]
        normalise(scope, request.headers)
        version = request.headers.get("mcp-protocol-version", DEFAULT_NEGOTIATED_VERSION)
        legacy = version in HANDSHAKE_PROTOCOL_VERSIONS
        if scope["method"] == "POST":
            message = _parsed(request.body)
            no_header_repeats = len(request.headers) == len(scope["headers"])
            if no_header_repeats and self.is_plain(message, request.headers, version):
                return await self._answer(request, message, version, receive, send)
            if legacy and message.get("method") == "initialize":
                send = sessions.with_session_id(message, send)
            elif legacy and "method" not in message and message.keys() & {"result", "error"}:
                await sessions.deliver_reply(self._box, request.who, message)
                return await Response(status_code=202)(scope, receive, send)
            del message  # The SDK parses the body for itself, and may keep a second copy in its models.
            request.reserve_for_parsing(copies=2)
        elif scope["method"] == "GET" and legacy and EVENTS in accepted(request.headers["accept"]):
            return await streams.response(sessions.notifications(self._streams, request.who))(scope, receive, send)
        return await self.sdk.handle_request(scope, request.replay(receive), send)

    def is_plain(self, message: Json, headers: dict[str, str], version: str) -> bool:
        """Whether the SDK would accept this request, and do no more than pass it to our handler."""
        if not (
            message.keys() <= _ENVELOPE
            and (method := message.get("method")) in ("tools/call", "tools/list")
            and message.get("jsonrpc") == "2.0"
            and type(message.get("id")) in (int, str)
            and type(params := message.get("params", {})) is dict
            and _SDK_ONLY_PARAMS.isdisjoint(params)
            and headers["content-type"] == JSON
            and JSON in accepted(headers["accept"])
        ):
            return False
        # The protocol asks only that the arguments be an object. The rest is much the same in each of a client's calls.
        envelope = to_json(params | {"arguments": {}} if type(params.get("arguments")) is dict else params)
        repeated = version, headers.get("mcp-method", ""), headers.get("mcp-name", "")
        check = _is_valid_cached if len(envelope) + sum(map(len, repeated)) <= _MAX_CACHED_BYTES else _is_valid
        if not check(method, envelope, *repeated):
            return False
        legacy = version in HANDSHAKE_PROTOCOL_VERSIONS
        return legacy or method == "tools/list" or not self._server.schema_with_headers(params["name"])

    async def _answer(
        self, request: AuthenticatedRequest, message: Json, version: str, receive: Receive, send: Send
    ) -> None:
        who, question, legacy = request.who, None, version in HANDSHAKE_PROTOCOL_VERSIONS
        if message["method"] == "tools/list":
            # The tools go round the SDK's serialiser, which would check and copy every schema twice at each request.
            listing = self._server.listing(who)
            result = serialize_server_result("tools/list", version, listing | {"tools": []})
            result["tools"] = listing["tools"]
        else:
            params = message["params"]
            meta = params.get("_meta") or {}
            if not legacy:
                forms = has_forms(meta[CLIENT_CAPABILITIES_META_KEY])
            elif forms := sessions.can_be_asked(request.headers):
                question = sessions.Question(self._box, self._streams, who, receive, send)
            ask = question.ask if question else None
            with traced(meta, request.headers):
                result = await self._server.calls.answer(who, params, version, forms, ask)
        if not legacy:
            result.setdefault("_meta", {})[SERVER_INFO_META_KEY] = self._server_info
        answer = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        if question and question.asked:
            return await question.write(streams.frame("message", answer), more=False)
        return await send_json(send, to_json(answer, inf_nan_mode="null"))


def _is_valid(method: str, envelope: bytes, version: str, method_header: str, name_header: str) -> bool:
    """Whether a request's params, and the headers that repeat parts of it, pass the SDK's checks."""
    params = from_json(envelope)
    if version not in HANDSHAKE_PROTOCOL_VERSIONS:
        sent = {"mcp-protocol-version": version, "mcp-method": method_header, "mcp-name": name_header}
        headers = {name: value for name, value in sent.items() if value}
        route = classify_inbound_request({"method": method, "params": params}, headers=headers)
        if type(route) is not InboundModernRoute:
            return False
    try:
        validate_client_request(method, version, params)
    except ValidationError:
        return False
    # The SDK checks one thing more strictly than the revision's schema does, which takes `true` for a number.
    return type((params.get("_meta") or {}).get("progressToken", "")) in (int, str)


_is_valid_cached = functools.lru_cache(maxsize=256)(_is_valid)


def _sender(context: Context) -> Identity:
    assert context.request
    request: AuthenticatedRequest = context.request.scope[SCOPE_KEY]
    return request.who


def _parsed(body: bytes) -> Json:
    """An empty object stands for anything but an object. The SDK then reports what is wrong with it."""
    try:
        message = from_json(body, cache_strings="keys")
    except ValueError:
        return {}
    return message if type(message) is dict else {}
