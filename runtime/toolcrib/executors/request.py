"""Builds an HTTP request from a call's arguments, in the parameter styles of OpenAPI.

Each argument is escaped, so that it cannot change any part of the request but its own.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from yarl import URL

from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json, as_text
from toolcrib.core.result import Halt, invalid
from toolcrib.executors import uploads
from toolcrib.resources.http import WITH_BODY, FormField, Http, Placement
from toolcrib.schemas.spelling import fold_case

_PLACEHOLDER = re.compile(r"{([^{}]*)}")
_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}


class HttpRequest(NamedTuple):
    """The parts of a request that depend on a call's arguments."""

    url: URL
    headers: dict[str, str]
    body: bytes | None


def build(http: Http, arguments: Json) -> HttpRequest:
    rest = dict(arguments)
    placed = [(place, rest.pop(place.argument)) for place in http.place if place.argument in rest]
    path, query = _fill(http, arguments, rest)
    fixed = _names(http.url.partition("?")[2].split("&")) | _names(query)
    takes_body = http.method in WITH_BODY and http.encoding != "none"
    rest_is_body = takes_body and not any(place.where == "body" for place in http.place)
    headers: dict[str, str] = {}
    cookies: list[str] = []
    bodies: list[Any] = []
    for place, value in placed:
        name = place.name or place.argument
        if place.where == "body":
            bodies.append(value)
        elif place.where == "header" and value is not None:
            headers[name] = _header(name, value, place)
        elif place.where in ("query", "cookie"):
            others = {each.name or each.argument for each in http.place if each.where == place.where}
            pairs = _own_pairs(name, value, place, others | fixed | (set() if rest_is_body else rest.keys()))
            (query if place.where == "query" else cookies).extend(pairs)
    if cookies:
        headers["Cookie"] = "; ".join(cookies)
    if rest_is_body:
        bodies.append(rest)
    elif rest:
        placed_names = {place.name or place.argument for place in http.place if place.where == "query"}
        if posing := _posing(rest, fixed | placed_names | _names(query)):
            raise _invalid(f"{posing} is set by the tool and cannot be passed")
        query += [pair for name, value in rest.items() for pair in _unstyled_pairs(name, value)]
    body = None
    if bodies and http.encoding != "none":
        headers["Content-Type"], body = _body(http, bodies[0])
    return HttpRequest(URL(path + ("?" + "&".join(query) if query else ""), encoded=True), headers, body)


def _body(http: Http, value: Any) -> tuple[str, bytes]:
    """The body's media type and its bytes."""
    if http.encoding == "json":
        return http.content_type or "application/json", jsontext.dump(value).encode()
    if http.encoding == "binary":
        file = uploads.file("body", value, http.content_type)
        return str(file.media_type), file.data
    values = value if isinstance(value, dict) else {}
    if http.encoding == "form":
        return http.content_type or "application/x-www-form-urlencoded", "&".join(_form(values, http.fields)).encode()
    boundary, body = uploads.multipart(_parts(values, http.fields))
    return f"{http.content_type or 'multipart/form-data'}; boundary={boundary}", body


def _fill(http: Http, arguments: Json, rest: Json) -> tuple[str, list[str]]:
    """The URL with its placeholders filled, and its query in pairs. Takes what it uses out of `rest`."""
    places = {place.name or place.argument: place for place in http.place if place.where == "path"}

    def value_for(match: re.Match[str]) -> str:
        place = places.get(match[1])
        argument = place.argument if place else match[1]
        rest.pop(argument, None)
        if arguments.get(argument) is None:
            raise _invalid(f"{argument} is required")
        return _segment(match[1], arguments[argument], place)

    base, _, fixed = http.url.partition("?")
    segments = base.split("/")
    for index, segment in enumerate(segments):
        if "{" in segment:
            segments[index] = _PLACEHOLDER.sub(value_for, segment)
            if segments[index] in ("", ".", ".."):  # No encoding stops a server from reading these as a path.
                raise _invalid(f"{segment.strip('{}')} cannot be empty, '.' or '..'")
    query = []
    for pair in filter(None, fixed.split("&")):
        if (optional := _PLACEHOLDER.fullmatch(pair.partition("=")[2])) and arguments.get(optional[1]) is None:
            rest.pop(optional[1], None)
        else:
            query.append(_as_written(_PLACEHOLDER.sub(value_for, pair)))
    return _as_written("/".join(segments)), query


def _as_written(text: str) -> str:
    return quote(text, safe="%/:@!$&'()*+,;=[]?")


