"""The queue of calls that wait for a person, the history of those that no longer do, and one call."""

from typing import Literal, NamedTuple

from pydantic import BaseModel

from toolcrib.admin.page import fields, tools
from toolcrib.admin.page.tables import Search, address
from toolcrib.admin.page.visible import NotFound, Visible
from toolcrib.admin.tools import selecting
from toolcrib.approvals import review
from toolcrib.approvals.people import Eligibility, eligibility
from toolcrib.approvals.tally import Ballot, ballots, phase_of, requirement_of, shortfall
from toolcrib.core import clock, jsontext
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources.approval import OPEN
from toolcrib.resources.kinds import APPROVAL, TOOL


class Decision(BaseModel):
    """A person's answer to the call that they were shown. The uid tells it from a later one of the same name."""

    uid: str
    verdict: Literal["Approve", "Deny"]
    reason: str = ""
    arguments: str | None = None
    split: bool = False
    """Whether they know that others have approved different arguments."""


class WouldSplit(ToolcribError):
    """An approval would not count together with any that has been given."""


class Entry(NamedTuple):
    """One approval with its present status, its row in a list, and the text that the filter searches."""

    approval: Json
    row: Json
    text: str


def _carried(approval: Json) -> Ballot | None:
    """The arguments that got all the approvals that the call needed, if any did."""
    status = approval["status"]
    if status["phase"] in ("Pending", "Denied"):
        return None
    counted, needed = set(status.get("approvers", ())), requirement_of(approval)
    enough = (ballot for ballot in ballots(approval) if not shortfall(approval, ballot, needed))
    return next((ballot for ballot in enough if counted <= set(ballot.approvers)), None)


def entry(stored: Json) -> Entry:
    metadata, spec = stored["metadata"], stored["spec"]
    approval = review.current(stored)
    status, carried = approval["status"], _carried(approval)
    arguments = carried.arguments if carried else spec["arguments"]
    row: Json = address(approval) | {
        "uid": metadata["uid"],
        "tool": spec["name"],
        "caller": spec["caller"],
        "by": spec["by"],
        "phase": status["phase"],
        "open": status["phase"] in OPEN,
        "approvals": len(status.get("approvers", ())),
        "required": requirement_of(approval).people,
        "approved": carried is not None,
        "deciders": sorted(spec.get("decisions", ())),
        "askedAt": spec.get("askedAt", metadata["creationTimestamp"]),
        "expiresAt": spec["expiresAt"],
        "finishedAt": status.get("finishedAt"),
        "edited": bool(carried and carried.edited),
        "preview": fields.preview(arguments if (value := fields.parsed(arguments)) is None else value),
    }
    words = *address(approval).values(), spec["name"], *spec["caller"].values(), *row["deciders"], status["phase"]
    text = " ".join({*words, spec["arguments"], arguments})
    return Entry(approval, row, text)


def _listed_entry(visible: Visible, stored: Json) -> Entry:
    """It is worked out once for each version, and again when the clock has ended what the stored status says."""
    metadata, due = stored["metadata"], stored["status"].get("runDeadline") if phase_of(stored) == "Running" else None
    version = metadata["resourceVersion"], clock.seconds_until(due or stored["spec"]["expiresAt"]) <= 0
    known: tuple[tuple[str, bool], Entry] | None = visible.derived.get(metadata["uid"])
    if not known or known[0] != version:
        known = visible.derived[metadata["uid"]] = version, entry(stored)
    return known[1]


async def _standing(visible: Visible, approval: Json) -> Eligibility:
    """What the viewer can do about a call, and if that is not everything, why."""
    viewer, metadata, right = visible.viewer, approval["metadata"], True
    namespace = metadata["namespace"]
    for verb, kind, name in ("approve", TOOL, approval["spec"]["tool"]), ("patch", APPROVAL, metadata["name"]):
        # Asking about the whole namespace first makes one review do for a thousand calls.
        right = right and (await viewer.may(verb, kind, namespace) or await viewer.may(verb, kind, namespace, name))
    return eligibility(approval, viewer.person, has_right=right)


async def _shelf(visible: Visible, approval: Json) -> str:
    """Which of the three lists a call is in."""
    if approval["status"]["phase"] != "Pending":
        return "history"
    return "mine" if approval["spec"]["by"] == "Approver" and (await _standing(visible, approval)).approve else "others"


