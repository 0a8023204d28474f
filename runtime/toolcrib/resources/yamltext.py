"""YAML as kubectl reads it, and written so that kubectl reads it back unchanged."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from toolcrib.core import jsontext
from toolcrib.core.jsontext import MAX_DEPTH, Json
from toolcrib.resources.yamlcommon import bounded_events, fault, is_float, spellings

_TAG = "tag:yaml.org,2002:"
_UNTAGGED = "?"
_TAGGED = 'a value that starts with "!" is read as a tag and lost: put it in quotes'
_MAX_ALIAS_MIB = 128
_ENVELOPE = 8
"""The levels that a List, a resource and its spec may put around a value."""
_BOOLEANS = {"y": True, "yes": True, "true": True, "on": True, "n": False, "no": False, "false": False, "off": False}
_WORDS = spellings(_BOOLEANS | {"null": None, "~": None, "": None})
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(?P<octal>0[0-7]*)|[1-9][0-9]*)")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")


def unquoted(text: str) -> Any:
    """What kubectl makes of text without quotes. Dates and base-60 numbers (12:30) stay text."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] in "+-.0123456789":
        digits = text.replace("_", "")
        if match := _INTEGER.fullmatch(digits):
            return int(digits, 8 if match["octal"] else 0)
        if is_float(digits):
            return float(digits)
    return text


def is_unquoted(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.tag == _UNTAGGED and not node.style


class _Loader(yaml.CBaseLoader):
    """Marks the scalars that have no tag, so that `unquoted` can decide their types as kubectl would."""

    DEFAULT_SCALAR_TAG = _UNTAGGED  # type: ignore[misc]  # Final in the stubs alone.


def documents(text: str | bytes) -> Iterator[tuple[Any, yaml.Node]]:
    """Each document, with the node that knows its lines. Raises yaml.YAMLError."""
    for event in bounded_events(text, MAX_DEPTH, _MAX_ALIAS_MIB, _ENVELOPE):
        # Nodes do not show a lone "!", and without it `when: ! args.ok` would mean its opposite.
        if isinstance(event, yaml.ScalarEvent) and event.tag == "!":
            raise fault(_TAGGED, event)
    for node in yaml.compose_all(text, _Loader):
        yield _value(node), node


def _value(node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return _mapping(node)
    if isinstance(node, yaml.SequenceNode):
        return [_value(item) for item in node.value]
    if is_unquoted(node) or node.tag.removeprefix(_TAG) in ("int", "float", "bool", "null"):
        if _NOT_FINITE.fullmatch(node.value):
            raise fault(f"JSON has no number {node.value}: leave it out, or put it in quotes", node)
        return unquoted(node.value)
    if node.tag not in (_UNTAGGED, f"{_TAG}str"):
        raise fault(_TAGGED, node)
    return node.value


def _mapping(node: yaml.MappingNode) -> Json:
    mapping: Json = {}
    written = set()
    for key, child in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise fault("a key must be text. If this is a {{ template }}, render it first", key)
        value = _value(child)
        if key.value == "<<" and is_unquoted(key):
            # In kubectl, a merge also replaces the keys that stand above it.
            for merged in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(merged, dict):
                    raise fault("only mappings can be merged with <<", key)
                mapping |= merged
            continue
        name = _key(key)
        if name in written:
            cause = 'is a "---" missing?' if name == key.value else f'without quotes, it is read as "{name}"'
            raise fault(f'the key "{key.value}" is given twice ({cause})', key)
        written.add(name)
        mapping[name] = value
    return mapping


def _key(node: yaml.ScalarNode) -> str:
    name = _value(node)
    if name is None:
        raise fault(f'the key "{node.value}" is read as null: put it in quotes', node)
    return name if isinstance(name, str) else jsontext.dump(name).removesuffix(".0")


class _Dumper(yaml.SafeDumper):
    """Writes no aliases, and quotes any text that kubectl would read as something else."""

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
