"""Where approvals are kept: in the cluster, or in memory when there is none."""

import asyncio
import contextlib
import secrets
from collections import defaultdict
from collections.abc import Iterator
from typing import Protocol

from toolcrib.backends.cluster import Cluster, slim
from toolcrib.backends.mirror import Change, Mirror
from toolcrib.core import clock, jsontext
from toolcrib.core.background import Background
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.core.result import unavailable
from toolcrib.resources.base import DIGEST_KEY, GROUP
from toolcrib.resources.kinds import APPROVAL, SECRET, labels_of

REQUESTER_LABEL = f"{GROUP}/requester"
CALLER_LABEL = f"{GROUP}/caller"
GUARD = "toolcrib-approvals"


class Known:
    """The approvals that this process knows of, and whoever is waiting on them."""

    def __init__(self) -> None:
        self.by_name: dict[str, Json] = {}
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
            if not self._by_caller[caller]:
                del self._by_caller[caller]
            for listener in (*self._listeners.get(name, ()), *self._listeners.get(caller, ())):
                listener.set()


class Store(Protocol):
    known: Known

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

    async def create(self, approval: Json) -> Json: ...

    async def set_status(self, approval: Json, status: Json) -> Json:
        """Raises a ClusterError with code 409 if the approval has changed since it was read."""


class ClusterStore:
    def __init__(self, cluster: Cluster, background: Background) -> None:
        self.known = Known()
        self._cluster, self._background = cluster, background
        self._mirror: Mirror | None = None
        self._opening = asyncio.Lock()

    async def open(self) -> str:
        requester = await self._cluster.username()
        async with self._opening:
            if self._mirror is None:
                selector = f"{REQUESTER_LABEL}={jsontext.digest(requester)}"
                mirror = Mirror(
                    self._cluster, APPROVAL, self._cluster.namespace, self.known.apply, labelSelector=selector
                )
                await mirror.load()
                self._mirror = mirror
                self._background.start(mirror.follow())
        return requester

    async def check_guard(self, approval: Json) -> None:
        """Tries, as a dry run, to create the approval ready-approved. The admission policy must refuse that."""
        forged = approval["spec"] | {"arguments": "{}", "decisions": {"probe": {"verdict": "Approve"}}}
        metadata = {"generateName": "probe-", "labels": labels_of(approval)}
        try:
            await self._cluster.create(APPROVAL, APPROVAL.new(metadata, spec=forged), dryRun="All")
        except ClusterError as error:
            if f"'{GUARD}'" in str(error):
                return
            raise
        raise unavailable(
            "admission_policy_missing",
            f'This call needs approval, and the cluster lacks the ValidatingAdmissionPolicy "{GUARD}" that '
            "makes approvals trustworthy.",
        )

    async def key(self) -> bytes:
        secret = await self._cluster.get(SECRET, DIGEST_KEY) or {}
        if key := secret.get("data", {}).get("key"):
            return str(key).encode()
        raise unavailable("digest_key_missing", f'The operator has yet to create the Secret "{DIGEST_KEY}".')

    def _seen(self, approval: Json) -> Json:
        assert self._mirror
        self._mirror.put(slim(approval))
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

    async def create(self, approval: Json) -> Json:
        return self._seen(await self._cluster.create(APPROVAL, approval))

    async def set_status(self, approval: Json, status: Json) -> Json:
        return self._seen(await self._cluster.replace_status(APPROVAL, approval, status))


class MemoryStore:
    """With no API server nobody can prove who they are, so only a caller's own confirmation can succeed."""

    def __init__(self) -> None:
        self.known = Known()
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

    async def create(self, approval: Json) -> Json:
        if approval["metadata"]["name"] in self.known.by_name:
            raise ClusterError(409, "it already exists")
        old = [item for item in self.known.by_name.values() if clock.seconds_until(item["spec"]["expiresAt"]) < -3600]
        self.known.apply([*(Change(item, None) for item in old), Change(None, approval)])
        return approval

    async def set_status(self, approval: Json, status: Json) -> Json:
        if self.known.by_name.get(approval["metadata"]["name"]) is not approval:
            raise ClusterError(409, "it has changed")
        updated = approval | {"status": status}
        self.known.apply([Change(approval, updated)])
        return updated
