"""The MCP SDK's server, over a Toolbox."""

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
from toolcrib.gateway.mcp.calls import McpCalls, has_forms, traced
from toolcrib.gateway.streams import Streams
from toolcrib.policy.snapshot import Tool
from toolcrib.toolbox.toolbox import Toolbox

VERSION = importlib.metadata.version("toolcrib")
Context = ServerRequestContext[Any, Any]


class McpServer(Server[Any]):
    """Handles MCP requests on either transport. `identify` says who sent one."""

    def __init__(self, box: Toolbox, streams: Streams, wait: float, identify: Callable[[Context], Identity]) -> None:
        super().__init__("toolcrib", version=VERSION, get_tool_input_schema=self.schema_with_headers)
        self.middleware.clear()  # The call path makes the span.
        self._box, self._streams, self._identify = box, streams, identify
        self.calls = McpCalls(box, wait)
        self.running = 0
        self._header_schemas: WeakKeyDictionary[Tool, Json | None] = WeakKeyDictionary()
        self.add_request_handler("tools/list", types.PaginatedRequestParams, self._list)
        self.add_request_handler("tools/call", types.CallToolRequestParams, self._call)
        self.add_request_handler("subscriptions/listen", types.SubscriptionsListenRequestParams, self._listen)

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
        tools = self._box.tools(who.caller, "mcp")
        return {"tools": tools, "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}

    async def _list(self, context: Context, _: types.PaginatedRequestParams) -> Json:
        return self.listing(self._identify(context))

    async def _call(self, context: Context, _: types.CallToolRequestParams) -> Json:
        async def ask(_: str, question: Json) -> str | None:
            form = question["params"]
            with contextlib.suppress(MCPError):
                reply = await context.session.elicit_form(form["message"], form["requestedSchema"], context.request_id)
                return reply.action
            return None

        params, version, offered = context.params or {}, context.protocol_version, context.session.client_capabilities
        forms = has_forms(offered and offered.model_dump(exclude_none=True))
        who, modern = self._identify(context), version in MODERN_PROTOCOL_VERSIONS
        self.running += 1
        try:
            with traced(params.get("_meta") or {}, context.request.headers if context.request else {}):
                return await self.calls.answer(who, params, version, forms, None if modern else ask)
        finally:
            self.running -= 1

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
