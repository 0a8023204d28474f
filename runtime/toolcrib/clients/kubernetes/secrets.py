"""The Secrets that tools name. Each is watched by name, so RBAC can grant each by name."""

import asyncio
import base64
import contextlib
from collections import Counter
from collections.abc import Iterable
from typing import Protocol

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.kubernetes.informer import Informer
from toolcrib.core.background import Background
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.core.result import unavailable
from toolcrib.resources.base import SECRET_LABEL
from toolcrib.resources.kinds import SECRET, labels_of


class Secrets(Protocol):
    """Where an executor reads Secrets from."""

    async def read(self, name: str) -> dict[str, str]:
        """Raises Halt if the Secret may not be used."""


def usable(name: str, secret: Json | None) -> dict[str, str]:
    if secret is None:
        raise unavailable(Reason.SECRET, f'The Secret "{name}" does not exist.')
    if labels_of(secret).get(SECRET_LABEL) != "true":
        raise unavailable(Reason.SECRET, f'The Secret "{name}" is not labelled {SECRET_LABEL}: "true".')
    try:
        data = {key: base64.b64decode(value).decode() for key, value in (secret.get("data") or {}).items()}
    except (TypeError, ValueError):
        raise unavailable(Reason.SECRET, f'The Secret "{name}" holds a value that is not UTF-8 text.') from None
    return data | dict(secret.get("stringData", {}))


class _SecretWatch:
    """An informer for one Secret. `answered` is set once its first list has succeeded or failed."""

    def __init__(self, cluster: Cluster, name: str, background: Background) -> None:
        self.answered = asyncio.Event()
        by_name = {"fieldSelector": f"metadata.name={name}"}
        self.informer = Informer(cluster, SECRET, cluster.namespace, lambda _: self.answered.set(), **by_name)
        self.task = background.start(self.informer.follow())


class WatchedSecrets:
    """Secrets from a cluster. Each is watched for as long as any tool names it."""

    def __init__(self, cluster: Cluster, background: Background) -> None:
        self._cluster, self._background = cluster, background
        self._users: Counter[str] = Counter()
        self._watches: dict[str, _SecretWatch] = {}

    def track(self, added: Iterable[str], removed: Iterable[str]) -> None:
        for name in added:
            self._users[name] += 1
            if name not in self._watches:
                self._watches[name] = _SecretWatch(self._cluster, name, self._background)
        for name in removed:
            self._users[name] -= 1
            if not self._users[name]:
                del self._users[name]
                self._watches.pop(name).task.cancel()

    async def read(self, name: str) -> dict[str, str]:
        if watch := self._watches.get(name):
            if not watch.answered.is_set():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(watch.answered.wait(), 5)
            secret = next(iter(watch.informer.objects.values()), None)
            if secret or (watch.answered.is_set() and not watch.informer.error):
                return usable(name, secret)
        cause = watch.informer.error if watch and watch.informer.error else "it is not loaded"
        raise unavailable(Reason.SECRET, f'The Secret "{name}" cannot be read: {cause}.')
