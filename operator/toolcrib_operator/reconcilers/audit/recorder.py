"""Follows what the other reconcilers publish, and adds what is news to each namespace's `events` stream."""

import asyncio
import contextlib
import json
import secrets
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from toolcrib.clients.audit_streams import AuditStreams, Fact
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.kubernetes.informer import Change, Informer, version_of
from toolcrib.core import clock, jsontext
from toolcrib.core.errors import ClusterError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import APPROVAL, CONFIG_MAP, POLICY, Kind
from toolcrib_operator import log
from toolcrib_operator.reconcilers.audit import events
from toolcrib_operator.reconcilers.audit.masking import State
from toolcrib_operator.runtime import metrics
from toolcrib_operator.runtime.leader import LeaderElector

MAX_WAITING = 10_000
"""Changes that may wait for Redis. Beyond that, only how things stand when it returns is recorded."""
_BATCH, _BATCH_BYTES = 200, 2**20
_REPLAYED = (POLICY, APPROVAL)
"""Stops and decisions take effect without the operator, and can be gone again before it returns."""
_POSITIONS = "_watches"
"""In place of a namespace, this names the register of how far each of those watches has been recorded."""

Watch = tuple[Kind, str | None]
Register = dict[str, dict[str, str]]
"""By subject and then by part, the summary that was last recorded, as JSON text."""


class Sighting(NamedTuple):
    """A resource as it was seen at one time. With no resource, it was gone."""

    namespace: str
    subject: str
    kind: Kind | None
    resource: Json | None
    time: str


class AuditRecorder:
    """Records decisions, endings of approvals, stops and changes, in the order in which the operator saw them.

    It serves all namespaces, because one that was emptied while the operator was down has no reconcilers.
    """

    def __init__(
        self, cluster: Cluster, informers: Mapping[str | None, Mapping[Kind, Informer]], leader: LeaderElector
    ) -> None:
        """`informers` are by watched namespace. The one key is None if all namespaces are watched."""
        self._cluster, self._informers, self._leader = cluster, informers, leader
        self.redis = AuditStreams.configured()
        self._registers: dict[str, Register] = {}
        self._waiting: deque[Sighting] = deque()
        self._missed: deque[Sighting] = deque()
        """What happened before this operator led. It is recorded first."""
        self._whole = False
        """Whether every change since everything was last seen is waiting or recorded."""
        self._present: set[tuple[str, str]] | None = None
        """The subjects that there were then, until the registers have been searched for others."""
        self._most = MAX_WAITING
        self._woken = asyncio.Event()
        self._recorded_positions: dict[Watch, int] = {}
        self._unsent: tuple[str, list[Fact], str] | None = None
        """A batch whose fate is unknown. It is sent again as it was, so that Redis can tell if it has it."""

    async def aclose(self) -> None:
        if self.redis:
            await self.redis.aclose()

    def on_change(self, kind: Kind, change: Change) -> None:
        if not self._whole or kind not in events.KINDS:
            return
        old, new = change
        if old and not (new and events.subject_of(kind, old) == events.subject_of(kind, new)):
            self._waiting.append(_sighting(kind, old, gone=True))
        if new:
            self._waiting.append(_sighting(kind, new))
        self._whole = len(self._waiting) < self._most
        self._woken.set()

    def has_recorded(self, approval: Json) -> bool:
        """Whether the approval has ended and all of its story is in Redis, so that it may be deleted."""
        if not self.redis:
            return True
        register = self._registers.get(namespace := approval["metadata"]["namespace"], {})
        story = events.story_of(APPROVAL, approval, self._state(namespace)) or {}
        told = register.get(events.subject_of(APPROVAL, approval)) == {key: _text(part) for key, part in story.items()}
        return told and not self._unsent and story["ending"].summary["phase"] not in events.UNFINISHED

    def _state(self, namespace: str) -> State:
        informer = (self._informers.get(namespace) or self._informers[None])[CONFIG_MAP]
        return lambda name: informer.objects.get((namespace, name))

    async def run(self) -> None:
        """Never ends. Start it once the informers are loaded."""
        if not (redis := self.redis):
            return
        listed, trouble = self._positions(), None
        self._see_everything()
        while True:
            try:
                if listed:
                    await self._replay(redis, listed)
                    listed = {}
                await self._catch_up(redis)
                trouble = None
                await self._woken.wait()
                await self._lull()
            except ToolcribError as error:
                metrics.FAILURES.inc()
                if not trouble:
                    log.warning("decisions and changes wait to be recorded, and no approval is deleted: %s", error)
                trouble = error
                await asyncio.sleep(1)

    async def _lull(self) -> None:
        """Waits for a pause in the changes, for half a second at most. So publishing goes first."""
        for _ in range(10):
            self._woken.clear()
            await asyncio.sleep(0.05)
            if not self._woken.is_set():
                return

    def _see_everything(self) -> None:
        """Nothing is awaited here, so no change falls between this and `on_change`."""
        for informers in self._informers.values():
            for kind in events.KINDS:
                self._waiting += (_sighting(kind, resource) for resource in informers[kind].objects.values())
        self._present = {(each.namespace, each.subject) for each in self._waiting}
        self._whole, self._most = True, len(self._waiting) + MAX_WAITING

    def _positions(self) -> dict[Watch, int]:
        return {(kind, name): each[kind].position for name, each in self._informers.items() for kind in _REPLAYED}

    async def _replay(self, redis: AuditStreams, listed: dict[Watch, int]) -> None:
        """Records the changes between the last operator's and the lists, if the API server still remembers them."""
        recorded, missed = await redis.register(_POSITIONS), deque[Sighting]()

        async def replay(kind: Kind, namespace: str | None) -> None:
            since = int(recorded[_name(kind, namespace)])
            with contextlib.suppress(ClusterError):
                async for event, item in self._cluster.watch(kind, namespace, since, timeoutSeconds="1"):
                    if version_of(item) > listed[kind, namespace]:
                        break
                    if event != "BOOKMARK":
                        missed.append(_sighting(kind, item, gone=event == "DELETED"))

        await asyncio.gather(*(replay(*watch) for watch in listed if _name(*watch) in recorded))
        self._missed = missed

    async def _catch_up(self, redis: AuditStreams) -> None:
        self._woken.clear()
        await self._drain(redis, self._missed)
        while True:
            if self._present is not None:
                self._waiting.extendleft(await self._vanished(redis, self._present))
                self._present = None
            await self._drain(redis, self._waiting)
            if self._whole:
                break
            self._see_everything()
        if (positions := self._positions()) != self._recorded_positions:
            facts = [Fact(_name(*watch), str(position)) for watch, position in positions.items()]
            await redis.record(_POSITIONS, facts, secrets.token_hex(8))
            self._recorded_positions = positions

    async def _vanished(self, redis: AuditStreams, present: set[tuple[str, str]]) -> list[Sighting]:
        """The subjects that are in a register, and had no resource when everything was last seen."""
        watched = [name for name in self._informers if name]
        for namespace in watched or {stream.namespace for stream in await redis.streams() if stream.kind == "events"}:
            await self._register(redis, namespace)
        recorded = ((namespace, subject) for namespace, register in self._registers.items() for subject in register)
        return [Sighting(*place, None, None, _now()) for place in recorded if place not in present]

    async def _register(self, redis: AuditStreams, namespace: str) -> Register:
        if namespace not in self._registers:
            register: Register = defaultdict(dict)
            for field, summary in (await redis.register(namespace)).items():
                subject, _, part = field.partition(" ")
                register[subject][part] = summary
            self._registers[namespace] = dict(register)
        return self._registers[namespace]

    async def _drain(self, redis: AuditStreams, sightings: deque[Sighting]) -> None:
        while self._unsent or sightings:
            if not self._unsent:
                namespace = sightings[0].namespace
                facts = _batch(sightings, await self._register(redis, namespace), self._state(namespace))
                self._unsent = namespace, facts, secrets.token_hex(8)
            if self._unsent[1]:
                self._leader.check()
                await redis.record(*self._unsent)
            self._unsent = None
            await asyncio.sleep(0)


