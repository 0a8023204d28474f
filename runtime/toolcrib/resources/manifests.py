"""Reads resources from the files that people keep them in."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml

from toolcrib.core import jsontext
from toolcrib.core.errors import SpecError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import printable
from toolcrib.resources import yamltext

STDIN = Path("<stdin>")
SCHEMA_FIELDS = ("parameters", "returns")


@dataclass(frozen=True)
class Problem:
    """An error or a warning about one line of a file."""

    file: str
    line: int
    message: str
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        return printable(f"{self.file}:{self.line}: {self.severity}: {self.message}")


@dataclass(frozen=True)
class Manifest:
    """A resource as it was read from a file, with the YAML node that knows its lines."""

    resource: Json
    file: Path
    node: yaml.Node
    obstacle: str = ""
    """Why kubectl would not apply it as the file is laid out, though its meaning is clear."""

    def problem(self, error: SpecError, severity: Literal["error", "warning"] = "error") -> Problem:
        metadata = self.resource.get("metadata")
        name = metadata.get("name", "") if isinstance(metadata, dict) else ""
        subject = f"{self.resource.get('kind', 'document')} {name}".strip()
        line, node = descend(self.node, error.path)
        if isinstance(node, yaml.ScalarNode) and node.style == "|":  # Only then are its lines the file's lines.
            line += error.line
        return Problem(str(self.file), line, f"{subject}: {error}", severity)


def descend(node: yaml.Node, path: Iterable[str | int]) -> tuple[int, yaml.Node]:
    """The line and node at `path`, or as near as the file goes."""
    line = node.start_mark.line
    for part in path:
        if isinstance(node, yaml.MappingNode):
            pair = next((pair for pair in reversed(node.value) if pair[0].value == part), None)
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


_LAYOUTS = [
    (re.compile(r"\r---"), "kubectl does not split documents at lines that end in CR alone: save it with LF"),
    (re.compile(r"^---[ \t]*[^\s#]", re.M), 'kubectl refuses a file with text after "---": start a new line there'),
    (re.compile(r"^%(YAML|TAG) ", re.M), "kubectl refuses a file with a %YAML or %TAG line: remove that line"),
]
_HINTS = [
    (re.compile(r"^ *(```|~~~)"), "Remove the Markdown code fence"),
    (re.compile(r"^ *\t"), "Indent with spaces, not tabs"),
    (re.compile(r"^[ -]*\xa0|^[^:]*:\xa0"), "This line has a no-break space (U+00A0): use plain spaces"),
    (re.compile(r"^[ -]*\w+(:\S|\uff1a)"), 'Follow the key with a plain ":" and a space'),
    (re.compile(r"{{"), "If this is a template, render it first"),
    (re.compile(r"^[^:]*: +[^ \"'{\[].*:( |$)"), 'Put text that holds ": " in quotes'),
    (re.compile(r"^[^:]*: +[!*&`@%]"), "Put text that starts with one of ! * & ` @ % in quotes"),
    (re.compile(r"""^[^:]*: +("[^"]*"|'[^']*'|\[[^]]*]) *[^\s#,}]"""), "Put the whole value in quotes"),
]
_JSON_TOKEN = re.compile(r'(?P<text>"(?:[^"\\]|\\.)*+")(?P<colon>\s*:)?|[{}]|NaN|Infinity')
_JSON_HINTS = [
    (re.compile(r"```"), "Remove the Markdown code fence"),
    (re.compile(r"//|/\*|#"), "JSON has no comments"),
    (re.compile(r"[]}]"), "Remove the comma after the last item"),
]


Unwrap = Callable[[Any, Path, yaml.Node, str], Iterator[Manifest | Problem]]


