"""Prints for people and for programs. Text from elsewhere is escaped, so that it cannot control the terminal."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from toolcrib.core.masking import printable


def escaped(text: str) -> str:
    """The text with its line breaks, and with every other control character written as an escape."""
    return "\n".join(map(printable, text.split("\n")))


def say(text: str) -> None:
    print(escaped(text), flush=True)


def table(rows: Iterable[dict[str, Any]], columns: Sequence[str], *, header: bool = True) -> None:
    cells = [["-" if row.get(name) in (None, "") else printable(str(row[name])) for name in columns] for row in rows]
    lines = [[name.upper() for name in columns], *cells]
    widths = [max(len(line[index]) for line in lines) for index in range(len(columns))]
    for line in lines[not header :]:
        print("   ".join(map(str.ljust, line, widths)).rstrip(), flush=True)


def data(value: Any, form: str) -> None:
    print(_yaml(value) if form == "yaml" else json.dumps(value, indent=2), flush=True)


def stream(values: Iterable[Any], form: str) -> None:
    """For output that goes on: each value is one line of JSON, or one YAML document."""
    for value in values:
        print(f"---\n{_yaml(value)}" if form == "yaml" else json.dumps(value), flush=True)


def _yaml(value: Any) -> str:
    from toolcrib.resources import yamltext

    return yamltext.dump([value]).removesuffix("\n")
