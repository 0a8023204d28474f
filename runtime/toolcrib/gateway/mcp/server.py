"""The MCP SDK's server, over a Toolbox."""

import asyncio
import contextlib
import importlib.metadata
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel.server import NotificationOptions, Server
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import x_mcp_header_map
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY, ToolsListChanged, event_to_notification
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolcrib.core.jsontext import Json
from toolcrib.gateway.auth.identity import Identity
from toolcrib.gateway.mailbox import Mailbox
from toolcrib.gateway.mcp import rounds, search, sessions, sign_in
from toolcrib.gateway.mcp.calls import McpCalls, has_forms, traced
from toolcrib.gateway.mcp.cancellation import Cancellable
from toolcrib.gateway.mcp.sdk_reply import SdkReply
from toolcrib.gateway.streams import Streams
from toolcrib.policy.snapshot import Tool
from toolcrib.toolbox.toolbox import Toolbox

VERSION = importlib.metadata.version("toolcrib")
Context = ServerRequestContext[Any, Any]
_UNCACHED: Json = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
_NO_RESOURCE = -32002


class McpServer(Server[Any]):
    """Handles MCP requests on either transport. `identify` says who sent one."""

    def __init__(
        self,
        box: Toolbox,
        streams: Streams,
        wait: float,
        identify: Callable[[Context], Identity],
        mailbox: Mailbox,
        tool_search: bool,
    ) -> None:
        super().__init__("toolcrib", version=VERSION, get_tool_input_schema=self.schema_with_headers)
        self.middleware.clear()  # The call path makes the span.
        self._box, self._streams, self._identify = box, streams, identify
        self.calls, self.log_levels = McpCalls(box, streams, wait, mailbox, tool_search), sessions.LogLevels(mailbox)
        self._tool_search = tool_search
        self._calls: set[asyncio.Task[None]] = set()
        self.running = 0
        self._header_schemas: WeakKeyDictionary[Tool, Json | None] = WeakKeyDictionary()
        self.add_request_handler("tools/list", types.PaginatedRequestParams, self._list)
        self.add_request_handler("tools/call", types.CallToolRequestParams, self._call)
        self.add_request_handler("subscriptions/listen", types.SubscriptionsListenRequestParams, self._listen)
        self.add_request_handler("logging/setLevel", types.SetLevelRequestParams, self._set_level)
        self.add_request_handler("resources/read", types.ReadResourceRequestParams, self._read)
        for method in ("resources/list", "resources/templates/list"):
            self.add_request_handler(method, types.PaginatedRequestParams, self._list_resources)

    def get_capabilities(self, *arguments: Any, **options: Any) -> types.ServerCapabilities:
        """The SDK would promise notices of changes to resources too."""
        offered = super().get_capabilities(*arguments, **options)
        return offered.model_copy(update={"resources": types.ResourcesCapability()})

    def create_initialization_options(self, *_: Any, **__: Any) -> Any:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    def schema_with_headers(self, name: str) -> Json | None:
        """A tool's schema, if it has clients repeat arguments in headers, and every caller is given the same one."""
        tool = self._box.catalogue.snapshot.tools.get(self._box.catalogue.resolve(name))
        if tool is None:
            return None
        try:
            return self._header_schemas[tool]
        except KeyError:
            schema, *others = [prepared.revision.definition.parameters for prepared in tool.prepared_revisions]
            applies = x_mcp_header_map(schema) and all(other == schema for other in others)
            return self._header_schemas.setdefault(tool, schema if applies and isinstance(schema, dict) else None)

    def listing(self, who: Identity) -> Json:
        return {"tools": search.TOOLS if self._tool_search else self._box.tools(who.caller, "mcp")} | _UNCACHED

    async def _list(self, context: Context, _: types.PaginatedRequestParams) -> Json:
        return self.listing(self._identify(context))

    async def _call(self, context: Context, _: types.CallToolRequestParams) -> Json:
        params, version, who = dict(context.params or {}), context.protocol_version, self._identify(context)
        meta, offered = params.get("_meta") or {}, context.session.client_capabilities
        forms = has_forms(offered and offered.model_dump(exclude_none=True))
        modern = version in MODERN_PROTOCOL_VERSIONS
        level = meta.get(types.LOG_LEVEL_META_KEY) if modern else self.log_levels.of(_session_id(context))
        reply = SdkReply(context, meta.get("progressToken"), level)
        self.running += 1
        try:
            with traced(meta, context.request.headers if context.request else {}):
                if modern and (forms or rounds.is_ticket(params.get("requestState"))):
                    return await self._call_in_rounds(who, params, version, reply)
                listener = reply.listener(reply.elicit if forms else None)
                result = await self.calls.answer(who, params, version, listener, reply.confirm)
                if not modern and sign_in.WITH_URLS in _session_id(context) and (error := sign_in.as_error(result)):
                    raise MCPError(**error)
                await reply.finish({"result": result})
                return reply.result()
        finally:
            self.running -= 1

    async def _call_in_rounds(self, who: Identity, params: Json, version: str, reply: SdkReply) -> Json:
        """The SDK answers only when its handler returns, so a call that may outlive its request needs its own task."""

        async def run() -> None:
            with (call := Cancellable(asyncio.current_task())):
                await self.calls.answer_in_rounds(who, params, version, reply, call)

        self._calls.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._calls.discard)
        try:
            endings: list[asyncio.Future[Any]] = [task, reply.outcome]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            task.cancel()
            raise
        if task.done():
            task.result()
        return reply.result()

    async def _set_level(self, context: Context, params: types.SetLevelRequestParams) -> Json:
        if (session := _session_id(context)) or not context.request:  # Over HTTP, many clients may have no session.
            await self.log_levels.set(session, params.level)
        return {}

    async def _read(self, context: Context, params: types.ReadResourceRequestParams) -> Json:
        result = await self._box.read_resource(params.uri, self._identify(context).caller)
        if result.status != "ok":
            missing = types.INVALID_PARAMS if context.protocol_version in MODERN_PROTOCOL_VERSIONS else _NO_RESOURCE
            code = missing if result.status == "denied" else types.INTERNAL_ERROR
            raise MCPError(code, result.text, {"uri": params.uri, "status": result.status, "reason": result.reason})
        # A part that is malformed, or that a rule withholds, has become a note.
        parts = [each.get("resource") or {"uri": params.uri, "text": each["text"]} for each in result.content or ()]
        return {"contents": parts} | _UNCACHED

    async def _list_resources(self, context: Context, _: types.PaginatedRequestParams) -> Json:
        """There are only links, which MCP does not expect to be listed."""
        return {"resources" if context.method == "resources/list" else "resourceTemplates": []} | _UNCACHED

    async def _listen(self, context: Context, params: types.SubscriptionsListenRequestParams) -> Json:
        meta: Json = {SUBSCRIPTION_ID_META_KEY: context.request_id}
        wanted = params.notifications.tools_list_changed or None
        granted = types.SubscriptionsAcknowledgedNotificationParams(
            notifications=types.SubscriptionFilter(tools_list_changed=wanted), _meta=meta
        )
        send = context.session.send_notification
        async with contextlib.aclosing(self._streams.list_changes(self._identify(context))) as changes:
            # Listening starts before the acknowledgement, or a change just after it could be missed.
            await anext(changes, None)
            await send(types.SubscriptionsAcknowledgedNotification(params=granted), context.request_id)
            async for changed in changes:
                if changed and wanted:
                    await send(event_to_notification(ToolsListChanged(), meta), context.request_id)
        return {"resultType": "complete", "_meta": meta}

    async def announce_changes(self, context: Context, _: types.NotificationParams) -> None:
        """Tells a client on standard input, which began with `initialize`, whenever its list changes."""
        async with contextlib.aclosing(self._streams.list_changes(self._identify(context))) as changes:
            async for changed in changes:
                if changed:
                    await context.session.send_tool_list_changed()


def _session_id(context: Context) -> str:
    return str(context.request.headers.get(sessions.HEADER, "")) if context.request else ""
