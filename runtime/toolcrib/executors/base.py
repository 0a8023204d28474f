"""What the call path and an executor ask of each other."""

from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import scrub
from toolcrib.core.messages import Elicitation, Listener, Log
from toolcrib.core.messages import Progress as Progress
from toolcrib.core.reasons import Reason
from toolcrib.core.result import DID_NOT_RUN, Halt, invalid
from toolcrib.policy.redaction.redactor import Redactor
from toolcrib.state.format import Revision


class Outdated(Halt):
    """The tool or the policies changed before the tool could act. The call path judges the call again."""

    def __init__(self) -> None:
        cause = "The policy changed just before the call could start."
        super().__init__("unavailable", Reason.POLICY_CHANGED, cause, advice=DID_NOT_RUN)


class Relay(Protocol):
    """Carries what a running tool says to its caller, masked and bounded. `listener` says what the caller wants."""

    listener: Listener

    def progress(self, progress: Progress) -> None: ...

    def log(self, log: Log) -> None: ...

    async def elicit(self, question: Elicitation) -> Json:
        """Gives the user's answer. Raises Abandoned if the call must not go on."""


class Job(Struct, eq=False):
    """One attempt to run a call. An executor reads the first fields, and fills in the last three."""

    name: str
    revision: Revision
    caller: Caller
    arguments: Json
    max_output: int
    sensitive: Sequence[str] = ()
    """The values of its sensitive arguments."""
    is_outdated: Callable[[], bool] = bool
    relay: Relay | None = None
    """Set only while the job runs, and only if its caller listens."""
    redactor: Redactor | None = None
    """Set if a Redact rule is enforced on the call."""

    secrets: list[str] = []  # Each Struct gets a list of its own.
    """The Secret values that the executor has used."""
    started: bool = False
    """Whether it got past `proceed`. Until then, the call cannot have had an effect."""
    straggler: Future[Any] | None = None
    """Work that cannot be stopped. The call keeps its concurrency slot until that ends."""

    @property
    def hidden(self) -> list[str]:
        """What to mask in whatever is said about the call."""
        return [*self.sensitive, *self.secrets]

    def scrub(self, text: str, *, failure: bool = False) -> str:
        """Masks whatever is said about the call: a log line, a progress message or, with `failure`, an error."""
        return self.redactor.scrub(text, self.hidden, failure=failure) if self.redactor else scrub(text, self.hidden)

    def proceed(self) -> None:
        """Every executor calls this at the last moment before it acts.

        An executor may wait for a Secret, a worker or a connection, and the tool may be stopped meanwhile. Nothing may
        be awaited between this and the action, or a stop could come in between.
        """
        if self.is_outdated():
            raise Outdated
        self.started = True

    def report(self, progress: Progress) -> None:
        """Tells the caller how far the tool has got, if the caller listens."""
        if self.relay:
            self.relay.progress(progress)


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
    """Runs one kind of tool: builtin, http, mcp or python. A subclass need write only `run`."""

    async def run(self, job: Job) -> Any:
        """Calls `job.proceed()`, runs the tool, and gives its value or a Content. Raises Halt for any other outcome."""

    def probe(self, revision: Revision) -> Probe | None:
        """The tool's health check, if it has one. It must never be the tool's real action."""
        return None

    def obstacle(self, revision: Revision) -> str | None:
        """Why this process cannot run the tool, continuing a sentence that begins with the tool's name."""
        return None

    async def close(self) -> None:
        return None


def not_taken(names: Iterable[str]) -> Halt:
    """A schema may allow more than the function takes. That is the model's to fix, not a tool's error."""
    return invalid(f"This tool does not take: {', '.join(sorted(names))}.", " Leave that out and retry.")
