"""Finds the Tool that a person means, and the policies that select it."""

from collections.abc import Collection

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.core.names import exported
from toolcrib.policy.policy import Policy
from toolcrib.resources.kinds import TOOL
from toolcrib.state.compile import restrictions_of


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
    return [policy for policy in policies if any(policy.selects(each, resource, aliases) for each in (written, served))]


async def find_tool(cluster: Cluster, name: str) -> Json:
    """By the resource's name, or by the name that models call."""
    if tool := await cluster.get(TOOL, name):
        return tool
    tools, _ = await cluster.list(TOOL, cluster.namespace)
    for tool in sorted(tools, key=lambda tool: tool.get("status", {}).get("name") != name):
        if name in names_of(tool):
            return tool
    raise ToolcribError(f'there is no Tool "{name}" in the namespace {cluster.namespace}')
