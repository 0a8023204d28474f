"""Keyword search over tools, ranked by SQLite's BM25."""

import itertools
import re
import sqlite3
import threading
import unicodedata
import weakref
from collections.abc import Container

from toolcrib.core.errors import ToolcribError
from toolcrib.policy.snapshot import PreparedRevision

MAX_QUERY = 10_000
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese put no spaces between words.
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def _words(text: str) -> list[str]:
    """Letters and digits only. `newGitHubIssue` counts whole, as its parts, and as each pair, such as `GitHub`."""
    words = _WORD.findall(unicodedata.normalize("NFKC", text))
    for parts in [_HUMP.split(word) for word in words if not word.islower()]:
        words += parts if len(parts) > 1 else ()
        words += map("".join, itertools.pairwise(parts)) if len(parts) > 2 else ()
    return words


def _columns(prepared: PreparedRevision) -> list[str]:
    revision = prepared.revision
    about = f"{revision.restrictions.group or ''} {revision.restrictions.title or ''} {revision.definition.description}"
    return [" ".join(_words(text)) for text in (revision.restrictions.name, about, " ".join(revision.argument_names))]


class SearchIndex:
    """A full-text index of revisions, in memory. Each search first brings it up to date."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("CREATE VIRTUAL TABLE tools USING fts5(name, about, arguments, tokenize='porter unicode61')")
        self._rows: dict[int, tuple[str, PreparedRevision]] = {}
        self._numbers = itertools.count()
        self._indexed: frozenset[PreparedRevision] = frozenset()

    def ranked(
        self, query: str, every: frozenset[PreparedRevision], among: Container[PreparedRevision]
    ) -> list[PreparedRevision]:
        """Those of `among` that have any of the query's words, the best first. `every` is all there is to index."""
        if len(query) > MAX_QUERY:
            raise ToolcribError(f"query is over the limit of {MAX_QUERY:,} characters")
        words = dict.fromkeys(word.lower() for word in _words(query))
        if not words:
            return []
        match = " OR ".join(f'"{word}"' for word in words)
        with self._lock:
            if every is not self._indexed:
                self._update(every)
            hits = self._db.execute("SELECT bm25(tools, 5, 1, 0.5), rowid FROM tools WHERE tools MATCH ?", [match])
            found = [(score, *row) for score, number in hits if (row := self._rows[number])[1] in among]
        return [prepared for _, _, prepared in sorted(found)]

    def _update(self, every: frozenset[PreparedRevision]) -> None:
        with self._db:
            for number in [number for number, (_, prepared) in self._rows.items() if prepared not in every]:
                self._db.execute("DELETE FROM tools WHERE rowid = ?", [number])
                del self._rows[number]
            for prepared in every - self._indexed:
                self._rows[number := next(self._numbers)] = prepared.revision.restrictions.name, prepared
                row = [number, *_columns(prepared)]
                self._db.execute("INSERT INTO tools(rowid, name, about, arguments) VALUES (?, ?, ?, ?)", row)
        self._indexed = every
