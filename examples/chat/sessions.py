"""Conversations in Redis, so that any replica can take the next turn."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator

from agentscope.state import AgentState
from redis.asyncio import Redis

from toolcrib.integrations.agentscope import pending

KEPT_SECONDS = 24 * 3600
LEASE_SECONDS = 30


class Busy(Exception):
    """Another turn has the session."""


async def paused(redis: Redis, namespace: str) -> set[tuple[str, str]]:
    """Each approval that a saved conversation waits for, after the name of its session."""
    every = await redis.hgetall(f"chat:{namespace}:paused")
    return {(name.decode(), approval) for name, approvals in every.items() for approval in json.loads(approvals)}


class Session:
    """One conversation: its saved state, the lock that a turn holds, and what that turn has shown so far."""

    def __init__(self, redis: Redis, namespace: str, name: str) -> None:
        self._redis, self._name, self._key = redis, name, f"chat:{namespace}:{name}"
        self._progress, self._paused = f"{self._key}:progress", f"chat:{namespace}:paused"

    async def load(self) -> AgentState:
        saved = await self._redis.get(self._key)
        return AgentState.model_validate_json(saved) if saved else AgentState(session_id=self._name)

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[AgentState]:
        """Gives the state to one turn at a time, and saves it unless that turn raises."""
        lock = self._redis.lock(f"{self._key}:lock", timeout=LEASE_SECONDS, blocking_timeout=1)
        if not await lock.acquire():
            raise Busy

        ended = asyncio.Event()

        async def renew() -> None:
            # It is told to end, and not cancelled. On Python 3.11 a Redis command can swallow a cancellation, and this
            # would then hold the lock for ever.
            while not ended.is_set():
                try:
                    await asyncio.wait_for(ended.wait(), LEASE_SECONDS / 3)
                except TimeoutError:
                    await lock.reacquire()
                    await self._redis.pexpire(self._progress, int(LEASE_SECONDS * 1000))

        try:
            state = await self.load()
            async with asyncio.TaskGroup() as group:  # Losing the lock cancels the turn.
                group.create_task(renew())
                try:
                    yield state
                finally:
                    ended.set()
            await lock.reacquire()
            await self._save(state)
        finally:
            await lock.release()

    async def _save(self, state: AgentState) -> None:
        """In one transaction, so that no conversation is saved in a pause that no replica will end."""
        async with self._redis.pipeline() as writes:
            writes.set(self._key, state.model_dump_json(), ex=KEPT_SECONDS)
            if approvals := [about["approval"] for about in pending(state).values()]:
                writes.hset(self._paused, self._name, json.dumps(approvals))
            else:
                writes.hdel(self._paused, self._name)
            await writes.delete(self._progress).publish(self._key, "").execute()

    async def show(self, view: dict) -> None:
        """Keeps the view of a turn that is under way, for every page, including one that opens later."""
        async with self._redis.pipeline() as writes:
            writes.set(self._progress, json.dumps(view), px=int(LEASE_SECONDS * 1000))
            await writes.publish(self._key, "").execute()

    async def progress(self) -> dict | None:
        shown = await self._redis.get(self._progress)
        return json.loads(shown) if shown else None

    async def changes(self) -> AsyncIterator[None]:
        """Yields once subscribed, at each change, and every second: nothing announces that a replica has died."""
        async with self._redis.pubsub() as channel:
            await channel.subscribe(self._key)
            while True:
                await channel.get_message(timeout=1)
                yield
