"""How a policy selects tools. policy/selection.py does the matching."""

import fnmatch
import re
from typing import Annotated, Literal

from pydantic import Field

from toolcrib.resources.base import ObjectName, Words
from toolcrib.resources.callers import Selector

Host = Annotated[str, Field(pattern=r"^(\*|(\*\.)?[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])$", max_length=253)]


class ToolSelector(Selector):
    """Selects tools by what they are called, and by what they do."""

    names: Words | None = None
    """Names that models call, with `*` and `?` as wildcards. Restrictions match a tool's other names too."""
    groups: Words | None = None
    """Values of `spec.group`."""
    match_labels: dict[str, str] | None = Field(default=None, min_length=1)
    """Labels that the Tool must all have."""
    types: list[Literal["builtin", "http", "mcp", "python"]] | None = Field(default=None, min_length=1, max_length=16)
    """How the tool runs: `builtin`, `http`, `mcp` or `python`. The tools of an OpenAPI document are `http`."""
    servers: list[ObjectName] | None = Field(default=None, min_length=1, max_length=1000)
    """Names of the ToolServers that the tools come from."""
    hosts: list[Host] | None = Field(default=None, min_length=1, max_length=1000)
    """Hosts that a call connects to, each as `name`, `*.domain`, an address or `*`, with no port."""
    read_only: bool | None = None
    """The value of `spec.readOnly`."""


def wildcards(patterns: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))
