"""What the two YAML readers share: `yamltext` reads as kubectl does, and `upstreams.openapi.text` reads YAML 1.2."""

import math
import re
from collections.abc import Iterator
from typing import Any

import yaml

_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_VALUE_BYTES = 32
"""What each value counts for besides its text, so that a great many empty ones are bounded too."""


class OverLimit(yaml.MarkedYAMLError):
    """The text may be valid YAML, but it is too deep or expands too far to be read safely."""


def bounded_events(text: str | bytes, max_depth: int, max_alias_mib: int, envelope: int = 0) -> Iterator[yaml.Event]:
    """The parser's events, until they pass a limit. The outermost `envelope` levels do not count toward the depth.

    Deep nesting would overflow the stack of whatever walks the result, and in libyaml's composer that ends the process.
    Aliases let a few lines stand for gigabytes, which would be spent as soon as the result was copied or written out.
    """
    size = aliased = 0.0  # In bytes, as if every alias were written out.
    sizes: dict[str | None, float] = {}
    opened: list[tuple[str | None, float]] = []
    for event in yaml.parse(text, yaml.CSafeLoader):
        yield event
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = _VALUE_BYTES + len(event.value)
            size += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += sizes.get(event.anchor, 0)
            aliased += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            sizes[event.anchor] = math.inf  # An alias inside the collection that it names would expand without end.
            size += _VALUE_BYTES
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = size - start
        if len(opened) > max_depth + envelope:
            raise fault(f"nesting is deeper than the limit of {max_depth}", event, OverLimit)
        if aliased > max_alias_mib * 2**20:
            raise fault(f"aliases expand to more than the limit of {max_alias_mib} MiB", event, OverLimit)


def fault(problem: str, at: Any, kind: type[yaml.MarkedYAMLError] = yaml.MarkedYAMLError) -> yaml.YAMLError:
    """An error that points to the start of a node or an event."""
    return kind(problem=problem, problem_mark=at.start_mark)


def spellings(words: dict[str, Any]) -> dict[str, Any]:
    """YAML knows a word such as `true` in three spellings: true, True and TRUE."""
    return {spelling: value for word, value in words.items() for spelling in (word, word.title(), word.upper())}


def is_float(text: str) -> bool:
    """JSON has no infinity, so a number too large for a float does not count."""
    return bool(_FLOAT.fullmatch(text)) and math.isfinite(float(text))