async def waiting(visible: Visible) -> int:
    """How many calls wait for the viewer."""
    stored = await visible.all_if_allowed(APPROVAL) or ()
    pending = [_listed_entry(visible, each) for each in stored if phase_of(each) == "Pending"]
    return sum([await _shelf(visible, each.approval) == "mine" for each in pending])


async def queue(visible: Visible, search: Search) -> Json:
    """Waiting calls are oldest first, and the history newest first."""
    shelves: dict[str, list[Json]] = {"mine": [], "others": [], "history": []}
    for approval, row, text in [_listed_entry(visible, each) for each in await visible.all(APPROVAL)]:
        if search.matches(text):
            shelves[await _shelf(visible, approval)].append(row)
    found = shelves.get(search.show, shelves["mine"])
    if search.show == "history":
        found.sort(key=lambda row: (row["finishedAt"] or row["expiresAt"], row["name"]), reverse=True)
    else:
        found.sort(key=lambda row: (row["askedAt"], row["expiresAt"], row["name"]))
    rows, page = search.page(found)
    return page | {"rows": rows, "counts": {name: len(each) for name, each in shelves.items()}}


async def call(visible: Visible, name: str) -> Json:
    try:
        return await _described(visible, await visible.get(APPROVAL, name))
    except NotFound as error:
        raise NotFound(f"{error} A finished call is kept here for about a day.") from None


async def _described(visible: Visible, stored: Json) -> Json:
    approval, row, _ = entry(stored)
    spec, carried = approval["spec"], _carried(approval)
    tool = await visible.get_if_allowed(TOOL, spec["tool"])
    definition = tool and await tools.definition(visible, tool, spec["revision"])
    schema = definition["parameters"] if definition else None
    stops = [policy for policy in await visible.policies() or () if policy.is_stop]
    votes = [
        fields.shown(ballot.arguments, schema)
        | {"approvers": ballot.approvers, "edited": ballot.edited, "carried": ballot == carried}
        for ballot in ballots(approval)
    ]
    return row | {
        **{key: spec[key] for key in ("revision", "requester", "why")},
        "resource": spec["tool"],
        "description": definition and jsontext.clip(definition["description"], 300),
        "message": approval["status"].get("message", ""),
        "sensitive": spec.get("sensitive", []),
        "facts": [
            {"label": fields.label(name), "name": name} | fields.value(text)
            for name, text in spec.get("facts", {}).items()
        ],
        "original": next(vote for vote in votes if not vote["edited"]),
        "edits": [vote for vote in votes if vote["edited"]],
        "needs": [str(quorum) for quorum in requirement_of(approval).quorums],
        "decisions": review.details(approval)["decisions"],
        "stopped": bool(tool and row["open"] and selecting(tool, stops)),
        "may": (await _standing(visible, approval))._asdict(),
    }


async def decide(visible: Visible, name: str, decision: Decision) -> Json:
    cluster, viewer = await visible.cluster("get", APPROVAL, name), visible.viewer
    approval = await review.find(cluster, name, decision.uid)
    standing = await _standing(visible, approval)
    if not (standing.approve if decision.verdict == "Approve" else standing.deny):
        raise ToolcribError(standing.message)
    if decision.verdict == "Approve" and not decision.split:
        edit = None if decision.arguments is None else await review.checked_edit(cluster, approval, decision.arguments)
        _refuse_split(approval, viewer.name, edit)
    answer = decision.verdict, decision.reason, decision.arguments
    decided = await review.decide(
        cluster, name, decision.uid, *answer, person=viewer.person if viewer.vouched else None
    )
    return await _described(visible, decided)


def _refuse_split(approval: Json, user: str, edit: str | None) -> None:
    """The server checks this, and not the page, because the page may not have heard of the latest decision yet."""
    spec = approval["spec"]
    mine = {user: {"verdict": "Approve"} | ({"arguments": edit} if edit else {})}
    votes = ballots(approval | {"spec": spec | {"decisions": spec.get("decisions", {}) | mine}})
    others = [name for ballot in votes for name in ballot.approvers if name != user]
    if others and any(ballot.approvers == [user] for ballot in votes):
        raise WouldSplit(
            f"{', '.join(others)} approved different arguments. Approvals count together only if they are for the same "
            "arguments, so yours would not add to theirs. Neither can be taken back."
        )
