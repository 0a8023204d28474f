"""How a policy selects tools."""

import fnmatch
import functools
import re
from collections.abc import Iterable

from pydantic import Field

from toolcrib.resources.base import Words
from toolcrib.resources.callers import Selector


class ToolSelector(Selector):
    """Selects tools by name, group and labels."""

    names: Words | None = None
    """Names that models call, with `*` and `?` as wildcards. Restrictions match a tool's other names too."""
    groups: Words | None = None
    """Values of `spec.group`."""
    match_labels: dict[str, str] | None = Field(default=None, min_length=1)
    """Labels that the Tool must all have."""

    @functools.cached_property
    def _names(self) -> re.Pattern[str]:
        return wildcards(self.names or ["*"])

    def selects(self, names: Iterable[str], group: str | None, labels: dict[str, str]) -> bool:
        return (
            (self.groups is None or group in self.groups)
            and (self.match_labels is None or self.match_labels.items() <= labels.items())
            and any(map(self._names.match, names))
        )


def wildcards(patterns: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))
