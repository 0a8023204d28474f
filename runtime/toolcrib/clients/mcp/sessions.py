"""Which MCP session a request goes in, and which one gives way when there are too many."""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from toolcrib.clients.mcp.questions import SideStream
from toolcrib.clients.mcp.wire import Session
from toolcrib.core.caller import Caller

MAX_SESSIONS = 1024


class SessionKey(NamedTuple):
    """A server, and whose session at it this is. A session holds state, so no two callers may have the same one."""

    url: str
    headers: frozenset[tuple[str, str]]
    owner: tuple[str | None, ...] = ()
    """Empty for Toolcrib's own requests, which only list tools."""
    conversation: str | None = None
    asks: bool = False
    """Whether the server was told, as the session began, that it may ask the user questions."""

    @classmethod
    def of(cls, url: str, headers: dict[str, str], caller: Caller | None, asks: bool = False) -> "SessionKey":
        if caller is None:
            return cls(url, frozenset(headers.items()), asks=asks)
        return cls(url, frozenset(headers.items()), (caller.agent, caller.tenant, caller.user), caller.session, asks)


@dataclass(eq=False)
class Slot:
    """One session, from the start of its handshake."""

    key: SessionKey
    opening: asyncio.Task[Session | str]
    """Gives the session, or why there is none: each call that waits for it needs a Halt of its own."""
    requests: int = 0
    """How many are using it or waiting for it."""
    side_stream: SideStream | None = None
    logging: asyncio.Task[None] | None = None
    """Asks the server for log messages, the first time that a call wants them."""

    @property
    def session(self) -> Session | None:
        opening = self.opening
        ended_well = opening.done() and not opening.cancelled() and not opening.exception()
        return session if ended_well and isinstance(session := opening.result(), Session) else None


class Sessions:
    """The open sessions, least recently used first."""

    def __init__(self) -> None:
        self._slots: OrderedDict[SessionKey, Slot] = OrderedDict()

    def __iter__(self) -> Iterator[Slot]:
        return iter(list(self._slots.values()))

    def find(self, key: SessionKey) -> Slot | None:
        """A server that gave no session ID cannot tell one caller's requests from another's, so they share a slot.

        Once a caller has a session in which they can be asked, all their calls go in it, so that they see one state.
        """
        slot = self._slots.get(SessionKey(key.url, key.headers))
        if not (slot and (session := slot.session) and not session.id):
            slot = self._slots.get(key._replace(asks=True))
            if not (slot and slot.session):
                slot = self._slots.get(key)
        if slot is None or (slot.opening.done() and not slot.session):
            return None
        self._slots.move_to_end(slot.key)
        return slot

    def add(self, slot: Slot) -> None:
        self._slots[slot.key] = slot
        self._slots.move_to_end(slot.key)

    def share(self, slot: Slot) -> None:
        """Offers everyone a slot whose server turned out to keep no sessions."""
        self.remove(slot)
        slot.key = SessionKey(slot.key.url, slot.key.headers)
        self.add(slot)

    def remove(self, slot: Slot) -> None:
        if self._slots.get(slot.key) is slot:
            del self._slots[slot.key]

    def evict(self) -> Iterator[Slot]:
        """Removes what is over the limit. Whoever holds the most at one server gives up their oldest, so that one
        caller with many conversations cannot end the others' sessions. A session in use stays until it is idle.
        """
        while len(self._slots) > MAX_SESSIONS:
            idle = [slot for slot in self._slots.values() if not slot.requests and slot.opening.done()]
            if not idle:
                return
            held = Counter((key.url, key.owner) for key in self._slots)
            self.remove(slot := max(idle, key=lambda slot: (not slot.session, held[slot.key.url, slot.key.owner])))
            yield slot
