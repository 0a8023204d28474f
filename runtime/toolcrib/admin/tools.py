"""Finds the Tool that a person means."""

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import TOOL
from toolcrib.state.compile import restrictions_of


def names_of(tool: Json) -> list[str]:
    """What models call it, and will once the operator has seen the spec."""
    return sorted({restrictions_of(tool).name, tool.get("status", {}).get("name")} - {None})


async def find_tool(cluster: Cluster, name: str) -> Json:
    """By the resource's name, or by the name that models call."""
    if tool := await cluster.get(TOOL, name):
        return tool
    tools, _ = await cluster.list(TOOL, cluster.namespace)
    for tool in sorted(tools, key=lambda tool: tool.get("status", {}).get("name") != name):
        if name in names_of(tool):
            return tool
    raise ToolcribError(f'there is no Tool "{name}" in the namespace {cluster.namespace}')
