"""Who is signed in. Each session is a ConfigMap, so every replica knows it, and deleting that ends it everywhere."""

import asyncio
import logging
import secrets
import time
from dataclasses import dataclass

from toolcrib.admin.page.console.cookies import Seal
from toolcrib.admin.page.viewer import Viewer, signed_in
from toolcrib.approvals.people import Person
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core import clock, jsontext
from toolcrib.core.caches import keep
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import CONFIG_MAP

LABEL = "toolcrib.dev/session"
"""Its value is a digest of the person's name."""
SIGN_OUT = "/auth/sign-out"
TRUSTED_SECONDS = 5
"""How long a replica goes on showing pages to a session without asking whether it has ended."""
MOST_FOR_A_PERSON = 20
_KEPT = 5000
_SWEEP_SECONDS = 600
log = logging.getLogger("toolcrib")


@dataclass
class _Known:
    """A session that this replica has read, and when it last began to."""

    viewer: Viewer
    checked: float


class Sessions:
    """The sessions in `cluster`'s namespace. They are sealed, so the right to write ConfigMaps signs nobody in."""

    def __init__(self, cluster: Cluster, seal: Seal, seconds: int) -> None:
        self._cluster, self._seal, self.seconds = cluster, seal, seconds
        self._known: dict[str, _Known] = {}

    async def start(self, person: Person) -> str:
        """Gives the new session's name. Past their limit, the person's oldest sessions end."""
        name, owner = f"toolcrib-session-{secrets.token_hex(16)}", jsontext.digest(person.name, 32)
        earlier = sorted(await self._list(f"{LABEL}={owner}"), key=lambda each: int(each["resourceVersion"]))
        for old in earlier[: max(0, len(earlier) + 1 - MOST_FOR_A_PERSON)]:
            await self.end(old["name"])
        # A restored backup must not bring back a session that has been ended.
        metadata = {"name": name, "labels": {LABEL: owner, "velero.io/exclude-from-backup": "true"}}
        data = {"sealed": self._seal.seal(name, person._asdict())}
        await self._cluster.create(CONFIG_MAP, CONFIG_MAP.new(metadata, data=data))
        return name

    async def viewer(self, name: str, *, fresh: bool) -> Viewer | None:
        """None if the session has ended. With `fresh`, it asks the API server whatever this replica remembers."""
        known, now = self._known.get(name), time.monotonic()
        if known and not fresh and now - known.checked < TRUSTED_SECONDS:
            return known.viewer
        stored = await self._cluster.get(CONFIG_MAP, name) or {}
        if not (person := self._seal.open(name, stored.get("data", {}).get("sealed", ""), self.seconds)):
            self._known.pop(name, None)
            return None
        viewer = known.viewer if known else signed_in(self._cluster, Person(**person), SIGN_OUT)
        return keep(self._known, name, _Known(viewer, now), _KEPT).viewer

    async def end(self, name: str) -> None:
        with ClusterError.ignoring(404):
            await self._cluster.request("DELETE", CONFIG_MAP.path(self._cluster.namespace, name))
        self._known.pop(name, None)

    async def remove_expired(self) -> None:
        for session in await self._list(LABEL):
            if -clock.seconds_until(session["creationTimestamp"]) > self.seconds:
                await self.end(session["name"])

    async def sweep(self) -> None:
        """Runs for ever, and removes what has expired."""
        while True:
            now = time.monotonic()
            self._known = {name: known for name, known in self._known.items() if now - known.checked < _SWEEP_SECONDS}
            try:
                await self.remove_expired()
            except ClusterError as error:
                log.warning("expired sessions could not be removed: %s", error)
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _list(self, selector: str) -> list[Json]:
        cluster = self._cluster
        found, _ = await cluster.list(CONFIG_MAP, cluster.namespace, metadata_only=True, labelSelector=selector)
        return [each["metadata"] for each in found]
