"""Who someone is, and whether they may decide on a call.

The admission policy enforces these rules. They are repeated here so that a page can tell a person beforehand. The one
exception is the RBAC of a person who is vouched for: the API server sees only the account that vouches, so that account
must ask `has_right` first.
"""

import asyncio
from typing import Literal, NamedTuple

from toolcrib.approvals.tally import requirement_of
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.jsontext import Json
from toolcrib.policy.quorums import read_quorums
from toolcrib.resources.approval import OPEN
from toolcrib.resources.base import GROUP
from toolcrib.resources.kinds import APPROVAL, TOOL

Obstacle = Literal["no_right", "ended", "decided", "own_call", "not_in_group"]
_RESERVED = "system:"


class Person(NamedTuple):
    """A user name and its groups, spelled as RBAC bindings and `approval.groups` spell them."""

    name: str
    groups: tuple[str, ...] = ()

    def signed_in(self) -> "Person":
        """Without Kubernetes' own groups, which no sign-in may confer, apart from the one that everyone has."""
        groups = (group for group in self.groups if not group.startswith(_RESERVED))
        return Person(self.name, (*groups, "system:authenticated"))


class Eligibility(NamedTuple):
    """What one person may do with one call. `obstacle` and `message` say why they may not approve it."""

    approve: bool
    deny: bool
    obstacle: Obstacle | None = None
    message: str = ""


async def whoami(cluster: Cluster) -> Person:
    """Who the API server takes this client to be."""
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    user = (await cluster.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review))["status"]
    return Person(user["userInfo"]["username"], tuple(user["userInfo"].get("groups", ())))


async def allowed(cluster: Cluster, person: Person | None, **attributes: str) -> bool:
    """Whether RBAC lets a person who has signed in, or else this client, do what the resource attributes describe."""
    kind, spec = "SelfSubjectAccessReview", Json({"resourceAttributes": {"group": GROUP} | attributes})
    if person:
        if not person.name or person.name.startswith(_RESERVED):
            return False
        kind, spec = "SubjectAccessReview", spec | {"user": person.name, "groups": person.signed_in().groups}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec}
    answer = await cluster.request("POST", f"/apis/authorization.k8s.io/v1/{kind.lower()}s", review)
    return bool(answer["status"]["allowed"])


async def has_right(cluster: Cluster, person: Person | None, namespace: str, tool: str) -> bool:
    """Whether RBAC lets them decide on calls to a Tool. It takes what `kubectl patch` would."""
    answers = await asyncio.gather(
        allowed(cluster, person, namespace=namespace, verb="approve", resource=TOOL.plural, name=tool),
        allowed(cluster, person, namespace=namespace, verb="get", resource=APPROVAL.plural),
        allowed(cluster, person, namespace=namespace, verb="patch", resource=APPROVAL.plural),
    )
    return all(answers)


def groups_that_count(approval: Json, person: Person) -> list[str]:
    """Those of the person's groups that the call asks for. A decision records no others."""
    asked = {group for quorum in read_quorums(approval["spec"].get("quorums", ())) for group in quorum.groups}
    return sorted(asked.intersection(person.groups))


def eligibility(approval: Json, person: Person, *, has_right: bool) -> Eligibility:
    """For an approval with its current status. It does no I/O, so a list of calls needs one `has_right` per Tool."""
    spec, phase = approval["spec"], approval["status"]["phase"]
    if not has_right:
        return Eligibility(False, False, "no_right", f"{person.name} may not decide on calls to {spec['tool']}")
    if phase not in OPEN:
        return Eligibility(False, False, "ended", f"it is too late to decide: this call is {phase}")
    if person.name in spec.get("decisions", {}):
        final = f"{person.name} has already decided on this call, and decisions are final"
        return Eligibility(False, False, "decided", final)
    if person.name in (spec["requester"], spec["caller"].get("user")):
        return Eligibility(False, True, "own_call", "you cannot approve your own call. Ask someone else, or deny it")
    quorums, people = read_quorums(spec.get("quorums", ())), requirement_of(approval).people
    if any(quorum.people >= people for quorum in quorums) and not groups_that_count(approval, person):
        groups = " or ".join(sorted({group for quorum in quorums for group in quorum.groups}))
        return Eligibility(False, True, "not_in_group", f"only members of {groups} may approve this call")
    return Eligibility(True, True)
