"""`/v1`: the Toolbox's methods as JSON over HTTP. One table gives the routes and the OpenAPI document."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, ValidationError
from pydantic.alias_generators import to_camel
from pydantic.json_schema import models_json_schema
from pydantic_core import to_json
from starlette.datastructures import QueryParams
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from toolcrib.core import jsontext
from toolcrib.core.errors import ClusterError, ToolcribError, dotted
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Result, Status
from toolcrib.gateway import streams
from toolcrib.gateway.auth.identity import Identity, Refusal
from toolcrib.gateway.mcp.calls import traced
from toolcrib.gateway.mcp.server import VERSION
from toolcrib.gateway.request import SCOPE_KEY, AuthenticatedRequest, send_json
from toolcrib.resources.approval import Phase
from toolcrib.toolbox.lists.providers import Format
from toolcrib.toolbox.toolbox import Toolbox

SESSION = "toolcrib-session"
_SCHEMA_REF = "#/components/schemas/{model}"
Arguments = Annotated[Json | str | None, Field(description="An object, or the JSON text that the model wrote.")]
Wait = Annotated[float, Field(ge=0, le=30, description="Seconds to wait for an approval.")]


class Message(BaseModel):
    """A query or a JSON body. By itself, it is one with no fields."""

    model_config = ConfigDict(extra="forbid", alias_generator=to_camel)


class ListQuery(Message):
    """Which tools to list, and in whose format."""

    format: Format = "mcp"
    group: str | None = None
    permission: str | None = None
    query: str | None = None
    limit: int | None = Field(default=None, ge=1)
    strict: bool = False


class CallRequest(Message):
    """A call to a tool."""

    name: str
    arguments: Arguments = None
    wait: Wait = 0


class ResourceQuery(Message):
    """A resource link that a call returned."""

    uri: str


class ResumeRequest(Message):
    """A request to run a pending call."""

    arguments: Arguments = None
    wait: Wait = 0


class ConfirmRequest(Message):
    """The user's answer to a call that needs their confirmation."""

    approve: StrictBool
    arguments: Arguments = None


class CallResult(Message):
    """How a call ended, or that it is pending."""

    status: Status
    reason: str
    text: str
    value: Any
    approval: str | None
    revision: str | None
    retry_after: float | None
    content: list[Json] | None
    cut: bool


_RESULT_FIELDS = {to_camel(field): field for field in CallResult.model_fields}


class ToolList(Message):
    """The tools that the caller may use."""

    tools: list[Json]


class Approval(Message):
    """One of the caller's approvals. Sensitive arguments are masked."""

    approval: str
    tool: str
    phase: Phase
    message: str
    arguments: Json
    by: Literal["Approver", "Caller"]
    why: str
    expires_at: str


class ApprovalList(Message):
    """The approvals of the caller's session."""

    approvals: list[Approval]


class Cancelled(Message):
    """The names of the approvals that were cancelled."""

    cancelled: list[str]


class Error(Message):
    """Why a request was refused."""

    error: str


