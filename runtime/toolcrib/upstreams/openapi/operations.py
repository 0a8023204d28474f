"""Finds a document's operations, names them, and says where each is sent."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urljoin

from toolcrib.core import jsontext
from toolcrib.core.errors import SpecError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources.http import Http
from toolcrib.resources.server import Offer
from toolcrib.upstreams.openapi.document import InvalidDocument, OpenApiDocument, Unsupported, member
from toolcrib.upstreams.openapi.layout import Layout
from toolcrib.upstreams.openapi.schemas import Schemas
from toolcrib.upstreams.openapi.swagger import Swagger

_METHODS = ("get", "put", "post", "delete", "patch", "head", "options", "trace")
_SERVER = re.compile(r"https?://[^/?#{}@\s]+(/[^?#{}\s]*)?")
_MAX_NAME = 128
_MAX_OFFER_BYTES = 64 * 2**20
_NO_SERVER = "the document names no server with a whole http or https address: set baseUrl"


class Operation(NamedTuple):
    """One method of one path. `item` is the document's path item, and `written` its operation object."""

    method: str
    path: str
    item: Json
    written: Any


def offer(document: bytes, url: str | None, base_url: str | None) -> Offer:
    """`url` is where the document came from. `base_url` replaces its servers. Nothing is fetched."""
    try:
        return _offer(document, url, base_url)
    except ToolcribError as error:
        raise InvalidDocument(str(error)) from None


def _offer(document: bytes, url: str | None, base_url: str | None) -> Offer:
    if base_url and not _SERVER.fullmatch(base_url):
        raise ToolcribError("baseUrl must be an http or https address with no query and no {placeholder}")
    source, result, size = OpenApiDocument(document), Offer({}, {}), 0
    schemas, credentials = Schemas(source), _credentials(source)
    operations = list(_operations(source, result.skipped))
    swagger = Swagger(source, [each.written for each in operations]) if source.is_swagger else None
    for name, operation in _named(operations).items():
        source.begin()
        try:
            if swagger and isinstance(operation.written, dict):
                operation = operation._replace(item={}, written=swagger.rewritten(operation.item, operation.written))
            server = base_url or _server(source, operation, url)
            definition = _definition(operation, server, Layout(source, schemas, credentials))
            size += len(jsontext.dump(definition))
            result.definitions[name] = definition
        except (Unsupported, SpecError) as reason:
            result.skipped[name] = str(reason)
        except RecursionError:
            result.skipped[name] = "its schemas are nested too deeply"
        except (TypeError, ValueError):
            result.skipped[name] = "one of its fields has a value of the wrong type"
        if size > _MAX_OFFER_BYTES:
            raise ToolcribError("the document's operations, each with its schemas, are over the limit of 64 MiB")
    if not result.definitions and _NO_SERVER in result.skipped.values():
        raise ToolcribError(_NO_SERVER)
    return result


def _operations(source: OpenApiDocument, skipped: dict[str, str]) -> Iterator[Operation]:
    paths = source.root.get("paths")
    if not isinstance(paths, dict):  # A download cut short must not read as an API that has lost its operations.
        raise ToolcribError("the document has no `paths`")
    for path, node in paths.items():
        if path.startswith("x-") or node is None:
            continue
        source.begin()
        try:
            item = source.resolved(node, "the path item", (*_METHODS, "parameters", "servers"))
        except Unsupported as reason:
            skipped[f"* {path}"] = str(reason)
        else:
            yield from (Operation(method.upper(), path, item, item[method]) for method in _METHODS if method in item)


def _named(operations: list[Operation]) -> dict[str, Operation]:
    """Names each by its operationId, or else by its method and path.

    When several share a name, none of them keeps it. If the first did, reordering the document would point an existing
    Tool at another operation.
    """
    paths = (f"{each.method.lower()}_{re.sub(r'[^A-Za-z0-9]+', '_', each.path).strip('_')}" for each in operations)
    routes = list(map(_tool_name, paths))
    given = [each.written.get("operationId") if isinstance(each.written, dict) else None for each in operations]
    names = [_tool_name(str(name)) if isinstance(name, str | int) else "" for name in given]
    counts = Counter(names)
    chosen = [name if name and counts[name] == 1 else route for name, route in zip(names, routes, strict=True)]
    counts = Counter(chosen)
    return {
        name if counts[name] == 1 or name == own != route else f"{name}_{jsontext.digest(each[:2], 8)}": each
        for name, own, route, each in zip(chosen, names, routes, operations, strict=True)
    }


def _tool_name(text: str) -> str:
    name = text[:1000]
    if (fitted := re.sub(r"[^A-Za-z0-9_./:-]+", "_", name)) != name or name.endswith("_"):
        name = fitted.strip("_")
    return name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 9]}_{jsontext.digest(name, 8)}"


def _credentials(source: OpenApiDocument) -> set[str]:
    """The headers that carry an API key."""
    schemes = source.root
    for key in ("components", "securitySchemes"):
        schemes = schemes[key] if isinstance(schemes.get(key), dict) else {}
    keys = (scheme for scheme in schemes.values() if isinstance(scheme, dict) and scheme.get("in") == "header")
    return {str(scheme.get("name")).lower() for scheme in keys}


def _server(source: OpenApiDocument, operation: Operation, url: str | None) -> str:
    holders = (each for each in (operation.written, operation.item, source.root) if isinstance(each, dict))
    for node in next(filter(None, (member(holder, "servers", list) for holder in holders)), [{"url": "/"}]):
        server = source.resolved(node, "a server")
        pieces = re.split(r"{([^{}]*)}", member(server, "url", str)[:2049] or "/")
        variables = member(server, "variables", dict)
        source.spend(len(pieces))
        pieces[1::2] = [str(member(variables, name, dict).get("default", "{}"))[:2049] for name in pieces[1::2]]
        if sum(map(len, pieces)) <= 2048 and _SERVER.fullmatch(address := urljoin(url or "", "".join(pieces))):
            return address
    raise Unsupported(_NO_SERVER)


def _definition(operation: Operation, server: str, layout: Layout) -> Json:
    method, path, item, written = operation
    if not isinstance(written, dict):
        raise Unsupported("the operation is not a mapping")
    if method in ("OPTIONS", "TRACE"):
        raise Unsupported(f"the method {method} is not supported")
    path = path.partition("#")[0]  # Some documents tell operations on one path apart by a fragment.
    if not path.startswith("/") or ".." in re.split(r"[/\\?]", unquote(path)):
        raise Unsupported('its path must start with "/" and hold no ".."')
    layout.add_parameters(member(item, "parameters", list) + member(written, "parameters", list), path)
    layout.add_body(written.get("requestBody"), method)
    url = server.rstrip("/") + re.sub(r"\s", lambda space: quote(space[0]), path)
    http = {"method": method, "url": url} | layout.http
    Http.read(http, "http")
    said = _description(written) or _description(item) or f"{method} {path}"
    description = jsontext.clip(f"Deprecated. {said}" if written.get("deprecated") is True else said, 16_384)
    return {"description": description, "parameters": layout.parameters(), "http": http}


def _description(holder: Json) -> str:
    texts = (holder.get(key) for key in ("summary", "description"))
    summary, description = (text[:16_385].strip() if isinstance(text, str) else "" for text in texts)
    return description if description.startswith(summary) else f"{summary}\n\n{description}".strip()