def _invalid(cause: str) -> Halt:
    return invalid(f"Invalid arguments: {cause}.")


def _names(pairs: Iterable[str]) -> set[str]:
    return {unquote(pair.partition("=")[0]) for pair in pairs if pair}


def _posing(names: Iterable[str], taken: set[str]) -> str | None:
    """One of the names that a server could read as one that is taken. Many servers ignore case."""
    folded = set(map(fold_case, taken))
    return next((name for name in names if fold_case(name) in folded), None) if folded else None


def _quoted(value: Any) -> str:
    return quote(as_text(value), safe="")


def _members(value: Any, explode: bool, encode: Any = _quoted) -> list[str]:
    if isinstance(value, dict):
        between = "=" if explode else ","
        return [f"{encode(key)}{between}{encode(item)}" for key, item in value.items() if item is not None]
    return [encode(item) for item in (value if isinstance(value, list) else [value])]


def _segment(name: str, value: Any, place: Placement | None) -> str:
    style, explode = (place.style, bool(place.explode)) if place else (None, False)
    if style == "label":
        return "." + ("." if explode else ",").join(_members(value, explode))
    if style == "matrix":
        return "".join(f";{pair.removesuffix('=')}" for pair in _pairs(name, value, "form", explode))
    return _quoted(jsontext.dump(value)) if style == "json" else ",".join(_members(value, explode))


def _header(name: str, value: Any, place: Placement) -> str:
    text = jsontext.dump(value) if place.style == "json" else ",".join(_members(value, bool(place.explode), as_text))
    if not text.isprintable():
        raise _invalid(f"{place.argument} becomes the header {name}, so it cannot hold control characters")
    return text


def _pairs(name: str, value: Any, style: str | None, explode: bool | None) -> list[str]:
    key = _quoted(name)
    if value is None:
        return []
    if style == "json":
        return [f"{key}={_quoted(jsontext.dump(value))}"]
    if style == "deepObject" and isinstance(value, dict | list):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return [pair for part, item in parts for pair in _pairs(f"{name}[{part}]", item, style, True)]
    if explode or (explode is None and style not in _DELIMITERS):
        members = _members(value, True)
        return members if isinstance(value, dict) else [f"{key}={member}" for member in members]
    members, delimiter = _members(value, False), _DELIMITERS.get(style or "", ",")
    if style in _DELIMITERS and isinstance(value, dict | list):
        if any(delimiter in member for member in members):
            raise _invalid(f'the members of {name} are separated by "{unquote(delimiter)}", so none can hold one')
        members = [member.replace(",", delimiter) for member in members]  # The commas between keys and values.
    return [f"{key}={delimiter.join(members)}"]


def _own_pairs(name: str, value: Any, how: Placement | FormField, taken: set[str]) -> list[str]:
    """The keys of an exploded object become names in the request, where they must not pose as others."""
    pairs = _pairs(name, value, how.style, how.explode)
    if isinstance(value, dict | list) and (key := _posing(_names(pairs) - {name}, taken - {name})):
        raise _invalid(f"{name} cannot hold {key}, which is passed separately")
    return pairs


def _form(values: Json, fields: list[FormField]) -> list[str]:
    styled, taken = {field.name: field for field in fields}, set(values)
    return [
        pair
        for name, value in values.items()
        for pair in (_own_pairs(name, value, styled[name], taken) if name in styled else _unstyled_pairs(name, value))
    ]


def _parts(values: Json, fields: list[FormField]) -> Iterator[uploads.Part]:
    described, taken = {field.name: field for field in fields}, set(values)
    for name, value in values.items():
        field = described.get(name)
        if field and field.style != "json" and not (field.file or field.content_type):
            pairs = (pair.partition("=") for pair in _own_pairs(name, value, field, taken))
            yield from (uploads.Part(unquote(key), unquote(text).encode()) for key, _, text in pairs)
            continue
        as_json, media_type = bool(field and field.style == "json"), field.content_type if field else None
        for item in value if isinstance(value, list) and not as_json else [value]:
            if field and field.file and uploads.is_file(item):
                yield uploads.file(name, item, media_type)
            elif item is not None and (as_json or isinstance(item, dict | list)):
                yield uploads.Part(name, jsontext.dump(item).encode(), media_type or "application/json")
            elif item is not None:
                yield uploads.Part(name, as_text(item).encode(), media_type)


def _unstyled_pairs(name: str, value: Any) -> list[str]:
    """For an argument with no stated style. An object stays one JSON value, so its keys cannot pose as others."""
    return _pairs(name, value, "json" if isinstance(value, dict) else None, None)
