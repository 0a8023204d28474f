"""The cluster as one viewer may see it. The server's own account may see more, so every read is checked here."""

import asyncio
import re
from collections.abc import Collection, Iterable

from toolcrib.admin.page.live import Live
from toolcrib.admin.page.policy_cache import Selection
from toolcrib.admin.page.viewer import Forbidden, Right, Viewer
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.errors import ClusterError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.policy.policy import Policy
from toolcrib.resources.kinds import CLUSTER_POLICY, NAMESPACE, POLICY, Kind, labels_of
from toolcrib.state.cluster_policies import ClusterRecord, records_for

_NAMESPACE = re.compile(r"[a-z0-9-]{1,63}")


class NotFound(ToolcribError):
    """An address names nothing."""


class Visible:
    """What one request may read. `namespace` is the one in its address, or None for all that the viewer may see."""

    def __init__(self, live: Live, viewer: Viewer, namespace: str | None) -> None:
        served = live.namespaces is None or namespace in live.namespaces
        if namespace and not (served and _NAMESPACE.fullmatch(namespace)):
            raise NotFound(f"This page does not serve the namespace {namespace}.")
        self._live, self.viewer, self.namespace = live, viewer, namespace
        self.served, self.redis = live.namespaces, live.redis
        self.unchecked = live
        """For a person's own connections, which need no right."""
        self.listening, self.derived = live.listening, live.derived

    def within(self, namespace: str) -> "Visible":
        return Visible(self._live, self.viewer, namespace)

    async def permitted(self, verb: str, kind: Kind, namespaces: Iterable[str]) -> list[str]:
        """Those of the namespaces in which the viewer has the right."""
        namespaces = sorted(namespaces)
        if len(namespaces) > 1 and await self.viewer.may(verb, kind, None):
            return namespaces
        answers = await asyncio.gather(*(self.viewer.may(verb, kind, each) for each in namespaces))
        return [each for each, allowed in zip(namespaces, answers, strict=True) if allowed]

    async def listed(self, kind: Kind) -> dict[str, Collection[Json]]:
        """The objects that the viewer may list, by namespace. Raises Forbidden if named namespaces are all closed."""
        if (named := [self.namespace] if self.namespace else self.served) is None:
            everywhere = (await self._live.watch(kind, None)).objects
            allowed = await self.permitted("list", kind, everywhere)
        elif not (allowed := await self.permitted("list", kind, named)):
            raise Forbidden(Right("list", kind, named[0]))
        return {each: list((await self._live.watch(kind, each)).objects.get(each, {}).values()) for each in allowed}

    async def all(self, kind: Kind) -> list[Json]:
        return [each for objects in (await self.listed(kind)).values() for each in objects]

    async def all_if_allowed(self, kind: Kind) -> list[Json] | None:
        """For what only adds to a view. None if either the viewer or the server's account may not list it."""
        try:
            with ClusterError.ignoring(403):
                return await self.all(kind)
        except Forbidden:
            pass
        return None

    async def cluster(self, verb: str, kind: Kind, name: str = "") -> Cluster:
        """The server's client in this namespace, for something that needs the given right."""
        assert self.namespace
        await self.viewer.require(verb, kind, self.namespace, name)
        return self._live.cluster_in(self.namespace)

    async def get(self, kind: Kind, name: str) -> Json:
        """From the API server, since a link may arrive before the informer has what it names."""
        if found := await (await self.cluster("get", kind, name)).get(kind, name):
            return found
        raise NotFound(f'There is no {kind.name} "{name}" in the namespace {self.namespace}.')

    async def get_if_allowed(self, kind: Kind, name: str) -> Json | None:
        try:
            with ClusterError.ignoring(403):
                return await self.get(kind, name)
        except (Forbidden, NotFound):
            pass
        return None

    async def policies(self) -> dict[Policy, Json] | None:
        """The policies in force in this namespace, each with its resource. None if the viewer may not list its own."""
        assert self.namespace
        if (resources := await self.all_if_allowed(POLICY)) is None:
            return None
        if wide := await self.cluster_policies():
            labels = None  # Where they cannot be read, every policy that may select the namespace is shown.
            with ClusterError.ignoring(403):
                found = (await self._live.watch(NAMESPACE, None)).objects[""].get(self.namespace)
                labels = labels_of(found) if found else None
            resources += [each for each in wide if records_for([ClusterRecord.of(each)], labels)]
        return self._live.policies[self.namespace].compiled(resources)

    async def cluster_policies(self) -> list[Json] | None:
        """None if the viewer may not list them."""
        if await self.viewer.may("list", CLUSTER_POLICY, None):
            with ClusterError.ignoring(403):
                return list((await self._live.watch(CLUSTER_POLICY, None)).objects.get("", {}).values())
        return None

    def selection(self, policies: Iterable[Policy]) -> Selection:
        assert self.namespace
        return self._live.policies[self.namespace].selection(policies)

    async def version(self) -> int:
        """Changes when something does that the viewer may list. What happens elsewhere leaves no trace in it."""
        total = 0
        for (kind, _), watched in list(self._live.watched.items()):
            total += sum(watched.versions[each] for each in await self.permitted("list", kind, watched.versions))
        return total

    def check_contact(self) -> None:
        """Raises ClusterError while the API server is away."""
        for watched in self._live.watched.values():
            if (error := watched.informer.error) and error.passing and error.code != 410:
                raise ClusterError(error.code, str(error))
