"""A parsed document: its version, its references, and the bound on the work that it can cause."""

from typing import Any

from toolcrib.core import jsontext
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.schemas.walk import locate
from toolcrib.upstreams.openapi.text import parse

_OPERATION_STEPS = 100_000
_DOCUMENT_STEPS = 3_000_000
_NOUNS: dict[type, str] = {dict: "a mapping", list: "a list", str: "text"}


class InvalidDocument(ToolcribError):
    """The document was fetched and cannot be used. Only a change to it, or to the ToolServer, will mend that."""


class Unsupported(Exception):
    """Why one operation cannot be a Tool."""


def member(parent: Json, key: str, kind: type) -> Any:
    """The field `key`, which must be of the type `kind`. One that is left out reads as empty."""
    value = parent.get(key)
    if value is not None and not isinstance(value, kind):
        raise Unsupported(f"`{key}` is not {_NOUNS[kind]}")
    return value or kind()


def quoted(text: object) -> str:
    return f'"{jsontext.clip(text, 100)}"' if isinstance(text, str) else "given"


class OpenApiDocument:
    """An OpenAPI document. It follows references, and counts the work that they cause."""

    def __init__(self, content: bytes) -> None:
        root = parse(content)
        if not isinstance(root, dict) or not root.keys() & {"openapi", "swagger"}:
            raise ToolcribError("the document is not OpenAPI: it is not JSON or YAML with an `openapi` field")
        self.is_swagger = "swagger" in root
        version = str(root["swagger" if self.is_swagger else "openapi"]).split(".")[:2]
        if version not in ((["2"], ["2", "0"]) if self.is_swagger else (["3", "0"], ["3", "1"])):
            raise ToolcribError("the document's version is not OpenAPI 3.0, OpenAPI 3.1 or Swagger 2.0")
        self.root: Json = root
        self.is_30 = version != ["3", "1"]
        """Whether it follows the rules of 3.0 for schemas and bodies, as Swagger 2 does."""
        self._steps, self._limit, self._started = 0, _DOCUMENT_STEPS + len(content) // 4, 0

    def begin(self) -> None:
        """Starts the count for another operation, which has a limit of its own."""
        self._started = self._steps

    def spend(self, steps: int = 1) -> None:
        """References let a small document describe a great deal, so whatever follows them is counted."""
        self._steps += steps
        if self._steps > self._limit:
            raise ToolcribError("the document's references multiply beyond the limit on the work of reading it")
        if self._steps - self._started > _OPERATION_STEPS:
            raise Unsupported(f"it has more than the limit of {_OPERATION_STEPS:,} parts")

    def target(self, reference: Any) -> Any:
        if not isinstance(reference, str) or not reference.startswith("#"):
            raise Unsupported(f"the $ref {quoted(reference)} leads outside the document, and is never fetched")
        self.spend(1 + len(reference) // 100)
        if not (found := reference.startswith("#/") and locate(self.root, reference)):
            raise Unsupported(f"the $ref {quoted(reference)} is not a JSON pointer to anything in the document")
        return found[1]

    def resolved(self, node: Any, noun: str, overrides: tuple[str, ...] = ("description",)) -> Json:
        """Anything but a schema, with its `$ref` followed. `overrides` are the siblings that count."""
        siblings: Json = {}
        for _ in range(32):
            if not isinstance(node, dict):
                raise Unsupported(f"{noun} is not a mapping")
            self.spend(len(node) // 8 + 1)
            if "$ref" not in node:
                return node | siblings
            siblings = {key: node[key] for key in overrides if key in node} | siblings
            node = self.target(node["$ref"])
        raise Unsupported(f"the $ref of {noun} goes round in a circle")
