"""How a Tool describes an HTTP request."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from toolcrib.resources.auth import Auth
from toolcrib.resources.base import Model, Url, Word, exactly_one, require_one, with_rules
from toolcrib.resources.references import ValueSource
from toolcrib.resources.stdio import NO_HEADERS, Stdio

_HEADER_NAME = r"^[A-Za-z0-9!#$%&'*+.^_|~-]+$"
HeaderName = Annotated[str, Field(pattern=_HEADER_NAME, max_length=128)]
HeaderText = Annotated[str, Field(pattern=r"^[^\r\n]*$", max_length=4096)]
MediaType = Annotated[str, Field(pattern=r"^[ -~]+$", max_length=253)]
_NO_AUTH = "auth needs a url: give a stdio server its credentials in env"
WITH_BODY = ("POST", "PUT", "PATCH")
_RESERVED = re.compile(
    r"(proxy|x-forwarded|x-original|x-http-method)(-.*)?|content-(length|type|encoding)|accept(-encoding)?"
    r"|authorization|cookie|host|connection|keep-alive|te|trailer|transfer-encoding|upgrade|expect|forwarded|via"
    r"|x-(real-ip|host|rewrite-url|method-override)"
)


def is_reserved(header: str) -> bool:
    """Whether it says who is calling, or how the request is framed or routed. Some servers read `_` as `-`."""
    return bool(_RESERVED.fullmatch(header.lower().replace("_", "-")))


class Header(Model):
    """A request header, with a fixed value or one from a Secret."""

    model_config = with_rules(exactly_one("value", "valueFrom"))

    name: HeaderName
    """The header's name."""
    value: HeaderText | None = None
    """A fixed value."""
    value_from: ValueSource | None = None
    """A value from a Secret."""
    prefix: HeaderText = ""
    """Text to put before the value, such as `Bearer `."""

    @model_validator(mode="after")
    def _one_value(self) -> Self:
        require_one(self, "value", "value_from")
        return self


Headers = Annotated[list[Header], Field(max_length=64)]


def secret_names(upstream: "Endpoint | Http") -> set[str]:
    sources = [header.value_from for header in upstream.headers] + [
        upstream.auth and upstream.auth.client.client_secret
    ]
    return {source.secret_key_ref.name for source in sources if source}


class Endpoint(Model):
    """An MCP server, and the headers that it is sent."""

    model_config = with_rules(
        exactly_one("url", "stdio"),
        ("has(self.url) || !has(self.headers)", NO_HEADERS),
        ("has(self.url) || !has(self.auth)", _NO_AUTH),
    )

    url: Url = ""
    """The address of a server that speaks Streamable HTTP."""
    stdio: Stdio | None = None
    """A server for Toolcrib to run, which speaks on standard input and output."""
    headers: Headers = Field(default=[])
    """Headers to send."""
    auth: Auth | None = None
    """An OAuth token to send. It takes the place of any Authorization header."""

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.url) == bool(self.stdio):
            raise ValueError(exactly_one("url", "stdio")[1])
        if self.stdio and self.headers:
            raise ValueError(NO_HEADERS)
        if self.stdio and self.auth:
            raise ValueError(_NO_AUTH)
        return self


class Placement(Model):
    """Where one argument goes in the request, and how it is written there."""

    argument: Word
    """The argument's name."""
    where: Literal["path", "query", "header", "cookie", "body"] = Field(alias="in")
    """Where it goes. With `body`, it is the whole body."""
    name: Word | None = None
    """Its name in the request, if that is another."""
    style: (
        Literal["simple", "label", "matrix", "form", "spaceDelimited", "pipeDelimited", "deepObject", "json"] | None
    ) = None
    """How it is written, as in OpenAPI. Default: `form` in a query or cookie, otherwise `simple`."""
    explode: bool | None = None
    """Whether each member is written separately, as in OpenAPI. Default: only with `form`."""

    @model_validator(mode="after")
    def _settable_header(self) -> Self:
        name = self.name or self.argument
        if self.where == "header" and (is_reserved(name) or not re.fullmatch(_HEADER_NAME, name)):
            raise ValueError(f'an argument cannot be the header "{name}"')
        return self


class FormField(Model):
    """How one field of a form is written."""

    name: Word
    """The field's name."""
    style: Literal["form", "spaceDelimited", "pipeDelimited", "deepObject", "json"] = "form"
    """How it is written, as in OpenAPI."""
    explode: bool | None = None
    """Whether each member is written separately. Default: only with `form`."""
    file: bool = False
    """In a multipart form: the argument is a file, or a list of files, each as `{filename, text or base64}`."""
    content_type: MediaType | None = None
    """In a multipart form: the media type of the field's parts."""


class Http(Model):
    """The request that an `http` Tool sends."""

    method: Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"] = "GET"
    """The request method."""
    url: Url
    """The address. `{name}` in the path or query is replaced by that argument, percent-encoded."""
    headers: Headers = Field(default=[])
    """Headers to send."""
    auth: Auth | None = None
    """An OAuth token to send. It takes the place of any Authorization header."""
    place: list[Placement] = Field(default=[], max_length=256)
    """Where particular arguments go. The rest form the body of a POST, PUT or PATCH, or else the query."""
    encoding: Literal["json", "form", "multipart", "binary", "none"] = "json"
    """How the body is written. `binary` sends the argument placed in `body` as it is. With `none` there is no body."""
    content_type: MediaType | None = None
    """The body's media type, if it is not the usual one for `encoding`."""
    fields: list[FormField] = Field(default=[], max_length=256)
    """How particular fields of a form are written. Of the rest, a list repeats its name and an object is JSON."""

    @model_validator(mode="after")
    def _fits_encoding(self) -> Self:
        if self.encoding == "binary" and not any(place.where == "body" for place in self.place):
            raise ValueError("the encoding binary needs an argument that `place` puts in the body")
        if self.encoding != "multipart" and any(field.file or field.content_type for field in self.fields):
            raise ValueError("a field with file or contentType needs the encoding multipart")
        return self
