"""What every framework needs: who is calling, the list of tools, the user's answer to a pause, and the run's context.

A pause is a framework's own way to stop a run for the user, while a call waits for approval.
"""

import contextlib
import functools
import inspect
import math
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any, Generic, TypedDict, TypeVar, Unpack

from toolcrib.approvals.tally import current_status
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ClusterError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, Result, Status, outcome_unknown
from toolcrib.schemas.arguments import read
from toolcrib.toolbox.toolbox import Toolbox

Context = TypeVar("Context")
CallerSource = Caller | Callable[[Context], Caller] | None
UNTIL_DECIDED = math.inf
"""A wait that ends with a decision, or when the approval expires."""
_INVALID_JSON = "INVALID_JSON"
_FINISHED: dict[str, Status] = {"Succeeded": "ok", "Failed": "error"}
_APPROVAL_UNREADABLE = (Reason.CLUSTER, Reason.UNKNOWN_APPROVAL)
"""The reasons for an answer whose approval is out of reach, or gone."""
_context: ContextVar[Any] = ContextVar("toolcrib_run_context")


class Narrowing(TypedDict, total=False):
    """The filters of `Toolbox.tools`. The agent cannot call a tool that they leave out."""

    group: str
    permission: str
    query: str
    limit: int


class Bridge(Generic[Context]):
    """A Toolbox, as one agent uses it. It keeps nothing about any run."""

    def __init__(self, box: Toolbox, caller: CallerSource[Context], **narrowing: Unpack[Narrowing]) -> None:
        self.box, self._caller, self._narrowing = box, caller, narrowing
        self._offered: set[str] = set()

    def caller(self, context: Context) -> Caller | None:
        if self._caller is None or isinstance(self._caller, Caller):
            return self._caller
        caller = self._caller(context)
        if not isinstance(caller, Caller):
            raise ToolcribError(f"the caller function must return a Caller, not {type(caller).__name__}")
        return caller

    def tools(self, context: Context) -> list[Json]:
        """Each has `name`, `description` and `parameters`, which is shared and read-only."""
        tools = self.box.tools(self.caller(context), "openai-responses", **self._narrowing)
        self._offered.update(tool["name"] for tool in tools)
        return tools

    def functions(self, context: Context) -> list[Json]:
        """The same tools in OpenAI's chat format, without `strict`, which each framework sets for itself."""
        fields = ("name", "description", "parameters")
        return [{"type": "function", "function": {key: tool[key] for key in fields}} for tool in self.tools(context)]

    def knows(self, name: str) -> bool:
        """Whether this is a Tool's name, or was when a list was made."""
        return name in self._offered or self.box.catalogue.resolve(name) in self.box.catalogue.snapshot.tools

    async def call(self, context: Context, name: str, arguments: Any) -> Result:
        if self._narrowing and all(tool["name"] != name for tool in self.tools(context)):
            return await self.refuse(context, name)
        with _running_in(context):
            return await self.box.call(name, arguments, self.caller(context))

    async def would_pause(self, context: Context, name: str, arguments: Any) -> bool:
        """Whether the call needs approval. Its lookups run, and their functions may take the run's context."""
        with _running_in(context):
            return (await self.box.check(name, arguments, self.caller(context))).status == "pending"

    async def refuse(self, context: Context, name: str) -> Result:
        return await self.box.refuse(name, self.caller(context))

    async def answer(
        self, context: Context, approval: str, arguments: Any, *, approve: bool, wait: float = 0
    ) -> Result:
        """Passes on the user's answer to a pause. A yes is still `pending` while an approver has yet to decide."""
        caller = self.caller(context)
        with _running_in(context):
            result = await self.box.confirm(approval, caller, approve=approve, arguments=arguments)
            if result.status == "pending" and wait:
                result = await self.box.resume(approval, caller, wait=wait, arguments=arguments)
        if result.reason == Reason.ALREADY_RAN:
            # The Toolbox denies the second attempt. A framework has one result for the call, which is the first's.
            return await self.earlier_outcome(context, approval) or result
        if not approve and result.reason in _APPROVAL_UNREADABLE:
            result.status = "denied"
            result.text = (
                "The user declined this call, and it has not run now. Its approval cannot be read, so it is not known "
                "whether it ran earlier. Do not retry this call."
            )
        return result

    async def decline(self, context: Context, approval: str) -> Result | None:
        """Passes on the user's no. Gives a result to replace the framework's own, if the call ran or may have."""
        result = await self.answer(context, approval, None, approve=False)
        return result if has_started(result) or result.reason in _APPROVAL_UNREADABLE else None

    async def earlier_outcome(self, context: Context, approval: str) -> Result | None:
        """How a paused call ended, if it is known to have started. This decides nothing and runs nothing.

        A process can stop after it has run a confirmed call and before it has saved the conversation. The saved
        conversation then still shows the pause, and only the approval knows that the call ran.
        """
        try:
            phase = current_status(await self.box.approvals.owned(approval, self.box.identify(self.caller(context))))[
                "phase"
            ]
        except (Halt, ClusterError):
            return None
        if phase in _FINISHED:
            text = (
                f"This call was confirmed earlier and already ran ({phase.lower()}), but its result was not saved. "
                "It has not been run again, or undone. Tell the user, and do not retry it."
            )
            return Result(_FINISHED[phase], Reason.ALREADY_RAN, text, approval=approval)
        if phase in ("Running", "Unknown"):
            return outcome_unknown("This call was confirmed and started earlier, and has given no result.").result
        return None


