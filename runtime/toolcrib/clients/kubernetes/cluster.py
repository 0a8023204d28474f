"""The Kubernetes API, as raw JSON."""

import asyncio
import contextlib
import importlib
import math
import os
import random
import time
from collections.abc import AsyncIterator
from typing import Any, Self
from urllib.parse import quote

import aiohttp
from pydantic_core import to_json

from toolcrib.clients.kubernetes import nesting
from toolcrib.clients.kubernetes.credentials import Credentials, TlsRequest
from toolcrib.clients.kubernetes.throttle import Throttle
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import TOO_DEEP, Json
from toolcrib.resources.base import API_VERSION
from toolcrib.resources.kinds import Kind

WATCH_SECONDS = 30
_PATIENCE_SECONDS = 10
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_TIMEOUT = aiohttp.ClientTimeout(total=15, sock_connect=5)


class Cluster:
    """A client of one API server, with a default namespace. Use it as `async with Cluster(...)`."""

    def __init__(
        self, kubeconfig: str | os.PathLike[str] | None = None, context: str | None = None, namespace: str | None = None
    ) -> None:
        files = os.fspath(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG")
        self._context = context
        self.namespace = namespace or ""
        self._username: str | None = None
        self._credentials, self._throttle = Credentials(files), Throttle()
        self._deep_write = asyncio.Lock()

    async def __aenter__(self) -> Self:
        # Importing it takes most of a second, which the host's event loop should not have to sit out.
        await asyncio.to_thread(importlib.import_module, "kubernetes.aio")
        await self._credentials.load(self._context)
        self.namespace = self.namespace or self._credentials.context.namespace
        self.server: str = self._credentials.context.server
        self._session = self.new_session()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()
        await self._credentials.aclose()

    def new_session(
        self, response_class: type[aiohttp.ClientResponse] = aiohttp.ClientResponse
    ) -> aiohttp.ClientSession:
        """A session that shares this client's credentials, and the pauses that it has been asked for."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            middlewares=[self._throttle.pace, self._credentials.authenticate],
            request_class=TlsRequest,
            response_class=response_class,
            proxy=self._credentials.context.proxy,
            headers={"User-Agent": "toolcrib"},
            read_bufsize=2**21,
        )

    @contextlib.asynccontextmanager
    async def _open(self, method: str, path: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        """Sends the request again after a 429, if the pause is short. A longer one is the caller's to sit out."""
        url, give_up = self.server + path, time.monotonic() + _PATIENCE_SECONDS
        try:
            while True:
                if pause := self._throttle.seconds_left(method, url):
                    if time.monotonic() + pause > give_up:
                        raise ClusterError(429, f"the Kubernetes API is busy: try again in {math.ceil(pause)} s")
                    await asyncio.sleep(pause)
                async with self._session.request(method, url, **options) as response:
                    if response.status < 400:
                        yield response
                        return
                    if response.status != 429 or not self._throttle.seconds_left(method, url):
                        raise _refusal(response.status, await response.read(), path)
        except (aiohttp.ClientError, OSError) as error:
            cause = str(error) or "no answer in time"
            raise ClusterError(0, f"cannot reach the Kubernetes API at {self.server}: {cause}") from None

    async def request(
        self, method: str, path: str, body: Json | None = None, *, accept: str = "application/json", **query: str
    ) -> Json:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Accept": accept, "Content-Type": content_type}
        data = None if body is None else to_json(body)
        if method == "PUT" and data and nesting.CUT in data:  # It would overwrite the part that was never read.
            raise ClusterError(422, f"the object's {TOO_DEEP}")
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
        """Fails with 409 if the resource has changed since it was read. The spec is not sent, and stays as it is."""
        body, deep = kind.new(resource["metadata"], status=status), nesting.CUT in to_json(resource["spec"])
        # The API server can take many seconds to store a very deep object. A few of those would keep all of the
        # operator's workers waiting, so only one is written at a time, and the others are told to come back.
        if deep and self._deep_write.locked():
            raise ClusterError(429, "the status of another object that is nested too deeply is being written")
        async with self._deep_write if deep else contextlib.nullcontext():
            return await self.replace(kind, body, resource["metadata"].get("namespace"), "/status")

    async def patch(self, kind: Kind, name: str, change: Json, namespace: str | None = None) -> Json:
        return await self.request("PATCH", self._path(kind, name, namespace), change)

    async def delete(self, kind: Kind, resource: Json, *, as_read: bool = True) -> None:
        """With `as_read`, fails with 409 if the resource has changed since it was read."""
        metadata, same = resource["metadata"], "resourceVersion" if as_read else "uid"
        options = {"preconditions": {same: metadata[same]}}
        with ClusterError.ignoring(404):
            await self.request("DELETE", self._path(kind, metadata["name"], metadata.get("namespace")), options)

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
            query = {key: value for key, value in query.items() if not key.startswith("resourceVersion")}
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
            return error.code == 404 or "NamespaceTerminating" in error.causes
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
        return dict(nesting.parse(body))
    except (TypeError, ValueError):
        raise ClusterError(0, "the Kubernetes API's answer was cut short, or was not JSON") from None


def _refusal(code: int, body: bytes, path: str) -> ClusterError:
    try:
        status = _decoded(body)
    except ClusterError:
        status = {}
    if code == 404 and API_VERSION in path and not status.get("details"):
        return ClusterError(code, "Toolcrib's CRDs are not installed in this cluster")
    causes = [cause.get("reason", "") for cause in status.get("details", {}).get("causes", ())]
    return ClusterError(code, status.get("message", f"the Kubernetes API answered {code}"), causes)
