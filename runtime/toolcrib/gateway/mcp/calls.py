"""`tools/call`, whichever way it arrives: the brief wait, the user's confirmation, and the result in MCP's shape."""

import contextlib
import dataclasses
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from mcp_types.methods import serialize_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from toolcrib.core import jsontext, tracing
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import printable
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Result
from toolcrib.gateway.auth.identity import Identity
from toolcrib.resources.base import GROUP
from toolcrib.toolbox.batches import mcp_result
from toolcrib.toolbox.toolbox import Toolbox

META = f"{GROUP}/result"
Ask = Callable[[str, Json], Awaitable[str | None]]
"""Puts a question about an approval to the user, and gives the reply's `action`."""
_UNTRACED = contextlib.nullcontext()


def traced(*carriers: Mapping[str, Any]) -> contextlib.AbstractContextManager[None]:
    """Continues the trace of the first carrier that has a `traceparent`."""
    for carrier in carriers:
        if "traceparent" in carrier:
            return tracing.continued({key: value for key, value in carrier.items() if isinstance(value, str)})
    return _UNTRACED


def has_forms(capabilities: Any) -> bool:
    """Whether a client with these capabilities can show its user a form."""
    elicitation = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    return isinstance(elicitation, dict) and ("form" in elicitation or "url" not in elicitation)


class McpCalls:
    """Answers `tools/call`. A call that needs an approver waits up to `wait` seconds for one."""

    def __init__(self, box: Toolbox, wait: float) -> None:
        self._box, self._wait = box, wait

    async def answer(
        self, who: Identity, params: Mapping[str, Any], version: str, forms: bool, ask: Ask | None
    ) -> Json:
        """`forms` says that the client can ask its user: through `ask`, or without it, by sending the call again."""
        box, caller, name, arguments = self._box, who.caller, params["name"], params.get("arguments")
        if not (forms and who.person):
            return _for_client(await box.call(name, arguments, caller, wait=self._wait), version)
        # The state needs no signature: the Toolbox checks whose approval it names, and for which arguments.
        approval, _, asked_of = str(params.get("requestState")).partition(" ")
        if not ask and asked_of == name and (reply := (params.get("inputResponses") or {}).get("confirm")):
            if (action := reply.get("action")) in ("accept", "decline"):
                result = await box.confirm(approval, caller, approve=action == "accept", arguments=arguments)
            else:
                result = await box.resume(approval, caller, arguments=arguments)
            return _for_client(result, version)
        result = await box.call(name, arguments, caller)
        if result.status != "pending" or not (approval := result.approval or ""):
            return _for_client(result, version)
        # The parsed arguments are let go: the wait may be long, and the memory limit no longer counts them.
        question, result.value = _question(result), None
        if result.reason != Reason.CONFIRMATION:
            result = await box.resume(approval, caller, wait=self._wait, arguments=arguments)
        elif not ask:
            state = f"{approval} {name}"
            return {"resultType": "input_required", "inputRequests": {"confirm": question}, "requestState": state}
        elif (action := await ask(approval, question)) in ("accept", "decline"):
            result = await box.confirm(approval, caller, approve=action == "accept", arguments=arguments)
        return _for_client(result, version)


def _question(pending: Result) -> Json:
    about = pending.value
    lines = f'Run "{about["tool"]}" with these arguments?', jsontext.dump(about["arguments"]), about["why"]
    form = {"message": "\n".join(map(printable, lines)), "requestedSchema": {"type": "object", "properties": {}}}
    return {"method": "elicitation/create", "params": {"mode": "form"} | form}


def _for_client(result: Result, version: str) -> Json:
    """The result as this revision of MCP has it, with Toolcrib's own fields in `_meta`."""
    about: Json = {"status": result.status, "reason": result.reason}
    for key, value in ("revision", result.revision), ("approval", result.approval), ("retryAfter", result.retry_after):
        if value is not None:
            about[key] = value
    if result.cut:
        about["cut"] = True
    shape = mcp_result(result)
    shape["_meta"] = {META: about}
    if version in MODERN_PROTOCOL_VERSIONS:
        shape["resultType"] = "complete"
    try:
        return shape if result.content is None else serialize_server_result("tools/call", version, shape)
    except ValidationError:  # It has blocks that this revision lacks, so the client gets the text instead.
        return _for_client(dataclasses.replace(result, content=None), version)
