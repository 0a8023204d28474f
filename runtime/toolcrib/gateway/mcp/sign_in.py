"""Asks an MCP client to open the link at which its user connects an account. MCP calls that URL elicitation.

Every other client finds the link in the text of the result.
"""

import secrets
from collections.abc import Mapping
from typing import Any

from mcp_types import CLIENT_CAPABILITIES_META_KEY, URL_ELICITATION_REQUIRED

from toolcrib.clients.oauth.connections import Connections
from toolcrib.core.jsontext import Json
from toolcrib.resources.base import GROUP

META = f"{GROUP}/sign-in"
"""In the `_meta` of a result that is `sign_in_needed`: its `url`, `origin` and `connection`."""
WITH_URLS = "urls-"
"""In the ID of a session whose client has URL elicitation."""
WAIT_SECONDS = 25
_STATE = "sign-in/"


def has_urls(capabilities: Any) -> bool:
    elicitation = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    return isinstance(elicitation, dict) and "url" in elicitation


def _request(about: Json) -> Json:
    return {"mode": "url", "url": about["url"], "message": f"Connect your account at {about['origin']} to go on."}


def as_error(result: Json) -> Json | None:
    """Under 2025-11-25: the error that takes the place of such a result. The client calls again when it likes."""
    if not (about := result.get("_meta", {}).get(META)):
        return None
    request = _request(about) | {"elicitationId": secrets.token_hex(16)}
    message = f"{request['message']} {request['url']}"
    return {"code": URL_ELICITATION_REQUIRED, "message": message, "data": {"elicitations": [request]}}


def as_question(result: Json, params: Mapping[str, Any], connections: Connections) -> Json:
    """Under 2026-07-28. A call asks only once: if it still lacks a connection the next time, it gets the result."""
    about, capabilities = (
        result.get("_meta", {}).get(META),
        (params.get("_meta") or {}).get(CLIENT_CAPABILITIES_META_KEY),
    )
    if not (about and has_urls(capabilities)) or str(params.get("requestState")).startswith(_STATE):
        return result
    name, question = about["connection"], {"method": "elicitation/create", "params": _request(about)}
    state = f"{_STATE}{name}/{connections.uid(name)}"
    return {"resultType": "input_required", "inputRequests": {"sign_in": question}, "requestState": state}


async def wait_if_accepted(params: Mapping[str, Any], connections: Connections) -> None:
    """A client accepts as it opens the link, before its user has done anything there. So the call waits a while for a
    new connection. The state needs no signature, since it only says what to wait for.
    """
    state, reply = str(params.get("requestState")), (params.get("inputResponses") or {}).get("sign_in") or {}
    if state.startswith(_STATE) and reply.get("action") == "accept":
        name, _, uid = state.removeprefix(_STATE).partition("/")
        await connections.until(lambda: connections.uid(name) not in ("", uid), WAIT_SECONDS)
