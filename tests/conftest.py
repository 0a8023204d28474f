import contextlib
import uuid

import pytest
from aiohttp import web
from hypothesis import settings

from tests.harness import Space, System, with_echo
from toolcrib import Toolbox
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.resources import yamltext

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def system(tmp_path_factory):
    with contextlib.closing(System(tmp_path_factory.mktemp("system"))) as running:
        yield running


@pytest.fixture
async def space(system):
    async with Cluster(system.kubeconfig, namespace=f"t-{uuid.uuid4().hex[:8]}") as cluster:
        namespace = Space(system, cluster)
        await namespace.open()
        yield namespace


@pytest.fixture
async def box(space):
    async with space.connect() as connected:
        yield connected


@pytest.fixture
async def offline(tmp_path):
    """Opens a Toolbox on the given resources, with no cluster."""
    async with contextlib.AsyncExitStack() as stack:

        async def open_(*resources, **options):
            file = tmp_path / f"{uuid.uuid4().hex}.yaml"
            file.write_text(yamltext.dump(resources))
            return with_echo(await stack.enter_async_context(Toolbox.from_files(file, agent="bot", **options)))

        yield open_


class Upstream:
    """An HTTP server on loopback that records what it is sent. Set `answer` to change what it says."""

    def __init__(self):
        self.requests = []
        self.answer = None

    async def handle(self, request):
        seen = {"method": request.method, "target": request.raw_path, "body": await request.text()}
        self.requests.append(seen | {"headers": request.headers})
        return await self.answer(request) if self.answer else web.json_response(seen)


@pytest.fixture
async def upstreams():
    async with contextlib.AsyncExitStack() as stack:

        async def start():
            server = Upstream()
            runner = web.ServerRunner(web.Server(server.handle, access_log=None), shutdown_timeout=0.1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            server.address = f"127.0.0.1:{runner.addresses[0][1]}"
            server.url = f"http://{server.address}"
            return server

        yield start


@pytest.fixture
async def upstream(upstreams):
    return await upstreams()
