"""Reads resources from the files that people keep them in."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml

from toolcrib.core.errors import SpecError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources import yamltext


@dataclass(frozen=True)
class Problem:
    file: str
    line: int
    message: str
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.severity}: {self.message}"


@dataclass(frozen=True)
class Manifest:
    resource: Json
    file: Path
    node: yaml.Node

    def problem(self, error: SpecError, severity: Literal["error", "warning"] = "error") -> Problem:
        metadata = self.resource.get("metadata")
        name = metadata.get("name", "") if isinstance(metadata, dict) else ""
        subject = f"{self.resource.get('kind', 'document')} {name}".strip()
        line = _descend(self.node, error.path)[0] + error.line
        return Problem(str(self.file), line, f"{subject}: {error}", severity)


def _descend(node: yaml.Node, path: Iterable[str | int]) -> tuple[int, yaml.Node]:
    """The line and node at `path`, or as near as the file goes."""
    line = node.start_mark.line
    for part in path:
        if isinstance(node, yaml.MappingNode):
            pair = next((pair for pair in node.value if pair[0].value == part), None)
            if pair is None:
                break
            line, node = pair[0].start_mark.line, pair[1]
        elif isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
            node = node.value[part]
            line = node.start_mark.line
    return line + 1, node


def find(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The files named, and the YAML and JSON files below the folders named, hidden ones apart."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise ToolcribError(f"{path}: no such file or folder")
        files = [] if path.is_dir() else [path]
        for folder, folders, names in os.walk(path):
            folders[:] = sorted(name for name in folders if name[0] != ".")
            wanted = (name for name in names if name.lower().endswith((".yaml", ".yml", ".json")))
            files += [Path(folder, name) for name in sorted(wanted) if name[0] != "."]
        found |= {file.absolute(): file for file in files}
    return list(found.values())


def read(file: Path) -> Iterator[Manifest | Problem]:
    try:
        content = file.read_bytes()
        if file.suffix.lower() == ".json":
            yield from _unwrap(json.loads(content), file, _json_node(content))
        else:
            for document, node in yamltext.documents(content):
                yield from _unwrap(document, file, node)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        yield Problem(str(file), line, f"not valid YAML: {error.problem} {error.context or ''}".strip())
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        yield Problem(str(file), line, f"not text that YAML allows ({error.reason}): save it as UTF-8")
    except UnicodeDecodeError as error:
        yield Problem(str(file), content[: error.start].count(b"\n") + 1, "not UTF-8: save it as UTF-8")
    except json.JSONDecodeError as error:
        yield Problem(str(file), error.lineno, f"not valid JSON: {error.msg}")
    except (OSError, ValueError, RecursionError) as error:
        yield Problem(str(file), 1, f"cannot be read: {error}")


def _json_node(content: bytes) -> yaml.Node:
    """Lines for a JSON file. Some JSON, such as an escaped emoji, is not YAML: all of it is then line 1."""
    try:
        return next(yamltext.documents(content))[1]
    except yaml.YAMLError:
        return next(yamltext.documents("{}"))[1]


def _unwrap(document: Any, file: Path, node: yaml.Node) -> Iterator[Manifest | Problem]:
    if isinstance(document, dict) and str(document.get("kind")).endswith("List"):
        for index, item in enumerate(document.get("items") or ()):
            yield from _unwrap(item, file, _descend(node, ("items", index))[1])
    elif isinstance(document, dict):
        yield Manifest(_without_nulls(document), file, node)
    elif isinstance(document, list):
        for index, item in enumerate(document):
            if isinstance(item, dict):
                yield from _unwrap(item, file, _descend(node, (index,))[1])
    elif document is not None:
        yield Problem(str(file), node.start_mark.line + 1, "expected a Kubernetes resource, found plain text")


def _without_nulls(value: Any, key: str = "") -> Any:
    """The API server treats `field:` with no value as absent, except inside an embedded schema."""
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    if isinstance(value, dict) and key not in ("parameters", "returns"):
        return {name: _without_nulls(item, name) for name, item in value.items() if item is not None}
    return value