def read(file: Path, unwrap: Unwrap | None = None) -> Iterator[Manifest | Problem]:
    """`unwrap` finds what each document holds. By default that is resources, as a cluster would store them."""
    unwrap = unwrap or _unwrap
    try:
        content = sys.stdin.buffer.read() if file is STDIN else file.read_bytes()
        text = content.decode(json.detect_encoding(content))
        if not text.strip():  # Read as no resources, it would lift the policies that it held.
            yield Problem(str(file), 1, "the file is empty, as a failed write leaves it: fill it or delete it")
        elif file.suffix.lower() == ".json" or (file is STDIN and re.match(r'\s*{\s*"', text)):
            yield from unwrap(_json(text), file, _json_node(text), "")
        else:
            obstacle = next((cause for pattern, cause in _LAYOUTS if pattern.search(text)), "")
            for document, node in yamltext.documents(text):
                yield from unwrap(document, file, node, obstacle)
    except yaml.MarkedYAMLError as error:
        yield _explained(error, file, text)
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        yield Problem(str(file), line, f"YAML does not allow the character U+{error.character:04X}: remove it")
    except UnicodeDecodeError as error:
        yield Problem(str(file), content[: error.start].count(b"\n") + 1, "not UTF-8: save it as UTF-8")
    except json.JSONDecodeError as error:
        hint = next((f". {hint}" for pattern, hint in _JSON_HINTS if pattern.match(text, error.pos)), "")
        yield Problem(str(file), error.lineno, f"not valid JSON: {error.msg} (column {error.colno}){hint}")
    except (OSError, ValueError, RecursionError) as error:
        yield Problem(str(file), 1, f"cannot be read: {error}")


def _explained(error: yaml.MarkedYAMLError, file: Path, text: str) -> Problem:
    """The parser may stop after the line that is at fault."""
    cause = f"not valid YAML: {error.problem} {error.context or ''}".strip()
    mark = error.context_mark if error.context == "while scanning a simple key" else error.problem_mark
    suspects = [mark.line + 1 if mark else 1]
    if "mapping values are not allowed" in cause:
        suspects.append(suspects[0] - 1)
    lines = dict(enumerate(re.split(r"\r\n?|\n", text), 1))
    for line in suspects:
        for pattern, hint in _HINTS:
            if "in quotes" not in cause and pattern.search(lines.get(line, "")[:1000]):
                return Problem(str(file), line, f"{cause}. {hint}")
    if "mapping values are not allowed" in cause or "expected key" in cause:
        cause += ". Check this line's indentation"
    return Problem(str(file), suspects[0], cause)


def _json(text: str) -> Any:
    """Raises JSONDecodeError, which knows its line."""
    json.loads(text)
    keys: list[set[str]] = []
    for token in _JSON_TOKEN.finditer(text):
        if token[0] == "{":
            keys.append(set())
        elif token[0] == "}":
            keys.pop()
        elif not token["text"]:
            raise json.JSONDecodeError(f"there is no number {token[0]}", text, token.start())
        elif token["colon"]:
            if (key := json.loads(token["text"])) in keys[-1]:
                raise json.JSONDecodeError(f'the key "{key}" is given twice', text, token.start())
            keys[-1].add(key)
    return jsontext.parse(text)


def _json_node(text: str) -> yaml.Node:
    """Lines for a JSON file. Where it is not also YAML, as with a very long key, all of it is line 1."""
    try:
        return next(yamltext.documents(re.sub(r"\\u[dD]", r"\\u0", text)))[1]  # YAML has no surrogate pairs.
    except yaml.YAMLError:
        return next(yamltext.documents("{}"))[1]


def _unwrap(document: Any, file: Path, node: yaml.Node, obstacle: str) -> Iterator[Manifest | Problem]:
    if isinstance(document, dict) and isinstance(items := document.get("items"), list):
        if not str(document.get("kind")).endswith("List") or "apiVersion" not in document:
            obstacle = 'kubectl needs "apiVersion: v1" and "kind: List" beside "items"'
        yield from _items(items, file, descend(node, ("items",))[1], obstacle)
        if "spec" not in document:
            return
    if isinstance(document, dict):
        yield Manifest(_as_stored(document), file, node, obstacle)
    elif isinstance(document, list):
        obstacle = 'kubectl refuses a bare list: make it the "items" of a "kind: List", or separate documents'
        yield from _items(document, file, node, obstacle)
    elif document is not None:
        yield Problem(str(file), node.start_mark.line + 1, "expected a Kubernetes resource, found plain text")


def _items(items: list[Any], file: Path, node: yaml.Node, obstacle: str) -> Iterator[Manifest | Problem]:
    for index, item in enumerate(items):
        if isinstance(item, dict):
            yield from _unwrap(item, file, descend(node, (index,))[1], obstacle)


def _as_stored(value: Any, in_schema: bool = False) -> Any:
    """In a cluster 1.0 becomes 1, and `field:` with no value is absent, except inside an embedded schema."""
    if isinstance(value, list):
        return [_as_stored(item, in_schema) for item in value]
    if isinstance(value, dict):
        kept = ((name, item) for name, item in value.items() if in_schema or item is not None)
        return {name: _as_stored(item, in_schema or name in SCHEMA_FIELDS) for name, item in kept}
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53 else value
