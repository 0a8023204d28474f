"""What the page shows, kept current. Each section starts when it is first opened, and fails alone."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable

from toolcrib.admin import audit
from toolcrib.approvals import review
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.kubernetes.informer import Informer
from toolcrib.core import jsontext
from toolcrib.core.background import Background
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import APPROVAL, Kind

CALLS_KEPT = 5000


class Live:
    """The informers and the recent calls that all open tabs share."""

    def __init__(self, cluster: Cluster, background: Background) -> None:
        self.cluster, self._background = cluster, background
        self.calls: deque[audit.AuditEntry] = deque(maxlen=CALLS_KEPT)
        self.calls_error: str | None = None
        self._informers: dict[Kind, Informer] = {}
        self._versions: Counter[str] = Counter()
        self._started: dict[str, asyncio.Event] = {}
        self._readers: set[asyncio.Event] = set()

    def _changed(self, section: str) -> None:
        self._versions[section] += 1
        for event in (self._started[section], *self._readers):
            event.set()

    async def informer(self, kind: Kind, **selectors: str) -> Informer:
        """Returns once it has loaded, or has an error."""
        if kind not in self._informers:
            self._started[kind.plural] = asyncio.Event()
            informer = Informer(
                self.cluster, kind, self.cluster.namespace, lambda _: self._changed(kind.plural), **selectors
            )
            self._informers[kind] = informer
            self._background.start(informer.follow())
        await self._started[kind.plural].wait()
        return self._informers[kind]

    async def load_calls(self) -> None:
        if "calls" not in self._started:
            self._started["calls"] = asyncio.Event()
            self._background.start(self._follow_calls())
        await self._started["calls"].wait()

    def _report(self, trouble: str | None) -> None:
        self.calls_error = trouble
        self._changed("calls")

    async def _follow_calls(self) -> None:
        namespace, everything = self.cluster.namespace, audit.Filter()
        while True:
            try:
                async with audit.connected() as redis:
                    entries, cursor = await audit.recent(redis, namespace, everything, CALLS_KEPT)
                    self.calls.extend(entries)
                    self._report(None)
                    async for entries in audit.follow(redis, namespace, everything, cursor, self._report):
                        self.calls.extend(entries)
                        self._changed("calls")
            except ToolcribError as error:
                self._report(str(error))
                await asyncio.sleep(3)

    async def events(self, closing: Callable[[], bool]) -> AsyncIterator[str]:
        """Server-sent events: changes to the inbox, and a version for each other section, which the page fetches."""
        informer, inbox, changed = await self.informer(APPROVAL), review.Inbox(), asyncio.Event()
        hello = {"user": await self.cluster.username(), "namespace": self.cluster.namespace}
        last: Json | None = None
        self._readers.add(changed)
        try:
            while not closing():
                changed.clear()
                fresh, gone = inbox.news(informer.objects.values())
                state = {"error": informer.error and str(informer.error), "versions": dict(self._versions)}
                if fresh or gone or state != last:
                    news = {"approvals": [review.summary(each) for each in fresh], "gone": gone}
                    yield f"data: {jsontext.dump(state | news | {'hello': hello if last is None else None})}\n\n"
                last = state
                await asyncio.sleep(0.1)  # A burst of changes becomes one event.
                await review.woken(changed)
        finally:
            self._readers.discard(changed)
