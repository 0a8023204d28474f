"""Runs the stdio servers of one namespace, and tells its Toolboxes where they are."""

import asyncio
import os
import secrets

from toolcrib.clients.kubernetes.secrets import usable
from toolcrib.clients.stdio import Address
from toolcrib.core import jsontext
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt
from toolcrib.core.stdio import Condition
from toolcrib.resources.base import SECRET_LABEL
from toolcrib.resources.kinds import SECRET, Kind
from toolcrib.resources.server import ToolServerSpec
from toolcrib.resources.stdio import ADDRESSES, WORKLOAD_LABEL, Stdio
from toolcrib.upstreams.discovery import Discovery, References
from toolcrib.upstreams.stdio import hosts
from toolcrib_operator.reconcilers.servers import workload
from toolcrib_operator.reconcilers.servers.workload import DEPLOYMENT, POD, SERVICE, Placement
from toolcrib_operator.runtime.scope import Scope

MAX_SERVERS = 100
_GRANT = "Set perNamespace.{}.stdioServers in the chart, so that the operator may run stdio servers here."


class StdioServers:
    """Keeps a pod or a child process for each stdio server.

    The Secret of addresses is also the record of what has been started. A server is entered there before its pod is
    made, and taken out after its pod is deleted, so an operator that dies half way leaves nothing that the next one
    does not find.
    """

    def __init__(self, scope: Scope, references: References, discovery: Discovery) -> None:
        self._scope, self._references, self._discovery = scope, references, discovery
        self._placement = Placement.read(jsontext.parse(os.environ.get("TOOLCRIB_STDIO", "{}")), "$TOOLCRIB_STDIO")
        self._children = hosts.ChildProcesses(directory) if (directory := self._placement.directory) else None
        self._writing = asyncio.Lock()
        self._absent: set[str] = set()
        """The ToolServers that are known to have nothing running."""

    async def run(self, server: Json, spec: ToolServerSpec) -> tuple[Address | None, Condition | None]:
        """Makes what runs for a ToolServer match its spec. For one of another kind, that is nothing."""
        name = server["metadata"]["name"]
        if not (spec.mcp and (stdio := spec.mcp.stdio)):
            await self._stop(name)
            return None, None
        if server["metadata"].get("deletionTimestamp"):
            return None, Condition("The ToolServer is being deleted.")
        if not (self._children or self._placement.image):
            return None, Condition("This operator runs no stdio servers, because $TOOLCRIB_STDIO is not set.")
        try:
            values = await hosts.secret_values(stdio, self._references)
        except Halt as halt:
            await self._stop(name)  # It must not go on with a Secret that has been withdrawn.
            return None, Condition(halt.cause)
        if not (self._children or stdio.image):
            return None, Condition("In a cluster, spec.mcp.stdio needs an image.")
        try:
            known = (await self._addresses())[1]
        except ClusterError as error:
            if error.code != 403:
                raise
            return None, Condition(_GRANT.format(self._scope.namespace))
        self._absent.discard(name)
        if self._children:
            address = await self._children.run(name, stdio, values)
        else:
            address = Address(workload.url_of(server), known.get(f"{name}.token") or secrets.token_hex())
        if not address.entries(name).items() <= known.items() and not await self._record(name, address):
            await self._stop(name)
            return None, Condition(f"The namespace is at its limit of {MAX_SERVERS} stdio servers.")
        trouble = None if self._children else await self._deploy(server, stdio, address.token, values)
        return address, Condition(trouble) if trouble else await self._discovery.condition(stdio, address)

    async def remove(self, name: str) -> None:
        """For a ToolServer that is gone."""
        await self._stop(name)
        self._absent.discard(name)

    async def _stop(self, name: str) -> None:
        if name in self._absent or self._placement == Placement():
            return
        if self._children:
            await self._children.stop(name)
        with ClusterError.ignoring(403):  # Then the operator may run nothing in this namespace.
            if f"{name}.url" in (await self._addresses())[1]:
                for kind in (DEPLOYMENT, SERVICE, SECRET):
                    self._scope.leader.check()
                    path = kind.path(self._scope.namespace, workload.name_of(name))
                    with ClusterError.ignoring(404):
                        await self._scope.cluster.request("DELETE", path)
                await self._record(name, None)
        self._absent.add(name)

    async def _addresses(self) -> tuple[Json | None, dict[str, str]]:
        found = await self._scope.cluster.get(SECRET, ADDRESSES, self._scope.namespace)
        try:
            return found, usable(ADDRESSES, found)
        except Halt:
            return found, {}

    async def _record(self, name: str, address: Address | None) -> bool:
        """Enters a server's address, or takes it out. False if there is no room for it."""
        scope = self._scope
        async with self._writing:
            found, entries = await self._addresses()
            entries = {key: value for key, value in entries.items() if key.rpartition(".")[0] != name}
            if address and len(entries) >= 2 * MAX_SERVERS:
                return False
            metadata: Json = {"name": ADDRESSES, "labels": {SECRET_LABEL: "true", WORKLOAD_LABEL: ADDRESSES}}
            if found:
                metadata["resourceVersion"] = found["metadata"]["resourceVersion"]
            body = SECRET.new(metadata, type="Opaque", stringData=entries | (address.entries(name) if address else {}))
            scope.leader.check()
            await (scope.cluster.replace if found else scope.cluster.create)(SECRET, body, scope.namespace)
        return True

    async def _deploy(self, server: Json, stdio: Stdio, token: str, values: dict[str, str]) -> str | None:
        """Says why the pod is not up, if Kubernetes knows."""
        secret = await self._write(SECRET, workload.secret(server, token, values))
        await self._write(SERVICE, workload.service(server))
        desired = workload.deployment(server, stdio, self._placement, secret["metadata"]["resourceVersion"])
        deployment = await self._write(DEPLOYMENT, desired)
        if deployment.get("status", {}).get("readyReplicas"):
            return None
        selector = f"{WORKLOAD_LABEL}={desired['metadata']['name']}"
        pods, _ = await self._scope.cluster.list(POD, self._scope.namespace, labelSelector=selector)
        return workload.trouble(deployment, pods) or "Its pod is starting."

    async def _write(self, kind: Kind, desired: Json) -> Json:
        """The API server stores nothing for a write that changes nothing, so this is sent at every poll."""
        cluster, namespace = self._scope.cluster, self._scope.namespace
        self._scope.leader.check()
        with ClusterError.ignoring(404):
            if kind is SECRET:
                return await cluster.replace(kind, desired, namespace)
            return await cluster.patch(kind, desired["metadata"]["name"], desired, namespace)
        return await cluster.create(kind, desired, namespace)
