"""A tool for the official SDK's server that reports progress, logs and asks questions, in either revision."""

import asyncio
import json

import mcp_types as types
import pytest

from tests.harness import ANY_OBJECT, tool
from tests.upstreams.servers import STATELESS
from toolcrib.resources.kinds import SERVER

NAME_FORM = {"type": "object", "properties": {"name": {"type": "string"}}}
ASKS = {"questions": {"who": ["Who?", NAME_FORM]}}
SAM = {"action": "accept", "content": {"name": "Sam"}}


async def play(context, params, script, seen=None):
    """Follows the script, and gives the answers that it got. `seen` notes each start, end and cancellation."""
    session, seen = context.session, [] if seen is None else seen
    script = json.loads(bytes.fromhex(script["script"])) if "script" in script else script
    answers = json.loads(params.request_state or "{}")
    answers |= {key: each.model_dump(exclude_none=True) for key, each in (params.input_responses or {}).items()}
    if not params.request_state:
        seen.append("began")
        for level, data in script.get("logs", ()):
            if context.protocol_version != STATELESS or context.params["_meta"].get(types.LOG_LEVEL_META_KEY):
                notice = types.LoggingMessageNotification(params={"level": level, "data": data})
                await session.send_notification(notice, context.request_id)
    for key, (message, schema) in script.get("questions", {}).items():
        if context.protocol_version != STATELESS:
            related = None if script.get("unrelated") else context.request_id
            answers[key] = (await session.elicit_form(message, schema, related)).model_dump(exclude_none=True)
        elif key not in answers:
            asked = {"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}}
            return types.InputRequiredResult(input_requests={key: asked}, request_state=json.dumps(answers))
    for report in script.get("progress", ()):
        await session.report_progress(*report)
    if script.get("hang"):
        seen.append("hangs")
        try:
            await asyncio.Event().wait()
        finally:
            seen.append("cancelled")
    seen.append("acted")
    links = [{"type": "resource_link", "uri": uri, "name": "link"} for uri in script.get("links", ())]
    return {"content": [{"type": "text", "text": json.dumps(answers)}, *links]}


@pytest.fixture
def talkative(mcp_servers):
    """Starts a server whose tool `talk` takes a script as arguments. Its `resources` put it in a Toolbox."""

    async def start(revision=None, headers=(), **spec):
        server = await mcp_servers(revision=revision)
        server.seen = []
        server.answer = lambda context, params: play(context, params, params.arguments, server.seen)
        endpoint = {"url": server.url} | ({"headers": headers} if headers else {})
        server.tool = tool("talk", mcp={"server": "up", "tool": "talk"}, **{"parameters": ANY_OBJECT} | spec)
        server.resources = SERVER.new({"name": "up"}, spec={"mcp": endpoint, "interval": "1h"}), server.tool
        return server

    return start
