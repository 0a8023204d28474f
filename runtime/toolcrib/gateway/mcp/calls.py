"""`tools/call`, whichever way it arrives: the brief wait, the user's confirmation, and the result in MCP's shape."""

import contextlib
import dataclasses
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from mcp_types.methods import serialize_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from msgspec.structs import asdict, astuple
from pydantic import ValidationError

from toolcrib.core import jsontext, tracing
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import printable
from toolcrib.core.messages import Listener
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, Result
from toolcrib.gateway.auth.identity import Identity
from toolcrib.gateway.mailbox import Mailbox
from toolcrib.gateway.mcp import rounds, search, sign_in
from toolcrib.gateway.mcp.cancellation import Cancellable
from toolcrib.gateway.mcp.replies import Reply, elicitation_request
from toolcrib.gateway.streams import Streams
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

    def __init__(self, box: Toolbox, streams: Streams, wait: float, mailbox: Mailbox, tool_search: bool) -> None:
        self._box, self._streams, self._wait = box, streams, wait
        self._mailbox, self._tool_search = mailbox, tool_search

    async def answer_in_rounds(
        self, who: Identity, params: Json, version: str, reply: Reply, call: Cancellable
    ) -> None:
        """For a client that answers questions by sending the call again. This may go on after `reply` is finished."""
        if rounds.is_ticket(state := params.get("requestState")):
            return await reply.finish(await rounds.resume(self._mailbox, who.caller, params, reply))
        each = rounds.Rounds(self._mailbox, self._streams, who.caller, reply, call)
        try:
            if not state and "inputResponses" in params:  # With a state, they would be a confirmation.
                each.answers = dict(params["inputResponses"] or {})
            return await each.finish({"result": await self.answer(who, params, version, each.listener, None)})
        finally:
            each.close()

    async def answer(
        self, who: Identity, params: Mapping[str, Any], version: str, listener: Listener, ask: Ask | None
    ) -> Json:
        if not (connections := self._box.tokens.connections) or version not in MODERN_PROTOCOL_VERSIONS:
            return await self._answer(who, params, version, listener, ask)
        await sign_in.wait_if_accepted(params, connections)
        return sign_in.as_question(await self._answer(who, params, version, listener, ask), params, connections)

    async def _answer(
        self, who: Identity, params: Mapping[str, Any], version: str, listener: Listener, ask: Ask | None
    ) -> Json:
        """A listener with `on_elicit` can ask its user to confirm: through `ask`, or by sending the call again."""
        box, caller, name, arguments = self._box, who.caller, params["name"], params.get("arguments")
        if self._tool_search:
            try:
                if name == search.SEARCH:
                    return _for_client(search.search(box, caller, arguments), version)
                if name == search.CALL:
                    name, arguments = search.inner_call(arguments)
            except Halt as halt:
                return _for_client(halt.result, version)
        on_progress, on_log, on_elicit = astuple(listener)
        confirms = on_elicit and who.person
        # The state needs no signature: the Toolbox checks whose approval it names, and for which arguments.
        if confirms and not ask and "requestState" in params:
            approval, _, asked_of = str(params["requestState"]).partition(" ")
            if asked_of == name and (reply := (params.get("inputResponses") or {}).get("confirm")):
                again: Json = asdict(listener) | {"arguments": arguments}
                if (action := reply.get("action")) in ("accept", "decline"):
                    result = await box.confirm(approval, caller, approve=action == "accept", **again)
                else:
                    result = await box.resume(approval, caller, **again)
                return _for_client(result, version)
        wait = 0 if confirms else self._wait
        result = await box.call(
            name, arguments, caller, wait=wait, on_progress=on_progress, on_log=on_log, on_elicit=on_elicit
        )
        if not confirms or result.status != "pending" or not (approval := result.approval or ""):
            return _for_client(result, version)
        again = asdict(listener) | {"arguments": arguments}
        # The parsed arguments are let go: the wait may be long, and the memory limit no longer counts them.
        question, result.value = _question(result), None
        if result.reason != Reason.CONFIRMATION:
            result = await box.resume(approval, caller, wait=self._wait, **again)
        elif not ask:
            state = f"{approval} {name}"
            return {"resultType": "input_required", "inputRequests": {"confirm": question}, "requestState": state}
        elif (action := await ask(approval, question)) in ("accept", "decline"):
            result = await box.confirm(approval, caller, approve=action == "accept", **again)
        return _for_client(result, version)


def _question(pending: Result) -> Json:
    about = pending.value
    lines = f'Run "{about["tool"]}" with these arguments?', jsontext.dump(about["arguments"]), about["why"]
    return elicitation_request("\n".join(map(printable, lines)), {"type": "object", "properties": {}})


def _for_client(result: Result, version: str) -> Json:
    """The result as this revision of MCP has it, with Toolcrib's own fields in `_meta`."""
    about: Json = {"status": result.status, "reason": result.reason}
    if result.revision is not None:
        about["revision"] = result.revision
    if result.approval is not None:
        about["approval"] = result.approval
    if result.retry_after is not None:
        about["retryAfter"] = result.retry_after
    if result.cut:
        about["cut"] = True
    shape = mcp_result(result)
    shape["_meta"] = {META: about}
    if result.status == "unavailable" and result.reason == Reason.SIGN_IN_NEEDED:
        shape["_meta"][sign_in.META] = result.value
    if version in MODERN_PROTOCOL_VERSIONS:
        shape["resultType"] = "complete"
    try:
        return shape if result.content is None else serialize_server_result("tools/call", version, shape)
    except ValidationError:  # It has blocks that this revision lacks, so the client gets the text instead.
        return _for_client(dataclasses.replace(result, content=None), version)
