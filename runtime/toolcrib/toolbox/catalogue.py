"""What a Toolbox can offer right now: the current snapshot, seen through what this process can run."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from toolcrib.core import jsontext, names
from toolcrib.core.caller import Caller
from toolcrib.core.result import denied, unavailable
from toolcrib.executors.base import Executor
from toolcrib.policy.access import Access, Denial, Verdict
from toolcrib.policy.snapshot import PolicySet, PreparedRevision, Snapshot, Tool

_CLOSED = Denial("unavailable", "closed", "cannot be called here: the Toolbox is closing.")


class Catalogue:
    def __init__(self, executors: dict[str, Executor]) -> None:
        self.snapshot = Snapshot()
        self.executors = executors
        self._listeners: set[asyncio.Event] = set()
        self.observers: list[Callable[[], None]] = []
        self.unhealthy: dict[tuple[str, str], str] = {}
        """Why, by name and revision."""
        self.cleared: dict[tuple[str, Caller], tuple[Tool, PreparedRevision, Access, Verdict]] = {}
        """Who has passed all the checks that do not depend on arguments, since the last change."""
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
        self.cleared.clear()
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

    def find(self, name: str, caller: Caller) -> tuple[Tool, PreparedRevision]:
        snapshot = self.snapshot
        tool = snapshot.tools.get(name)
        if tool and (prepared := tool.revision_for(caller)):
            return tool, prepared
        shown = jsontext.dump(jsontext.clip(name, 100))
        if state := snapshot.unreadable.get(name):
            raise unavailable("state_unreadable", f"{shown} needs a newer Toolcrib here ({state.cause}).")
        raise denied("unknown_tool", f"There is no tool {shown}: it never existed, or it has been removed.")

    def serves(self, name: str, code: str) -> bool:
        tool = self.snapshot.tools.get(name)
        return tool is not None and any(
            prepared.revision.definition.code == code for prepared in tool.prepared_revisions
        )

    def obstacle(self, prepared: PreparedRevision) -> tuple[str, str] | None:
        """A reason, and the rest of a sentence that begins with the tool's name."""
        if self.unhealthy and (cause := self.unhealthy.get((prepared.revision.restrictions.name, prepared.revision))):
            return "unhealthy", f"is failing its health check ({cause})."
        lack = self.executors[prepared.implementation].obstacle(prepared.revision)
        return ("not_runnable", lack) if lack else None
