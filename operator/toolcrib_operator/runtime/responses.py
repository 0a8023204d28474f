"""kopf parses its lists and watches itself, so what is too deep for it is cut off before it sees them."""

import json
from collections.abc import AsyncIterator
from typing import Any, cast

import aiohttp
from aiohttp.connector import Connection

from toolcrib.clients.kubernetes import nesting


class ReadableResponse(aiohttp.ClientResponse):
    """A response that kopf can parse. It reads a list with `json`, and a watch with `content.iter_chunked`."""

    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        await super().start(connection)
        self.content = cast(aiohttp.StreamReader, _WatchStream(self.content))
        return self

    async def json(self, **_: Any) -> Any:
        return json.loads(nesting.readable(await self.read()))


class _WatchStream:
    """A response's stream, whose chunks are whole watch events."""

    def __init__(self, stream: aiohttp.StreamReader) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def iter_chunked(self, _: int) -> AsyncIterator[bytes]:
        async for line in self._stream:
            yield nesting.readable(line)
