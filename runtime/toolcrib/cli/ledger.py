"""The command that opens budgets and memory again after Redis has lost them."""

import contextlib

from toolcrib.cli import output
from toolcrib.cli.options import ClusterOptions
from toolcrib.core.errors import ToolcribError


async def accept_loss(*, connection: ClusterOptions) -> None:
    """Let calls go on with empty budgets and memory, after Redis has lost its data."""
    from toolcrib.clients.redis import REDIS_URL, RedisStore
    from toolcrib.clients.redis_ledger import RedisLedger

    if not (redis := RedisStore.configured()):
        raise ToolcribError(f"set {REDIS_URL} to the namespace's Redis")
    async with contextlib.aclosing(redis), connection.cluster() as cluster:
        if await RedisLedger(redis, cluster.namespace).accept_loss():
            output.say(f"Calls in {cluster.namespace} now go by what Redis still has.")
        else:
            output.say(f"No loss is on record for {cluster.namespace}.")
