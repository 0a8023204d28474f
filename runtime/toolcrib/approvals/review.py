"""Shows calls that wait for a person, and records that person's decision."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Iterable

from toolcrib.approvals import people
from toolcrib.approvals.people import Eligibility, Person
from toolcrib.approvals.tally import ballots, current_status, leading, requirement_of, shortfall
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.kubernetes.informer import Informer
from toolcrib.core import clock, jsontext
from toolcrib.core.background import Background
from toolcrib.core.errors import ClusterError, SpecError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import MASK
from toolcrib.core.result import Halt
from toolcrib.resources.approval import OPEN, ApproverDecision
from toolcrib.resources.base import GROUP, MAX_SPEC_BYTES
from toolcrib.resources.kinds import APPROVAL, REVISION, TOOL
from toolcrib.schemas.arguments import Schema, read
from toolcrib.schemas.defaults import Defaults
from toolcrib.schemas.faults import Faults, worded
from toolcrib.schemas.normalise import Normaliser
from toolcrib.schemas.places import Document
from toolcrib.schemas.signature import as_meant
from toolcrib.state import history


def current(approval: Json) -> Json:
    """With the status that it should have, which the stored one may lag behind."""
    return approval | {"status": current_status(approval)}


def _age(approval: Json) -> tuple[str, str]:
    return approval["metadata"]["creationTimestamp"], approval["spec"]["expiresAt"]


async def find(cluster: Cluster, name: str, uid: str | None = None, *, namespace: str | None = None) -> Json:
    """Names are used again, so whoever has seen an approval asks for it by `uid` too."""
    kind, _, bare = name.rpartition("/")
    if kind.lower().removesuffix(f".{GROUP}") not in ("", "tca", APPROVAL.name.lower(), APPROVAL.plural):
        raise ToolcribError(f'"{name}" is not a ToolCallApproval')
    approval = await cluster.get(APPROVAL, bare, namespace)
    if approval is None:
        raise ToolcribError(f'there is no approval "{bare}" in the namespace {namespace or cluster.namespace}')
    if uid not in (None, approval["metadata"]["uid"]):
        raise ToolcribError(f"the call that you saw is gone, and {bare} now names another. Look at it again")
    return current(approval)


class Inbox:
    """What one reader has been told. A call that it was told of is followed to its end."""

    def __init__(self, *, everything: bool = False) -> None:
        self._everything = everything
        self._marks: dict[str, tuple[str, bool]] = {}
        self._told: dict[str, object] = {}
        """What the reader knows of each call. A write that only keeps the books is no news."""

    def news(self, approvals: Iterable[Json]) -> tuple[list[Json], list[str]]:
        """The approvals that have changed, oldest first, and the uids of those that were deleted."""
        marks, changed = {}, []
        for approval in approvals:
            uid, lapsed = approval["metadata"]["uid"], clock.seconds_until(approval["spec"]["expiresAt"]) <= 0
            marks[uid] = approval["metadata"]["resourceVersion"], lapsed
            if marks[uid] != self._marks.get(uid):
                approval = current(approval)
                wanted = self._everything or uid in self._told or approval["status"]["phase"] in OPEN
                if wanted and self._told.get(uid) != (news := (approval["metadata"]["generation"], summary(approval))):
                    self._told[uid] = news
                    changed.append(approval)
        gone = self._told.keys() - marks.keys()
        self._marks, self._told = marks, {uid: news for uid, news in self._told.items() if uid in marks}
        return sorted(changed, key=_age), list(gone)


async def listed(cluster: Cluster, *, everything: bool = False, all_namespaces: bool = False) -> list[Json]:
    approvals, _ = await cluster.list(APPROVAL, None if all_namespaces else cluster.namespace)
    return Inbox(everything=everything).news(approvals)[0]


async def watch(
    cluster: Cluster, name: str | None, *, everything: bool, all_namespaces: bool = False
) -> AsyncIterator[list[Json]]:
    """What `listed` gives, and then each change."""
    changed, background, inbox = asyncio.Event(), Background(), Inbox(everything=everything or bool(name))
    only = {"fieldSelector": f"metadata.name={name}"} if name else {}
    informer = Informer(
        cluster, APPROVAL, None if all_namespaces else cluster.namespace, lambda _: changed.set(), **only
    )
    await informer.load()
    background.start(informer.follow())
    try:
        while True:
            changed.clear()
            yield inbox.news(informer.objects.values())[0]
            await woken(changed)
    finally:
        await background.aclose()


async def woken(changed: asyncio.Event) -> None:
    """Returns within a second even with no change, because calls expire by the clock."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(changed.wait(), 1)


