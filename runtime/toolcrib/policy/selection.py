"""Which tools a policy's `tools` and `exceptTools` select.

Whether a selector matches can be in doubt. A tool has several names, it may reach several hosts or unknown ones, and
during a canary it has two revisions. Doubt always restricts: a restriction covers the tools that `tools` may match,
apart from those that `exceptTools` surely matches, and for a Grant it is the other way round.
"""

from collections.abc import Iterable, Sequence

from toolcrib.policy import hosts
from toolcrib.resources.selectors import ToolSelector, wildcards
from toolcrib.resources.server import SERVER_LABEL
from toolcrib.resources.tool import Restrictions
from toolcrib.state.format import Revision


class ToolMatcher:
    """One selector, ready to be held against many tools."""

    def __init__(self, selector: ToolSelector) -> None:
        self._selector = selector
        self._names = wildcards(selector.names) if selector.names else None
        self._hosts = [hosts.listed(entry) for entry in selector.hosts or ()]
        self.reads_revisions = bool(selector.types or selector.servers or selector.hosts)

    def matches(
        self, restrictions: Restrictions, other_names: Iterable[str], revision: Revision | None, *, in_doubt: bool
    ) -> bool:
        """`in_doubt` is the answer where the tool may match and may not. `revision` is None if it is not known."""
        selector, names = self._selector, self._names
        return (
            (selector.groups is None or restrictions.group in selector.groups)
            and (selector.match_labels is None or selector.match_labels.items() <= restrictions.labels.items())
            and (not names or bool(names.match(restrictions.name)) or (in_doubt and any(map(names.match, other_names))))
            and selector.read_only in (None, restrictions.read_only)
            and (not self.reads_revisions or self._matches_revision(restrictions, revision, in_doubt))
        )

    def _matches_revision(self, restrictions: Restrictions, revision: Revision | None, in_doubt: bool) -> bool:
        selector = self._selector
        if revision is None:
            return in_doubt
        if selector.types and revision.definition.implementation not in selector.types:
            return False
        if selector.servers and server_of(restrictions, revision) not in selector.servers:
            return False
        if not self._hosts:
            return True
        reached = hosts.hosts_of(revision)
        if in_doubt:
            return any(hosts.overlap(listed, host) for host in reached for listed in self._hosts)
        return bool(reached) and all(any(hosts.includes(listed, host) for listed in self._hosts) for host in reached)


def server_of(restrictions: Restrictions, revision: Revision) -> str | None:
    """The ToolServer that an `mcp` tool calls, or else the one whose label the Tool has."""
    return revision.server or restrictions.labels.get(SERVER_LABEL)


class Selection:
    """A policy's two selectors of tools, taken together."""

    def __init__(self, tools: ToolSelector | None, excepted: ToolSelector | None = None) -> None:
        self.tools = tools and ToolMatcher(tools)
        self.excepted = excepted and ToolMatcher(excepted)
        self.reads_revisions = any(each and each.reads_revisions for each in (self.tools, self.excepted))

    def restricts(self, restrictions: Restrictions, other_names: Sequence[str], revisions: Sequence[Revision]) -> bool:
        """Whether a restriction covers one of a tool's specs. `revisions` are all that are served, if known."""
        if not self.reads_revisions or not revisions:
            return self._covers(restrictions, other_names, None, True)
        return any(self._covers(restrictions, other_names, revision, True) for revision in revisions)

    def grants(self, restrictions: Restrictions, other_names: Sequence[str], revisions: Sequence[Revision]) -> bool:
        """The same, for a Grant."""
        if not self.reads_revisions or not revisions:
            return self._covers(restrictions, other_names, None, False)
        return all(self._covers(restrictions, other_names, revision, False) for revision in revisions)

    def _covers(
        self, restrictions: Restrictions, other_names: Sequence[str], revision: Revision | None, in_doubt: bool
    ) -> bool:
        if self.tools and not self.tools.matches(restrictions, other_names, revision, in_doubt=in_doubt):
            return False
        return not (self.excepted and self.excepted.matches(restrictions, other_names, revision, in_doubt=not in_doubt))
