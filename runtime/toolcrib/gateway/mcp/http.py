"""`/mcp`. A plain, valid `tools/call` or `tools/list` is answered directly, which is much faster than through the SDK.

The SDK answers everything else, errors too. tests/gateway/test_direct.py holds the two routes to the same answers.
"Legacy" means the revisions of MCP that begin with `initialize`, which are 2025-11-25 and earlier.
"""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.inbound import InboundModernRoute, classify_inbound_request, validate_mcp_param_headers
from mcp_types import (
    CLIENT_CAPABILITIES_META_KEY,
    DEFAULT_NEGOTIATED_VERSION,
    LOG_LEVEL_META_KEY,
    SERVER_INFO_META_KEY,
    CallToolRequestParams,
)
from mcp_types.methods import serialize_server_result, validate_client_request
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import ValidationError
from pydantic_core import from_json, to_json
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from toolcrib.core.jsontext import Json
from toolcrib.gateway import streams
from toolcrib.gateway.auth.identity import Identity
from toolcrib.gateway.mailbox import Mailbox
from toolcrib.gateway.mcp import rounds, sessions, sign_in
from toolcrib.gateway.mcp.calls import has_forms, traced
from toolcrib.gateway.mcp.cancellation import Cancellable, Cancellations
from toolcrib.gateway.mcp.headers import EVENTS, JSON, accepted, normalise
from toolcrib.gateway.mcp.replies import HttpReply
from toolcrib.gateway.mcp.server import Context, McpServer
from toolcrib.gateway.request import SCOPE_KEY, AuthenticatedRequest
from toolcrib.toolbox.toolbox import Toolbox

_ENVELOPE = {"jsonrpc", "id", "method", "params"}
_MAX_CACHED_BYTES = 1024


