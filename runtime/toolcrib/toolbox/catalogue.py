"""What a Toolbox can offer right now: the current snapshot, seen through what this process can run."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from toolcrib.core import jsontext, names
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, unavailable
from toolcrib.executors.base import Executor
from toolcrib.policy.access import Denial
from toolcrib.policy.snapshot import PolicySet, PreparedRevision, Snapshot

_CLOSED = Denial("unavailable", Reason.CLOSED, "cannot be called here: the Toolbox is closing.")


class Catalogue:
    """Holds the current snapshot, and tells those who depend on it when it is swapped."""

    def __init__(self, executors: dict[str, Executor]) -> None:
        self.snapshot = Snapshot()
        self.executors = executors
        self._listeners: set[asyncio.Event] = set()
        self.observers: list[Callable[[], None]] = []
        self.unhealthy: dict[tuple[str, str], str] = {}
        """Why, by name and revision."""
        self._aliases: dict[str, str] = {}
        self._aliased: Snapshot | None = None

    def swap(self, snapshot: Snapshot) -> None:
        if self.snapshot.policies.denial is not _CLOSED:
            self.snapshot = snapshot
            self.touch()

    def close(self) -> None:
        """No call starts after this, and those that wait for an approval are answered."""
        self.swap(dataclasses.replace(self.snapshot, policies=PolicySet(denial=_CLOSED)))

    def touch(self) -> None:
        """Announces that some caller's list may have changed."""
        for observer in self.observers:
            observer()
        for listener in self._listeners:
            listener.set()

    @contextlib.contextmanager
    def listening(self, event: asyncio.Event) -> Iterator[None]:
        self._listeners.add(event)
        try:
            yield
        finally:
            self._listeners.discard(event)

    def resolve(self, name: object) -> str:
        """The name of the tool that a model means, which it may know by an alias."""
        if not isinstance(name, str):
            return ""
        if not name.isascii():
            return jsontext.encodable(name)
        if name in self._aliases:
            return self._aliases[name]
        if not names.is_alias(name):
            return name
        snapshot = self.snapshot
        if self._aliased is not snapshot:
            self._aliases = {names.alias(known): known for known in (*snapshot.tools, *snapshot.unreadable)}
            self._aliased = snapshot
        # The alias of a tool that is gone must not reach another that has taken it as a name.
        return self._aliases.get(name, f"{name} (an alias)" if name in snapshot.tools else name)

    def serves(self, name: str, code: str) -> bool:
        tool = self.snapshot.tools.get(name)
        return tool is not None and any(revision.definition.code == code for revision in tool.state.revisions)

    def obstacle(self, prepared: PreparedRevision) -> Halt | None:
        """Why this process cannot run the revision, if it cannot."""
        if self.unhealthy and (cause := self.unhealthy.get((prepared.name, prepared.hash))):
            return unavailable(Reason.UNHEALTHY, f'"{prepared.name}" is failing its health check ({cause}).')
        lack = self.executors[prepared.implementation].obstacle(prepared.revision)
        return unavailable(Reason.NOT_RUNNABLE, f'"{prepared.name}" {lack}') if lack else None
