"""Finds the Tool that a person means, and the policies that select it."""

from collections.abc import Collection

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.kubernetes.informer import key_of
from toolcrib.core.errors import SpecError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.core.names import exported
from toolcrib.policy import hosts
from toolcrib.policy.policy import Policy
from toolcrib.resources.http import Endpoint
from toolcrib.resources.kinds import SERVER, TOOL
from toolcrib.resources.tool import Definition
from toolcrib.state.compile import CONTENT, restrictions_of, server_of
from toolcrib.state.format import Revision
from toolcrib.state.freshness import endpoint_of


def names_of(tool: Json) -> list[str]:
    """What models call it, and will once the operator has seen the spec."""
    return sorted({restrictions_of(tool).name, tool.get("status", {}).get("name")} - {None})


def selecting(tool: Json, policies: Collection[Policy]) -> list[Policy]:
    """The policies that select a Tool under any of its names. It is `Policy.selects_tool`, for a resource.

    Until the operator has published a new `spec.name`, the Tool is still served under the name in its status.
    """
    if not policies:  # The page asks this of every Tool, and reading restrictions takes time.
        return []
    written, resource = restrictions_of(tool), tool["metadata"]["name"]
    served = written.model_copy(update={"name": tool.get("status", {}).get("name", written.name)})
    aliases = [exported(served.name), *([tool["spec"]["mcp"]["tool"]] if "mcp" in tool["spec"] else [])]
    revisions = _as_written(tool) if any(policy.selection.reads_revisions for policy in policies) else []
    specs = written, served
    return [policy for policy in policies if any(policy.selects(each, resource, aliases, revisions) for each in specs)]


def _as_written(tool: Json, endpoint: Endpoint | None = None) -> list[Revision]:
    """The revision that the spec describes, as far as selectors read it, or none if the spec is invalid."""
    try:
        definition = Definition.read({key: value for key, value in tool["spec"].items() if key in CONTENT})
    except SpecError:
        return []
    return [Revision(revision="", definition=definition, face=restrictions_of(tool), endpoint=endpoint)]


async def hosts_reached(cluster: Cluster, tools: list[Json], namespace: str | None) -> set[str]:
    """The hosts that these Tools are known to connect to. They are of `namespace`, or of all if that is None."""
    endpoints = {key_of(server): endpoint_of(server) for server in (await cluster.list(SERVER, namespace))[0]}
    reached: set[str] = set()
    for tool in tools:
        for revision in _as_written(tool, endpoints.get((tool["metadata"]["namespace"], server_of(tool) or ""))):
            reached.update(hosts.hosts_of(revision))
    return reached - {hosts.ANY}


async def find_tool(cluster: Cluster, name: str) -> Json:
    """By the resource's name, or by the name that models call."""
    if tool := await cluster.get(TOOL, name):
        return tool
    tools, _ = await cluster.list(TOOL, cluster.namespace)
    for tool in sorted(tools, key=lambda tool: tool.get("status", {}).get("name") != name):
        if name in names_of(tool):
            return tool
    raise ToolcribError(f'there is no Tool "{name}" in the namespace {cluster.namespace}')
