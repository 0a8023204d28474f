"""ToolServer: an MCP server or an OpenAPI document, and how its tools become Tools."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from toolcrib.core.jsontext import Json
from toolcrib.resources.auth import Auth
from toolcrib.resources.base import (
    GROUP,
    Duration,
    Model,
    ResourceStatus,
    Url,
    Words,
    exactly_one,
    require_one,
    with_rules,
)
from toolcrib.resources.http import Endpoint, Headers
from toolcrib.resources.metadata import is_label_key
from toolcrib.resources.references import KeyRef
from toolcrib.resources.tool import Limits, SharedRestrictions

SERVER_LABEL = f"{GROUP}/server"
SERVER_INVALID_LABEL = f"{GROUP}/server-invalid"
"""Marks the Tools of a ToolServer whose spec is invalid. Each counts as a broken edit, and keeps its last revision."""
DISCOVER = f"{GROUP}/discover"
"""The annotation that says whether `from_files` serves the tools that it finds at a ToolServer."""
_Label = Annotated[str, Field(pattern=r"^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$", max_length=63)]
_HEALTH = "an API's template.healthCheck needs a url"
_BASE_URL = "auth and headers need a baseUrl, so that the document cannot say where they are sent"


class OpenApi(Model):
    """Where an OpenAPI document is, and how to reach the API that it describes."""

    model_config = with_rules(
        exactly_one("url", "configMapKeyRef"),
        ("!(has(self.headers) || has(self.auth)) || has(self.baseUrl)", _BASE_URL),
    )

    url: Url | None = None
    """Where the document is, as JSON or YAML."""
    config_map_key_ref: KeyRef | None = None
    """A ConfigMap that holds the document."""
    base_url: Url | None = None
    """Where the API is. Default: the document's first server."""
    headers: Headers = Field(default=[])
    """Headers for each call, and for fetching a document from the same origin."""
    auth: Auth | None = None
    """An OAuth token to send with them. It takes the place of any Authorization header."""

    @model_validator(mode="after")
    def _one_document(self) -> Self:
        require_one(self, "url", "config_map_key_ref")
        if (self.headers or self.auth) and not self.base_url:
            raise ValueError(_BASE_URL)
        return self


class Template(SharedRestrictions):
    """The labels, limits and restrictions of each of a ToolServer's Tools."""

    labels: dict[str, _Label] = Field(default={})
    """Labels that policies can select."""
    limits: Limits = Limits()
    """Bounds on each call."""

    @field_validator("labels")
    @classmethod
    def _label_keys(cls, labels: dict[str, str]) -> dict[str, str]:
        for key in labels:
            if not is_label_key(key):
                raise ValueError(f'"{key}" is not a label key, such as "team" or "example.com/team"')
        return labels


class ToolServerSpec(Model):
    """An upstream whose tools the operator keeps as Tools."""

    model_config = with_rules(
        exactly_one("mcp", "openapi"),
        ("has(self.mcp) || !self.?template.?healthCheck.hasValue() || has(self.template.healthCheck.url)", _HEALTH),
    )

    mcp: Endpoint | None = None
    """An MCP server."""
    openapi: OpenApi | None = None
    """An API that an OpenAPI 3.0, OpenAPI 3.1 or Swagger 2 document describes."""
    include: Words | None = None
    """The upstream's names to take, with `*` and `?` as wildcards. Omitted: all."""
    exclude: Words | None = None
    """What to leave out, even if it is included: by the upstream's name, the prefixed name or the Tool's name."""
    prefix: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_./:-]*$", max_length=100)
    """Goes before each name. Default: this resource's name and `_`."""
    template: Template = Template()
    """What each Tool is given."""
    interval: Duration = "30s"
    """How often the operator looks at the upstream."""
    accepted: dict[str, str] | None = Field(default=None, min_length=1)
    """The digest of each definition that may be served, as `toolcrib accept` writes it. Omitted: those first seen."""

    @model_validator(mode="after")
    def _one_upstream(self) -> Self:
        require_one(self, "mcp", "openapi")
        if self.openapi and self.template.health_check and not self.template.health_check.url:
            raise ValueError(_HEALTH)
        return self


class HeldDefinition(Model):
    """A new or changed definition at the upstream, which is not served until someone accepts it."""

    name: str
    """The upstream's name for it."""
    change: Literal["Added", "Changed", "Hinted"]
    """Why it is held. Hinted: the tool is served, and only its title and annotations wait to be accepted."""
    digest: str
    """What accepts it, in `spec.accepted`."""
    diff: str
    """From the definition last served to the upstream's."""


class SkippedDefinition(Model):
    """Something that the upstream offers and that cannot be a Tool."""

    name: str
    """The upstream's name for it."""
    reason: str
    """Why it cannot be a Tool."""


class ProcessStatus(Model):
    """The crashes of a stdio server, since its pod or its bridge was started."""

    crashes: int
    """How many times it has ended by itself, or failed to start."""
    last_exit: str
    """How it last ended."""
    last_words: str
    """The last 1,000 characters of its standard error, with Secrets and arguments masked."""


class ToolServerStatus(ResourceStatus):
    """What the operator found at the upstream."""

    tools: int | None = None
    """How many Tools it keeps that are not held back."""
    held: list[HeldDefinition] = Field(default=[])
    """What waits to be accepted: as much of it as fits in 400 KiB."""
    skipped: list[SkippedDefinition] = Field(default=[])
    """What is selected but not supported: the first 500."""
    pinned: bool = False
    """Whether the upstream has been read once, even if it had nothing."""
    pins: dict[str, str] = Field(default={})
    """The digests first seen, which count while `spec.accepted` is omitted."""
    process: ProcessStatus | None = None
    """Set once a stdio server has crashed."""


class Offer(NamedTuple):
    """What an upstream has, by its own names."""

    definitions: dict[str, Json]
    """Each is part of a Tool's spec: `description`, `parameters`, `mcp` or `http`, and perhaps `returns`."""
    skipped: dict[str, str]
    """Why each of the others cannot be supported."""
