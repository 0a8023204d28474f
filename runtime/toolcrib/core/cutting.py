"""Gives the start of a read's result that is over `limits.output`, marked as cut.

Cutting is the last stage of a call, and the result is whole until then. The order matters. Masking finds a Secret or a
card number only when it sees all of it, and finds a field only in JSON that parses, so an earlier cut could leave half
of one in plain sight. For the same reason, a result too large to be held whole is an error, and is never cut.
"""

import re
from collections.abc import Collection
from dataclasses import replace

from toolcrib.core import jsontext, media
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Result, too_large

HEADROOM = 8 * 2**20
"""How far over its limit a read's result may be, and still be cut."""
_END = "\n[Cut here.]"
_NARROWING = re.compile(r"limit|size|count|max|page|cursor|offset|fields|select|filter|query|since", re.IGNORECASE)
_LAST_WORD = re.compile(r"[\w.+-]{1,100}\Z")


def cut(result: Result, limit: int, arguments: Collection[str], *, has_schema: bool) -> Result:
    """The result as it is, if it fits. `arguments` are the names that the tool takes.

    A cut result has no value, so that no program can take a part for the whole. Where the tool has an output schema it
    is an `error` as well, since `ok` promises a value that fits that schema, and MCP clients check it.
    """
    if result.status != "ok":
        return too_large(limit).result if result.reason == Reason.OUTPUT_TOO_LARGE else result
    if (result.content is None and len(result.text) * 4 <= limit) or (size := _size(result)) <= limit:
        return result
    if result.content and result.value == result.content and all(map(media.file_fields, result.content)):
        return too_large(limit).result  # Part of a file is of no use.
    note = (
        f"[This result is cut: it has {size:,} bytes, and the limit is {limit:,}. Only the start of its text follows, "
        f"so do not take it for the whole. {_advice(arguments)}]\n"
    )
    text = note + _start(result.text, max(0, limit - len(note.encode()) - len(_END))) + _END
    status = "error" if has_schema else result.status
    return replace(result, status=status, reason=Reason.OUTPUT_TOO_LARGE, text=text, value=None, content=None, cut=True)


def _size(result: Result) -> int:
    """The bytes in the largest of its forms: the text, the content blocks and the value."""
    text = len(result.text.encode())
    if result.content is None:
        return text
    blocks = (block["text"] if block.keys() == {"type", "text"} else block for block in result.content)
    return max(text, sum(map(_bytes, blocks)), _bytes(result.value))


def _bytes(value: object) -> int:
    return len(jsontext.as_text(value).encode())


def _advice(arguments: Collection[str]) -> str:
    if not arguments:
        return "The tool has no arguments that ask for less, so calling it again will not help."
    likely_first = sorted(arguments, key=lambda name: (not _NARROWING.search(name), name))
    names = ", ".join(jsontext.clip(name, 64) for name in likely_first[:8])
    return f"To see the rest, ask for less at a time, with arguments such as: {names}."


def _start(text: str, size: int) -> str:
    """At most `size` bytes. A word or a number that would be split is left out: 12 must not stand for 12,345."""
    start = text[:size].encode()[:size].decode(errors="ignore")
    split = start != text and _LAST_WORD.search(start, max(0, len(start) - 100))
    return start[: split.start()] if split else start
