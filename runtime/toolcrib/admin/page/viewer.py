"""Who is looking, and what they may do. Whoever serves the page says how a request gets its `Viewer`."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from starlette.requests import Request

from toolcrib.approvals import people
from toolcrib.approvals.people import Person
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.caches import keep
from toolcrib.core.errors import ToolcribError
from toolcrib.resources.kinds import Kind

AUDIT = "audit"
"""The verb, on `tools`, that lets a person read a namespace's audit trail."""
TRUSTED_SECONDS = 10
"""How long an answer about a right is used, and so how long a right outlasts its removal."""
_ANSWERS_KEPT = 10_000
_REVIEWS_AT_ONCE = 16


class Right(NamedTuple):
    """A question for Kubernetes' authorizer. No namespace means every namespace, and no name every object."""

    verb: str
    kind: Kind
    namespace: str | None
    name: str = ""

    def attributes(self) -> dict[str, str]:
        """The `resourceAttributes` of an access review."""
        resource = {"group": self.kind.api_version.rpartition("/")[0], "resource": self.kind.plural}
        return resource | {"verb": self.verb, "namespace": self.namespace or "", "name": self.name}


class Forbidden(ToolcribError):
    """The viewer lacks a right."""

    def __init__(self, right: Right) -> None:
        what = f"{right.kind.plural}/{right.name}" if right.name else right.kind.plural
        where = f" in the namespace {right.namespace}" if right.namespace else ""
        super().__init__(f'You do not have access to this. It needs the right "{right.verb}" on {what}{where}.')


class SignedOut(ToolcribError):
    """Nobody is signed in. The page goes to `sign_in`, with its own address in the query parameter `next`."""

    def __init__(self, sign_in: str) -> None:
        super().__init__("Sign in to go on.")
        self.sign_in = sign_in


class Viewer:
    """One person. It remembers what `review` answers, so keep one for each session, not one for each request.

    With `sign_out`, the page has a button that posts to that path, and then goes to the `location` in the answer.
    """

    def __init__(
        self,
        person: Person,
        review: Callable[[Right], Awaitable[bool]],
        *,
        vouched: bool = False,
        sign_out: str | None = None,
    ) -> None:
        self.person, self.name, self.groups = person, person.name, person.groups
        self.vouched, self.sign_out = vouched, sign_out
        self._review, self._reviewing = review, asyncio.Semaphore(_REVIEWS_AT_ONCE)
        self._answers: dict[Right, tuple[bool, float]] = {}

    async def may(self, verb: str, kind: Kind, namespace: str | None, name: str = "") -> bool:
        """Raises ClusterError if the API server cannot say, so that nothing is shown on an old answer."""
        right = Right(verb, kind, namespace, name)
        allowed, until = self._answers.get(right, (False, 0))
        if time.monotonic() >= until:
            async with self._reviewing:
                allowed = await self._review(right)
            keep(self._answers, right, (allowed, time.monotonic() + TRUSTED_SECONDS), _ANSWERS_KEPT)
        return allowed

    async def require(self, verb: str, kind: Kind, namespace: str | None, name: str = "") -> None:
        if not await self.may(verb, kind, namespace, name):
            raise Forbidden(Right(verb, kind, namespace, name))


Identify = Callable[[Request], Awaitable[Viewer]]
"""Gives the viewer behind a request to the API, or raises SignedOut."""


async def kubeconfig_user(cluster: Cluster) -> Viewer:
    """The user whose credentials `cluster` has."""

    async def review(right: Right) -> bool:
        # The trail is read with this user's own password for Redis, as `toolcrib audit` does.
        return right.verb == AUDIT or await people.allowed(cluster, None, **right.attributes())

    return Viewer(await people.whoami(cluster), review)


def signed_in(cluster: Cluster, person: Person, sign_out: str | None = None) -> Viewer:
    """Someone who has proved their name and groups to the server. `cluster`'s account vouches for their decisions."""

    async def review(right: Right) -> bool:
        return await people.allowed(cluster, person, **right.attributes())

    return Viewer(person.signed_in(), review, vouched=True, sign_out=sign_out)
