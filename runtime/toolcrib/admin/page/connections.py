"""A person's connections: the page that a gateway's link opens, the return from the provider, the list, and revoking.

A person needs no right for their own. Kubernetes RBAC on `toolconnections` says who may see and revoke other people's.
"""

from pydantic import BaseModel, Field

from toolcrib.admin.connections import Connector, Link
from toolcrib.admin.page.tables import Search, address
from toolcrib.admin.page.visible import NotFound, Visible
from toolcrib.core.errors import ClusterError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources.connection import CONNECTION


class LinkQuery(BaseModel):
    """The query of a gateway's link."""

    tool: str = Field(max_length=253)
    tenant: str | None = Field(default=None, max_length=1024)


class Return(BaseModel):
    """What the provider sent the browser back with."""

    state: str = Field(max_length=8192)
    code: str = Field(min_length=1, max_length=8192)


def _connector(visible: Visible) -> Connector:
    assert visible.namespace
    return Connector(visible.unchecked.cluster_in(visible.namespace), visible.viewer.name)


def _redirect_uri(visible: Visible) -> str:
    """Each namespace has its own, so that a client which is registered for one cannot be used from another."""
    if not visible.unchecked.url:
        raise ToolcribError("Accounts are connected in the console, where people sign in.")
    return f"{visible.unchecked.url}/connected/{visible.namespace}"


async def offer(visible: Visible, name: str, query: LinkQuery) -> Json:
    grant, origin = await _connector(visible).asked(Link(name, query.tool, query.tenant))
    return {"tool": query.tool, "origin": origin, "provider": grant.authorization_url, "scopes": grant.scopes}


async def begin(visible: Visible, name: str, query: LinkQuery) -> Json:
    return {"location": await _connector(visible).begin(Link(name, query.tool, query.tenant), _redirect_uri(visible))}


async def finish(visible: Visible, given: Return) -> Json:
    connection = await _connector(visible).finish(given.state, given.code, _redirect_uri(visible))
    return {"origin": connection["spec"]["origin"]}


async def table(visible: Visible, search: Search) -> Json:
    every: dict[str, list[Json]] = {}
    named = [visible.namespace] if visible.namespace else visible.served
    for scope in (None,) if named is None else named:
        with ClusterError.ignoring(403):  # The server's own account may not list them there.
            objects = (await visible.unchecked.watch(CONNECTION, scope)).objects
            every |= {each: list(found.values()) for each, found in objects.items() if scope in (None, each)}
    lists, deletes = [await visible.permitted(verb, CONNECTION, every) for verb in ("list", "delete")]
    rows = []
    for namespace, connections in every.items():
        for connection in connections:
            spec = connection["spec"]
            own = spec["user"] == visible.viewer.name
            if (own or namespace in lists) and search.matches(spec["user"], spec["origin"]):
                shown = {key: spec.get(key) for key in ("user", "tenant", "origin", "scopes")}
                more = {"own": own, "mayRevoke": own or namespace in deletes}
                rows.append(address(connection) | shown | more | {"since": connection["metadata"]["creationTimestamp"]})
    rows.sort(key=lambda row: (not row["own"], row["user"], row["origin"], row["name"]))
    page_of_rows, page = search.page(rows)
    return page | {"rows": page_of_rows}


async def revoke(visible: Visible, name: str) -> Json:
    assert visible.namespace
    connection = await visible.unchecked.cluster_in(visible.namespace).get(CONNECTION, name)
    if not connection or connection["spec"]["user"] != visible.viewer.name:
        await visible.viewer.require("delete", CONNECTION, visible.namespace, name)
    if not connection:
        raise NotFound("This connection has already been revoked.")
    return {"providerNotTold": await _connector(visible).revoke(connection)}
