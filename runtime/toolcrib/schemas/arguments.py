"""Holds what a model sent to a tool's schema."""

from typing import Any

from pydantic_core import to_json

from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt
from toolcrib.schemas.check import validator

MAX_ARGUMENT_BYTES = 1024 * 1024


def invalid(cause: str, reason: str = "arguments") -> Halt:
    return Halt("invalid", reason, f"Invalid arguments: {cause}\nThe call did not run. Fix the arguments and retry.")


def read(sent: Any) -> Json:
    """A private copy of the arguments, from JSON text or a mapping."""
    try:
        text = sent.encode() if isinstance(sent, str) else sent if isinstance(sent, bytes) else to_json(sent)
        if len(text) > MAX_ARGUMENT_BYTES:
            raise invalid("they are over the limit of 1 MiB.", "arguments_too_large")
        value = jsontext.parse(text) if sent is not None and text.strip() else {}
    except UnicodeError:
        raise invalid("they are not valid Unicode.") from None
    except ValueError as error:
        raise invalid(f"they are not valid JSON: {error}.") from None
    if type(value) is not dict:
        raise invalid("they must be one JSON object of named arguments.")
    return value


class Schema:
    def __init__(self, schema: Json) -> None:
        self._validator = validator(schema)

    def accept(self, sent: Any) -> Json:
        arguments = read(sent)
        if not self._validator.is_valid(arguments):
            raise invalid("; ".join(error.message for error in self._validator.iter_errors(arguments)))
        return arguments
