"""Reads the API server's answers, however deeply they are nested.

The API server stores JSON that is thousands of levels deep, and Python's parsers give up after a few hundred. They
give up on the whole answer, so one such object would hide every other object in its list or watch. Here the part that
lies too deep is cut off instead. What remains is still well over Toolcrib's own limit, so the ordinary checks refuse
that object, by that limit, and never take the remainder for what its author wrote.
"""

import re
from typing import Any

from pydantic_core import from_json

from toolcrib.core.jsontext import MAX_DEPTH

_KEPT_DEPTH = MAX_DEPTH + 32
"""Leaves room for the levels above a field: the list, the object, its spec, and so on."""
CUT = b'"(nested too deeply to read)"'
_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"?|([\[{])|([\]}])')


def parse(text: bytes) -> Any:
    """Raises ValueError if the text is not JSON."""
    try:
        return from_json(text)
    except ValueError:
        return from_json(_cut(text))


def readable(text: bytes) -> bytes:
    """The text, in a form that another library's parser can take."""
    try:
        from_json(text)
    except ValueError:
        return _cut(text)
    return text


def _cut(text: bytes) -> bytes:
    kept: list[bytes] = []
    depth = start = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[1]:
            depth += 1
            if depth == _KEPT_DEPTH + 1:
                kept += text[start : token.start()], CUT
                start = len(text)
        elif token[2]:
            depth -= 1
            if depth == _KEPT_DEPTH:
                start = token.end()
    return b"".join([*kept, text[start:]])
