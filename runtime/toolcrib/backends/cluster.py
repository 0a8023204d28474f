"""The Kubernetes API, as raw JSON. The `kubernetes` package supplies the credentials."""

import asyncio
import contextlib
import importlib
import math
import os
import random
import ssl
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import aiohttp
from pydantic_core import from_json, to_json

from toolcrib.core.errors import ClusterError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources.base import API_VERSION
from toolcrib.resources.kinds import Kind

WATCH_SECONDS = 30
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_TIMEOUT = aiohttp.ClientTimeout(total=15, sock_connect=5)


class Cluster:
    """Use as `async with Cluster(...)`."""

    def __init__(
        self,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        namespace: str | None = None,
    ) -> None:
        self._kubeconfig = os.fspath(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG")
        self._context = context
        self.namespace = namespace or ""
        self._username: str | None = None
        self._loaded_at = -math.inf

    async def __aenter__(self) -> Self:
        # Importing it takes most of a second, which the host's event loop should not have to sit out.
        await asyncio.to_thread(importlib.import_module, "kubernetes.aio")
        await self._load_credentials()
        self.server: str = self._settings.host.rstrip("/")
        self._session = self.new_session()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def _load_credentials(self) -> None:
        from kubernetes.aio import client, config

        settings = client.Configuration()
        file = self._kubeconfig or os.path.expanduser("~/.kube/config")
        try:
            if not self._kubeconfig and not os.path.exists(file) and _POD_NAMESPACE.exists():
                config.load_incluster_config(settings)
                self.namespace = self.namespace or _POD_NAMESPACE.read_text().strip()
            else:
                loader = await config.load_kube_config(file, self._context, settings, persist_config=False)
                self._context = loader.current_context["name"]  # `kubectl config use-context` must not move us.
                self.namespace = self.namespace or loader.current_context["context"].get("namespace", "default")
        except Exception as error:
            cause = type(error).__name__ if "yaml" in type(error).__module__ else error  # YAML errors quote tokens.
            raise ToolcribError(
                f"cannot use the kubeconfig {file} ({cause}). Set KUBECONFIG, or run `toolcrib up`"
            ) from None
        self._settings, self._loaded_at = settings, time.monotonic()

    def new_session(self) -> aiohttp.ClientSession:
        """A session that keeps its own token fresh."""
        settings = self._settings
        tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # As lenient as kubectl with the CAs of older clusters.
        if settings.cert_file:
            tls.load_cert_chain(settings.cert_file, settings.key_file)
        if not settings.verify_ssl:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0),
            middlewares=[self._authenticate],
            proxy=settings.proxy,
            headers={"User-Agent": "toolcrib"},
            read_bufsize=2**21,
        )

    async def _authenticate(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if time.monotonic() - self._loaded_at > 60:
            self._loaded_at = time.monotonic()
            with contextlib.suppress(ToolcribError):  # The token in hand may still be good.
                await self._load_credentials()
        if token := self._settings.api_key.get("BearerToken"):
            request.headers["Authorization"] = token.strip()
        request.server_hostname = self._settings.tls_server_name
        response = await send(request)
        if response.status == 401:
            self._loaded_at = -math.inf
        return response

    @contextlib.asynccontextmanager
    async def _open(self, method: str, path: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._session.request(method, self.server + path, **options) as response:
                if response.status >= 400:
                    raise _refusal(response.status, await response.read(), path)
                yield response
        except (aiohttp.ClientError, OSError) as error:
            cause = str(error) or "no answer in time"
            raise ClusterError(0, f"cannot reach the Kubernetes API at {self.server}: {cause}") from None

    async def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        accept: str = "application/json",
        **query: str,
    ) -> Json:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Accept": accept, "Content-Type": content_type}
        data = None if body is None else to_json(body)
        async with self._open(method, path, data=data, headers=headers, params=query, timeout=_TIMEOUT) as reply:
            return _decoded(await reply.read())

    def _path(self, kind: Kind, name: str = "", namespace: str | None = None) -> str:
        return kind.path(quote(namespace or self.namespace, safe=""), quote(name, safe=""))

    async def get(self, kind: Kind, name: str, namespace: str | None = None) -> Json | None:
        if name.strip("."):
            with ClusterError.ignoring(404):
                return await self.request("GET", self._path(kind, name, namespace))
        return None

    async def create(self, kind: Kind, body: Json, namespace: str | None = None, **query: str) -> Json:
        return await self.request("POST", self._path(kind, "", namespace), body, **query)

    async def replace(self, kind: Kind, body: Json, namespace: str | None = None, part: str = "") -> Json:
        return await self.request("PUT", self._path(kind, body["metadata"]["name"], namespace) + part, body)

    async def replace_status(self, kind: Kind, resource: Json, status: Json) -> Json:
        """Fails with 409 if the resource has changed since it was read."""
        body = kind.new(resource["metadata"], spec=resource["spec"], status=status)
        return await self.replace(kind, body, resource["metadata"]["namespace"], "/status")

    async def patch(self, kind: Kind, name: str, change: Json, namespace: str | None = None) -> Json:
        return await self.request("PATCH", self._path(kind, name, namespace), change)

    async def delete(self, kind: Kind, resource: Json, *, as_read: bool = True) -> None:
        """With `as_read`, fails with 409 if the resource has changed since it was read."""
        metadata, same = resource["metadata"], "resourceVersion" if as_read else "uid"
        options = {"preconditions": {same: metadata[same]}}
        with ClusterError.ignoring(404):
            await self.request("DELETE", self._path(kind, metadata["name"], metadata["namespace"]), options)

    async def list(
        self, kind: Kind, namespace: str | None, *, metadata_only: bool = False, **query: str
    ) -> tuple[list[Json], int]:
        """One consistent view, and its resource version. A `namespace` of None means all."""
        accept = _METADATA_ONLY if metadata_only else "application/json"
        items: list[Json] = []
        while True:
            page = await self.request("GET", kind.path(namespace), None, accept=accept, limit="500", **query)
            items += map(slim, page["items"] or ())
            if not page["metadata"].get("continue"):
                return items, int(page["metadata"]["resourceVersion"])
            query["continue"] = page["metadata"]["continue"]

    async def watch(
        self, kind: Kind, namespace: str | None, version: int, **query: str
    ) -> AsyncIterator[tuple[str, Json]]:
        """Ends within WATCH_SECONDS. A stream that outlives that has gone silent, and raises."""
        lifetime = int(query.get("timeoutSeconds", 0)) or random.randint(WATCH_SECONDS * 2 // 3, WATCH_SECONDS)
        query |= {"watch": "1", "allowWatchBookmarks": "1"}
        query |= {"resourceVersion": str(version), "timeoutSeconds": str(lifetime)}
        timeout = aiohttp.ClientTimeout(total=lifetime + 3, sock_connect=5)
        async with self._open("GET", kind.path(namespace), params=query, timeout=timeout) as response:
            async for line in response.content:
                event = _decoded(line)
                if event["type"] == "ERROR":
                    raise ClusterError(event["object"].get("code", 500), event["object"].get("message", ""))
                yield event["type"], slim(event["object"])

    async def terminating(self, kind: Kind, namespace: str | None = None) -> bool:
        """Whether the namespace is being deleted. A dry run tells those who may create `kind` but not read that."""
        try:
            await self.create(kind, kind.new({"generateName": "toolcrib-probe-"}), namespace, dryRun="All")
        except ClusterError as error:
            if error.passing:
                raise
            return error.code == 404 or "being terminated" in str(error)
        return False

    async def username(self) -> str:
        """Who the API server takes this client to be."""
        if self._username is None:
            review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
            answer = await self.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
            self._username = answer["status"]["userInfo"]["username"]
        return self._username


def slim(resource: Json) -> Json:
    """Drops what takes memory and is never read. A write that omits managedFields leaves them as they are."""
    resource["metadata"].pop("managedFields", None)
    return resource


def _decoded(body: bytes) -> Json:
    try:
        return dict(from_json(body))
    except (TypeError, ValueError):
        raise ClusterError(0, "the Kubernetes API's answer was cut short, or was not JSON") from None


def _refusal(code: int, body: bytes, path: str) -> ClusterError:
    try:
        status = _decoded(body)
    except ClusterError:
        status = {}
    if code == 404 and API_VERSION in path and not status.get("details"):
        return ClusterError(code, "Toolcrib's CRDs are not installed in this cluster")
    return ClusterError(code, status.get("message", f"the Kubernetes API answered {code}"))
