"""A call with a cached token, beside one with a fixed header."""

import json
import sys

from benchmarks.gateway import PROGRAMS, Servers, free_port
from benchmarks.rig import SEARCH, Row, interleaved
from tests import oidc
from tests.harness import answers, secret, tool
from tests.oauth.rig import SECRET, Client, connect_directly
from toolcrib import Caller

ARGUMENTS = json.dumps({"query": "red shoes", "limit": 10, "exact": True, "tags": ["sale", "new"]})
GRANTS = {"clientCredentials": "service", "tokenExchange": "exchanged", "user": "connected"}


async def measure(rig):
    with oidc.running(scopes=["read"]) as provider:
        async with rig.space() as space, Servers(space) as servers:
            port, client = free_port(), Client(provider)
            await client.register()
            await servers.start(port, sys.executable, PROGRAMS / "api.py", port)
            http, token = {"url": f"http://127.0.0.1:{port}/search", "method": "POST"}, await provider.token(sub="ann")
            source = {"secretKeyRef": {"name": "fixed", "key": "token"}}
            header = {"name": "Authorization", "prefix": "Bearer ", "valueFrom": source}
            await space.put(
                *(SECRET, secret("fixed", token=token)),
                tool("fixed", http=http | {"headers": [header]}, parameters=SEARCH),
                *(tool(name, http=http | {"auth": client.auth(of)}, parameters=SEARCH) for of, name in GRANTS.items()),
            )
            await connect_directly(space, client.auth("user"), http["url"], "ann", token)
            caller, space.agent_kubeconfig = Caller(user="ann", token=token), space.system.kubeconfig
            async with space.connect(console_url="http://127.0.0.1") as box:

                def calling(name):
                    async def call():
                        assert (await box.call(name, ARGUMENTS, caller)).status == "ok"

                    return call

                for grant, name in GRANTS.items():
                    await answers(box, name, "ok", ARGUMENTS, caller)
                    ours, fixed = await interleaved(calling(name), calling("fixed"), rounds=150, repeat=40)
                    work = f"an `http` call with a cached `{grant}` token"
                    yield Row(work, ours, "a fixed header from a Secret", fixed, 1.1)