class McpHttp:
    """MCP's Streamable HTTP transport. It keeps no sessions, so any replica can take any request."""

    def __init__(self, box: Toolbox, event_streams: streams.Streams, wait: float, tool_search: bool = False) -> None:
        self._box, self._streams = box, event_streams
        self._loop = asyncio.get_running_loop()  # Looking it up for each call would cost a system call.
        self._mailbox = Mailbox(box.redis, box.namespace)
        self._cancellations = Cancellations(self._mailbox)
        self._server = McpServer(box, event_streams, wait, _sender, self._mailbox, tool_search)
        self._stamp = {SERVER_INFO_META_KEY: self._server.server_info_stamp}
        self.sdk = StreamableHTTPSessionManager(self._server, json_response=True, stateless=True)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self.sdk.run(), self._mailbox.connected():
            yield

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        request: AuthenticatedRequest = scope[SCOPE_KEY]
        normalise(scope, request.headers)
        version = request.headers.get("mcp-protocol-version", DEFAULT_NEGOTIATED_VERSION)
        legacy = version in HANDSHAKE_PROTOCOL_VERSIONS
        if scope["method"] == "POST":
            message = _parsed(request.body)
            no_header_repeats = len(request.headers) == len(scope["headers"])
            if no_header_repeats and self.is_plain(message, request.headers, version):
                reply = HttpReply(send, message["id"], None if legacy else self._stamp)
                if message["method"] == "tools/list":
                    return await self._list(request.who, version, reply)
                if legacy:
                    return await self._call_in_session(request, message, version, receive, reply)
                return await self._call(request, message["params"], version, receive, reply)
            if legacy and message.get("method") == "initialize":
                send = sessions.with_session_id(message, send)
            elif legacy and await self._take_notice(request, message):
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
            and "task" not in params
            and headers["content-type"] == JSON
            and JSON in accepted(headers["accept"])
        ):
            return False
        # The protocol asks only that the arguments be an object. The rest is much the same in each of a client's calls.
        same = params | {"arguments": {}} if type(params.get("arguments")) is dict else params
        if type(meta := params.get("_meta")) is dict and type(meta.get("progressToken")) in (int, str):
            same = same | {"_meta": meta | {"progressToken": 0}}
        envelope = to_json(same)
        repeated = version, headers.get("mcp-method", ""), headers.get("mcp-name", "")
        check = _is_valid_cached if len(envelope) + sum(map(len, repeated)) <= _MAX_CACHED_BYTES else _is_valid
        if not check(method, envelope, *repeated):
            return False
        if version in HANDSHAKE_PROTOCOL_VERSIONS or method == "tools/list":
            return True
        schema = self._server.schema_with_headers(params["name"])
        return not (schema and validate_mcp_param_headers(schema, params.get("arguments") or {}, headers))

    async def _list(self, who: Identity, version: str, reply: HttpReply) -> None:
        # The tools go round the SDK's serialiser, which would check and copy every schema twice at each request.
        listing = self._server.listing(who)
        result = serialize_server_result("tools/list", version, listing | {"tools": []})
        await reply.finish({"result": result | {"tools": listing["tools"]}})

    async def _call(
        self, request: AuthenticatedRequest, params: Json, version: str, receive: Receive, reply: HttpReply
    ) -> None:
        """Under 2026-07-28."""
        who, meta, calls = request.who, params["_meta"], self._server.calls
        call = Cancellable(asyncio.current_task(self._loop))
        if EVENTS in accepted(request.headers["accept"]):
            reply.progress_token, reply.log_level = meta.get("progressToken"), meta.get(LOG_LEVEL_META_KEY)
        self._cancellations.watch(call, receive, reply)
        try:
            with call, traced(meta, request.headers):
                # A request with a ticket must never start its call afresh, whatever capabilities it names.
                has_ticket = "requestState" in params and rounds.is_ticket(params["requestState"])
                if has_ticket or has_forms(meta[CLIENT_CAPABILITIES_META_KEY]):
                    await calls.answer_in_rounds(who, params, version, reply, call)
                else:
                    await reply.finish({"result": await calls.answer(who, params, version, reply.listener(), None)})
        finally:
            self._cancellations.unwatched.pop(call, None)
        if call.cancelled:
            await reply.finish(None)

    async def _call_in_session(
        self, request: AuthenticatedRequest, message: Json, version: str, receive: Receive, reply: HttpReply
    ) -> None:
        """Under 2025-11-25."""
        who, params, session = request.who, message["params"], request.headers.get(sessions.HEADER, "")
        meta, key, outcome = params.get("_meta") or {}, (session, message["id"]), None
        call = Cancellable(asyncio.current_task(self._loop))
        if EVENTS in accepted(request.headers["accept"]):
            reply.progress_token, reply.log_level = meta.get("progressToken"), self._server.log_levels.of(session)
        if sessions.can_be_asked(request.headers):
            user = sessions.Questions(self._box, self._streams, self._mailbox, who, receive, reply)
            listener, ask = reply.listener(user.elicit), user.confirm
        else:
            listener, ask = reply.listener(), None
        self._cancellations.by_id[key] = who.caller, call
        try:
            with call, traced(meta, request.headers):
                outcome = {"result": await self._server.calls.answer(who, params, version, listener, ask)}
                if sign_in.WITH_URLS in session and (error := sign_in.as_error(outcome["result"])):
                    outcome = {"error": error}
        finally:
            self._cancellations.by_id.pop(key, None)
        await reply.finish(outcome)

    async def _take_notice(self, request: AuthenticatedRequest, message: Json) -> bool:
        """Deals with what a client of 2025-11-25 says about a call under way. False for any other message."""
        if "method" not in message and message.keys() & {"result", "error"}:
            if rounds.is_ticket(message.get("id")):
                await sessions.deliver_answer(self._mailbox, request.who, message)
            else:
                await sessions.deliver_reply(self._box, request.who, message)
            return True
        if message.get("method") != "notifications/cancelled" or type(params := message.get("params")) is not dict:
            return False
        # Without a session, an ID does not say which client's request is meant.
        session, id = request.headers.get(sessions.HEADER), params.get("requestId")
        if session and isinstance(id, int | str) and max(len(session), len(str(id))) <= sessions.MAX_ID:
            await self._cancellations.announce(request.who.caller, (session, id))
        return True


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
        if method == "tools/call":  # The SDK goes on to read them as this, which has the fields of every revision.
            CallToolRequestParams.model_validate(params, by_name=False)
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