def _name(kind: Kind, namespace: str | None) -> str:
    return f"{kind.name}/{namespace or '*'}"


def _sighting(kind: Kind, resource: Json, *, gone: bool = False) -> Sighting:
    place = resource["metadata"]["namespace"], events.subject_of(kind, resource)
    return Sighting(*place, kind, None if gone else resource, _now())


def _batch(sightings: deque[Sighting], register: Register, state: State) -> list[Fact]:
    """Takes some sightings of one namespace from the front of the queue, and gives their news."""
    namespace, facts, size = sightings[0].namespace, [], 0
    for _ in range(_BATCH):
        if not sightings or sightings[0].namespace != namespace or size > _BATCH_BYTES:
            break
        sighting = sightings.popleft()
        try:
            news = _news(sighting, register, state)
        except Exception:  # One resource that cannot be read must not stop the records of all the others.
            metrics.FAILURES.inc()
            log.exception("cannot record %s in %s", sighting.subject, namespace)
        else:
            facts += news
            size += sum(len(fact.record) for fact in news)
    return facts


def _news(sighting: Sighting, register: Register, state: State) -> list[Fact]:
    """The facts that the register lacks, which it is given."""
    story = events.story_of(sighting.kind, sighting.resource, state) if sighting.kind and sighting.resource else {}
    if story is None:
        return []
    before, after = register.get(sighting.subject, {}), {key: _text(part) for key, part in story.items()}
    records = {key: events.record_of_going(json.loads(before[key])) for key in before if key not in after}
    records |= {key: events.record_of(story[key], key in before) for key in after if after[key] != before.get(key)}
    facts = [
        Fact(f"{sighting.subject} {key}", after.get(key, ""), _line(record, sighting.time))
        for key, record in records.items()
    ]
    register[sighting.subject] = after
    if not after:
        del register[sighting.subject]
    return facts


def _text(part: events.Part) -> str:
    return jsontext.canonical(part.summary)


def _line(record: Json | None, time: str) -> bytes:
    return msgspec.json.encode({"event": record["event"], "time": time} | record) if record else b""


def _now() -> str:
    return clock.stamp(timespec="microseconds")
