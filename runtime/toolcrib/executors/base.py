"""What the call path and an executor ask of each other."""

from collections.abc import Awaitable, Callable, Hashable, Iterable
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt
from toolcrib.state.format import Revision


class Job(Protocol):
    """One call, as an executor sees it."""

    name: str
    caller: Caller
    arguments: Json
    secrets: list[str]
    """Values that the executor used, to be masked in whatever is said about the call."""
    straggler: Future[Any] | None
    """Work that cannot be stopped. The call's turn stays taken until it ends."""

    @property
    def release(self) -> Revision: ...

    @property
    def max_output(self) -> int: ...

    def proceed(self) -> None:
        """Raises Halt if the tool has been stopped. Every executor asks this at the last moment before it acts.

        A call that ends without having got past this is reported as one that never started.
        """


class Probe(NamedTuple):
    """A health check. Tools whose probes have equal keys share one. It fails by raising, or by giving False."""

    key: Hashable
    run: Callable[[], Awaitable[object]]


class Content(NamedTuple):
    """What `run` gives for a result that has a text of its own, or is made of MCP content blocks."""

    value: Any
    text: str
    blocks: list[Json] | None


class Executor(Protocol):
    def probe(self, revision: Revision) -> Probe | None:
        """Never the tool's real action."""

    def obstacle(self, revision: Revision) -> str | None:
        """Why this process cannot run the tool, continuing a sentence that begins with the tool's name."""

    async def run(self, job: Job) -> Any: ...

    async def close(self) -> None: ...


def not_taken(names: Iterable[str]) -> Halt:
    """A schema may allow more than the function takes. That is the model's to fix, not a tool's error."""
    return Halt(
        "invalid", "arguments", f"This tool does not take: {', '.join(sorted(names))}. Leave that out and retry."
    )
