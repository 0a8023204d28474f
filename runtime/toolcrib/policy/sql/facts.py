"""The facts that a rule gets from `sql(text)`."""

import functools
from collections.abc import Iterable
from typing import Any

from toolcrib.policy.sql.text import DIALECTS, without_comments

MAX_LENGTH = 16_384


def check_dialect(name: str) -> None:
    if name and name not in DIALECTS:
        raise ValueError(f"unknown SQL dialect: choose from {', '.join(DIALECTS)}")


def facts(text: str, dialect: str = "", pure: Iterable[str] = ()) -> dict[str, Any]:
    """Text that is not understood has `readOnly` alone, so that a rule on any other fact fails closed.

    `pure` names the functions that the rule knows to be read-only, besides the common ones.
    """
    check_dialect(dialect)
    if len(text) > MAX_LENGTH:
        raise ValueError(f"sql() reads at most {MAX_LENGTH:,} characters")
    found = _read(text, dialect, frozenset(map(str.lower, pure))) or {"readOnly": False}
    return {name: list(value) if isinstance(value, list) else value for name, value in found.items()}


@functools.lru_cache(maxsize=64)
def _read(text: str, dialect: str, pure: frozenset[str]) -> dict[str, Any] | None:
    from toolcrib.policy.sql import tree as sqltree  # sqlglot is slow to import, and most policies have no use for it.

    plain = without_comments(text, dialect)
    return sqltree.read(plain, dialect, pure) if plain else None
