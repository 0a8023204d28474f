"""Makes each list once for all the callers who are offered the same tools."""

import functools

from toolcrib.core.caches import keep
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.policy.access import Access
from toolcrib.policy.snapshot import PreparedRevision, Tool
from toolcrib.toolbox.catalogue import Catalogue
from toolcrib.toolbox.lists.audiences import Audiences
from toolcrib.toolbox.lists.frozen import frozen
from toolcrib.toolbox.lists.providers import FORMATS, MAX_TOOLS, STRICT_FORMATS, Format, entry
from toolcrib.toolbox.lists.search import Index

_ENTRIES_KEPT = 2_000_000


class _Shelf:
    """The catalogue between two changes."""

    def __init__(self, catalogue: Catalogue, change: object, before: "_Shelf | None") -> None:
        self.change = change
        snapshot = catalogue.snapshot
        policies, tools = snapshot.policies, [snapshot.tools[name] for name in sorted(snapshot.tools)]
        unchanged = before and before.audiences.policies is policies
        self.audiences: Audiences = before.audiences if before and unchanged else Audiences(policies)
        self.varying = [tool for tool in tools if tool.by_caller]
        self.prepared_revisions = frozenset(prepared for tool in tools for prepared in tool.prepared_revisions)
        self._rows = [
            (prepared, policies.access(tool), tool)
            for tool in tools
            for prepared in tool.prepared_revisions
            if not catalogue.obstacle(prepared)
        ]
        alike: dict[Access, Tool] = {access: tool for _, access, tool in self._rows}
        self._needs = {
            access: frozenset(
                name for restrictions in tool.all_restrictions for name in restrictions.required_permissions
            )
            for access, tool in alike.items()
        }
        self.needed = frozenset[str]().union(*self._needs.values())
        self.lists: dict[object, list[Json]] = {}
        self.bound = min(1024, 1 + _ENTRIES_KEPT // (1 + len(tools)))

    def offered(
        self, caller: Caller, audience: int, held: frozenset[str], permission: str | None
    ) -> list[PreparedRevision]:
        shows = self.audiences.shows
        shown = {
            access
            for access, needs in self._needs.items()
            if (permission is None or permission in needs) and shows(access, caller, audience, needs and needs & held)
        }
        return [
            prepared
            for prepared, access, tool in self._rows
            if access in shown and tool.revision_for(caller) is prepared
        ]


class Lists:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._change = object()
        self._shelf: _Shelf | None = None
        catalogue.observers.append(self._changed)

    def _changed(self) -> None:
        self._change = object()

    @functools.cached_property
    def _index(self) -> Index:
        return Index()

    def tools(
        self,
        caller: Caller,
        format: Format,
        *,
        group: str | None = None,
        permission: str | None = None,
        query: str | None = None,
        limit: int | None = None,
        strict: bool = False,
    ) -> list[Json]:
        """The list and its entries are the caller's own. What the entries hold is shared and read-only."""
        _check(format, strict, limit, group=group, permission=permission, query=query)
        shelf = self._shelf
        if shelf is None or shelf.change is not self._change:
            shelf = self._shelf = _Shelf(self._catalogue, self._change, shelf)
        audience, held = shelf.audiences.of(caller), shelf.needed.intersection(caller.permissions)
        given = tuple(tool.revision_for(caller) for tool in shelf.varying)
        key = audience, held, given, format, strict, group, permission, query, limit
        entries = shelf.lists.get(key)
        if entries is None:
            prepared_revisions = shelf.offered(caller, audience, held, permission)
            if group is not None:
                prepared_revisions = [
                    prepared for prepared in prepared_revisions if prepared.revision.restrictions.group == group
                ]
            if query is not None:
                prepared_revisions = self._index.ranked(query, shelf.prepared_revisions, set(prepared_revisions))
            entries = keep(shelf.lists, key, _entries(prepared_revisions[:limit], format, strict), shelf.bound)
        return list(map(dict.copy, entries))


def _check(format: Format, strict: bool, limit: int | None, **texts: str | None) -> None:
    if format not in FORMATS:
        raise ToolcribError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    if strict and format not in STRICT_FORMATS:
        raise ToolcribError(f"strict is for the formats {' and '.join(STRICT_FORMATS)}, not {format}")
    if limit is not None and (type(limit) is not int or limit < 1):
        raise ToolcribError(f"limit must be a whole number, 1 or more, not {limit!r}")
    for name, text in texts.items():
        if text is not None and not isinstance(text, str):
            raise ToolcribError(f"{name} must be a string, not {type(text).__name__}")


def _entries(prepared_revisions: list[PreparedRevision], format: Format, strict: bool) -> list[Json]:
    if len(prepared_revisions) > MAX_TOOLS.get(format, len(prepared_revisions)):
        raise ToolcribError(
            f"{len(prepared_revisions)} tools are too many for the {format} format, which takes {MAX_TOOLS[format]}. "
            "Narrow the list with group=, permission=, or query= and limit=, or hide tools with a Deny policy."
        )
    key = f"{format}, strict" if strict else format
    for prepared in prepared_revisions:
        if key not in prepared.exports:
            revision = prepared.revision
            prepared.exports[key] = dict(frozen(entry(revision.restrictions.name, revision.definition, format, strict)))
    return [prepared.exports[key] for prepared in prepared_revisions]
