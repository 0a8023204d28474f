"""How a Tool describes an HTTP request."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from toolcrib.resources.base import Model, ObjectName, Url, Word, exactly_one, guarded, require_one

HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9!#$%&'*+.^_|~-]+$", max_length=128)]
HeaderText = Annotated[str, Field(pattern=r"^[^\r\n]*$", max_length=4096)]


class KeyRef(Model):
    name: ObjectName
    """The object's name, in the same namespace."""
    key: Word
    """The key in its data."""


class ValueSource(Model):
    secret_key_ref: KeyRef
    """A Secret labelled `toolcrib.dev/tool-secret: "true"`. A change to it applies to the next call."""


class Header(Model):
    model_config = guarded(exactly_one("value", "valueFrom"))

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


def secret_names(headers: list[Header]) -> set[str]:
    return {header.value_from.secret_key_ref.name for header in headers if header.value_from}


class Placement(Model):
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


class Http(Model):
    method: Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"] = "GET"
    """The request method."""
    url: Url
    """The address. `{name}` in the path or query is replaced by that argument, percent-encoded."""
    headers: Headers = Field(default=[])
    """Headers to send."""
    place: list[Placement] = Field(default=[], max_length=256)
    """Where particular arguments go. The rest form the body of a POST, PUT or PATCH, or else the query."""
    encoding: Literal["json", "form"] = "json"
    """How the body is written."""