def has_started(answered: Result) -> bool:
    """Whether the result of an answer to a pause says that the call had started before that answer."""
    return answered.reason in (Reason.ALREADY_RAN, Reason.OUTCOME_UNKNOWN)


def as_object(text: str | bytes) -> Json:
    """For a framework that carries arguments only as an object. `as_written` gives back text that is not one."""
    try:
        return read(text)
    except Halt:
        return {_INVALID_JSON: text}


def as_written(arguments: Json) -> Any:
    return arguments.get(_INVALID_JSON, arguments) if len(arguments) == 1 else arguments


def refuse_guards(name: str, **guards: object) -> None:
    """A framework's own checks on a tool would be skipped once its function is called through Toolcrib."""
    if lost := [guard for guard, value in guards.items() if value]:
        raise ToolcribError(f'"{name}" has {", ".join(lost)}, which would not apply: move that to its Tool or a policy')


def request(pending: Result) -> Json:
    """What to show the user, as plain JSON. Sensitive arguments are masked."""
    by = "Caller" if pending.reason == Reason.CONFIRMATION else "Approver"
    return {"approval": pending.approval, "by": by, **pending.value}


@contextlib.contextmanager
def _running_in(context: Any) -> Iterator[None]:
    token = _context.set(context)
    try:
        yield
    finally:
        _context.reset(token)


def run_context() -> Any:
    """The framework's context for the call that is running."""
    try:
        return _context.get()
    except LookupError:
        raise ToolcribError("this function takes an agent run's context, and was called outside a run") from None


def any_context() -> Any:
    """As `run_context`, or None outside a run."""
    return _context.get(None)


def adapted(function: Callable[..., Any], adapt: Callable[[Any], Any], *, takes_context: bool) -> Callable[..., Any]:
    """The function, with what it returns passed through `adapt`. A blocking one stays so, to run on a thread.

    With `takes_context`, its first parameter is filled by `run_context()`, and is out of the model's reach.
    """
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    context_name = parameters.pop(0).name if takes_context else None

    async def later(value: Awaitable[Any]) -> Any:
        return adapt(await value)

    @functools.wraps(function)
    def blocking(**arguments: Any) -> Any:
        value = function(**arguments | ({context_name: run_context()} if context_name else {}))
        return later(value) if inspect.isawaitable(value) else adapt(value)

    @functools.wraps(function)
    async def awaiting(**arguments: Any) -> Any:
        return await blocking(**arguments)

    wrapper = awaiting if inspect.iscoroutinefunction(function) else blocking
    vars(wrapper)["__signature__"] = signature.replace(parameters=parameters)
    if isinstance(function, functools.partial):  # Its annotations are resolved among the globals of `func`.
        wrapper.__wrapped__ = function.func
    return wrapper
