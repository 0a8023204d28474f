"""Keeps to the pauses that a busy API server asks for."""

import asyncio
import time

import aiohttp
from yarl import URL

_LONGEST_SECONDS = 300


class Throttle:
    """Remembers each 429's Retry-After, so that a caller's own retries cannot come sooner than it says.

    A pause holds for one method on one path. The API server also answers 429 while a single resource's cache is
    filling, and that must not hold up the leader's Lease or an approval.
    """

    def __init__(self) -> None:
        self._until: dict[tuple[str, str], float] = {}

    def seconds_left(self, method: str, url: str | URL) -> float:
        return max(0, self._until.get((method, URL(url).path), 0) - time.monotonic()) if self._until else 0

    async def pace(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """A middleware."""
        if pause := self.seconds_left(request.method, request.url):
            await asyncio.sleep(pause)
        response = await send(request)
        if response.status == 429 and (asked := response.headers.get("Retry-After", "")).isdecimal():
            now = time.monotonic()
            self._until = {key: until for key, until in self._until.items() if until > now}
            self._until[request.method, request.url.path] = now + min(int(asked), _LONGEST_SECONDS)
        return response