def summary(approval: Json) -> Json:
    spec, status = approval["spec"], approval["status"]
    return {
        "name": approval["metadata"]["name"],
        "namespace": approval["metadata"].get("namespace"),
        "uid": approval["metadata"]["uid"],
        "tool": spec["name"],
        "caller": spec["caller"],
        "phase": status["phase"],
        "message": status.get("message", ""),
        "open": status["phase"] in OPEN,
        "approvals": f"{len(status.get('approvers', ()))}/{status.get('required', spec['count'])}",
        "lacks": [quorum.wire() for quorum in leading(approval)[1]] if status["phase"] == "Pending" else [],
        "expiresAt": spec["expiresAt"],
        "preview": jsontext.clip(spec["arguments"], 120),
    }


def details(approval: Json) -> Json:
    """The whole call. Arguments stay JSON text, since a browser would round their integers."""
    spec, votes, needed = approval["spec"], ballots(approval), requirement_of(approval)
    decisions = [
        {"user": user, "verdict": decision["verdict"], "reason": decision.get("reason", "")}
        | {key: decision[key] for key in ("groups", "vouchedBy") if key in decision}
        for user, decision in sorted(spec.get("decisions", {}).items())
    ]
    return summary(approval) | {
        **{key: spec[key] for key in ("revision", "requester", "by", "why")},
        "sensitive": spec.get("sensitive", []),
        "arguments": indented(spec["arguments"]),
        "facts": spec.get("facts", {}),
        "quorums": [quorum.wire() for quorum in needed.quorums],
        "edits": [
            {
                "arguments": indented(vote.arguments),
                "by": vote.approvers,
                "lacks": [quorum.wire() for quorum in shortfall(approval, vote, needed)],
            }
            for vote in votes
            if vote.edited
        ],
        "decisions": decisions,
    }


def indented(arguments: str) -> str:
    try:
        return json.dumps(read(arguments), indent=2, ensure_ascii=False)
    except Halt:  # Anyone with kubectl can store any text as an edit.
        return arguments


def check_open(approval: Json) -> None:
    if approval["status"]["phase"] not in OPEN:
        raise ToolcribError(f"it is too late to decide: this call is {approval['status']['phase']}")


async def checked_edit(cluster: Cluster, approval: Json, text: str) -> str | None:
    """The edit as it is stored, or None if it changes nothing. A decision is final, so a bad one is refused here."""
    spec = approval["spec"]
    try:
        if not text.strip():
            raise ToolcribError("the edit is empty. For no arguments, write {}")
        original = read(spec["arguments"])
        withheld = dict.fromkeys(original.keys() & spec.get("sensitive", ()), MASK)
        arguments = withheld | read(text)
        edit = jsontext.by_name(arguments)
        if jsontext.canonical(arguments) == jsontext.canonical(original):
            return None
        if len(edit.encode()) > MAX_SPEC_BYTES:
            raise ToolcribError(f"the edit is over the limit of {MAX_SPEC_BYTES // 1024} KiB")
        schema, sensitive = await _schema_and_sensitive(cluster, spec, approval["metadata"]["namespace"])
        for name in sorted(sensitive & arguments.keys()):
            if name not in withheld or arguments[name] != MASK:
                raise ToolcribError(f'"{name}" is sensitive, and cannot be edited')
        _validate(schema, arguments, original, withheld)
    except Halt as halt:
        raise ToolcribError(halt.cause) from None
    return edit


