"""Opens, finds and closes a caller's approvals. It runs nothing."""

import asyncio
import contextlib
import itertools
import logging
import secrets
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

from toolcrib.approvals import quota
from toolcrib.approvals.stop_memory import StopMemory
from toolcrib.approvals.store import Store
from toolcrib.approvals.tally import current_status, phase_of, unbound, with_phase
from toolcrib.clients.redis import RedisStore
from toolcrib.core import clock, jsontext
from toolcrib.core.background import Background
from toolcrib.core.caller import Caller, VouchedCaller
from toolcrib.core.errors import ClusterError, RedisUnavailable
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, denied
from toolcrib.policy.access import ApprovalRequirement
from toolcrib.policy.decision import Decision
from toolcrib.policy.snapshot import Snapshot
from toolcrib.resources.approval import CALLER_LABEL, OPEN, REQUESTER_LABEL, CallerRecord, Phase
from toolcrib.resources.base import MAX_SPEC_BYTES
from toolcrib.resources.kinds import APPROVAL

MAX_PENDING = 50
RETRY_SECONDS = 60
"""For how long a call whose outcome was lost is taken for a retry, from when it is first sent again."""
_CLOCK_SKEW_SECONDS = 300
log = logging.getLogger("toolcrib")


def record_of(caller: Caller) -> Json:
    fields = {name: getattr(caller, name) or None for name in CallerRecord.model_fields}
    return CallerRecord(**fields).wire()


def label_of(caller: Caller) -> str:
    """One label for all of a user's sessions, so that new sessions do not get round the cap."""
    return jsontext.digest([caller.agent, caller.tenant, caller.user, None if caller.user else caller.session])


def gone() -> Halt:
    """Says the same whether the approval is missing or someone else's."""
    return denied(Reason.UNKNOWN_APPROVAL, "You have no approval of that name.")


def warning(earlier_attempt: str) -> str:
    return (
        f"Warning: this same call was asked for before, as {earlier_attempt}, and its outcome is unknown. "
        "It may already have taken effect."
    )


