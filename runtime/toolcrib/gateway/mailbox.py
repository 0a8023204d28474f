"""Carries messages between the replicas of a gateway.

A call runs on one replica, and the user's answer to it, or its cancellation, may arrive at another. So a replica that
is not the one passes the message on, through Redis. Nothing is stored there, and each message is encrypted under its
address, so Redis and the agents that share it learn nothing from a message whose address is secret.
"""

import asyncio
import base64
import contextlib
import hashlib
import secrets
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from cryptography.fernet import Fernet, InvalidToken
from pydantic_core import from_json, to_json

from toolcrib.clients.redis import RedisStore
from toolcrib.core.background import Background
from toolcrib.core.errors import RedisUnavailable

Address = tuple[str | None, ...]
Handler = Callable[[Any], None]


class Mailbox:
    """Delivers JSON to whoever listens at an address. Without Redis, that is only within this process."""

    def __init__(self, redis: RedisStore | None, namespace: str) -> None:
        self._redis, self._namespace, self._id = redis, namespace, secrets.token_hex(8)
        self._handlers: dict[str, tuple[Fernet, Handler]] = {}

    def subscribe(self, address: Address, handler: Handler) -> None:
        self._handlers[_label(address)] = _cipher(address), handler

    @contextlib.contextmanager
    def listening(self, address: Address, handler: Handler) -> Iterator[None]:
        self.subscribe(address, handler)
        try:
            yield
        finally:
            self._handlers.pop(_label(address), None)

    async def send(self, address: Address, message: Any, *, to_all: bool = False) -> bool:
        """False if it certainly reached nobody. With `to_all`, other replicas get it even if this one listens."""
        label = _label(address)
        if here := self._handlers.get(label):
            here[1](message)
        if self._redis and (to_all or not here):
            sealed = _cipher(address).encrypt(to_json(message, inf_nan_mode="null")).decode()
            with contextlib.suppress(RedisUnavailable):
                return await self._redis.publish(self._namespace, f"{self._id} {label} {sealed}") > 1 or bool(here)
        return bool(here)

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Receives from the other replicas. It waits only briefly for Redis, which may be away."""
        async with contextlib.aclosing(Background()) as background:
            if self._redis:
                ready = asyncio.Event()
                background.start(self._redis.follow(self._namespace, ready.set, self._receive))
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(ready.wait(), 1)
            yield

    def _receive(self, text: str) -> None:
        with contextlib.suppress(InvalidToken, ValueError, TypeError):
            sender, label, sealed = text.split(" ")
            if sender != self._id and label in self._handlers:
                cipher, handler = self._handlers[label]
                handler(from_json(cipher.decrypt(sealed)))


def _label(address: Address) -> str:
    return hashlib.sha256(b"label" + to_json(address)).hexdigest()


def _cipher(address: Address) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(b"key" + to_json(address)).digest()))
