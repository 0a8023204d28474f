"""The reply to a request that the MCP SDK is serving, as it does every request on standard input."""

import asyncio
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError

from toolcrib.core.jsontext import Json
from toolcrib.core.messages import Elicitation
from toolcrib.gateway.mcp.replies import Reply

_NOTIFICATIONS: dict[str, Any] = {
    "notifications/progress": types.ProgressNotification,
    "notifications/message": types.LoggingMessageNotification,
}


class SdkReply(Reply):
    """Sends through the SDK's session. The handler returns what `result` gives."""

    def __init__(self, context: ServerRequestContext[Any, Any], token: str | int | None, level: str | None) -> None:
        super().__init__(token, level)
        self._session, self._id = context.session, context.request_id
        self.outcome: asyncio.Future[Json] = asyncio.get_running_loop().create_future()

    async def _send(self, message: Json | None) -> None:
        if message:
            await self._session.send_notification(_NOTIFICATIONS[message["method"]].model_validate(message), self._id)

    async def _end(self, outcome: Json | None) -> None:
        self.outcome.set_result(outcome or {})

    def result(self) -> Json:
        outcome = self.outcome.result()
        if "error" in outcome:
            raise MCPError(**outcome["error"])
        return dict(outcome["result"])

    async def elicit(self, question: Elicitation) -> Json:
        try:
            answer = await self._session.elicit_form(question.message, question.schema, self._id)
        except MCPError:
            return {"action": "cancel"}
        return answer.model_dump(mode="json")

    async def confirm(self, _: str, question: Json) -> str:
        form = question["params"]
        return str((await self.elicit(Elicitation(form["message"], form["requestedSchema"])))["action"])
