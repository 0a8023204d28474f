"""The bridge as a program."""

import asyncio
import os
import signal
import socket

import msgspec
import uvloop

from toolcrib.core.stdio import PORT, SECRETS_VARIABLE, SETTINGS_VARIABLE, BridgeSecrets, BridgeSettings
from toolcrib.upstreams.stdio.bridge import Bridge, Connection
from toolcrib.upstreams.stdio.supervisor import Supervisor

_DRAIN_SECONDS = 5


def main(descriptor: int | None) -> None:
    """In a pod there is no `descriptor`. Elsewhere it is a listening socket, from the process that started this one."""
    uvloop.run(_serve(descriptor))


async def _serve(descriptor: int | None) -> None:
    settings = msgspec.json.decode(os.environ.pop(SETTINGS_VARIABLE), type=BridgeSettings)
    secrets = msgspec.json.decode(os.environ.pop(SECRETS_VARIABLE), type=BridgeSecrets)
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    if descriptor is None:
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        listener = socket.create_server(("", PORT), family=family, dualstack_ipv6=both)
        inherited = dict(os.environ)  # The image's variables, and none of anyone else's.
    else:
        listener = socket.socket(fileno=descriptor)
        listener.set_inheritable(False)
        inherited = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        loop.add_reader(0, stop.set)  # Standard input closes however the parent ends.
    supervisor = Supervisor(settings, secrets.env, inherited)
    bridge = Bridge(settings, secrets.token, supervisor)
    try:
        server = await loop.create_server(lambda: Connection(bridge), sock=listener)
        await stop.wait()
        loop.remove_reader(0)
        server.close()
        await bridge.drain(_DRAIN_SECONDS if descriptor is None else 0.1)
    finally:
        await supervisor.aclose()