async def _schema_and_sensitive(cluster: Cluster, spec: Json, namespace: str) -> tuple[Json, set[str]]:
    tool = await cluster.get(TOOL, spec["tool"], namespace)
    served = (tool["status"].get("revision"), tool["status"].get("canary", {}).get("revision")) if tool else ()
    name = history.revision_name(tool, spec["revision"]) if tool and spec["revision"] in served else ""
    revision = history.revision_of(kept) if (kept := await cluster.get(REVISION, name, namespace)) else None
    if not revision or not isinstance(schema := revision.definition.parameters, dict):
        raise ToolcribError(
            f"an edit cannot be checked, because the Tool {spec['tool']} no longer serves revision "
            f"{spec['revision']}. Approve the call as it is, or deny it"
        )
    python = revision.definition.python
    sensitive = {*spec.get("sensitive", ()), *revision.restrictions.sensitive}
    return as_meant(schema, python.source if python else None), sensitive


def _validate(schema: Json, arguments: Json, original: Json, withheld: Json) -> None:
    """A mask need not fit the schema, so the faults that masks cause are excused."""
    try:
        Schema(schema).accept(arguments, withheld)
    except Halt:
        if not withheld:
            raise
        Schema(schema).refuse_undeclared(arguments, withheld)
        root = Document(schema).root
        excused = {(f.path, f.problem) for f in Faults(Normaliser(Defaults())).find(original, root) if not f.path}
        found = Faults(Normaliser(Defaults())).find(arguments, root)
        faults = (f for f in found if (f.path, f.problem) not in excused and not withheld.keys() & f.path[:1])
        if lines := worded(faults, "the arguments"):
            raise ToolcribError("Invalid arguments: " + "\n".join(lines)) from None


async def eligibility(cluster: Cluster, approval: Json, person: Person | None = None) -> Eligibility:
    """Whether a person who has signed in, or else this client's own user, may decide on the call, and if not, why."""
    right = await people.has_right(cluster, person, approval["metadata"]["namespace"], approval["spec"]["tool"])
    return people.eligibility(approval, person.signed_in() if person else await people.whoami(cluster), has_right=right)


async def decide(
    cluster: Cluster,
    name: str,
    uid: str | None,
    verdict: str,
    reason: str = "",
    edit: str | None = None,
    *,
    person: Person | None = None,
    namespace: str | None = None,
) -> Json:
    """Adds a decision to the approval with that uid, and returns the approval.

    It is this client's own, or with `person`, one that this client vouches for once it has checked their RBAC.
    """
    approval, me = await find(cluster, name, uid, namespace=namespace), await people.whoami(cluster)
    metadata, who = approval["metadata"], person.signed_in() if person else me
    # The API server checks a client's own right, and its refusal says how to get it.
    right = not person or await people.has_right(cluster, person, metadata["namespace"], approval["spec"]["tool"])
    may = people.eligibility(approval, who, has_right=right)
    if not (may.deny if verdict == "Deny" else may.approve):
        raise ClusterError(403, may.message) if may.deny or not right else ToolcribError(may.message)
    fields = {
        "verdict": verdict,
        "reason": reason or None,
        "arguments": None if edit is None else await checked_edit(cluster, approval, edit),
        "groups": people.groups_that_count(approval, who) if "quorums" in approval["spec"] else None,
        "vouchedBy": me.name if person else None,
    }
    try:
        decisions = {who.name: ApproverDecision.read(fields).wire()}
        change = {"metadata": {"uid": metadata["uid"]}, "spec": {"decisions": decisions}}
        return current(await cluster.patch(APPROVAL, metadata["name"], change, metadata["namespace"]))
    except SpecError as error:
        raise ToolcribError(f"cannot record the decision: {error}") from None
    except ClusterError as error:
        raise ClusterError(error.code, str(error).split("denied request: ", 1)[-1]) from None
