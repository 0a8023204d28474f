"""What a function that was written for a framework returns, on its way through Toolcrib and back to that framework.

The call path sees only text and content blocks, so it can limit and record them, and any client can read them. The
rest, such as an artifact or a state update, is meant for the host program. It goes round the call path. A
framework keeps it in the transcript, though, so Redact rules are applied to it here.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from pydantic_core import to_jsonable_python

from toolcrib.core.media import File, decoded, left_out
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, Result, failed
from toolcrib.executors.base import Content
from toolcrib.policy.redaction.redactor import Redactor
from toolcrib.toolbox.redact import Replaced, replaced

Part = str | File
Original = TypeVar("Original")


class _Damaged(str):
    """The text that stands for a file whose data cannot be read."""


class Returned(NamedTuple):
    """What a function returned, and the text that it becomes if Toolcrib changes nothing."""

    value: Any
    text: str | None


_kept: ContextVar[list[tuple[object, object]]] = ContextVar("toolcrib_originals")
"""For each function that returned during this call: the value or failed Result that stands for it, and the original."""


async def with_original(
    running: Awaitable[Result], kind: type[Original], redact: Callable[[Original, Redactor], Original | None]
) -> tuple[Result, Original | None]:
    """Awaits a call, and also gives the original of this kind that its function set aside with `keep`.

    The original is None if Toolcrib refused what the function returned. It is matched to the result by identity, or
    the original of a tool that the function called in turn could be taken for its own.

    If a Redact rule applied to the call, the original is passed through `redact`, which must leave nothing in it that
    the rule would mask.
    """
    kept: list[tuple[object, object]] = []
    redactions: list[Replaced] = []
    token, listening = _kept.set(kept), replaced.set(redactions)
    try:
        result = await running
    finally:
        _kept.reset(token)
        replaced.reset(listening)
    redaction = next((each for each in redactions if each.result is result), None)
    ours = (redaction or result).value if result.status == "ok" else result
    original = next((each for given, each in reversed(kept) if given is ours and isinstance(each, kind)), None)
    return result, redact(original, redaction.redactor) if redaction and original is not None else original


def for_host(data: Any, redactor: Redactor) -> Any:
    """An artifact or the like: itself if it has nothing to mask, or else masked JSON. None if it is not JSON."""
    try:
        plain = to_jsonable_python(data, inf_nan_mode="strings")
    except ValueError:
        return None
    return data if (masked := redactor.json(plain)) == plain else masked


def metadata(data: dict[Any, Any], redactor: Redactor) -> dict[str, Any]:
    """As `for_host`, for each entry by itself. An entry that cannot be searched is left out."""
    entries = (for_host({key: value}, redactor) for key, value in data.items())
    return {key: value for entry in entries if isinstance(entry, dict) for key, value in entry.items()}


def keep(original: object, value: Any) -> Any:
    """Sets the original aside, and gives back the value, or the Halt, that stands for it in the call path."""
    if (kept := _kept.get(None)) is not None:
        given = value.result if isinstance(value, Halt) else value.value if isinstance(value, Content) else value
        kept.append((given, original))
    return value


def keep_parts(value: Any, parts: Sequence[Part]) -> Any:
    """As `keep`, for a value that consists of this text and these files."""
    return keep(Returned(value, intact_text(parts)), content(parts))


def file(media_type: object, encoded: object) -> Part:
    data = decoded(encoded)
    return File(media_type, data) if data and isinstance(media_type, str) else _Damaged(left_out(media_type))


def linked(url: str) -> Part:
    """The file in a `data:` URL. Any other URL stays text, and is never fetched."""
    head, found, encoded = url.partition(";base64,")
    return file(head.removeprefix("data:"), encoded) if found and head.startswith("data:") else url


def text_of(parts: Sequence[Part]) -> str:
    return "\n".join(part if isinstance(part, str) else f"[{part.media_type} file]" for part in parts)


def intact_text(parts: Sequence[Part]) -> str | None:
    """The text that the result will have, unless Toolcrib changes it. Only then may the model get the original.

    It is None if a file is damaged, since a provider would refuse the original.
    """
    return None if any(isinstance(part, _Damaged) for part in parts) else text_of(parts)


def content(parts: Sequence[Part]) -> str | Content:
    """What a builtin returns for this text and these files."""
    text, files = text_of(parts), [part.block() for part in parts if isinstance(part, File)]
    return Content(text, text, [{"type": "text", "text": text}, *files]) if files else text


def failure(text: str) -> Halt:
    """For a function that reports a failure in its framework's own way."""
    return failed(Reason.TOOL_ERROR, text or "The tool failed, and did not say why.")
