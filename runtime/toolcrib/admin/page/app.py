"""The page's routes. It serves whoever `identify` names, and shows each of them only what they have a right to."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from toolcrib.admin.page import approvals, calls, connections, policies, servers, session, stops, tools
from toolcrib.admin.page.guard import Hardened
from toolcrib.admin.page.live import Live
from toolcrib.admin.page.tables import NO_NAMESPACE, Search
from toolcrib.admin.page.viewer import Forbidden, Identify, SignedOut
from toolcrib.admin.page.visible import NotFound, Visible
from toolcrib.core import jsontext
from toolcrib.core.errors import ClusterError, ToolcribError, dotted
from toolcrib.core.jsontext import Json

STATIC = Path(__file__).parent / "static"
View = Callable[..., Awaitable[Json]]
_SECTIONS: dict[str, tuple[View, type[BaseModel], View | None]] = {
    "approvals": (approvals.queue, Search, approvals.call),
    "tools": (tools.catalogue, Search, tools.tool),
    "canaries": (tools.canaries, Search, None),
    "policies": (policies.table, Search, policies.policy),
    "servers": (servers.table, Search, servers.server),
    "calls": (calls.table, calls.Search, None),
    "connections": (connections.table, Search, None),
}
"""Each section's list, the query that the list takes, and the view of one of its rows."""
_STATUSES = {Forbidden: 403, NotFound: 404, approvals.WouldSplit: 409}


def _refusal(error: ToolcribError) -> Response:
    if isinstance(error, SignedOut):
        return JSONResponse({"error": str(error), "signIn": error.sign_in}, 401)
    if isinstance(error, ClusterError) and error.passing:
        return JSONResponse({"error": "The Kubernetes API server is not answering."}, 503)
    return JSONResponse({"error": jsontext.encodable(str(error))}, _STATUSES.get(type(error), 422))


def application(live: Live, identify: Identify, more: Sequence[BaseRoute] = ()) -> Starlette:
    """An address is `/SECTION[/NAMESPACE[/NAME]]`, and its data is at the same path under `/api`.

    Only `/api` needs a viewer. The rest is the same few files for everyone.
    """

    def api(path: str, view: View, model: type[BaseModel] | None = None, method: str = "GET") -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                visible = Visible(live, await identify(request), request.path_params.get("namespace"))
                given = [request.path_params["name"]] if "name" in request.path_params else []
                if model and method == "POST":
                    given.append(model.model_validate_json(await request.body()))
                elif model:
                    given.append(model.model_validate(dict(request.query_params)))
            except ValidationError as error:
                fault = error.errors()[0]
                return JSONResponse({"error": f"{dotted(fault['loc']) or 'the request'}: {fault['msg']}"}, 400)
            except ToolcribError as error:
                return _refusal(error)
            try:
                return Response(jsontext.dump(await view(visible, *given)), media_type="application/json")
            except ToolcribError as error:
                return _refusal(error)

        return Route(f"/api{path}", endpoint, methods=[method])

    def page(path: str) -> Route:
        return Route(path, lambda _: FileResponse(STATIC / "index.html"))

    routes: list[BaseRoute] = [
        *more,
        page("/"),
        Mount("/static", StaticFiles(directory=STATIC)),
        api("/session", session.session, session.Seen),
        api("/namespaces", session.namespaces),
        api("/approvals/{namespace}/{name}", approvals.decide, approvals.Decision, "POST"),
        api(f"/policies/{NO_NAMESPACE}/{{name}}", policies.cluster_policy),
        api("/stops/{namespace}", stops.change, stops.StopRequest, "POST"),
        page("/connect/{namespace}/{name}"),
        api("/connect/{namespace}/{name}", connections.offer, connections.LinkQuery),
        api("/connect/{namespace}/{name}", connections.begin, connections.LinkQuery, "POST"),
        page("/connected/{namespace}"),
        api("/connected/{namespace}", connections.finish, connections.Return, "POST"),
        api("/connections/{namespace}/{name}", connections.revoke, None, "POST"),
    ]
    for section, (table, query, one) in _SECTIONS.items():
        for path in f"/{section}", f"/{section}/{{namespace}}":
            routes += page(path), api(path, table, query)
        if one:
            routes += page(path := f"/{section}/{{namespace}}/{{name}}"), api(path, one)
    return Starlette(routes=routes, middleware=[Middleware(Hardened)])
