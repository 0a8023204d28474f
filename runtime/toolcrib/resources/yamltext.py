"""YAML as kubectl reads it, and written so that kubectl reads it back unchanged."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from toolcrib.core import jsontext
from toolcrib.core.jsontext import MAX_DEPTH, Json

_TAG = "tag:yaml.org,2002:"
_UNTAGGED = "?"
_TAGGED = 'a value that starts with "!" is read as a tag and lost: put it in quotes'
_MAX_NODES = 2_000_000
_WORDS = {
    spelling: value
    for words, value in (("y yes true on", True), ("n no false off", False), ("~ null", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(?P<octal>0[0-7]*)|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")


def unquoted(text: str) -> Any:
    """What kubectl makes of text without quotes. Dates and base-60 numbers (12:30) stay text."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] in "+-.0123456789":
        digits = text.replace("_", "")
        if match := _INTEGER.fullmatch(digits):
            return int(digits, 8 if match["octal"] else 0)
        if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
            return number
    return text


def is_unquoted(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.tag == _UNTAGGED and not node.style


class _Loader(yaml.CBaseLoader):
    DEFAULT_SCALAR_TAG = _UNTAGGED  # type: ignore[misc]  # Final in the stubs alone.


def documents(text: str | bytes) -> Iterator[tuple[Any, yaml.Node]]:
    """Each document, with the node that knows its lines. Raises yaml.YAMLError."""
    _check_events(text)
    for node in yaml.compose_all(text, _Loader):
        yield _value(node), node


def _value(node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return _mapping(node)
    if isinstance(node, yaml.SequenceNode):
        return [_value(item) for item in node.value]
    if is_unquoted(node) or node.tag.removeprefix(_TAG) in ("int", "float", "bool", "null"):
        if _NOT_FINITE.fullmatch(node.value):
            raise _fault(f"JSON has no number {node.value}: leave it out, or put it in quotes", node.start_mark)
        return unquoted(node.value)
    if node.tag not in (_UNTAGGED, f"{_TAG}str"):
        raise _fault(_TAGGED, node.start_mark)
    return node.value


def _mapping(node: yaml.MappingNode) -> Json:
    mapping: Json = {}
    written = set()
    for key, child in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _fault("a key must be text. If this is a {{ template }}, render it first", key.start_mark)
        value = _value(child)
        if key.value == "<<" and is_unquoted(key):
            # In kubectl, a merge also replaces the keys that stand above it.
            for merged in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(merged, dict):
                    raise _fault("only mappings can be merged with <<", key.start_mark)
                mapping |= merged
            continue
        name = _key(key)
        if name in written:
            cause = 'is a "---" missing?' if name == key.value else f'without quotes, it is read as "{name}"'
            raise _fault(f'the key "{key.value}" is given twice ({cause})', key.start_mark)
        written.add(name)
        mapping[name] = value
    return mapping


def _key(node: yaml.ScalarNode) -> str:
    name = _value(node)
    if name is None:
        raise _fault(f'the key "{node.value}" is read as null: put it in quotes', node.start_mark)
    return name if isinstance(name, str) else jsontext.dump(name).removesuffix(".0")


def _check_events(text: str | bytes) -> None:
    """Refuses nesting that would overflow the C parser's stack, aliases that multiply without end, and a lone "!"."""
    count, limit = 0, _MAX_NODES + len(text)
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent):
            if event.tag == "!":  # Nodes do not show it, and `when: ! args.ok` would mean its opposite.
                raise _fault(_TAGGED, event.start_mark)
        elif isinstance(event, yaml.AliasEvent):
            count += limit if any(event.anchor == a for a, _ in opened) else sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = count - start
        count += 1
        if len(opened) > MAX_DEPTH + 8:
            problem = f"nesting is deeper than the limit of {MAX_DEPTH}"
            raise _fault(problem, event.start_mark)
        if count > limit:
            problem = f"aliases expand to more than the limit of {_MAX_NODES:,} values"
            raise _fault(problem, event.start_mark)


def _fault(problem: str, mark: Any) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # Line breaks other than \n survive only as escapes.
        needs_quotes = unquoted(data) != data or re.search("[\x85\u2028\u2029]", data)
        return self.represent_scalar(f"{_TAG}str", data, '"' if needs_quotes else "|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def dump(resources: Iterable[Json]) -> str:
    """Never empty, since an empty file is taken for a failed write."""
    return yaml.dump_all(resources, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110) or "---\n"
