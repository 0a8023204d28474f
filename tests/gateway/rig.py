"""Gateways for tests, an OIDC issuer, and clients."""

import asyncio
import contextlib
import json
import re
import time

import aiohttp
import httpx2
import jwt
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.harness import until, with_echo
from toolcrib import Toolbox
from toolcrib.admin.local.home import GATEWAY
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.errors import ClusterError
from toolcrib.gateway import serving
from toolcrib.gateway.app import Gateway
from toolcrib.gateway.auth.accounts import Accounts
from toolcrib.gateway.auth.identity import Identities
from toolcrib.gateway.auth.oidc import People, Provider
from toolcrib.gateway.mcp.calls import META

MODERN, LEGACY = "2026-07-28", "2025-11-25"
WITH_PIN = {
    "sensitive": ["pin"],
    "parameters": {"type": "object", "properties": {"pin": {}}, "additionalProperties": True},
}


def signing_key(key, algorithm):
    """In the one form that the lowest and the newest PyJWT both take."""
    method = jwt.get_algorithm_by_name(algorithm)
    return jwt.PyJWK(method.to_jwk(method.prepare_key(key), True), algorithm)


class Issuer:
    def __init__(self, upstream):
        self.url, self.requests, self.serial = upstream.url, upstream.requests, 0
        upstream.answer = self._answer
        self.rotate()

    def rotate(self):
        self.key, self.serial = ec.generate_private_key(ec.SECP256R1()), self.serial + 1
        self.keys = [jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), True) | {"kid": str(self.serial)}]

    async def _answer(self, request):
        about = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        return web.json_response({"keys": self.keys} if request.path == "/keys" else about)

    def token(self, sub="alice", key=None, algorithm="ES256", **claims):
        claims = {"iss": self.url, "aud": "tools", "sub": sub, "groups": ["staff"], "exp": time.time() + 600} | claims
        claims = {name: value for name, value in claims.items() if value is not None}
        key = self.key if key is None else key
        return jwt.encode(claims, (key or None) and signing_key(key, algorithm), algorithm, {"kid": str(self.serial)})

    def check(self, **options):
        return {self.url: People(Provider(self.url, "tools", "staff", **{"user_prefix": "-"} | options)).check}


async def account(space, name="bot", role=True, audience=None, serving=None):
    """The token of a new service account in `space`, for the gateway of `serving`."""
    serving, path = serving or space, f"/api/v1/namespaces/{space.name}/serviceaccounts"
    await space.cluster.request("POST", path, {"metadata": {"name": name}})
    if role:
        await serving.bind("toolcrib-caller", f"system:serviceaccount:{space.name}:{name}")
    spec = {"audiences": [audience or f"toolcrib:{serving.name}"]}
    return (await space.cluster.request("POST", f"{path}/{name}/token", {"spec": spec}))["status"]["token"]


@contextlib.asynccontextmanager
async def held(context):
    """Keeps a context open in a task of its own, as anyio's task groups need under a fixture."""
    opened, done = asyncio.Future(), asyncio.Event()

    async def hold():
        async with context as value:
            opened.set_result(value)
            await done.wait()

    task = asyncio.create_task(hold())
    await asyncio.wait([opened, task], return_when="FIRST_COMPLETED")
    try:
        yield opened.result() if opened.done() else task.result()
    finally:
        done.set()
        await task


class Served:
    def __init__(self, url, box=None, app=None):
        self.url, self.box, self.app = url, box, app

    def open(self, token, path, body=None, headers=(), **options):
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | dict(headers)
        method = "GET" if body is None and "data" not in options else "POST"
        return aiohttp.request(method, self.url + path, json=body, headers=headers, **options)

    async def ask(self, *arguments, **options):
        async with self.open(*arguments, **options) as response:
            text = await response.text()
            return response.status, json.loads(text) if response.content_type == "application/json" else text

    async def code(self, token, path="/v1/tools", **options):
        return (await self.ask(token, path, **options))[0]

    async def post(self, token, path, headers=(), **body):
        code, answer = await self.ask(token, f"/v1/{path}", body, headers)
        assert code == 200, answer
        return answer

    @contextlib.asynccontextmanager
    async def client(self, token, version, headers=(), **options):
        async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"} | dict(headers), timeout=30) as http:
            transport = streamable_http_client(f"{self.url}/mcp", http_client=http)
            async with Client(transport, mode="legacy" if version == LEGACY else "auto", **options) as client:
                assert client.protocol_version == version
                yield client


@contextlib.asynccontextmanager
async def over(box, accounts, issuers, wait=0.05, **options):
    app = Gateway(box, Identities(accounts, issuers), wait, **options)
    async with held(serving.over_http(app, "127.0.0.1:0", 2)) as url:
        yield Served(url, box, app)


@contextlib.asynccontextmanager
async def in_cluster(space, issuers, **options):
    kubeconfig = space.system.folder / "gateway.kubeconfig"
    async with (
        Cluster(kubeconfig, namespace=space.name) as cluster,
        Toolbox.connect(space.name, None, kubeconfig) as box,
        over(with_echo(box), Accounts(cluster, f"toolcrib:{space.name}").check, issuers, **options) as served,
    ):
        yield served


@contextlib.asynccontextmanager
async def program(space, *options, **environment):
    """`toolcrib serve` itself."""
    with ClusterError.ignoring(409):
        await space.bind("toolcrib-agent", GATEWAY)
    where = f"--kubeconfig={space.system.folder / 'gateway.kubeconfig'}", "-n", space.name, "--listen=127.0.0.1:0"
    async with space.system.program("serve", *where, *options, **environment) as process:
        await until(lambda: "serving" in process.log.read_text() or process.returncode is not None, 60)
        assert process.returncode is None, process.log.read_text()
        served = Served(re.search(r"serving \S+ at (\S+)", process.log.read_text())[1])
        served.process = process
        yield served


@contextlib.asynccontextmanager
async def balancer(upstreams, *replicas, token=None):
    """Sends each request to the next replica. It adds `token`, for a client that cannot."""
    front = await upstreams()
    async with aiohttp.ClientSession(auto_decompress=False) as session:

        async def relay(request):
            url = replicas[len(front.requests) % len(replicas)].url + request.raw_path
            headers = request.headers.copy()
            headers.popall("Transfer-Encoding", None)
            if token:
                headers["Authorization"] = f"Bearer {token}"
            async with session.request(request.method, url, headers=headers, data=await request.read()) as answer:
                response = web.StreamResponse(status=answer.status, headers=answer.headers)
                with contextlib.suppress(ConnectionError, aiohttp.ClientError):
                    await response.prepare(request)
                    async for chunk in answer.content.iter_any():
                        await response.write(chunk)
                return response

        front.answer = relay
        yield Served(front.url)


def about(result):
    return result.meta[META]


async def next_event(response, kind):
    while chunk := (await asyncio.wait_for(response.content.readuntil(b"\n\n"), 20)).decode():
        if chunk.startswith(f"event: {kind}\n"):
            return json.loads(chunk.partition("data: ")[2])
    return None
