"""Reads the escapes of JSON, Python, C, URLs and HTML, and says where in the escaped text each character came from."""

import bisect
import functools
import html
import re
from collections.abc import Iterable

Span = tuple[int, int]


def _utf8(prefix: str) -> str:
    """One character, written as its UTF-8 bytes with `prefix` before each."""
    more = f"(?:{prefix}[89abAB]H)"
    return f"{prefix}(?:[cdCD]H{more}|[eE]H{more}{{2}}|[fF][0-4]{more}{{3}}|HH)"


_ESCAPE = re.compile(
    "|".join(
        (
            r"\\u[dD][89abAB]HH\\u[dD][c-fC-F]HH|\\uH{4}|%uH{4}|\\U000H{5}|\\u\{H{1,5}\}",
            _utf8(r"\\x"),
            _utf8("%"),
            r"\\3[0-7]{2}(?:\\2[0-7]{2}){1,3}|\\[0-3][0-7]{2}",
            r"\\[abfnrtv -/:-@\[-`{-~]",
            r"&#[0-9]{1,7};|&#[xX]H{1,6};|&[A-Za-z][A-Za-z0-9]{1,31};",
        )
    ).replace("H", "[0-9a-fA-F]")
)
_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
# The outer escape may itself be escaped, so only what follows its first character is looked for.
_OF_ALPHANUMERIC = re.compile(
    r"(?:u00|u\{|U000000|\\x|%|%25|%2525|#[xX]0*)(?:3[0-9]|[46][1-9a-fA-F]|[57][0-9aA])"
    r"|#0*(?:4[89]|5[0-7]|6[5-9]|[7-9][0-9]|1[0-2][0-9]);|\\(?:0[67]|1[0-7])[0-7]"
)


def unescape(text: str) -> str:
    """Takes off one layer of escapes."""
    return _ESCAPE.sub(lambda escape: _meaning(escape[0]), text)


def may_escape_alphanumerics(text: str) -> bool:
    """Encoders seldom escape an ASCII letter or digit. Where none has, a run of them can be searched for as it is."""
    return _OF_ALPHANUMERIC.search(text) is not None


def spans_before_unescaping(text: str, spans: Iterable[Span]) -> list[Span]:
    """Where these spans of `unescape(text)` lie in `text`."""
    ends, shifts = [0], [0]
    for escape in _ESCAPE.finditer(text):
        shifts.append(shifts[-1] + len(escape[0]) - len(_meaning(escape[0])))
        ends.append(escape.end() - shifts[-1])

    def before(position: int) -> int:
        return position + shifts[bisect.bisect_right(ends, position) - 1]

    return [(before(start), before(end)) for start, end in spans]


@functools.lru_cache(maxsize=1024)
def _meaning(escape: str) -> str:
    if escape[0] == "&":
        return html.unescape(escape)
    if len(escape) == 2:
        return _CONTROLS.get(escape[1], escape[1])
    base = 8 if escape[0] == "\\" and escape[1].isdigit() else 16
    codes = [int(digits, base) for digits in re.findall("[0-9a-fA-F]+", escape)]
    if escape[1] in "uU":
        return "".join(map(chr, codes)).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    try:
        return bytes(codes).decode()
    except UnicodeDecodeError:
        return bytes(codes).decode("latin-1")
