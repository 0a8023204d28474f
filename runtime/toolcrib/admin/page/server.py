"""The page's routes. Every request to Kubernetes is made with the user's own credentials."""

import contextlib
import secrets
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal

import uvicorn
from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from toolcrib.admin import stops
from toolcrib.admin.page import views
from toolcrib.admin.page.guard import Guard
from toolcrib.admin.page.live import Live
from toolcrib.approvals import review
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.background import Background
from toolcrib.core.errors import ToolcribError, dotted
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import LEASE, POLICY, TOOL
from toolcrib.state.heartbeat import TOOLBOX_LABEL, Pod

STATIC = Path(__file__).parent / "static"


class ApprovalReference(BaseModel):
    """The approval that a person was shown. The uid tells it from a later one of the same name."""

    name: str
    uid: str


class DecisionRequest(ApprovalReference):
    """A person's answer to an approval, with their edit of the arguments if they made one."""

    verdict: Literal["Approve", "Deny"]
    reason: str = ""
    arguments: str | None = None


class StopRequest(BaseModel):
    """Asks for an emergency stop, or with `lift` for its end."""

    kind: Literal["tool", "group", "all"]
    name: str = ""
    reason: str = ""
    lift: bool = False


class Search(BaseModel):
    """The filters and the first row of a table."""

    query: str = ""
    status: str = ""
    troubled: bool = False
    start: int = 0


def _route(path: str, answer: Callable[..., Awaitable[Json]], model: type[BaseModel], method: str = "GET") -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            body = await request.body()
            given = model.model_validate_json(body) if method == "POST" else model(**request.query_params)
            return JSONResponse(await answer(given))
        except ValidationError as error:
            fault = error.errors()[0]
            return JSONResponse({"error": f"{dotted(fault['loc']) or 'the request'}: {fault['msg']}"}, 400)
        except ToolcribError as error:
            return JSONResponse({"error": str(error)}, 422)

    return Route(f"/api/{path}", endpoint, methods=[method])


def application(live: Live, closing: Callable[[], bool]) -> Starlette:
    cluster, table = live.cluster, views.ToolTable()

    async def approval(shown: ApprovalReference) -> Json:
        return review.details(await review.find(cluster, shown.name, shown.uid))

    async def decide(ask: DecisionRequest) -> Json:
        return review.details(await review.decide(cluster, ask.name, ask.uid, ask.verdict, ask.reason, ask.arguments))

    async def tools(search: Search) -> Json:
        tools, policies = await live.informer(TOOL), await live.informer(POLICY)
        leases = await live.informer(LEASE, labelSelector=TOOLBOX_LABEL)
        table.pods = [Pod.of(lease) for lease in leases.objects.values()]
        page = table.page(
            tools.objects.values(), policies.objects.values(), search.query, search.troubled, search.start
        )
        errors = dict.fromkeys(str(informer.error) for informer in (tools, policies, leases) if informer.error)
        return page | {"error": "\n".join(errors), "policiesKnown": not policies.error}

    async def stop(request: StopRequest) -> Json:
        target = stops.Target(request.kind, "" if request.kind == "all" else request.name)
        if request.lift:
            return {"remaining": (await stops.enable(cluster, target))[1]}
        await stops.disable(cluster, target, request.reason)
        return {"remaining": []}

    async def calls(search: Search) -> Json:
        await live.load_calls()
        return views.calls(live.calls, search.query, search.status) | {"error": live.calls_error}

    return Starlette(
        routes=[
            Route("/", lambda _: FileResponse(STATIC / "index.html")),
            Mount("/static", StaticFiles(directory=STATIC)),
            Route("/api/events", lambda _: StreamingResponse(live.events(closing), media_type="text/event-stream")),
            _route("approval", approval, ApprovalReference),
            _route("decide", decide, DecisionRequest, "POST"),
            _route("tools", tools, Search),
            _route("stop", stop, StopRequest, "POST"),
            _route("calls", calls, Search),
        ]
    )


async def serve(cluster: Cluster, port: int, announce: Callable[[str], None]) -> None:
    """Runs until it is signalled. The token is in the link's fragment, which browsers do not send."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ToolcribError(f"cannot listen on 127.0.0.1:{port}: {error.strerror}") from None
    port, token = listener.getsockname()[1], secrets.token_urlsafe(32)
    async with contextlib.aclosing(Background()) as background:
        app = Guard(application(Live(cluster, background), lambda: server.should_exit), port, token)
        config = uvicorn.Config(app, lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=3)
        server: uvicorn.Server = uvicorn.Server(config)
        announce(f"http://127.0.0.1:{port}/#token={token}")
        await server.serve([listener])
