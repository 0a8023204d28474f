"""The settings of a Redact rule."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, WithJsonSchema, model_validator

from toolcrib.resources.base import Model, with_rules

_SOMETHING = "give at least one of fields, detect and patterns"
_FIELD_NAME = r"^[-_ ]*[^-_ .*/\[\]][^.*/\[\]]*$"


def _field_name(name: str) -> str:
    """A path or a wildcard would match no key, and so mask nothing."""
    if not re.fullmatch(_FIELD_NAME, name):
        raise ValueError("must be the name of one field, such as ssn, and not a path: it is masked at any depth")
    return name


FieldName = Annotated[
    str,
    Field(max_length=128),
    AfterValidator(_field_name),
    WithJsonSchema({"type": "string", "pattern": _FIELD_NAME, "maxLength": 128}),
]
Detector = Literal["card", "iban", "email", "credential"]
Pattern = Annotated[str, Field(min_length=1, max_length=1024)]


class Redact(Model):
    """What a Redact rule masks."""

    model_config = with_rules(("has(self.fields) || has(self.detect) || has(self.patterns)", _SOMETHING))

    fields: list[FieldName] | None = Field(default=None, min_length=1, max_length=100)
    """The names of fields whose values are masked, at any depth. Case and separators do not matter."""
    detect: list[Detector] | None = Field(default=None, min_length=1, max_length=4)
    """The kinds of data to find and mask: card, iban, email or credential."""
    patterns: list[Pattern] | None = Field(default=None, min_length=1, max_length=20)
    """Regular expressions, in RE2's syntax. Each match is masked."""
    keep_files: bool = False
    """Lets images and other binary files through, though they cannot be searched. By default they are withheld."""

    @model_validator(mode="after")
    def _masks_something(self) -> Self:
        if not (self.fields or self.detect or self.patterns):
            raise ValueError(_SOMETHING)
        return self
