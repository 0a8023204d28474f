"""Keeps secrets and sensitive arguments out of whatever is shown or stored."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "***"
# Python calls these printable, but they show as nothing: fillers, joiners and variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def masked(arguments: dict[str, Any], sensitive: Collection[str]) -> dict[str, Any]:
    return {name: MASK if name in sensitive else value for name, value in arguments.items()}


def scrub(text: str, values: Iterable[Any]) -> str:
    """Masks each value in `text`, as written and as JSON, Python and URLs spell it."""
    distinct = set(leaves(list(values)))
    if len(distinct) > 1000 or len(distinct) * len(text) > 2**25:  # Searching would hold up the event loop.
        return MASK
    spellings = {spelling for leaf in distinct for spelling in _spellings(leaf)}
    for spelling in sorted(spellings - {""}, key=len, reverse=True):
        text = text.replace(spelling, MASK)
    return text


def leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from leaves(child)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _spellings(text: str) -> set[str]:
    escaped = {json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], repr(text)[1:-1]}
    encoded = {quote(text), quote(text, safe=""), quote_plus(text), repr(text.encode())[2:-1]}
    return {text, text.strip(), *escaped, *encoded}


def printable(text: str) -> str:
    """Escapes whatever a terminal or a page would act on or hide: controls, bidi marks, zero widths."""
    if text.isascii() and text.isprintable():
        return text
    return re.sub(r"[^ -~]", lambda match: _visible(match[0]), text)


def _visible(char: str) -> str:
    return char if char.isprintable() and not _BLANK.match(char) else json.dumps(char)[1:-1]
