"""Carries what a running tool says to its caller: progress, log messages and questions. All is masked and bounded."""

import asyncio
import contextlib
import inspect
import logging
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterator
from time import monotonic
from typing import Any

from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import mask_result
from toolcrib.core.messages import LOG_LEVELS, Abandoned, Elicitation, Listener, Log, Progress
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Result
from toolcrib.executors.base import Job
from toolcrib.policy.decision import Decision
from toolcrib.toolbox.call import Call
from toolcrib.toolbox.deadlines import Deadlines
from toolcrib.toolbox.limits.memory import owner

log = logging.getLogger("toolcrib")
ANSWER_SECONDS = 300.0
"""How long the user has for all the questions of one call. It does not count toward the tool's time-out."""
MAX_NOTICES = 1000
"""After this many progress and log messages in one call, only ten a second are passed on."""
MAX_QUESTIONS = 20
MAX_MESSAGE, MAX_LOG, MAX_FORM = 1000, 8192, 65_536
_MAY_HAVE_ACTED = " The tool had started, and may have had an effect."


class Relays:
    """What the relays of one Toolbox share."""

    def __init__(self, judge: Callable[[Call], Awaitable[Decision]], deadlines: Deadlines) -> None:
        self.judge, self.deadlines = judge, deadlines
        self._waiting: Counter[tuple[str, Hashable]] = Counter()
        """How many calls wait for an answer, by tool and caller. The caller None stands for all of them."""

    @contextlib.contextmanager
    def waiting(self, job: Job) -> Iterator[None]:
        """A call keeps its concurrency slot while it waits. So that one user who never answers cannot take all of a
        tool's slots, they may have only as many calls waiting as that leaves slots for others.
        """
        keys = own, everyone = (job.name, owner(job.caller)), (job.name, None)
        if 0 < self._waiting[own] >= job.revision.definition.limits.concurrency - self._waiting[everyone] - 1:
            cause = "The tool has a question, and too many of your calls to it already wait for answers."
            raise Abandoned("error", Reason.TOO_MANY_PENDING, cause, advice=_MAY_HAVE_ACTED)
        self._waiting.update(keys)
        try:
            yield
        finally:
            self._waiting -= Counter(keys)


