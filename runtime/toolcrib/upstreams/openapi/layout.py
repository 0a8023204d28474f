"""One operation's parameters and body, as a tool's arguments and their places in the request."""

import re
from typing import Any

from toolcrib.core.jsontext import Json
from toolcrib.resources.base import MAX_SPEC_BYTES
from toolcrib.resources.http import WITH_BODY, is_reserved
from toolcrib.upstreams.openapi import files
from toolcrib.upstreams.openapi.document import OpenApiDocument, Unsupported, member, quoted
from toolcrib.upstreams.openapi.media_types import FORM, JSON, MULTIPART, essence, is_json, may_be_json, rank
from toolcrib.upstreams.openapi.schemas import KEYWORDS, NOTES, Schemas

_STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
_ARGUMENT = re.compile(r"[A-Za-z0-9_.-]{1,64}")  # What every model provider takes.
_BEYOND_FIELDS = KEYWORDS - NOTES - {"type", "properties", "required", "allOf", "additionalProperties"}
_ANY: Json = {}
_TEXT = {"type": "string"}


class Layout:
    """Collects one operation's arguments. `parameters()` gives their schema, and `http` says where each goes."""

    def __init__(self, document: OpenApiDocument, schemas: Schemas, credentials: set[str]) -> None:
        self._document, self._schemas, self._credentials = document, schemas, credentials
        self._properties: Json = {}
        self._required: list[str] = []
        self._references: Json = {}
        self._size = 0
        self.http: Json = {}

    def add_parameters(self, written: list[Any], path: str) -> None:
        """Of two with one name and location, the later counts."""
        placeholders = dict.fromkeys(re.findall(r"{([^{}]*)}", path))
        found = {("path", name): {"name": name, "in": "path", "schema": _TEXT} for name in placeholders}
        for node in written:
            parameter = self._document.resolved(node, "a parameter")
            name, where = member(parameter, "name", str), member(parameter, "in", str)
            if not 0 < len(name) <= 253:
                raise Unsupported("a parameter's name is empty or over 253 characters")
            if where not in _STYLES:
                raise Unsupported(f"the parameter {quoted(name)} is not in the path, query, header or cookie")
            withheld = where == "header" and (is_reserved(name) or name.lower() in self._credentials)
            if not withheld and (where != "path" or name in placeholders):
                found[where, name.lower() if where == "header" else name] = parameter
        if len(found) > 255:
            raise Unsupported("it has more than the limit of 255 parameters")
        for parameter in found.values():
            self._add_parameter(parameter)

    def _add_parameter(self, parameter: Json) -> None:
        name, where = parameter["name"], parameter["in"]
        node = _schema_of(parameter)
        if content := member(parameter, "content", dict):
            media = next(iter(content))
            if not is_json(media) and essence(media) != "text/plain":
                raise Unsupported(f"the parameter {quoted(name)} is written as {quoted(media)}, which is not supported")
            node, style = _schema_of(member(content, media, dict)), {"style": "json"} if is_json(media) else {}
        else:
            style = _style(parameter, where, name)
        parts = list(self._schemas.parts(node))
        required = where == "path" or parameter.get("required") is True
        extra: Json = {}
        if not content and any("properties" in part for part in parts) and not _is_open(parts):
            extra["unevaluatedProperties"] = False
        # Servers that document a default for a header, such as an API version, tend to insist on the header.
        default = next((part["default"] for part in parts if part.get("default") is not None), None)
        if default is not None and where != "path" and (required or where == "header"):
            extra["default"], required = default, False
            self._count_size(len(str(default)))
        argument = self._unused_name(re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_")[:50] or where, where, name)
        self._add(argument, self._include(node), required, parameter, extra)
        self._place({"argument": argument, "in": where} | ({"name": name} if name != argument else {}) | style)

    def add_body(self, written: Any, method: str) -> None:
        ignored = written is None or (self._document.is_30 and method in ("GET", "HEAD"))
        body = {} if ignored else self._document.resolved(written, "the request body")
        if not (content := member(body, "content", dict)):
            self.http |= {"encoding": "none"} if method in WITH_BODY else {}
            return
        self._document.spend(len(content))
        media = min(content, key=rank)
        described = member(content, media, dict)
        node, required = _schema_of(described), body.get("required") is True
        parts = list(self._schemas.parts(node))
        is_form, is_binary = essence(media) in (FORM, MULTIPART), any(part.get("format") == "binary" for part in parts)
        extra: Json = {}
        if not is_form and (is_binary or not may_be_json(media)):
            node, parts = self._raw_body(list(content), media, node, parts), []
        elif is_form:
            if is_binary or not all(map(_may_be_object, parts)):
                raise Unsupported("its body is a form, but its schema is not an object")
            extra, encoding = {"type": "object"}, member(described, "encoding", dict)
            if essence(media) == MULTIPART:
                form = files.Form(self._document, node)
                node, parts = form.schema, list(self._schemas.parts(form.schema))
                self._add_parts(encoding, form.files)
            else:
                self._add_encoding(encoding)
        elif media != JSON and "*" not in media:
            self.http["contentType"] = media
        if method not in WITH_BODY or not self._add_fields(node, parts, required):
            argument = self._unused_name("body", "request")
            self._add(argument, self._include(node), required, body, extra)
            self._place({"argument": argument, "in": "body"})

    def _raw_body(self, offered: list[str], media: str, node: Any, parts: list[Json]) -> Any:
        """The schema of a body that is sent as the model gives it: a text, or a file."""
        kind, is_file = essence(media), any(map(files.is_binary, parts))
        structured = any("properties" in part or part.get("type") in ("object", "array") for part in parts)
        if kind.startswith("multipart/") or (structured and not is_file and kind != "application/octet-stream"):
            raise Unsupported(f"its body is a structure written as {quoted(media)}, which is not supported")
        self.http["encoding"] = "binary"
        if not is_file and "*" not in media and any(part.get("type") == "string" for part in parts):
            self.http["contentType"] = media
            return node
        # Swagger 2 gives most operations the document's JSON type, even those that take a file.
        types = [each for each in offered if rank(each) == 5] or [media]
        if not types[1:] and "*" not in types[0]:
            self.http["contentType"] = types[0]
        description = next((part["description"] for part in parts if "description" in part), None)
        return files.whole_body(types) | {"description": description}

    def _add_encoding(self, encoding: Json) -> None:
        self.http["encoding"] = "form"
        self._document.spend(len(encoding))
        for name in encoding:
            if (style := _field_style(member(encoding, name, dict), name)) is not None:
                self.http.setdefault("fields", []).append({"name": name} | style)

    def _add_parts(self, encoding: Json, with_files: set[str]) -> None:
        self.http["encoding"] = "multipart"
        self._document.spend(len(encoding))
        for name in sorted(encoding.keys() | with_files):
            how = member(encoding, name, dict)
            media = member(how, "contentType", str)
            typed = {"contentType": media} if media and not re.search("[*,]", media) else {}
            if field := {"file": True} | typed if name in with_files else _field_style(how, name) or typed:
                self.http.setdefault("fields", []).append({"name": name} | field)

    def _add_fields(self, node: Any, parts: list[Json], body_required: bool) -> bool:
        """Makes an argument of each of the body's fields, if that says just what the document says."""
        if _is_open(parts) or any(part.keys() & _BEYOND_FIELDS or not _may_be_object(part) for part in parts):
            return False
        hidden = self._schemas.read_only(node)
        fields: dict[str, list[Any]] = {}
        for part in parts:
            for name, child in member(part, "properties", dict).items():
                if name not in hidden:
                    fields.setdefault(name, []).append(child)
        lists = [part["required"] for part in parts if isinstance(part.get("required"), list)]
        self._document.spend(sum(map(len, lists)))
        required = {name for names in lists for name in names} - hidden
        if not fields or not required <= fields.keys() or (required and not body_required):
            return False
        if any(name in self._properties or not _ARGUMENT.fullmatch(name) for name in fields):
            return False
        for name, children in fields.items():
            each = [self._include(child) for child in children]
            self._add(name, {"allOf": each} if each[1:] else each[0], name in required, {}, {})
        return True

    def parameters(self) -> Json:
        definitions: Json = {}
        while self._references:
            name, node = self._references.popitem()
            if name not in definitions:
                definitions[name] = self._include(node)
        schema: Json = {"type": "object", "properties": self._properties, "required": self._required}
        schema |= {"additionalProperties": False, "$defs": dict(sorted(definitions.items()))}
        return {word: value for word, value in schema.items() if value or word not in ("required", "$defs")}

    def _include(self, node: Any) -> Any:
        """Translates a schema, and notes what it refers to, so that `parameters` can put that in `$defs`."""
        schema, size, references = self._schemas.translated(node)
        self._document.spend(len(references) // 8)
        self._count_size(size)
        self._references |= references
        return schema

    def _count_size(self, size: int) -> None:
        self._size += size
        if self._size > MAX_SPEC_BYTES:
            raise Unsupported(f"its schemas are over the limit of {MAX_SPEC_BYTES // 1024} KiB")

    def _unused_name(self, name: str, where: str, exact: str = "") -> str:
        name = exact if _ARGUMENT.fullmatch(exact) else name
        other = f"{where}_{name}"[:60]
        names = (name, other, *(f"{other}_{count}" for count in range(2, 258) if other in self._properties))
        return next(name for name in names if name not in self._properties)

    def _add(self, argument: str, schema: Any, required: bool, holder: Json, extra: Json) -> None:
        if isinstance(schema, bool):
            schema = {} if schema else {"not": {}}
        if isinstance(outer := holder.get("description"), str) and outer.strip():
            self._count_size(len(outer))
            own = schema.get("description", "")
            extra = extra | {"description": own if own.startswith(outer) else f"{outer.strip()} {own}".strip()}
        self._properties[argument] = schema | extra
        self._required += [argument] * required

    def _place(self, placement: Json) -> None:
        self.http.setdefault("place", []).append(placement)


def _schema_of(holder: Json) -> Any:
    return _ANY if holder.get("schema") is None else holder["schema"]


def _field_style(how: Json, name: str) -> Json | None:
    """How a form's field is written, if the document says."""
    if how.keys() & {"style", "explode", "allowReserved"}:
        return _style(how, "query", name)
    return {"style": "json"} if is_json(member(how, "contentType", str)) else None


def _is_open(parts: list[Json]) -> bool:
    words = ("additionalProperties", "unevaluatedProperties")
    return any(part.get(word) not in (None, False) for part in parts for word in words)


def _may_be_object(part: Json) -> bool:
    kind = part.get("type", "object")
    return "object" in (kind if isinstance(kind, list) else [kind])


def _style(holder: Json, where: str, name: str) -> Json:
    style = holder.get("style") or _STYLES[where][0]
    if style not in _STYLES[where]:
        raise Unsupported(f"the style {quoted(style)} of {quoted(name)} is not one for the {where}")
    explode = holder.get("explode")
    unusual = isinstance(explode, bool) and explode != (style == "form")
    return ({"style": style} if style != _STYLES[where][0] else {}) | ({"explode": explode} if unusual else {})
