"""Conversations in Redis, so that any replica can take the next turn."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable

from agentscope.state import AgentState
from redis.asyncio import Redis

KEPT_SECONDS = 24 * 3600
LEASE_SECONDS = 30


class Session:
    def __init__(self, redis: Redis, namespace: str, name: str) -> None:
        self._redis, self._name, self._key = redis, name, f"chat:{namespace}:{name}"

    async def load(self) -> AgentState:
        saved = await self._redis.get(self._key)
        return AgentState.model_validate_json(saved) if saved else AgentState(session_id=self._name)

    async def turn(self, work: Callable[[AgentState], Awaitable[None]], view: Callable[[AgentState], dict]) -> bool:
        """Lets `work` change the state, saves it and shows it. False if another turn has the session."""
        lock = self._redis.lock(f"{self._key}:lock", timeout=LEASE_SECONDS, blocking_timeout=1)
        if not await lock.acquire():
            return False

        async def renew() -> None:
            while await lock.reacquire():
                await asyncio.sleep(LEASE_SECONDS / 3)

        try:
            state = await self.load()
            async with asyncio.TaskGroup() as group:  # Losing the lock cancels the work.
                renewing = group.create_task(renew())
                await work(state)
                renewing.cancel()
            await lock.reacquire()
            await self._redis.set(self._key, state.model_dump_json(), ex=KEPT_SECONDS)
            await self.show(view(state))
        finally:
            await lock.release()
        return True

    async def show(self, view: dict) -> None:
        await self._redis.publish(self._key, json.dumps(view))

    async def events(self, view: Callable[[AgentState], dict]) -> AsyncIterator[str]:
        """Server-sent events: the conversation as it is saved, then each change, whichever replica makes it."""
        async with self._redis.pubsub() as channel:
            await channel.subscribe(self._key)
            while True:
                message = await channel.get_message(timeout=15)
                if message is None:
                    yield ": still here\n\n"
                elif message["type"] == "subscribe":  # From here on, nothing can be missed.
                    yield f"data: {json.dumps(view(await self.load()))}\n\n"
                else:
                    yield f"data: {message['data'].decode()}\n\n"
