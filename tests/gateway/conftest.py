import contextlib

import pytest

from tests.gateway import rig
from toolcrib.admin.local.home import GATEWAY
from toolcrib.gateway.auth.identity import Refusal


@pytest.fixture
async def issuer(upstreams):
    return rig.Issuer(await upstreams())


@pytest.fixture
async def replicas(space, issuer):
    """Starts gateways in this process, on the real cluster."""
    await space.bind("toolcrib-agent", GATEWAY)
    async with contextlib.AsyncExitStack() as stack:
        yield lambda **options: stack.enter_async_context(rig.in_cluster(space, issuer.check(), **options))


@pytest.fixture
async def gateway(replicas):
    return await replicas()


@pytest.fixture
async def alone(offline, issuer):
    """Starts a gateway on the given resources, with no cluster, for the issuer's people."""

    async def no_accounts(*_):
        raise Refusal(401, "There is no cluster.")

    async with contextlib.AsyncExitStack() as stack:

        async def start(*resources, provider=(), **options):
            box = await offline(*resources)
            return await stack.enter_async_context(
                rig.over(box, no_accounts, issuer.check(**dict(provider)), **options)
            )

        yield start