@dataclass(frozen=True)
class RestEndpoint:
    """One row of the API. It is also the ASGI application that answers that row's requests."""

    method: str
    path: str
    takes: type[Message]
    gives: type[Message] | None
    handler: Callable[..., Awaitable[Json | Result | Response]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request: AuthenticatedRequest = scope[SCOPE_KEY]
        try:
            if self.method == "get":
                given = self.takes.model_validate(dict(QueryParams(scope["query_string"])))
            else:
                given = self.takes.model_validate_json(request.body or b"{}")
        except ValidationError as error:
            fault = error.errors()[0]
            raise Refusal(400, f"{jsontext.clip(dotted(fault['loc']), 100) or 'The body'}: {fault['msg']}.") from None
        try:
            with traced(request.headers):
                answer = await self.handler(request.who, given, **scope["path_params"])
        except ClusterError:
            raise
        except ToolcribError as error:
            raise Refusal(400, str(error)) from None
        if isinstance(answer, Response):
            return await answer(scope, receive, send)
        if isinstance(answer, Result):
            answer = {key: getattr(answer, field) for key, field in _RESULT_FIELDS.items()}
        return await send_json(send, to_json(answer, inf_nan_mode="strings"))


class Rest:
    """The handlers of `/v1`. Their names and docstrings are published in the OpenAPI document."""

    def __init__(self, box: Toolbox, event_streams: streams.Streams) -> None:
        self._box, self._streams = box, event_streams
        endpoints = [
            RestEndpoint("get", "/v1/tools", ListQuery, ToolList, self.tools),
            RestEndpoint("post", "/v1/calls", CallRequest, CallResult, self.call),
            RestEndpoint("get", "/v1/resource", ResourceQuery, CallResult, self.resource),
            RestEndpoint("get", "/v1/approvals", Message, ApprovalList, self.approvals),
            RestEndpoint("post", "/v1/approvals/{approval}/resume", ResumeRequest, CallResult, self.resume),
            RestEndpoint("post", "/v1/approvals/{approval}/confirm", ConfirmRequest, CallResult, self.confirm),
            RestEndpoint("post", "/v1/approvals/cancel", Message, Cancelled, self.cancel),
            RestEndpoint("get", "/v1/events", Message, None, self.events),
        ]
        routes = [Route(endpoint.path, endpoint, methods=[endpoint.method]) for endpoint in endpoints]
        routes.append(Route("/v1/openapi.json", lambda _: JSONResponse(_document(endpoints))))
        self.router = Router(routes, redirect_slashes=False)

    async def tools(self, who: Identity, given: ListQuery) -> Json:
        """List the tools that the caller may use, as a model provider takes them."""
        return {"tools": self._box.tools(who.caller, **given.model_dump())}

    async def call(self, who: Identity, given: CallRequest) -> Result:
        """Call a tool. Every outcome is a 200, so that nothing on the way sends the call again: read `status`."""
        return await self._box.call(given.name, given.arguments, who.caller, wait=given.wait)

    async def resource(self, who: Identity, given: ResourceQuery) -> Result:
        """Read a resource that a recent call of the caller's linked to."""
        return await self._box.read_resource(given.uri, who.caller)

    async def approvals(self, who: Identity, _: Message) -> Json:
        """List the approvals of the caller's session."""
        await self._box.approvals.follow()
        return {"approvals": list(streams.approvals_of(self._box, who.caller))}

    async def resume(self, who: Identity, given: ResumeRequest, approval: str) -> Result:
        """Run a pending call if it is approved. Sensitive arguments must be sent again."""
        return await self._box.resume(approval, who.caller, wait=given.wait, arguments=given.arguments)

    async def confirm(self, who: Identity, given: ConfirmRequest, approval: str) -> Result:
        """Give the user's answer to a call that needs `by: Caller`. An agent that acts for no user can only decline."""
        if given.approve and not who.person:
            raise Refusal(403, "A service account cannot confirm its own call. An approver can approve it.")
        return await self._box.confirm(approval, who.caller, approve=given.approve, arguments=given.arguments)

    async def cancel(self, who: Identity, _: Message) -> Json:
        """Cancel the calls of the caller's session that have not run."""
        return {"cancelled": await self._box.approvals.cancel_all(who.caller)}  # `cancel_pending` would hide a failure.

    async def events(self, who: Identity, _: Message) -> Response:
        """Server-sent events: `tools` when the caller's list changes, and `approval` with an Approval."""
        await self._box.approvals.follow()
        return streams.response(self._streams.events(who))


def _document(endpoints: list[RestEndpoint]) -> Json:
    """The OpenAPI document."""

    def body(model: type[Message]) -> Json:
        return {"content": {"application/json": {"schema": {"$ref": _SCHEMA_REF.format(model=model.__name__)}}}}

    models: set[type[Message]] = {Error, *(model for each in endpoints for model in (each.takes, each.gives) if model)}
    _, schemas = models_json_schema([(model, "validation") for model in models], ref_template=_SCHEMA_REF)
    text, paths = {"schema": {"type": "string"}}, {}
    for endpoint in endpoints:
        method, path, takes, gives = endpoint.method, endpoint.path, endpoint.takes, endpoint.gives
        parameters: list[Json] = [{"name": SESSION, "in": "header"} | text]
        parameters += [{"name": "approval", "in": "path", "required": True, **text}] if "{" in path else []
        success = body(gives) if gives else {"content": {"text/event-stream": text}}
        responses = {"200": {"description": "Done."} | success, "default": {"description": "Refused."} | body(Error)}
        entry: Json = {"operationId": endpoint.handler.__name__, "summary": endpoint.handler.__doc__}
        if method == "get":
            for name, schema in takes.model_json_schema()["properties"].items():
                required = takes.model_fields[name].is_required()
                parameters.append({"name": name, "in": "query", "schema": schema, "required": required})
        elif takes is not Message:
            entry["requestBody"] = body(takes)
        paths[path] = {method: entry | {"parameters": parameters, "responses": responses}}
    components = {"schemas": schemas["$defs"], "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
    about = {"openapi": "3.1.0", "info": {"title": "Toolcrib gateway", "version": VERSION}}
    return about | {"paths": paths, "components": components, "security": [{"token": []}]}
