"""Swagger 2's operations, rewritten one at a time as OpenAPI 3.0's. Its schemas and references need no rewriting."""

from collections import Counter
from typing import Any

from toolcrib.core.jsontext import Json
from toolcrib.upstreams.openapi.document import OpenApiDocument, Unsupported, member, quoted
from toolcrib.upstreams.openapi.media_types import FORM, JSON, MULTIPART, essence

_NOT_SCHEMA = {"name", "in", "description", "required", "collectionFormat", "allowEmptyValue"}
_STYLES = {"csv": "form", "multi": "form", "ssv": "spaceDelimited", "pipes": "pipeDelimited"}
_TOKENS = ("token", "access_token")
_FEW = 5


class Swagger:
    """Rewrites the operations of one Swagger 2 document. `operations` are all of them, as they are written."""

    def __init__(self, document: OpenApiDocument, operations: list[Any]) -> None:
        self._document = document
        definitions = document.root.get("securityDefinitions")
        schemes = [
            each for each in (definitions.values() if isinstance(definitions, dict) else ()) if isinstance(each, dict)
        ]
        self._credentials = {(str(each.get("in")), str(each.get("name")).lower()) for each in schemes if "in" in each}
        if any(each.get("type") == "oauth2" for each in schemes):
            places = ("header", "query", "formData")
            self._credentials |= {(where, name) for name in _common_tokens(document, operations) for where in places}

    def rewritten(self, item: Json, written: Json) -> Json:
        """The operation, with its path item's parameters among its own."""
        found = {}
        for node in member(item, "parameters", list) + member(written, "parameters", list):
            parameter = self._document.resolved(node, "a parameter")
            where, name = member(parameter, "in", str), member(parameter, "name", str)
            if (where, name.lower()) not in self._credentials:
                found[where, "" if where == "body" else name] = parameter
        body = found.pop(("body", ""), None)
        fields = {name: each for (where, name), each in found.items() if where == "formData"}
        if body and fields:
            raise Unsupported("it has both a body and form parameters")
        parameters = [
            {key: each[key] for key in ("name", "in", "description", "required") if key in each}
            | {"schema": _schema(each)}
            | _style(each)
            for (where, _), each in found.items()
            if where != "formData"
        ]
        consumes = self._inherited(written, "consumes")
        request = _body(body, consumes) if body else _form(fields, consumes) if fields else None
        return written | {"parameters": parameters, "requestBody": request, "servers": self._servers(written)}

    def _inherited(self, written: Json, key: str) -> list[str]:
        values = member(written if key in written else self._document.root, key, list)
        self._document.spend(len(values))
        return list(map(str, values))

    def _servers(self, written: Json) -> list[Json]:
        """What the document leaves out is taken from its own address, and https is preferred."""
        host, path = (member(self._document.root, key, str) for key in ("host", "basePath"))
        path = "/" + path.lstrip("/")
        if not host:
            return [{"url": path}]
        schemes = sorted(self._inherited(written, "schemes"), key=lambda scheme: scheme != "https")
        return [{"url": f"{start}//{host}{path}"} for start in [f"{each}:" for each in schemes] or ["", "https:"]]


def _common_tokens(document: OpenApiDocument, operations: list[Any]) -> set[str]:
    """Some documents, such as Slack's, also list the OAuth token as a parameter of nearly every operation.

    The model has no token, and must not be asked for one. A `token` that only some operations take is something else.
    """
    counts: Counter[Any] = Counter()
    for operation in operations:
        if isinstance(operation, dict) and isinstance(parameters := operation.get("parameters"), list):
            document.begin()
            document.spend(len(some := parameters[:255]))
            counts.update(each["name"] for each in some if isinstance(each, dict) and each.get("name") in _TOKENS)
    return {str(name) for name, count in counts.items() if count > max(_FEW, len(operations) / 2)}


def _schema(parameter: Json) -> Json:
    return {key: value for key, value in parameter.items() if key not in _NOT_SCHEMA}


def _style(parameter: Json) -> Json:
    if parameter.get("type") != "array":
        return {}
    written, in_query = member(parameter, "collectionFormat", str) or "csv", parameter["in"] in ("query", "formData")
    if written not in (_STYLES if in_query else ("csv",)):
        raise Unsupported(f"the collectionFormat {quoted(written)} of {quoted(parameter.get('name'))} is not supported")
    return {"style": _STYLES[written], "explode": written == "multi"} if in_query else {}


def _body(parameter: Json, consumes: list[str]) -> Json:
    content = {media: {"schema": parameter.get("schema")} for media in consumes or [JSON]}
    return {"description": parameter.get("description"), "required": parameter.get("required"), "content": content}


def _form(fields: Json, consumes: list[str]) -> Json:
    taken = set(map(essence, consumes))
    has_file = any("file" in (each.get("type"), member(each, "items", dict).get("type")) for each in fields.values())
    media = MULTIPART if has_file or (MULTIPART in taken and FORM not in taken) else FORM
    properties = {name: _schema(each) | {"description": each.get("description")} for name, each in fields.items()}
    required = [name for name, each in fields.items() if each.get("required") is True]
    schema = {"type": "object", "properties": properties, "required": required}
    encoding = {name: _style(each) for name, each in fields.items()}
    return {"required": bool(required), "content": {media: {"schema": schema, "encoding": encoding}}}
