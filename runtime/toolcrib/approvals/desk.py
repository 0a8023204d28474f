"""Opens, finds and closes a caller's approvals. It runs nothing."""

import asyncio
import itertools
import logging
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from toolcrib.approvals.store import CALLER_LABEL, REQUESTER_LABEL, Store
from toolcrib.approvals.tally import moved, standing
from toolcrib.core import clock, jsontext
from toolcrib.core.background import Background
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt, denied
from toolcrib.resources.approval import OPEN, CallerRecord, Phase
from toolcrib.resources.base import MAX_SPEC_BYTES
from toolcrib.resources.kinds import APPROVAL
from toolcrib.rules.decide import Need

MAX_PENDING = 50
log = logging.getLogger("toolcrib")


def record_of(caller: Caller) -> Json:
    fields = {name: getattr(caller, name) or None for name in CallerRecord.model_fields}
    return CallerRecord(**fields).wire()


def label_of(caller: Caller) -> str:
    """One label for all of a user's sessions, so that new sessions do not get round the cap."""
    return jsontext.digest([caller.agent, caller.tenant, caller.user, None if caller.user else caller.session])


def gone() -> Halt:
    """Says the same whether the approval is missing or someone else's."""
    return denied("unknown_approval", "You have no approval of that name.")


class Desk:
    def __init__(self, store: Store, background: Background) -> None:
        self.store, self._background = store, background
        self._creating: Counter[str] = Counter()
        self._asking: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def owned(self, name: str, caller: Caller) -> Json:
        await self.store.open()
        approval = await self.store.get(name)
        if approval is None or approval["spec"]["caller"] != record_of(caller):
            raise gone()
        return approval

    def all_of(self, caller: Caller) -> list[Json]:
        record = record_of(caller)
        return [item for item in self.store.known.of_caller(label_of(caller)) if item["spec"]["caller"] == record]

    async def open(self, call: Json, caller: Caller, need: Need, charge: Callable[[], Awaitable[None]]) -> str:
        """The approval for this exact call: one that is under way, or else a new one, for which `charge` runs."""
        if len(call["arguments"].encode()) > MAX_SPEC_BYTES:
            limit = f"the limit of {MAX_SPEC_BYTES // 1024} KiB for a call that needs approval"
            raise Halt("invalid", "arguments_too_large", f"The arguments are over {limit}. Send less.")
        call = call | {"caller": record_of(caller), "requester": await self.store.open()}
        # Replicas derive the same name from the same call, so the API server lets only one create it.
        stem = f"{call['tool'][:40].rstrip('.-')}-{jsontext.digest(call, 10)}"
        async with self._asking.setdefault(stem, asyncio.Lock()):
            return await self._find_or_create(stem, call, caller, need, charge)

    async def _find_or_create(
        self, stem: str, call: Json, caller: Caller, need: Need, charge: Callable[[], Awaitable[None]]
    ) -> str:
        names = (item["metadata"]["name"].rpartition("-") for item in self.all_of(caller))
        known = [int(serial) for start, _, serial in names if start == stem and serial.isdigit()]
        for serial in itertools.count(max(known, default=1)):
            name = f"{stem}-{serial}"
            if serial not in known:
                with ClusterError.ignoring(409):
                    await self._create(name, call, caller, need, charge)
                    return name
            approval = await self.store.get(name)
            if approval and call.items() <= approval["spec"].items() and _under_way(approval):
                break
        return name

    async def _create(
        self, name: str, call: Json, caller: Caller, need: Need, charge: Callable[[], Awaitable[None]]
    ) -> None:
        label = label_of(caller)
        pending = sum(standing(item)["phase"] in OPEN for item in self.store.known.of_caller(label))
        if pending + self._creating[label] >= MAX_PENDING:
            text = f"You already have {MAX_PENDING} calls waiting for approval. Wait for those; do not send more."
            raise Halt("limited", "too_many_pending", text)
        terms = {"by": need.by, "count": need.people, "why": " ".join(need.why)}
        expiry = {"expiresAt": clock.stamp(need.expires_after, timespec="milliseconds")}
        labels = {REQUESTER_LABEL: jsontext.digest(call["requester"]), CALLER_LABEL: label}
        approval = APPROVAL.new({"name": name, "labels": labels}, spec=call | terms | expiry)
        self._creating[label] += 1
        try:
            await self.store.check_guard(approval)
            await charge()
            await self.store.create(approval)
        finally:
            self._creating -= Counter([label])

    async def close(self, name: str, phase: Phase, message: str, **fields: Any) -> bool:
        """Ends an approval that has not been used, and says whether this did it."""
        while (approval := await self.store.get(name)) and standing(approval)["phase"] in OPEN:
            with ClusterError.ignoring(409):
                await self.store.set_status(approval, moved(approval, phase, message, **fields))
                return True
        return False

    async def cancel_all(self, caller: Caller) -> list[str]:
        await self.store.open()
        await self.store.refresh(label_of(caller))
        names = [item["metadata"]["name"] for item in self.all_of(caller) if standing(item)["phase"] in OPEN]
        return [name for name in names if await self.close(name, "Cancelled", "Cancelled by the caller")]

    async def finish(self, claimed: Json, phase: Phase, message: str) -> None:
        """Records how a claimed call ended. If the API server is away, that goes on after the call returns."""
        await asyncio.wait([self._background.start(self._record(claimed, phase, message))], timeout=2)

    async def _record(self, claimed: Json, phase: Phase, message: str) -> None:
        approval: Json | None = claimed
        while approval and approval["status"]["phase"] in ("Running", "Unknown"):
            try:
                with ClusterError.ignoring(409):
                    await self.store.set_status(approval, moved(approval, phase, message))
                    return
                approval = await self.store.get(claimed["metadata"]["name"])
            except ClusterError as error:
                if not error.passing:
                    log.warning("cannot record the outcome of %s: %s", claimed["metadata"]["name"], error)
                    return
                await asyncio.sleep(1)


def _under_way(approval: Json) -> bool:
    """Sending a call again collects its approval, or its denial: once, so that it can then be asked anew."""
    status = standing(approval)
    if status["phase"] == "Denied":
        return not status.get("collected") and clock.seconds_until(approval["spec"]["expiresAt"]) > 0
    return status["phase"] in (*OPEN, "Running")
