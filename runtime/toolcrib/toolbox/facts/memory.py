"""Memory: the lists that Remember rules add to, and that conditions read.

A call must not be judged on a list while another call that may add to it is running. So a writer leaves a note in the
ledger before it runs, and removes it in the step that stores its mark, and a reader waits until there are no notes.

That leaves the time before the note, in which the writer is still being judged or waits for its turn. Calls that reach
different processes have no order, but those of one batch do. So a writer also announces itself in its own process as
it arrives, and a reader there waits for it. Of two calls that both read and write, the later waits for the earlier.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from time import monotonic
from typing import Any, NamedTuple

from pydantic_core import from_json

from toolcrib.clients import ledger
from toolcrib.clients.ledger import Ledger, ListBusy, ListFull, ListRead, Mark
from toolcrib.core.caller import Caller
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt
from toolcrib.policy.evaluation import Fault, MemoryList
from toolcrib.policy.policy import BoundRule
from toolcrib.policy.snapshot import PolicySet
from toolcrib.policy.subjects import subject, unidentified
from toolcrib.resources.base import seconds
from toolcrib.toolbox.facts.outage import NeverGuessing
from toolcrib.toolbox.facts.sealing import Sealer

MAX_WAIT_SECONDS = 30.0
_NEVER_GUESSING = NeverGuessing("memory")


class Recalled(NamedTuple):
    """The values of each list, or a Fault, and whether the call had to wait for them."""

    lists: dict[MemoryList, Any]
    waited: bool


class _Announcement(NamedTuple):
    """A call in this process that may add to these lists."""

    serial: int
    keys: Collection[str]
    ended: asyncio.Event


class Memory:
    """Reads and writes callers' lists. `call` is always the id of the call that does so."""

    def __init__(self, its_ledger: Ledger, sealer: Sealer) -> None:
        self._ledger, self._sealer = its_ledger, sealer
        self._serials = itertools.count()
        self._announced: dict[str, _Announcement] = {}
        self._announced_for: dict[str, dict[str, _Announcement]] = {}

    def announce(self, call: str, keys: Collection[str]) -> None:
        self._announced[call] = announcement = _Announcement(next(self._serials), keys, asyncio.Event())
        for key in keys:
            self._announced_for.setdefault(key, {})[call] = announcement

    def withdraw(self, call: str) -> None:
        if announcement := self._announced.pop(call, None):
            announcement.ended.set()
            for key in announcement.keys:
                del self._announced_for[key][call]
                if not self._announced_for[key]:
                    del self._announced_for[key]

    def _ahead_of(self, call: str, reads: Iterable[ListRead]) -> _Announcement | None:
        """The last in line of the announced calls that this one waits for."""
        mine = self._announced.get(call)
        others = (each for read in reads for each in reversed(self._announced_for.get(read.key, {}).values()))
        return next((each for each in others if not mine or each.serial < mine.serial), None)

    async def recall(
        self,
        call: str,
        lists: Collection[MemoryList],
        policies: PolicySet,
        caller: Caller,
        *,
        wait: bool,
        arriving: bool,
    ) -> Recalled:
        """With `wait`, it waits for the notes of other calls. If it is `arriving`, it also waits for announced calls.

        A call that is further on may hold a concurrency slot or a note that those calls are waiting for.
        """
        try:
            return await self._open(call, lists, policies, caller, wait=wait, arriving=arriving and wait)
        except Halt as halt:
            return Recalled(dict.fromkeys(lists, Fault(halt.cause.removesuffix("."), halt=halt.copy())), False)

    async def reserve(
        self,
        call: str,
        writes: Mapping[str, BoundRule],
        hold: float,
        lists: Collection[MemoryList],
        policies: PolicySet,
        caller: Caller,
    ) -> Recalled:
        """Leaves the call's notes, and in the same step reads again the lists that it was judged on. Raises Halt."""
        await self._sealer.cipher()
        try:
            return await self._open(call, lists, policies, caller, list(writes), hold)
        except ListFull as full:
            rule = writes[full.args[0]]
            assert rule.spec.remember
            name, by = rule.spec.remember.name, rule.spec.remember.by
            cause = (
                f'The list "{name}" of this {by} is full, at {ledger.MAX_VALUES} values, and the call may add to it.'
            )
            advice = " The call did not run. It can run once older values have expired."
            raise Halt("limited", Reason.LIST_FULL, cause, advice=advice, rule=rule.id) from None

    async def _open(
        self,
        call: str,
        lists: Collection[MemoryList],
        policies: PolicySet,
        caller: Caller,
        writes: Sequence[str] = (),
        hold: float = 0,
        wait: bool = True,
        arriving: bool = False,
    ) -> Recalled:
        parts = [(each, read) for each in lists for read in _reads(each, policies, caller)]
        reads = [read for _, read in parts]
        give_up, pause, waited = monotonic() + MAX_WAIT_SECONDS, 0.001, False
        while True:
            if not (ahead := arriving and self._ahead_of(call, reads)):
                with contextlib.suppress(ListBusy), _NEVER_GUESSING:
                    stored = await self._ledger.open(call, reads, writes, hold, wait=wait)
                    # It looks again, because the rest of its batch has arrived while it asked.
                    if not (ahead := arriving and self._ahead_of(call, reads)):
                        break
            waited, pause = True, min(2 * pause, 0.1)
            try:
                async with asyncio.timeout(give_up - monotonic()):
                    await (ahead.ended.wait() if ahead else asyncio.sleep(pause))
            except TimeoutError:
                cause = "Another call is still running, and a policy on this call depends on how that one ends."
                raise Halt(
                    "limited", Reason.LIST_BUSY, cause, 1.0, advice=" The call did not run. Retry shortly."
                ) from None
        texts: dict[MemoryList, set[bytes]] = {each: set() for each in lists}
        for (each, read), sealed in zip(parts, stored, strict=True):
            if sealed:
                texts[each].update(await self._sealer.unseal(read.key, sealed))
        return Recalled({each: [from_json(text) for text in sorted(found)] for each, found in texts.items()}, waited)

    async def store(self, call: str, writes: Collection[str], marks: Iterable[tuple[str, BoundRule, str]]) -> None:
        """Adds each text to the list of its key, and removes the call's notes. Raises Halt."""
        sealed = [
            Mark(key, await self._sealer.seal(key, text), seconds(rule.spec.remember.lasts))
            for key, rule, text in marks
            if rule.spec.remember
        ]
        with _NEVER_GUESSING:
            await self._ledger.close(call, list(writes), sealed)


def key_for(rule: BoundRule, caller: Caller) -> str | None:
    """The key of the list that a rule adds to, if it is a Remember rule and the caller has one."""
    remember = rule.spec.remember
    if remember and (whose := subject(remember.by, caller)):
        return _key(MemoryList.of(rule.owner, remember.name), whose)
    return None


def _key(of: MemoryList, whose: str) -> str:
    return (
        f"{'cluster' if of.cluster_wide else 'namespace'}:{'enforced' if of.enforced else 'dry-run'}:{of.name}:{whose}"
    )


def _reads(of: MemoryList, policies: PolicySet, caller: Caller) -> list[ListRead]:
    """A list is the caller's session's and their user's as one, so its values outlast a change of `by`."""
    reads = []
    for part in (of,) if of.enforced else (of, of._replace(enforced=True)):
        longest = 0.0
        for rule in policies.writers.get(part, ()):
            assert rule.spec.remember
            if not subject(rule.spec.remember.by, caller):
                raise unidentified(rule, rule.spec.remember.by)
            longest = max(longest, seconds(rule.spec.remember.lasts))
        reads += [ListRead(_key(part, whose), longest) for by in ("session", "user") if (whose := subject(by, caller))]
    return reads
