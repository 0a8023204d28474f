"""Reads the Secrets and ConfigMaps that a namespace's ToolServers name."""

from toolcrib.clients.kubernetes.secrets import usable
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.core.reasons import Reason
from toolcrib.core.result import unavailable
from toolcrib.resources.kinds import CONFIG_MAP, SECRET
from toolcrib_operator.runtime.scope import Scope


class ClusterReferences:
    """Asks the API server each time, since the operator is granted each Secret by name."""

    def __init__(self, scope: Scope) -> None:
        self._cluster, self._namespace = scope.cluster, scope.namespace

    async def read(self, name: str) -> dict[str, str]:
        """Raises Halt if the Secret may not be used, and ClusterError if that cannot be known just now."""
        try:
            return usable(name, await self._cluster.get(SECRET, name, self._namespace))
        except ClusterError as error:
            if error.code != 403:
                raise
            raise unavailable(Reason.SECRET, f'the operator needs `get` on the Secret "{name}": {error}') from None

    async def config_map(self, name: str) -> Json | None:
        return await self._cluster.get(CONFIG_MAP, name, self._namespace)
