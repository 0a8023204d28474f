"""What a replay found, for people and for programs."""

from collections import Counter, defaultdict

from toolcrib.admin.replay.tally import Change, Replay
from toolcrib.core.jsontext import Json

_CALLERS_SHOWN = 3


def as_data(replay: Replay) -> Json:
    return {
        "calls": replay.calls,
        "unchanged": replay.unchanged,
        "changed": replay.changes.total(),
        "notJudged": replay.not_judged.total(),
        "losses": replay.lost,
        "changes": [change._asdict() | {"calls": calls} for change, calls in replay.changes.most_common()],
        "unknown": [row._asdict() | {"calls": calls} for row, calls in replay.not_judged.most_common()],
    }


def by_rule_and_tool(replay: Replay) -> list[Json]:
    """The changes, most frequent first, each with the callers that it would affect most."""
    groups: defaultdict[Change, Counter[str]] = defaultdict(Counter)
    for change, calls in replay.changes.items():
        groups[change._replace(caller="")][change.caller] += calls
    rows = []
    for change, callers in sorted(groups.items(), key=lambda group: -group[1].total()):
        named = ", ".join(f"{caller} ({calls})" for caller, calls in callers.most_common(_CALLERS_SHOWN))
        more = f" and {len(callers) - _CALLERS_SHOWN} more" if len(callers) > _CALLERS_SHOWN else ""
        rows.append(change._asdict() | {"calls": callers.total(), "callers": named + more})
    return rows


def summary(replay: Replay) -> str:
    changed, unknown = replay.changes.total(), replay.not_judged.total()
    text = (
        f"Calls: {replay.calls:,}. Would change: {changed:,}. Unchanged: {replay.unchanged:,}. Not judged: {unknown:,}."
    )
    return text + (f" The trail has gaps ({replay.lost:,}), and the calls in them are left out." if replay.lost else "")
