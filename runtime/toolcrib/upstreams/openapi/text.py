"""A document's bytes as JSON data. YAML is read as version 1.2, as OpenAPI asks: `on` and dates are text."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

import yaml
from pydantic_core import from_json

from toolcrib.core.errors import ToolcribError

_MAX_DEPTH = 200
_ALIAS_BYTES = 32 * 2**20
_VALUE_BYTES = 32
_WORDS = {
    spelling: value
    for word, value in (("true", True), ("false", False), ("null", None), ("~", None), ("", None))
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,300}|(0x[0-9a-fA-F]{1,200}|0o[0-7]{1,300})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


def parse(document: bytes) -> Any:
    try:
        text = document.decode(json.detect_encoding(document))
    except UnicodeError:
        raise ToolcribError("the document is not text in UTF-8, UTF-16 or UTF-32") from None
    try:
        return from_json(text)
    except ValueError:
        pass
    try:
        return _yaml(text)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" (line {mark.line + 1}, column {mark.column + 1})" if mark else ""
        raise ToolcribError(f"the document is not valid JSON or YAML{where}") from None


@dataclass(slots=True)
class _Node:
    value: Any
    anchor: str | None
    size: int = _VALUE_BYTES
    """As if each alias were written out."""
    key: str | None = None
    """A scalar as it was written. In an open mapping, the key that waits for its value."""


def _yaml(text: str) -> Any:
    """Built from events, so that depth and aliases are bounded before anything recurses or is copied."""
    opened, aliased = [_Node([], None)], 0
    anchors: dict[str | None, _Node] = {}
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append(_Node({} if isinstance(event, yaml.MappingStartEvent) else [], event.anchor))
            if len(opened) > _MAX_DEPTH:
                raise ToolcribError(f"the document's nesting is deeper than the limit of {_MAX_DEPTH}")
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            node = opened.pop()
        elif isinstance(event, yaml.ScalarEvent):
            node = _Node(_scalar(event), event.anchor, _VALUE_BYTES + len(event.value), event.value)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _fault(event)
            node = anchors[event.anchor]
            if (aliased := aliased + node.size) > _ALIAS_BYTES:
                raise ToolcribError("the document's aliases expand to more than the limit of 32 MiB")
        else:
            continue
        if node.anchor:
            anchors[node.anchor] = node
        _add(opened[-1], node, event)
    documents = [value for value in opened[0].value if value is not None]
    if len(documents) > 1:
        raise ToolcribError("the file holds several YAML documents, and must hold one")
    return documents[0] if documents else None


def _add(parent: _Node, node: _Node, event: yaml.Event) -> None:
    parent.size += node.size
    if isinstance(parent.value, list):
        parent.value.append(node.value)
    elif parent.key is None:
        if node.key is None:
            raise _fault(event)
        parent.key = node.key
    else:
        merged = node.value if isinstance(node.value, list) else [node.value]
        if parent.key == "<<" and all(isinstance(mapping, dict) for mapping in merged):
            for mapping in merged:
                for key, value in mapping.items():
                    parent.value.setdefault(key, value)
        else:
            parent.value[parent.key] = node.value
        parent.key = None


def _scalar(event: yaml.ScalarEvent) -> Any:
    text = event.value
    if not (event.tag.endswith((":int", ":float", ":bool", ":null")) if event.tag else not event.style):
        return text
    if match := _INTEGER.fullmatch(text):
        return int(text, 0 if match[1] else 10)
    if _FLOAT.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return _WORDS.get(text, text)


def _fault(event: Any) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem_mark=event.start_mark)