class CallRelay:
    """The relay of one job. What a tool sends is unchecked, and a fault in the caller's function never ends a call."""

    _notices = _questions = 0
    _noticed_at = _waited = 0.0
    _asking: asyncio.Lock | None = None

    def __init__(self, shared: Relays, call: Call, job: Job, listener: Listener) -> None:
        self._shared, self._call, self._job, self.listener = shared, call, job, listener

    def progress(self, progress: Progress) -> None:
        done, total, message = progress
        if self.listener.on_progress and _is_number(done) and self._admits_notice():
            message = jsontext.clip(self._masked(message), MAX_MESSAGE) if type(message) is str else ""
            _tell(self.listener.on_progress, Progress(done, total if _is_number(total) else None, message))

    def log(self, entry: Log) -> None:
        if self.listener.on_log and entry.level in LOG_LEVELS and self._admits_notice():
            text = jsontext.as_text(entry.data)
            # It is masked before it is cut, since half of a Secret would not be recognised.
            data = jsontext.clip(self._masked(text), MAX_LOG) if len(text) > MAX_LOG else self._masked(entry.data)
            logger = jsontext.clip(self._masked(entry.logger), 200) if type(entry.logger) is str else None
            _tell(self.listener.on_log, Log(entry.level, data, logger))

    def _admits_notice(self) -> bool:
        self._notices += 1
        if self._notices > MAX_NOTICES and monotonic() - self._noticed_at < 0.1:
            return False
        self._noticed_at = monotonic()
        return True

    def _masked(self, value: Any) -> Any:
        """Text or JSON, masked as an error is, since clients keep such messages in their logs."""
        job = self._job
        value = _with_texts(value, job.scrub if job.redactor or job.hidden else str)
        return job.redactor.json(value) if job.redactor and type(value) is not str else value  # For its fields' names.

    async def elicit(self, question: Elicitation) -> Json:
        """One question at a time. The tool's clock stands still meanwhile."""
        self._questions += 1
        if self._questions > MAX_QUESTIONS:
            raise _unusable(f"more than the limit of {MAX_QUESTIONS} questions in one call")
        if type(question.message) is not str or type(question.schema) is not dict:
            raise _unusable("a malformed question")
        if len(jsontext.dump(question)) > MAX_FORM:
            raise _unusable(f"a question that is over the limit of {MAX_FORM // 1024} KiB")
        self._asking = self._asking or asyncio.Lock()
        async with self._asking:
            answer = await self._wait_for(self._shown(question))
        # The answer may be what the tool is waiting for before it acts, so a tool that is stopped must not get it.
        if self._call.is_outdated() and (refusal := (await self._shared.judge(self._call)).refusal):
            cause = f"The call was ended while it waited for the user's answer: {refusal.cause}"
            raise Abandoned("error", refusal.reason, cause, advice=f"{_MAY_HAVE_ACTED} Do not retry.")
        return answer

    def _shown(self, question: Elicitation) -> Elicitation:
        """A question is masked as a result is. It keeps the sensitive arguments, which the user may have to confirm."""
        shown = Result("ok", Reason.OK, jsontext.dump(question), list(question))
        mask_result(shown, self._job.secrets)
        question = Elicitation(*shown.value)
        if not (redactor := self._job.redactor):
            return question
        # A rule on the field `ssn` must leave the form its field of that name. It takes away only a value for it.
        schema, fields = _with_texts(question.schema, redactor.text), question.schema.get("properties")
        for name, field in fields.items() if type(fields) is dict else ():
            if type(field) is dict and redactor.json(given := {name: field.get("default")}) != given:
                schema.get("properties", {}).get(name, {}).pop("default", None)
        return Elicitation(redactor.text(question.message), schema, redactor.text(question.key))

    async def _wait_for(self, question: Elicitation) -> Json:
        deadlines, left, began = self._shared.deadlines, ANSWER_SECONDS - self._waited, monotonic()
        with self._shared.waiting(self._job):
            deadlines.postpone(self._job, left)
            try:
                async with asyncio.timeout(left):
                    return await _ask(self.listener.on_elicit, question)
            except TimeoutError:
                cause = f"The user did not answer the tool's question within {ANSWER_SECONDS:g} s."
                raise Abandoned("timeout", Reason.TIMEOUT, cause, advice=_MAY_HAVE_ACTED) from None
            finally:
                self._waited += (spent := monotonic() - began)
                deadlines.postpone(self._job, spent - left)


def time_for_answers(call: Call) -> float:
    """How much longer than its tool's time-out a call may take."""
    prepared = call.decision.prepared
    return ANSWER_SECONDS if call.listener and call.listener.on_elicit and prepared and prepared.revision.server else 0


def _is_number(value: object) -> bool:
    return type(value) is int or (isinstance(value, float) and math.isfinite(value))


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of JSON data in which each key, string and number is changed. A number that changes becomes text."""
    if type(value) is dict:
        return {change(key): _with_texts(child, change) for key, child in value.items()}
    if type(value) is list:
        return [_with_texts(child, change) for child in value]
    if type(value) is str:
        return change(jsontext.encodable(value))
    if value is None or type(value) is bool:
        return value
    return value if (changed := change(str(value))) == str(value) else changed


def _unusable(what: str) -> Abandoned:
    return Abandoned("error", Reason.RESULT, f"The MCP server sent {what}.", advice=_MAY_HAVE_ACTED)


def _tell(function: Callable[[Any], object], message: object) -> None:
    try:
        function(message)
    except Exception:
        log.exception("%r failed, and the call goes on", function)


async def _ask(function: Any, question: Elicitation) -> Json:
    """Whatever is not a proper answer counts as `cancel`. A plain function runs in a thread, since people are slow."""
    try:
        on_loop = inspect.iscoroutinefunction(function)
        answer = function(question) if on_loop else await asyncio.to_thread(function, question)
        return checked_answer(await answer if inspect.isawaitable(answer) else answer)
    except Exception:
        log.exception("%r failed, so the question is cancelled", function)
        return {"action": "cancel"}


def checked_answer(answer: object) -> Json:
    """MCP's ElicitResult, with nothing else in it."""
    action, content = (answer.get("action"), answer.get("content")) if isinstance(answer, dict) else (None, None)
    if action == "accept" and isinstance(content, dict | None) and len(jsontext.dump(content)) <= MAX_FORM:
        return {"action": action, "content": content or {}}
    return {"action": "decline" if action == "decline" else "cancel"}
