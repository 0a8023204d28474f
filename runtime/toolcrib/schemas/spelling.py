"""Tells when two names look alike."""

import difflib
from collections.abc import Iterable

_MAX_COMPARED = 200  # Comparing takes time that grows with the square of the length.


def fold_case(name: str) -> str:
    """One spelling for all the names that a server which ignores case may take for the same.

    Go also folds the Kelvin sign and the long s, and Java the two Turkish forms of i.
    """
    return name.replace("\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "i").upper().casefold()


def nearest(name: str, names: Iterable[str]) -> str | None:
    """The one that `name` is most likely a misspelling of, if any is close."""
    folded = {fold_case(each): each for each in names}
    if (wanted := fold_case(name)) in folded:
        return folded[wanted]
    close = difflib.get_close_matches(wanted, folded, n=1) if len(wanted) <= _MAX_COMPARED else []
    return folded[close[0]] if close else None
