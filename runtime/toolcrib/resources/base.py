"""What the resource models share."""

import functools
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WithJsonSchema
from pydantic.alias_generators import to_camel
from pydantic.functional_validators import AfterValidator

from toolcrib.core.errors import SpecError
from toolcrib.core.jsontext import Json

GROUP = "toolcrib.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
STOP_LABEL = f"{GROUP}/stop"
STOP_TARGET = f"{GROUP}/stop-target"
SECRET_LABEL = f"{GROUP}/tool-secret"
DIGEST_KEY = "toolcrib-digest-key"
MAX_SPEC_BYTES = 200 * 1024


class Model(BaseModel):
    """A part of a resource. It is strict and immutable, and its fields are camelCase outside Python.

    A field's docstring is its description in the CRD, and so is the docstring of a whole spec or status.
    """

    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        frozen=True,
        strict=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def read(cls, data: Any, *at: str) -> Self:
        """Parses `data`, which stands at the path `at` of a resource."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            first = error.errors()[0]
            cause = _CAUSES.get(first["type"], first["msg"].removeprefix("Value error, "))
            if first["type"] == "string_type" and isinstance(first["input"], bool | int | float):
                cause = "must be text: YAML read it as a number or a boolean, so put it in quotes"
            # A union adds the name of its member to the location.
            path = [part for part in first["loc"] if not re.fullmatch(r"dict\[.*|int|str", str(part))]
            raise SpecError((*at, *path), cause) from None

    def wire(self) -> Json:
        """Defaults are left out, so that an older reader meets a new field only where it is used."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


_CAUSES = {"extra_forbidden": "unknown field", "missing": "required", "model_type": "must be a mapping"}


def rules(*pairs: tuple[str, str]) -> Json:
    """CEL rules, each with its message, that the API server checks at apply time."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in pairs]}


def with_rules(*pairs: tuple[str, str]) -> ConfigDict:
    """The configuration that puts `rules` on a whole model."""
    return ConfigDict(json_schema_extra=rules(*pairs))


def exactly_one(*fields: str) -> tuple[str, str]:
    """A CEL rule and its message. `require_one` is the same check, for files that no API server has seen."""
    rule = " + ".join(f"(has(self.{field}) ? 1 : 0)" for field in fields)
    return f"{rule} == 1", f"set exactly one of {', '.join(fields)}"


def require_one(model: Model, *fields: str) -> None:
    if sum(getattr(model, field) is not None for field in fields) != 1:
        raise ValueError(exactly_one(*map(to_camel, fields))[1])


_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_FACTORS = {"": 1, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
_DURATION = r"^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$"
_QUANTITY = r"^([0-9]+(?:\.[0-9]+)?)(m|k|M|G|Ki|Mi|Gi)?$"


@functools.lru_cache(maxsize=1024)
def seconds(duration: str) -> float:
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(r"([0-9.]+)(ms|s|m|h)", duration))


def amount(quantity: str | int) -> float:
    match = re.fullmatch(_QUANTITY, str(quantity))
    return float(match[1]) * _FACTORS[match[2] or ""] if match else 0


def _duration(text: str) -> str:
    if not re.fullmatch(_DURATION, text) or not seconds(text):
        raise ValueError("must be a duration above zero, such as 500ms, 30s, 10m or 1h30m")
    return text


def duration(text: str) -> float:
    """Seconds, from a duration that a person typed."""
    try:
        return seconds(_duration(text))
    except ValueError as error:
        raise SpecError((), f'"{text}" {error}') from None


def _quantity(value: str | int) -> str | int:
    if not amount(value):
        raise ValueError("must be a quantity above zero, such as 256Mi or 300m")
    return value


def _url(text: str) -> str:
    if urlsplit(text).port == 0:  # Reading a port that is too high raises.
        raise ValueError("the port cannot be 0")
    return text


Duration = Annotated[
    str,
    AfterValidator(_duration),
    WithJsonSchema(
        {"type": "string", "pattern": _DURATION, "maxLength": 32}
        | rules(("duration(self) > duration('0s')", "must be above zero"))
    ),
]
Quantity = Annotated[
    str | int, AfterValidator(_quantity), WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": _QUANTITY})
]
ObjectOrJson = Annotated[Json | str, WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True})]
Word = Annotated[str, Field(min_length=1, max_length=253)]
Words = Annotated[list[Word], Field(min_length=1, max_length=1000)]
ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]
_ORIGIN = r"^https?://([^/?#{}@:\[\]\s]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?"
Url = Annotated[str, Field(pattern=_ORIGIN + r"([/?][^#\s]*)?$", max_length=2048), AfterValidator(_url)]
Timestamp = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]


class Condition(Model):
    """A Kubernetes status condition."""

    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """Why, as one word."""
    message: str = ""
    """Why, for people."""
    last_transition_time: Timestamp | None = None
    """When `status` last changed."""
    observed_generation: int | None = None
    """The generation that the condition describes."""


class ResourceStatus(Model):
    """What the statuses of Tools, ToolPolicies and ToolServers share."""

    observed_generation: int = -1
    """The generation that the operator last looked at."""
    conditions: list[Condition] = Field(default=[])
    """Ready, and Stalled while the spec needs a person's fix."""


class PublishedStatus(ResourceStatus):
    """The status of a resource that the operator compiles into the state that Toolboxes read."""

    state_version: str | None = None
    """A Toolbox that has followed the state up to this resource version has this spec."""
