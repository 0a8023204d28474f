"""Where approvals are kept: in the cluster, or in memory when there is none."""

import asyncio
import contextlib
import secrets
from collections import defaultdict
from collections.abc import Iterator
from typing import Protocol

from toolcrib.approvals import quota
from toolcrib.approvals.guard import GUARD, is_guarded
from toolcrib.approvals.revocation import asked_version
from toolcrib.approvals.tally import phase_of
from toolcrib.clients.kubernetes.cluster import Cluster, slim
from toolcrib.clients.kubernetes.informer import Change, Informer, version_of
from toolcrib.core import clock, jsontext
from toolcrib.core.background import Background
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.core.result import unavailable
from toolcrib.policy.policy import Policy
from toolcrib.resources.approval import CALLER_LABEL, OPEN, REQUESTER_LABEL
from toolcrib.resources.base import DIGEST_KEY, STOP_LABEL
from toolcrib.resources.kinds import APPROVAL, POLICY, SECRET, labels_of
from toolcrib.state.policies import policy_record


class ApprovalCache:
    """The approvals that this process knows of, and whoever is waiting on them."""

    def __init__(self) -> None:
        self.by_name: dict[str, Json] = {}
        self.sizes: dict[str, int] = {}
        self._by_caller: dict[str, dict[str, Json]] = defaultdict(dict)
        self._listeners: dict[str, set[asyncio.Event]] = {}

    @contextlib.contextmanager
    def listening(self, subject: str, event: asyncio.Event) -> Iterator[None]:
        """Sets `event` when the approval of that name changes, or any approval with that caller label."""
        self._listeners.setdefault(subject, set()).add(event)
        try:
            yield
        finally:
            self._listeners[subject].discard(event)
            if not self._listeners[subject]:
                del self._listeners[subject]

    def of_caller(self, caller: str) -> list[Json]:
        return list(self._by_caller.get(caller, {}).values())

    def apply(self, changes: list[Change]) -> None:
        for change in changes:
            name, caller = change.latest["metadata"]["name"], labels_of(change.latest).get(CALLER_LABEL, "")
            for index in (self.by_name, self._by_caller[caller]):
                index.pop(name, None)
                if change.new:
                    index[name] = change.new
            self.sizes.pop(name, None)
            if change.new:
                self.sizes[name] = quota.size_of(change.new)
            if not self._by_caller[caller]:
                del self._by_caller[caller]
            for listener in (*self._listeners.get(name, ()), *self._listeners.get(caller, ())):
                listener.set()


class Store(Protocol):
    """Where approvals are kept."""

    known: ApprovalCache

    async def open(self) -> str:
        """Brings `known` up to date on first use, and gives the requester's user name."""

    async def check_guard(self, approval: Json) -> None:
        """Raises Halt unless decisions on this approval can be trusted."""

    async def key(self) -> bytes:
        """The key for digests of sensitive arguments, which every replica shares."""

    async def get(self, name: str) -> Json | None:
        """The approval as it is this moment, if this requester made it."""

    async def refresh(self, caller: str) -> None:
        """Brings one caller's approvals in `known` up to this moment."""

    async def recall_stops(self, approval: Json) -> None:
        """Finds out what `missed_stops` gives for this approval. It may take a second, once."""

    def missed_stops(self, approval: Json) -> list[Policy]:
        """The stops that are known to have stood after the approval was asked for, and before the store was opened."""

    def prune(self) -> None:
        """Removes finished approvals, where that is the store's job."""

    async def create(self, approval: Json) -> Json: ...

    async def set_status(self, approval: Json, status: Json) -> Json:
        """Raises a ClusterError with code 409 if the approval has changed since it was read."""


