"""YAML as kubectl reads it, and written so that kubectl reads it back unchanged."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from toolcrib.core.jsontext import MAX_DEPTH, Json

_TAG = "tag:yaml.org,2002:"
_MAX_NODES = 2_000_000
_BOOLEAN = re.compile(r"^(?:[yYnN])$")
_FLOAT = re.compile(r"^[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?$")
_OCTAL = re.compile(r"^[-+]?0o[0-7]+$")


class _Loader(yaml.CSafeLoader):
    bool_values = yaml.CSafeLoader.bool_values | {"y": True, "n": False}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f'the key "{key.value}" is given twice (is a "---" missing?)'
                    raise _fault(problem, key.start_mark)
                seen.add(key.value)
        mapping = super().construct_mapping(node, deep)
        return {key if isinstance(key, str) else str(key).lower(): value for key, value in mapping.items()}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar(f"{_TAG}str", data, "|" if "\n" in data else None)


# kubectl keeps dates and base-60 numbers (12:30) as text.
_Loader.yaml_implicit_resolvers = {
    first: [
        (tag, re.compile(f"(?!.*:){pattern.pattern}", pattern.flags))
        for tag, pattern in resolvers
        if tag not in (f"{_TAG}timestamp", f"{_TAG}value")
    ]
    for first, resolvers in _Loader.yaml_implicit_resolvers.items()
}
_Dumper.add_representer(str, _Dumper.represent_str)
for _side in (_Loader, _Dumper):
    for _type, _pattern, _firsts in (
        ("bool", _BOOLEAN, "yYnN"),
        ("int", _OCTAL, "-+0"),
        ("float", _FLOAT, "-+.0123456789"),
    ):
        _side.add_implicit_resolver(_TAG + _type, _pattern, list(_firsts))


def documents(text: str | bytes) -> Iterator[tuple[Any, yaml.Node]]:
    """Each document, with the node that knows its lines. Raises yaml.YAMLError."""
    _check_size(text)
    loader = _Loader(text)
    while loader.check_node():
        node = loader.get_node()
        assert node is not None
        yield loader.construct_document(node), node


def _check_size(text: str | bytes) -> None:
    """Refuses nesting that would overflow the C parser's stack, and aliases that multiply without end."""
    count, limit = 0, _MAX_NODES + len(text)
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.AliasEvent):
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


def dump(resources: Iterable[Json]) -> str:
    return yaml.dump_all(resources, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)
