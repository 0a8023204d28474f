"""Makes each list once for all the callers who are offered the same tools."""

import functools

from toolcrib.core.caches import keep
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.policy.access import Access
from toolcrib.policy.snapshot import PreparedRevision, Tool
from toolcrib.schemas.masked import allowing_masks
from toolcrib.toolbox.catalogue import Catalogue
from toolcrib.toolbox.lists.audiences import Audiences
from toolcrib.toolbox.lists.frozen import frozen
from toolcrib.toolbox.lists.providers import MAX_TOOLS, STRICT_FORMATS, Format, check_format, entry, mcp_hints
from toolcrib.toolbox.lists.search import SearchIndex

_ENTRIES_KEPT = 2_000_000


class _CatalogueView:
    """The catalogue as it stands between two changes, with the lists that have been made from it."""

    def __init__(self, catalogue: Catalogue, change: object, before: "_CatalogueView | None") -> None:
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
            access: frozenset(name for each in tool.all_restrictions for name in each.required_permissions)
            for access, tool in alike.items()
        }
        redacting = {access for access in alike if any(policy.redacts for policy in access.policies)}
        self.redacted = {prepared for prepared, access, _ in self._rows if access in redacting} if redacting else set()
        self.needed = frozenset[str]().union(*self._needs.values())
        self.lists: dict[object, list[Json]] = {}
        self.bound = min(1024, 1 + _ENTRIES_KEPT // (1 + len(tools)))

    def offered(self, caller: Caller, audience: int, held: frozenset[str], only: str | None) -> list[PreparedRevision]:
        """What a caller with the permissions `held` may use. With `only`, just the tools that need that permission."""
        shows = self.audiences.shows
        shown = {
            access
            for access, needs in self._needs.items()
            if (only is None or only in needs) and shows(access, caller, audience, needs and needs & held)
        }
        return [each for each, access, tool in self._rows if access in shown and tool.revision_for(caller) is each]


class Lists:
    """Makes and caches the lists that `Toolbox.tools` returns."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._change = object()
        self._view: _CatalogueView | None = None
        catalogue.observers.append(self._changed)

    def _changed(self) -> None:
        """Each change gets a new token. With a flag, a change during the making of a view could be lost."""
        self._change = object()

    @functools.cached_property
    def _index(self) -> SearchIndex:
        return SearchIndex()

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
        view = self._view
        if view is None or view.change is not self._change:
            view = self._view = _CatalogueView(self._catalogue, self._change, view)
        audience, held = view.audiences.of(caller), view.needed.intersection(caller.permissions)
        given = tuple(tool.revision_for(caller) for tool in view.varying)
        key = audience, held, given, format, strict, group, permission, query, limit
        entries = view.lists.get(key)
        if entries is None:
            offered = view.offered(caller, audience, held, permission)
            if group is not None:
                offered = [prepared for prepared in offered if prepared.revision.restrictions.group == group]
            if query is not None:
                offered = self._index.ranked(query, view.prepared_revisions, set(offered))
            entries = keep(view.lists, key, _entries(offered[:limit], format, strict, view.redacted), view.bound)
        return list(map(dict.copy, entries))


def _check(format: Format, strict: bool, limit: int | None, **texts: str | None) -> None:
    check_format(format)
    if strict and format not in STRICT_FORMATS:
        raise ToolcribError(f"strict is for the formats {' and '.join(STRICT_FORMATS)}, not {format}")
    if limit is not None and (type(limit) is not int or limit < 1):
        raise ToolcribError(f"limit must be a whole number, 1 or more, not {limit!r}")
    for name, text in texts.items():
        if text is not None and not isinstance(text, str):
            raise ToolcribError(f"{name} must be a string, not {type(text).__name__}")


def _entries(
    offered: list[PreparedRevision], format: Format, strict: bool, redacted: set[PreparedRevision]
) -> list[Json]:
    if len(offered) > MAX_TOOLS.get(format, len(offered)):
        raise ToolcribError(
            f"{len(offered)} tools are too many for the {format} format, which takes {MAX_TOOLS[format]}. "
            "Narrow the list with group=, permission=, or query= and limit=, or hide tools with a Deny policy."
        )
    key = f"{format}, strict" if strict else format
    for prepared in offered:
        if key not in prepared.exports:
            restrictions = prepared.revision.restrictions
            exported = entry(restrictions.name, prepared.revision.definition, format, strict)
            prepared.exports[key] = dict(frozen(exported | mcp_hints(restrictions) if format == "mcp" else exported))
    if format == "mcp" and redacted:
        return [_as_redacted(each) if each in redacted else each.exports[key] for each in offered]
    return [prepared.exports[key] for prepared in offered]


def _as_redacted(prepared: PreparedRevision) -> Json:
    """An MCP client refuses a result that does not fit the `outputSchema` that it was given."""
    if "mcp, redacted" not in prepared.exports:
        listed = prepared.exports["mcp"]
        looser = {"outputSchema": allowing_masks(listed["outputSchema"])} if "outputSchema" in listed else {}
        prepared.exports["mcp, redacted"] = listed | dict(frozen(looser))
    return prepared.exports["mcp, redacted"]
