"""A document's bytes as JSON data. YAML is read as version 1.2, as OpenAPI asks: `on` and dates are text."""

import contextlib
import json
import re
from dataclasses import dataclass
from typing import Any

import yaml
from pydantic_core import from_json

from toolcrib.core.errors import ToolcribError
from toolcrib.resources.yamlcommon import OverLimit, bounded_events, fault, is_float, spellings

_MAX_DEPTH = 200
_MAX_ALIAS_MIB = 32
_WORDS = spellings({"true": True, "false": False, "null": None, "~": None, "": None})
_INTEGER = re.compile(r"[-+]?[0-9]{1,300}|(0x[0-9a-fA-F]{1,200}|0o[0-7]{1,300})")


def parse(document: bytes) -> Any:
    try:
        text = document.decode(json.detect_encoding(document))
    except UnicodeError:
        raise ToolcribError("the document is not text in UTF-8, UTF-16 or UTF-32") from None
    with contextlib.suppress(ValueError):
        return from_json(text)
    try:
        return _yaml(text)
    except OverLimit as error:
        raise ToolcribError(f"the document's {error.problem}") from None
    except yaml.YAMLError as error:  # Its text may quote the document, which must not reach the ToolServer's status.
        mark = getattr(error, "problem_mark", None)
        where = f" (line {mark.line + 1}, column {mark.column + 1})" if mark else ""
        raise ToolcribError(f"the document is not valid JSON or YAML{where}") from None


@dataclass(slots=True)
class _Node:
    """A value that has been read, or a collection that is still being read."""

    value: Any
    anchor: str | None
    key: str | None = None
    """A scalar as it was written. In an open mapping, the key that waits for its value."""


def _yaml(text: str) -> Any:
    """Built straight from events, since PyYAML's nodes for a large document would take far more memory."""
    opened = [_Node([], None)]
    anchors: dict[str | None, _Node] = {}
    for event in bounded_events(text, _MAX_DEPTH, _MAX_ALIAS_MIB):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append(_Node({} if isinstance(event, yaml.MappingStartEvent) else [], event.anchor))
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            node = opened.pop()
        elif isinstance(event, yaml.ScalarEvent):
            node = _Node(_scalar(event), event.anchor, event.value)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise fault("the alias has no anchor before it", event)
            node = anchors[event.anchor]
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
    if isinstance(parent.value, list):
        parent.value.append(node.value)
    elif parent.key is None:
        if node.key is None:
            raise fault("a key must be text", event)
        parent.key = node.key
    else:
        merged = node.value if isinstance(node.value, list) else [node.value]
        if parent.key == "<<" and all(isinstance(mapping, dict) for mapping in merged):
            for mapping in merged:
                parent.value |= {key: value for key, value in mapping.items() if key not in parent.value}
        else:
            parent.value[parent.key] = node.value
        parent.key = None


def _scalar(event: yaml.ScalarEvent) -> Any:
    text = event.value
    if not (event.tag.endswith((":int", ":float", ":bool", ":null")) if event.tag else not event.style):
        return text
    if match := _INTEGER.fullmatch(text):
        return int(text, 0 if match[1] else 10)
    if is_float(text):
        return float(text)
    return _WORDS.get(text, text)
