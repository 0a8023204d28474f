"""Keeps the key that encrypts users' connections, in a namespace whose tools need one."""

import secrets
from collections.abc import Mapping

from toolcrib.core.errors import ClusterError
from toolcrib.resources.connection import CONNECTION_KEY
from toolcrib.resources.kinds import SECRET
from toolcrib.state.format import ToolState
from toolcrib_operator.runtime.scope import Scope


class ConnectionKey:
    """It is apart from the digest key, which agents can read."""

    def __init__(self, scope: Scope, states: Mapping[str, ToolState]) -> None:
        self._scope, self._states, self._exists = scope, states, False

    async def prepare_for(self, state: ToolState) -> None:
        if not self._exists and _needs_key(state):
            await self._ensure()

    async def _ensure(self) -> None:
        """The operator may not read the key, so it tries from time to time to create one."""
        scope, self._exists = self._scope, False
        if any(map(_needs_key, self._states.values())):
            key = SECRET.new({"name": CONNECTION_KEY}, type="Opaque", stringData={"key": secrets.token_hex()})
            with ClusterError.ignoring(409):
                await scope.cluster.create(SECRET, key, scope.namespace)
            self._exists = True
            scope.queue.add_after(30, self._ensure)


def _needs_key(state: ToolState) -> bool:
    return any(revision.auth and revision.auth.user for revision in state.revisions)