class ApprovalService:
    """The approvals of one Toolbox's callers."""

    def __init__(self, store: Store, background: Background, redis: RedisStore | None, namespace: str) -> None:
        self.store, self._background, self._redis, self._namespace = store, background, redis, namespace
        self._creating: list[tuple[str, int]] = []
        """The caller label and the size of each approval that is on its way to the store."""
        self.stops, self._revoking = StopMemory(store), asyncio.Lock()
        self._asking: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self.closed = False

    async def owned(self, name: str, caller: Caller) -> Json:
        await self.store.open()
        approval = await self.store.get(name)
        if approval is None or approval["spec"]["caller"] != record_of(caller):
            raise gone()
        return approval

    async def follow(self) -> None:
        """Starts to watch approvals, if nothing has yet. `cached`, `all_of` and `listening` rest on that."""
        await self.store.open()

    def cached(self, name: str) -> Json | None:
        return self.store.known.by_name.get(name)

    def listening(self, subject: str | Caller, event: asyncio.Event) -> contextlib.AbstractContextManager[None]:
        """Sets `event` when the approval of that name changes, or any approval of that caller's."""
        return self.store.known.listening(subject if isinstance(subject, str) else label_of(subject), event)

    async def update_status(self, approval: Json, status: Json) -> None:
        """Raises a ClusterError with code 409 if the approval has changed since it was read."""
        await self.store.set_status(approval, status)

    def all_of(self, caller: Caller) -> list[Json]:
        record = record_of(caller)
        return [item for item in self.store.known.of_caller(label_of(caller)) if item["spec"]["caller"] == record]

    async def open(self, call: Json, decision: Decision, charge: Callable[[], Awaitable[None]]) -> str:
        """The approval for this exact call: one that is under way or lost, or a new one, for which `charge` runs."""
        caller, requirement = decision.request.caller, decision.requirement
        assert requirement
        if len(call["arguments"].encode()) > MAX_SPEC_BYTES:
            limit = f"the limit of {MAX_SPEC_BYTES // 1024} KiB for a call that needs approval"
            raise Halt("invalid", Reason.ARGUMENTS_TOO_LARGE, f"The arguments are over {limit}.", advice=" Send less.")
        call = call | {"caller": record_of(caller), "requester": await self.store.open()}
        # Replicas derive the same name from the same call, so the API server lets only one create it.
        stem = f"{call['tool'][:40].rstrip('.-')}-{jsontext.digest(call, 10)}"
        async with self._asking.setdefault(stem, asyncio.Lock()):
            names = (item["metadata"]["name"].rpartition("-") for item in self.all_of(caller))
            known = [int(serial) for start, _, serial in names if start == stem and serial.isdigit()]
            for serial in itertools.count(max(known, default=1)):
                name = f"{stem}-{serial}"
                if serial not in known:
                    earlier = self._earlier_attempt(call, caller)
                    if earlier and await self._is_retry(earlier, requirement):
                        return earlier
                    with ClusterError.ignoring(409):
                        await self._create(name, call | _terms(decision, earlier), caller, charge)
                        return name
                approval = await self.store.get(name)
                if approval and call.items() <= approval["spec"].items() and _under_way(approval):
                    # Another replica has just created it, and may die before it binds it. An approval that nobody
                    # has decided on grants nothing yet, so binding it here is the same as asking.
                    if not approval["spec"].get("decisions"):
                        await self._bind(approval)
                    break
            return name

    def _earlier_attempt(self, call: Json, caller: Caller) -> str | None:
        """The user's latest approval of this call that has no known outcome, in any session and of any revision."""
        attempts = [
            (approval["spec"]["expiresAt"], approval["metadata"]["name"])
            for approval in self.store.known.of_caller(label_of(caller))
            if all(approval["spec"].get(field) == call.get(field) for field in ("tool", "arguments", "digest"))
            and current_status(approval)["phase"] in ("Running", "Unknown")
        ]
        return max(attempts)[1] if attempts else None

    async def _is_retry(self, name: str, requirement: ApprovalRequirement) -> bool:
        """Whether sending a lost call again is a retry, which must not become a new request.

        Clients retry several times, and the model may see only the last answer. So the first retry starts a period,
        shared by all replicas, in which each gets the same answer. After that, the call is taken to be meant.
        """
        while (approval := await self.store.get(name)) and (status := current_status(approval))["phase"] == "Unknown":
            if "askAgainAt" in status:
                return clock.seconds_until(status["askAgainAt"]) > 0
            until = clock.stamp(min(RETRY_SECONDS, requirement.expires_after), timespec="milliseconds")
            with ClusterError.ignoring(409):
                await self.store.set_status(approval, status | {"askAgainAt": until})
                return True
        return False

    async def _create(self, name: str, spec: Json, caller: Caller, charge: Callable[[], Awaitable[None]]) -> None:
        label = label_of(caller)
        labels = {REQUESTER_LABEL: jsontext.digest(spec["requester"]), CALLER_LABEL: label}
        approval = APPROVAL.new({"name": name, "labels": labels}, spec=spec)
        self.store.prune()
        self._creating.append(entry := (label, quota.size_of(approval)))
        try:
            self._check_room(label, caller)
            await self.store.check_guard(approval)
            await charge()
            created = await self.store.create(approval)
        finally:
            self._creating.remove(entry)
        await self._bind(created)

    def _check_room(self, label: str, caller: Caller) -> None:
        known = self.store.known
        own, coming = known.of_caller(label), [size for whose, size in self._creating if whose == label]
        if sum(current_status(item)["phase"] in OPEN for item in own) + len(coming) > MAX_PENDING:
            text = f"You already have {MAX_PENDING} calls waiting for approval."
            raise Halt("limited", Reason.TOO_MANY_PENDING, text, advice=" Wait for those; do not send more.")
        agents: list[int] = []
        if type(caller) is VouchedCaller:
            names = (
                name for name, item in known.by_name.items() if item["spec"]["caller"].get("agent") == caller.agent
            )
            agents = [*(known.sizes[name] for name in names), *(size for _, size in self._creating)]
        for whose, limit, sizes in (
            ("one caller", quota.MAX_PER_CALLER, [*(known.sizes[item["metadata"]["name"]] for item in own), *coming]),
            ("one agent's users", quota.MAX_PER_VOUCHER, agents),
            ("all callers", quota.MAX_IN_ALL, [*known.sizes.values(), *(size for _, size in self._creating)]),
        ):
            if quota.Usage(len(sizes), sum(sizes)).exceeds(limit):
                text = f"Approval cannot be asked for: the limit for {whose} is {limit}, recent ones included."
                raise Halt("limited", Reason.TOO_MANY_APPROVALS, text, 60, advice=" The call did not run. Retry later.")

    async def _bind(self, created: Json) -> None:
        """Writes into status what only the API server could choose, and so what no copy of the object can match."""
        metadata = created["metadata"]
        binding = {"uid": metadata["uid"], "askedVersion": metadata["resourceVersion"]}
        approval: Json | None = created
        while approval and approval["metadata"]["uid"] == metadata["uid"] and unbound(approval):
            with ClusterError.ignoring(409):
                await self.store.set_status(approval, current_status(approval) | binding)
                return
            approval = await self.store.get(metadata["name"])

    async def close(self, name: str, phase: Phase, message: str, **fields: Any) -> bool:
        """Ends an approval that has not been used, and says whether this did it."""
        while (approval := await self.store.get(name)) and current_status(approval)["phase"] in OPEN:
            with ClusterError.ignoring(409):
                await self.store.set_status(approval, with_phase(approval, phase, message, **fields))
                return True
        return False

    def observe(self, snapshot: Snapshot) -> None:
        for approval, cause in self.stops.observe(snapshot):
            self._revoke(approval, cause)

    def _revoke(self, approval: Json, message: str) -> None:
        """Cancels an approval in the background. They go one at a time, since a stop may end thousands."""
        name, uid = approval["metadata"]["name"], approval["metadata"]["uid"]

        async def cancel() -> None:
            try:
                async with self._revoking:
                    known = self.cached(name)
                    if known and known["metadata"]["uid"] == uid and phase_of(known) in OPEN:
                        await self.close(name, "Cancelled", message)
            except ClusterError as error:
                log.warning("cannot cancel %s: %s", name, error)

        self._background.start(cancel())

    async def cancel_all(self, caller: Caller) -> list[str]:
        await self.store.open()
        await self.store.refresh(label_of(caller))
        names = [item["metadata"]["name"] for item in self.all_of(caller) if current_status(item)["phase"] in OPEN]
        return [name for name in names if await self.close(name, "Cancelled", "Cancelled by the caller")]

    async def claim(self, approval: Json, **fields: Any) -> Json:
        """Marks the call as Running. The write names the version that was judged, so of all who try, one succeeds."""
        running = with_phase(approval, "Running", "Running", claim=secrets.token_hex(8), **fields)
        try:
            return await self.store.set_status(approval, running)
        except (ClusterError, asyncio.CancelledError) as error:
            if not isinstance(error, ClusterError) or error.passing:
                # The write may have arrived without its answer. Left so, a call that never started would be Unknown.
                message = "The agent claimed it, and could not start it"
                self._background.start(self._record(approval | {"status": running}, None, "Cancelled", message))
            raise

    async def was_used(self, claimed: Json) -> bool:
        """Whether Redis knows of an earlier claim. Restoring a snapshot of etcd makes the cluster forget one."""
        if self._redis:
            with contextlib.suppress(RedisUnavailable):
                left = clock.seconds_until(claimed["spec"]["expiresAt"]) + _CLOCK_SKEW_SECONDS
                return not await self._redis.claim(self._namespace, claimed["metadata"]["uid"], left)
        return False

    async def finish(self, claimed: Json, phase: Phase, message: str) -> None:
        """Records how a claimed call ended. If the API server is away, that goes on after the call returns."""
        await asyncio.wait([self._background.start(self._record(claimed, claimed, phase, message))], timeout=2)

    async def _record(self, claimed: Json, latest: Json | None, phase: Phase, message: str) -> None:
        name, claim = claimed["metadata"]["name"], claimed["status"].get("claim")
        while True:
            try:
                latest = latest or await self.store.get(name)
                status = latest["status"] if latest else {}
                if latest and status.get("claim") == claim and status["phase"] in ("Running", "Unknown"):
                    await self.store.set_status(latest, with_phase(latest, phase, message))
                return
            except ClusterError as error:
                latest = None
                if error.passing:
                    await asyncio.sleep(1)
                elif error.code != 409:
                    log.warning("cannot record the outcome of %s: %s", name, error)
                    return


def _terms(decision: Decision, earlier: str | None) -> Json:
    """The part of a new approval's spec that identical calls need not share."""
    requirement = decision.requirement
    assert decision.tool and requirement
    return {
        "toolUid": decision.tool.state.uid,
        "by": requirement.by,
        "count": requirement.people,
        **({"quorums": [quorum.wire() for quorum in requirement.quorums]} if requirement.quorums else {}),
        **({"facts": dict(decision.facts_shown)} if decision.facts_shown else {}),
        "why": " ".join((warning(earlier), *requirement.why) if earlier else requirement.why),
        **({"earlierAttempt": earlier} if earlier else {}),
        "askedAt": clock.stamp(timespec="microseconds"),
        "expiresAt": clock.stamp(requirement.expires_after, timespec="milliseconds"),
    }


def _under_way(approval: Json) -> bool:
    """Sending a call again collects its approval, or its denial: once, so that it can then be asked anew."""
    status = current_status(approval)
    if status["phase"] == "Denied":
        return not status.get("collected") and clock.seconds_until(approval["spec"]["expiresAt"]) > 0
    return status["phase"] in (*OPEN, "Running")
