"""A slow or silent network between a client and the API server."""

import asyncio
import contextlib
import json
import time

from yarl import URL


class Relay:
    """Passes TCP on. `lag` is asked how many seconds to hold back an answer, given the number of its connection."""

    def __init__(self, target):
        self._target, self._era, self._ends = target, 0, []
        self.lag = lambda connection: 0

    def mute(self):
        """Leaves the open connections open, and silent."""
        self._era += 1

    async def _pump(self, reader, writer, lag):
        era, chunks = self._era, asyncio.Queue()

        async def read():
            with contextlib.suppress(OSError):
                while data := await reader.read(2**16):
                    chunks.put_nowait((time.monotonic() + lag(), data))
            chunks.put_nowait((0, b""))

        reading = asyncio.create_task(read())
        while not reading.done() or not chunks.empty():
            due, data = await chunks.get()
            await asyncio.sleep(max(0, due - time.monotonic()))
            if era == self._era and not writer.is_closing():
                writer.write(data) if data else writer.close()

    async def _serve(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection(self._target.host, self._target.port)
        number = len(self._ends) // 2
        self._ends += writer, far_writer
        with contextlib.suppress(asyncio.CancelledError):
            asking = self._pump(reader, far_writer, lambda: 0)
            await asyncio.gather(asking, self._pump(far_reader, writer, lambda: self.lag(number)))

    @classmethod
    @contextlib.asynccontextmanager
    async def before(cls, kubeconfig, copy):
        """Writes `copy`, a kubeconfig that leads through the relay."""
        settings = json.loads(kubeconfig.read_text())
        cluster = settings["clusters"][0]["cluster"]
        relay = cls(URL(cluster["server"]))
        with contextlib.closing(await asyncio.start_server(relay._serve, "127.0.0.1", 0)) as server:
            cluster["server"] = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            copy.write_text(json.dumps(settings))
            try:
                yield relay
            finally:
                for end in relay._ends:
                    end.close()
