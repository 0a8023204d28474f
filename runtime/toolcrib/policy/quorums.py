"""What `approval.groups` adds up to, when several Tools' specs and rules ask for approval."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources.tool import ApprovalSettings


class Quorum(NamedTuple):
    """A number of people, each of whom is in at least one of the groups. With no groups, any approver counts."""

    groups: tuple[str, ...]
    people: int

    def wire(self) -> Json:
        return {"groups": list(self.groups), "count": self.people}

    def within(self, other: "Quorum") -> bool:
        """Whether whoever counts toward this one also counts toward the other."""
        return set(self.groups) <= set(other.groups)

    def __str__(self) -> str:
        return f"{self.people} from {' or '.join(self.groups) or 'any approver'}"


def read_quorums(stored: Iterable[Json]) -> tuple[Quorum, ...]:
    return tuple(Quorum(tuple(each["groups"]), each["count"]) for each in stored)


def quorums_of(every: Iterable[ApprovalSettings]) -> tuple[Quorum, ...]:
    """One for each of the settings that names groups, unless meeting another would meet it too."""
    asked = {Quorum(tuple(sorted(set(each.groups))), each.count) for each in every if each.groups}

    def implied(quorum: Quorum) -> bool:
        return any(other.within(quorum) and other.people >= quorum.people for other in asked - {quorum})

    return tuple(sorted(quorum for quorum in asked if not implied(quorum)))


def as_one(every: Sequence[ApprovalSettings]) -> ApprovalSettings:
    """Settings for one Tool that lift nothing of any of these. Only the groups that they all name may approve."""
    named = [set(each.groups) for each in every if each.groups]
    common = sorted(set.intersection(*named)) if named else None
    if common == []:
        needs = " and ".join(map(str, quorums_of(every)))
        raise ToolcribError(
            f"that would need the approval of {needs}, and a Tool's spec cannot ask for both. "
            "Apply the spec that you want yourself: `toolcrib diff` shows what differs"
        )
    return ApprovalSettings.strictest(every).model_copy(update={"groups": common})
