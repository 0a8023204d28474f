import contextlib
import uuid

import pytest

from tests.harness import with_echo
from tests.toolbox.own_redis import own_redis
from toolcrib import Toolbox
from toolcrib.approvals.store import MemoryStore
from toolcrib.clients.redis import RedisStore
from toolcrib.core.background import Background
from toolcrib.resources import yamltext
from toolcrib.toolbox.sources.files import FileSource


@pytest.fixture
async def redis(tmp_path):
    async with own_redis(tmp_path) as server:
        yield server


@pytest.fixture
async def replica(tmp_path, redis):
    """Opens a Toolbox on files. All of one test's share a real Redis and a key, as a namespace's do."""
    async with contextlib.AsyncExitStack() as stack:

        async def open_(*resources, key=b"shared"):
            file = tmp_path / f"{uuid.uuid4().hex}.yaml"
            file.write_text(yamltext.dump(resources))
            background, source, approvals = Background(), FileSource([file]), MemoryStore()
            approvals._key = key
            box = Toolbox("bot", source, approvals, background, RedisStore(redis.url), "ns")
            stack.push_async_callback(box.aclose)
            await source.start(box.catalogue, background)
            return with_echo(box)

        yield open_


@pytest.fixture(params=["offline", "replica"])
def either(request, offline, replica):
    """A test runs once with the ledger in the process, and once with it in Redis."""
    return {"offline": offline, "replica": replica}[request.param]
