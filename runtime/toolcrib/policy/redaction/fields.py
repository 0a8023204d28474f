"""Finds named fields: as keys of JSON, where text spells them out, and where their values turn up again."""

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from toolcrib.core.escapes import Span
from toolcrib.policy.redaction.patterns import Unsearchable, regex

_SEPARATORS = re.compile("[-_. ]")
_QUOTED = r""""(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.|'')*+'?"""
_STRING = re.compile(f"b?(?:{_QUOTED})", re.DOTALL)
_BRACKET = re.compile(rf"{_QUOTED}|[\[\]{{}}()]", re.DOTALL)
_OPENING = re.compile(r"[\w.]*+\(|[\[{]")
_BARE_IN_JSON = re.compile(r"[^,}\]\n]*")
_BARE_AFTER_EQUALS = re.compile(r"[^&\r\n]*?(?=[,;] ?[\w-]{1,64}=|[&\r\n]|\Z)")
_LINE = re.compile(r"[^\r\n]*")
_NEXT_LINE = re.compile(r"[\r\n]++([ \t]*+)(- )?[^\r\n]*")
_INDENT = re.compile(r"[ \t-]*")


def _plain(name: str) -> str:
    return _SEPARATORS.sub("", name).lower()


def _spellings(name: str) -> str:
    return "[-_. ]?".join(char if char.isalnum() else f"\\x{{{ord(char):x}}}" for char in name)


class Fields:
    """Some names of fields, and some endings of names. `card_number`, `cardNumber` and `Card Number` are one name."""

    def __init__(self, names: Iterable[str], endings: Iterable[str]) -> None:
        self._names, self._endings = frozenset(map(_plain, names)), tuple(map(_plain, endings))
        self.has = functools.lru_cache(maxsize=4096)(self._has)
        spellings = [(r"\b" if re.match(r"\w", name, re.ASCII) else "") + _spellings(name) for name in self._names]
        name = f"(?:{'|'.join([*sorted(spellings), *map(_spellings, self._endings)])})"
        # A name may be in quotes, or in Markdown's bold. The last alternative is an XML element.
        label = rf"""{name}(?:["']\s*(?::|=>)\s*|(?:\*\*)?[ \t]*(?::(?:\*\* )?|=>?)[ \t]*)"""
        self._labels = regex(rf"(?i){label}|<(?:[\w.-]+:)?{name}(?:\s[^<>]*)?>")

    def _has(self, key: str) -> bool:
        return (plain := _plain(key)) in self._names or plain.endswith(self._endings)

    def spans(self, text: str) -> Iterator[Span]:
        """The fields' values in text that is not JSON as a whole, such as a log line, a repr, YAML or a query."""
        done = 0
        for start, end in self._labels.spans(text):
            if end > done:  # Otherwise it lies inside a value that is masked already.
                low, done = _value(text, start, end)
                if low < done:
                    yield low, done


def _value(text: str, label: int, start: int) -> Span:
    """Where the value after a label lies. One whose end is missing runs to the end of the text."""
    written = text[label:start]
    if written[0] == "<":
        if written.endswith("/>"):
            return start, start
        end = text.find(f"</{written[1:-1].split()[0]}", start)
        return start, end if end >= 0 else len(text)
    in_json = '"' in written or "'" in written
    if not in_json and ":" in written:
        return start, _end_of_block(text, label, start)
    if quoted := _STRING.match(text, start):
        return start + 1 + (text[start] == "b"), quoted.end() - (quoted[0][-1] in "\"'")
    if _OPENING.match(text, start):
        depth = 0
        for token in _BRACKET.finditer(text, start):
            depth += (token[0] in "[{(") - (token[0] in "]})")
            if not depth:
                return start, token.end()
        return start, len(text)
    return start, _end((_BARE_IN_JSON if in_json else _BARE_AFTER_EQUALS), text, start)


def _end_of_block(text: str, label: int, start: int) -> int:
    """After `name:`, the value is the rest of the line and, as in YAML, the lines that are indented under it."""
    line, end = text.rfind("\n", 0, label) + 1, _end(_LINE, text, start)
    indent, is_empty = _end(_INDENT, text, line) - line, end == start
    while (below := _NEXT_LINE.match(text, end)) and len(below[1]) + bool(is_empty and below[2]) > indent:
        end = below.end()
    return end


def _end(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else len(text)


_WORD = re.compile(r"[A-Za-z0-9]+|[^\x00-\x7f]")
"""Many scripts put no space between words, so each character outside ASCII counts as one."""


def copies(text: str, values: Collection[str]) -> Iterator[Span]:
    """Where any of the values stands in the text. "1234" does not stand in "12345".

    There may be thousands of values, too many to search for one by one. So each is filed under its longest word, and
    the words of the text are looked up.
    """
    present = set(_WORD.findall(text))
    places: dict[str, set[Span]] = defaultdict(set)
    for value in values:
        if (words := _WORD.findall(value)) and present.issuperset(words):
            longest = max(words, key=len)
            places[longest].add((next(at.start() for at in _WORD.finditer(value) if at[0] == longest), len(value)))
    allowance = 1_000_000 + 200 * len(text)
    for word in _WORD.finditer(text) if places else ():
        for offset, length in places.get(word[0], ()):
            if (allowance := allowance - length - 100) < 0:
                raise Unsearchable("its masked fields have too many values that are alike")
            if (start := word.start() - offset) >= 0 and text[start : start + length] in values:
                yield start, start + length