class ClusterStore:
    """Keeps approvals as ToolCallApprovals, and follows those that this account has asked for."""

    def __init__(self, cluster: Cluster, background: Background) -> None:
        self.known = ApprovalCache()
        self._cluster, self._background = cluster, background
        self._informer: Informer | None = None
        self._opening, self._recalling = asyncio.Lock(), asyncio.Lock()
        self._inherited: dict[str, int] = {}
        """By uid, the versions at which approvals were asked for that waited before the store was opened."""
        self._missed: list[tuple[int, Policy]] = []

    async def open(self) -> str:
        requester = await self._cluster.username()
        async with self._opening:
            if self._informer is None:
                selector = f"{REQUESTER_LABEL}={jsontext.digest(requester)}"
                informer = Informer(
                    self._cluster, APPROVAL, self._cluster.namespace, self.known.apply, labelSelector=selector
                )
                await informer.load()
                self._informer = informer
                waiting = (each for each in informer.objects.values() if phase_of(each) in OPEN)
                self._inherited = {each["metadata"]["uid"]: asked_version(each) for each in waiting}
                self._background.start(informer.follow())
        return requester

    async def check_guard(self, approval: Json) -> None:
        if not await is_guarded(self._cluster, approval["spec"], labels_of(approval)):
            lack = f'the ValidatingAdmissionPolicy "{GUARD}" that makes approvals trustworthy'
            raise unavailable(
                Reason.ADMISSION_POLICY_MISSING, f"This call needs approval, and the cluster lacks {lack}."
            )

    async def key(self) -> bytes:
        secret = await self._cluster.get(SECRET, DIGEST_KEY) or {}
        if key := secret.get("data", {}).get("key"):
            return str(key).encode()
        raise unavailable(Reason.DIGEST_KEY_MISSING, f'The operator has yet to create the Secret "{DIGEST_KEY}".')

    def _seen(self, approval: Json) -> Json:
        assert self._informer
        self._informer.put(slim(approval))
        return approval

    async def get(self, name: str) -> Json | None:
        approval = await self._cluster.get(APPROVAL, name)
        mine = approval and approval["spec"]["requester"] == await self._cluster.username()
        return self._seen(approval) if approval and mine else None

    async def refresh(self, caller: str) -> None:
        selector = f"{REQUESTER_LABEL}={jsontext.digest(await self._cluster.username())},{CALLER_LABEL}={caller}"
        approvals, _ = await self._cluster.list(APPROVAL, self._cluster.namespace, labelSelector=selector)
        for approval in approvals:
            self._seen(approval)

    async def recall_stops(self, approval: Json) -> None:
        """Has the API server replay the changes to stops, in case one came and went while nobody watched.

        Its history is short. Where that no longer reaches back to the oldest approval, it may reach to the next.
        """
        if approval["metadata"]["uid"] not in self._inherited:
            return
        async with self._recalling:
            for version in sorted(self._inherited.values()):
                with ClusterError.ignoring(410):
                    events = self._cluster.watch(
                        POLICY, self._cluster.namespace, version, labelSelector=STOP_LABEL, timeoutSeconds="1"
                    )
                    stops = [stop async for event, stop in events if event != "BOOKMARK"]
                    self._missed = [(version_of(stop), Policy(policy_record(stop))) for stop in stops]
                    break
            self._inherited = {}

    def missed_stops(self, approval: Json) -> list[Policy]:
        return [stop for version, stop in self._missed if version > asked_version(approval)]

    def prune(self) -> None:
        """The operator does that. An agent has no right to delete an approval."""

    async def create(self, approval: Json) -> Json:
        return self._seen(await self._cluster.create(APPROVAL, approval))

    async def set_status(self, approval: Json, status: Json) -> Json:
        return self._seen(await self._cluster.replace_status(APPROVAL, approval, status))


class MemoryStore:
    """With no API server nobody can prove who they are, so only a caller's own confirmation can succeed."""

    def __init__(self) -> None:
        self.known = ApprovalCache()
        self._key = secrets.token_bytes()

    async def open(self) -> str:
        return "local"

    async def key(self) -> bytes:
        return self._key

    async def check_guard(self, approval: Json) -> None:
        """Nothing outside this process can write a decision."""

    async def get(self, name: str) -> Json | None:
        return self.known.by_name.get(name)

    async def refresh(self, caller: str) -> None:
        """`known` is the only copy."""

    async def recall_stops(self, approval: Json) -> None:
        """No approval is older than the Toolbox."""

    def missed_stops(self, approval: Json) -> list[Policy]:
        return []

    def prune(self) -> None:
        def old(approval: Json) -> bool:
            kept = 3600 if quota.disposable(approval) else quota.UNKNOWN_KEPT_SECONDS
            return clock.seconds_until(quota.finished_at(approval)) < -kept

        known = self.known
        known.apply([Change(each, None) for each in known.by_name.values() if old(each)])
        sized = ((each, known.sizes[name]) for name, each in known.by_name.items())
        known.apply([Change(each, None) for each in quota.surplus(sized)])

    async def create(self, approval: Json) -> Json:
        if approval["metadata"]["name"] in self.known.by_name:
            raise ClusterError(409, "it already exists")
        assigned = {"uid": secrets.token_hex(), "resourceVersion": "0", "creationTimestamp": clock.stamp()}
        approval = approval | {"metadata": approval["metadata"] | assigned}
        self.known.apply([Change(None, approval)])
        return approval

    async def set_status(self, approval: Json, status: Json) -> Json:
        if self.known.by_name.get(approval["metadata"]["name"]) is not approval:
            raise ClusterError(409, "it has changed")
        updated = approval | {"status": status}
        self.known.apply([Change(approval, updated)])
        return updated
