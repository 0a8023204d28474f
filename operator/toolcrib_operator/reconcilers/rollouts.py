"""Rolls back a canary that fails too often."""

import contextlib

from toolcrib.core.errors import RedisUnavailable
from toolcrib.resources.kinds import TOOL
from toolcrib_operator.reconcilers.tools import Tools
from toolcrib_operator.runtime.scope import Scope


class Rollouts:
    def __init__(self, scope: Scope, tools: Tools) -> None:
        self._scope, self._tools = scope, tools

    async def judge(self, name: str) -> None:
        """The verdict goes into status, where it outlives the operator, and from which the Tool is compiled."""
        scope, state = self._scope, self._tools.states.get(name)
        if not (scope.redis and state and state.canary and state.canary_key):
            return
        scope.queue.add_after(0.5, (self.judge, name))
        rollout, calls, errors = state.canary.rollout, 0, 0
        assert rollout.max_error_percent is not None
        with contextlib.suppress(RedisUnavailable):
            calls, errors = await scope.redis.outcomes(scope.namespace, state.canary_key)
        failing = calls >= rollout.min_calls and errors * 100 > calls * rollout.max_error_percent
        tool = scope.get(TOOL, name)
        if failing and tool and self._tools.states.get(name) is state and tool["metadata"]["uid"] == state.uid:
            why = f"{errors} of its {calls} calls failed, over the limit of {rollout.max_error_percent}%"
            verdict = {"revision": state.canary.revision.hash, "message": why}
            await scope.write_status(TOOL, tool, tool["status"] | {"rolledBack": verdict})
