"""A Redis for one test, which it may fill, pause or restart."""

import asyncio
import contextlib
import signal
import socket

import redis

from tests.harness import until
from toolcrib.admin.local import programs


class OwnRedis:
    """A real server that keeps nothing on disk, unless `options` say so. `client` is the test's own connection."""

    def __init__(self, folder, maxmemory, *options):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"redis://127.0.0.1:{port}"
        self.client = redis.Redis.from_url(self.url, decode_responses=True)
        self._options = "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", folder, "--maxmemory", maxmemory
        self._options += options

    async def start(self):
        command = await programs.installed() / "redis-server", *self._options, "--logfile", "redis.log"
        self._process = await asyncio.create_subprocess_exec(*map(str, command))

        def answers():
            with contextlib.suppress(redis.ConnectionError):
                return self.client.ping()

        await until(answers)

    async def stop(self):
        self._process.kill()
        await self._process.wait()

    @contextlib.contextmanager
    def paused(self):
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)


@contextlib.asynccontextmanager
async def own_redis(folder, maxmemory=0, *options):
    server = OwnRedis(folder, maxmemory, *options)
    await server.start()
    try:
        yield server
    finally:
        server.client.close()
        await server.stop()
