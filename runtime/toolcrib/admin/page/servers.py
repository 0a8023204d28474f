"""The list of ToolServers, and one of them with the definitions that it holds back."""

from toolcrib.admin.page.fields import label
from toolcrib.admin.page.tables import Search, address, by_name, conditions_of, flag, needs_attention
from toolcrib.admin.page.visible import Visible
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import SERVER


def _flags(server: Json) -> list[Json]:
    ready, held = conditions_of(server).get("Ready"), len(server["status"].get("held", ()))
    found = [flag("wait", f"{held} held back", "Not served until someone accepts the change.")] if held else []
    if not ready:
        return [flag("wait", "Waiting for the operator")]
    if ready["status"] != "True" and ready["reason"] != "Held":
        return [flag("bad", label(ready["reason"]), ready["message"]), *found]
    return found or [flag("good", label(ready["reason"]), ready["message"])]


def _row(server: Json) -> Json:
    spec = server["spec"]
    upstream = spec.get("mcp") or spec.get("openapi", {})
    command = " ".join(upstream.get("stdio", {}).get("command", ()))
    return address(server) | {
        "type": "MCP" if "mcp" in spec else "OpenAPI",
        "upstream": upstream.get("baseUrl") or upstream.get("url") or command,
        "tools": server["status"].get("tools"),
        "flags": _flags(server),
    }


async def table(visible: Visible, search: Search) -> Json:
    rows = map(_row, sorted(await visible.all(SERVER), key=by_name))
    found = [row for row in rows if search.matches(row["name"], row["type"], row["upstream"])]
    shown, page = search.page([row for row in found if search.show != "attention" or needs_attention(row["flags"])])
    return page | {"rows": shown}


async def server(visible: Visible, name: str) -> Json:
    resource = await visible.get(SERVER, name)
    return _row(resource) | {key: resource["status"].get(key, []) for key in ("held", "skipped")}
