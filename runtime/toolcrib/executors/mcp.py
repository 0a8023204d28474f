"""Tools of an MCP server."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any

from toolcrib.clients.bridges import WithBridges
from toolcrib.clients.kubernetes.secrets import Secrets
from toolcrib.clients.mcp.client import McpClient
from toolcrib.clients.mcp.wire import WITH_FORMS, Answer, McpRequest
from toolcrib.clients.oauth.tokens import Tokens
from toolcrib.clients.stdio import address_of
from toolcrib.core import tracing
from toolcrib.core.jsontext import Json
from toolcrib.core.messages import Elicitation, Log, Progress
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, failed
from toolcrib.executors.base import Content, Job, Probe, Relay
from toolcrib.executors.mcp_content import content_of, resource_content_of
from toolcrib.executors.oauth import OAuthExecutor
from toolcrib.state.format import Revision


class McpTools(OAuthExecutor):
    """The executor of `mcp` Tools."""

    def __init__(self, tokens: Tokens, secrets: Secrets) -> None:
        super().__init__(tokens)
        self._bridges = WithBridges(tokens)
        self._client, self._secrets = McpClient(self._bridges), secrets

    def probe(self, revision: Revision) -> Probe:
        endpoint = revision.endpoint
        assert endpoint

        async def list_tools() -> None:
            url, headers = await address_of(revision, self._secrets, [])
            async with self._tokens.authorizing(endpoint.auth, url, None, []) as token:
                await self._client.list_tools(url, token.added_to(headers))

        return Probe(("mcp", endpoint.stdio and revision.server, endpoint.model_dump_json()), list_tools)

    async def run(self, job: Job) -> Content:
        url, headers = await address_of(job.revision, self._secrets, job.secrets, job.caller)
        if job.revision.auth:
            return await self._with_token(job, headers, functools.partial(self._call, job, url))
        return await self._call(job, url, headers)

    async def _call(self, job: Job, url: str, headers: dict[str, str]) -> Content:
        definition = job.revision.definition
        assert definition.mcp
        params: Json = {"name": definition.mcp.tool, "arguments": job.arguments}
        if trace := tracing.carrier():
            params["_meta"] = trace
        request = McpRequest("tools/call", params, job.max_output, definition.parameters, job.proceed)
        if job.relay:
            request = _heard(request, job.relay)
        answer = await self._client.call_tool(url, headers, job.caller, request)
        if (answer.result or {}).get("resultType") == "input_required":
            send = functools.partial(self._client.call_tool, url, headers, job.caller)
            answer = await _continued(answer, request, send)
        return content_of(answer.result or {}, answer.data)

    async def read(self, job: Job, uri: str) -> Content:
        """Reads a resource that a call of the job's tool linked to."""
        url, headers = await address_of(job.revision, self._secrets, job.secrets, job.caller)
        request = McpRequest("resources/read", {"uri": uri}, job.max_output, None, job.proceed)
        answer = await self._with_token(
            job, headers, lambda sent: self._client.call_tool(url, sent, job.caller, request)
        )
        return resource_content_of(answer.result or {})

    async def close(self) -> None:
        await self._client.close()
        await self._bridges.close()


def _heard(request: McpRequest, relay: Relay) -> McpRequest:
    """The request, set to pass on what its caller listens for. The relay checks what the server wrote."""

    def on_progress(params: Json) -> None:
        relay.progress(Progress(params.get("progress", ""), params.get("total"), params.get("message") or ""))

    def on_log(params: Json) -> None:
        relay.log(Log(params.get("level", ""), params.get("data"), params.get("logger")))

    async def on_question(params: Json, key: str) -> Json:
        # Only a form has a schema. The server was told that there are only forms, so the relay refuses anything else.
        schema: Any = params.get("requestedSchema")
        return await relay.elicit(Elicitation(params.get("message", ""), schema, key))

    wanted = relay.listener
    return McpRequest(
        *request[:5],
        WITH_FORMS if wanted.on_elicit else None,
        on_progress if wanted.on_progress else None,
        on_log if wanted.on_log else None,
        on_question if wanted.on_elicit else None,
    )


async def _continued(answer: Answer, request: McpRequest, send: Callable[[McpRequest], Awaitable[Answer]]) -> Answer:
    """Sends the request again with what the server asks for, until it gives a result. That is how a server without
    sessions asks a question, and all the rounds are one call.

    Later rounds do not call `proceed`. If it found the decision outdated, the call path would begin the call afresh,
    and that would run the tool twice. The relay checks after each answer that the call may go on.
    """
    while True:  # The relay limits the number of questions.
        result = answer.result or {}
        asked, state = result.get("inputRequests") or {}, result.get("requestState")
        if result.get("resultType") != "input_required" or not asked or not _are_questions(asked):
            return answer
        if not (ask := request.on_question):
            raise failed(Reason.RESULT, "The tool has a question for the user, and this client cannot ask one.")
        more: Json = {"requestState": state} if state is not None else {}
        more["inputResponses"] = {key: await ask(each["params"], key) for key, each in asked.items()}
        try:
            answer = await send(request._replace(params=request.params | more, proceed=None))
        except Halt as halt:  # `unavailable` would say that the call did not run, and its first round did.
            raise failed(halt.reason, halt.cause) if halt.status == "unavailable" else halt from None


def _are_questions(asked: object) -> bool:
    return type(asked) is dict and all(
        type(each) is dict and each.get("method") == "elicitation/create" and type(each.get("params")) is dict
        for each in asked.values()
    )
