"""The files in a request's body. JSON cannot hold bytes, so the model writes each file as a small object."""

from typing import Any

from toolcrib.core.jsontext import Json
from toolcrib.upstreams.openapi.document import OpenApiDocument, member
from toolcrib.upstreams.openapi.media_types import is_json

_CONTENT = {
    "text": {"type": "string", "description": "The content, if it is text. Give either this or base64."},
    "base64": {"type": "string", "description": "The content in base64, if it is not text."},
}
_NAME = {"filename": {"type": "string", "description": "The file's name, with its extension."}}
_TYPE = {"type": "string", "description": "The media type, such as image/png."}
_MAX_DEPTH = 8


def is_binary(schema: Json) -> bool:
    """OpenAPI 3.0 says so with `format`, 3.1 with `contentMediaType`, and Swagger 2 with `type`."""
    media = schema.get("contentMediaType")
    raw = isinstance(media, str) and not is_json(media) and "contentEncoding" not in schema
    raw = raw and schema.get("type", "string") == "string"
    return raw or schema.get("format") == "binary" or schema.get("type") == "file"


def whole_body(media_types: list[str]) -> Json:
    """The schema of a file that is the whole body. The model names its type unless there is just one."""
    if any("*" in each for each in media_types):
        return _object(_CONTENT | {"contentType": _TYPE})
    if media_types[1:]:
        return _object(_CONTENT | {"contentType": {"type": "string", "enum": media_types}}, "contentType")
    return _object(_CONTENT)


def _object(properties: Json, *required: str) -> Json:
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | ({"required": list(required)} if required else {})


class Form:
    """A multipart form's schema, with an object in place of each file. `files` names the fields that may hold one."""

    def __init__(self, document: OpenApiDocument, schema: Any) -> None:
        self._document = document
        self.files: set[str] = set()
        self.schema = self._rewritten(schema, None, _MAX_DEPTH)

    def _rewritten(self, node: Any, field: str | None, depth: int) -> Any:
        """Gives the same node if it holds no file. `field` is the form's field that the node is in, if any."""
        self._document.spend()
        if not isinstance(node, dict) or not depth:
            return node
        said = {key: node[key] for key in ("description", "readOnly") if key in node}
        if "$ref" in node:
            target = self._document.target(node["$ref"])
            rewritten = self._rewritten(target, field, depth - 1)
            return node if rewritten is target else rewritten | said
        if field is not None and is_binary(node):
            self.files.add(field)
            return _object(_NAME | _CONTENT | {"contentType": _TYPE}, "filename") | said
        changes: Json = {}
        for word in ("allOf", "anyOf", "oneOf"):
            children = member(node, word, list)
            rewritten = [self._rewritten(child, field, depth - 1) for child in children]
            if any(new is not old for new, old in zip(rewritten, children, strict=True)):
                # A file's object may also fit another branch, which its string did not.
                changes |= {word: None} | {"anyOf" if word == "oneOf" else word: rewritten}
        if field is None:
            fields = member(node, "properties", dict)
            rewritten = {name: self._rewritten(child, name, depth - 1) for name, child in fields.items()}
            if any(rewritten[name] is not child for name, child in fields.items()):
                changes["properties"] = rewritten
        elif (items := self._rewritten(node.get("items"), field, depth - 1)) is not node.get("items"):
            changes["items"] = items
        return node | changes if changes else node
