"""Finds where SQL's strings and comments end. A parser that disagrees with the database there can miss anything.

Each dialect lists the forms whose extent is certain. Text with any other form is not parsed at all.
"""

import functools
import re

# These end at the same place whether or not a backslash escapes.
_STRING = r"'(?:[^'\\]|\\[^'])*+'"
_QUOTED = r'"(?:[^"\\]|\\[^"])*+"'
# Not nested, and neither a hint nor one of the comments that MySQL and its relatives execute.
_BLOCK = r"/\*(?![A-Za-z]?!|\+)(?:(?!/\*|\*/).)*+\*/"
_LINE = r"[^\r\n\x85\u2028\u2029]*+(?=\r?\n|\Z)"  # Only some databases end a line at a lone carriage return.
_DASHES = rf"--{_LINE}"
_SPACED_DASHES = rf"--(?=[ \t\r\n]|\Z){_LINE}"  # To MySQL, `1--1` is a subtraction.
_NOT_PREFIXED = r"(?<![\w$&])"
_DOLLARS = rf"{_NOT_PREFIXED}\$(?P<tag>[A-Za-z_]\w*+|)\$.*?\$(?P=tag)\$"
# A string on a later line would continue an E string, with its escapes.
_E_STRING = rf"{_NOT_PREFIXED}[eE]'(?:[^'\\]|\\.|'')*+'(?!\s*+(?:'|--))"
_WORD = r"(?![nN]?[qQ]'|[eE]'|[uU]&['\"])\w++"
_SIGN = r"[ \t\r\n!%&()*+,.;<=>?^|~]|-(?!-)|/(?![*/])|\$\d++(?![\w$(:])"
_MARK = r"[:@](?!\w++(?:::)*+\((?![\d, ]*+\)))"  # To SQLite, all of `:a(')` is one parameter.

# The parser knows only some of pgvector's distances, so it is shown `<->` for the others. To MySQL, the `#` starts a
# comment, so with no dialect `<#>` is understood only if nothing follows on a later line.
_DISTANCES = {"postgres": "<[#+~%]>", "": r"<[+~%]>|<#>(?=[^\n]*+\s*+\Z)"}

_POSTGRES = (
    [_DASHES],
    [_DOLLARS, _E_STRING, rf"{_NOT_PREFIXED}'(?:[^']|'')*+'"],
    [r'"[^"]*+"', r"[\[\]:@#]", r"\$\d++(?=::)"],
)
# Dialect: comments, strings whose content the parser need not see, and the other pieces.
_FORMS: dict[str, tuple[list[str], list[str], list[str]]] = {
    "": ([_SPACED_DASHES], [], [r"\[[\w ,:]*+\]", _MARK]),
    "bigquery": ([_DASHES, f"#{_LINE}"], [r"'''[^'\\]*+'''", r'"""[^"\\]*+"""'], [r"`[^`\\]*+`", r"[\[\]:@]"]),
    "duckdb": (_POSTGRES[0], _POSTGRES[1][:2], [r"[\[\]{}:@#]", "//"]),
    "mysql": ([_SPACED_DASHES, f"#{_LINE}"], [r"'(?:[^'\\]|\\.|'')*+'"], [r"`[^`]*+`", "[:@]"]),
    "postgres": _POSTGRES,
    "snowflake": ([_DASHES, f"//{_LINE}"], [rf"{_NOT_PREFIXED}\$\$.*?\$\$"], [r"[\[\]:]"]),
    "sqlite": ([_DASHES], [], [r"'[^']*+'", r'"[^"]*+"', r"`[^`]*+`", r"\[[^\]]*+\](?!\])", _MARK]),
    "tsql": ([_DASHES], [], [r"'[^']*+'", r"\[[^\]]*+\](?!\])", "[:@#]"]),
}
_STAND_INS: dict[str | None, str] = {"comment": " ", "string": "'?'", "distance": " <-> "}
DIALECTS = tuple(name for name in _FORMS if name)


def without_comments(text: str, dialect: str) -> str | None:
    """The text for the parser, or None if the database might divide it in another way."""
    if "\0" in text:
        return None
    pieces, position, pattern = [], 0, _piece(dialect)
    while position < len(text):
        if not (piece := pattern.match(text, position)):
            return None
        pieces.append(_STAND_INS.get(piece.lastgroup, piece[0]))
        position = piece.end()
    return "".join(pieces)


@functools.cache
def _piece(dialect: str) -> re.Pattern[str]:
    comments, strings, others = _FORMS[dialect]
    untripled = "(?!'''|\"\"\")" if dialect == "bigquery" else ""
    return re.compile(
        f"(?P<comment>{'|'.join([_BLOCK, *comments])})|(?P<string>{'|'.join(strings) or '(?!)'})"
        f"|(?P<distance>{_DISTANCES.get(dialect, '(?!)')})"
        f"|{untripled}(?:{'|'.join([_STRING, _QUOTED, _WORD, _SIGN, *others])})",
        re.DOTALL,
    )
