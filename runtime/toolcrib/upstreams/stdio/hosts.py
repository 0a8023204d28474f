"""What it takes to start a bridge, wherever it runs, and the host that runs bridges as child processes."""

import asyncio
import os
import secrets
import socket
import subprocess
import sys
from typing import NamedTuple

import msgspec

from toolcrib.clients.kubernetes.secrets import Secrets
from toolcrib.clients.stdio import Address
from toolcrib.core.reasons import Reason
from toolcrib.core.result import unavailable
from toolcrib.core.stdio import SCHEME, SECRETS_VARIABLE, SETTINGS_VARIABLE, BridgeSecrets, BridgeSettings
from toolcrib.resources.base import seconds
from toolcrib.resources.stdio import MAX_BYTES, Stdio


def settings_of(stdio: Stdio, directory: str | None = None) -> str:
    """As JSON. A relative `workingDir` starts from `directory`."""
    users, idle = (stdio.per_user.max, seconds(stdio.per_user.idle)) if stdio.per_user else (0, 0)
    env = {variable.name: variable.value for variable in stdio.env}
    folder = os.path.join(directory or "", stdio.working_dir or "") or None
    return msgspec.json.encode(BridgeSettings(stdio.digest, stdio.command, env, folder, users, idle)).decode()


def secrets_of(token: str, values: dict[str, str]) -> str:
    return msgspec.json.encode(BridgeSecrets(token, values)).decode()


async def secret_values(stdio: Stdio, source: Secrets) -> dict[str, str]:
    """The variables that come from Secrets. Raises Halt if one may not be used."""
    values = {}
    for variable in stdio.env:
        if variable.value_from:
            reference = variable.value_from.secret_key_ref
            data = await source.read(reference.name)
            if reference.key not in data:
                raise unavailable(Reason.SECRET, f'The Secret "{reference.name}" has no key "{reference.key}".')
            values[variable.name] = data[reference.key].rstrip("\r\n")  # One made from a file ends in a newline.
    if len(secrets_of("", values).encode()) > MAX_BYTES:
        raise unavailable(Reason.SECRET, f"The values from Secrets are over the limit of {MAX_BYTES // 1024} KiB.")
    return values


class _Child(NamedTuple):
    """A bridge's process, and what it was started with."""

    process: subprocess.Popen[bytes]
    address: Address
    inputs: object


class ChildProcesses:
    """Runs bridges on this machine, each on a loopback port with a token of its own."""

    def __init__(self, directory: str | None = None) -> None:
        self._directory = directory
        self._children: dict[str, _Child] = {}

    def addresses(self) -> dict[str, str]:
        return {key: text for name, each in self._children.items() for key, text in each.address.entries(name).items()}

    async def run(self, name: str, stdio: Stdio, values: dict[str, str]) -> Address:
        """Starts the server's bridge, unless it is already running with this spec and these values."""
        child = self._children.get(name)
        if child and child.inputs == (stdio, values) and child.process.poll() is None:
            return child.address
        await self.stop(name)  # First, since two processes of one server may not be able to share its files.
        with socket.create_server(("127.0.0.1", 0)) as listener:
            address = Address(f"{SCHEME}://127.0.0.1:{listener.getsockname()[1]}", secrets.token_hex())
            variables = {
                SETTINGS_VARIABLE: settings_of(stdio, self._directory),
                SECRETS_VARIABLE: secrets_of(address.token, values),
            }
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __package__, str(listener.fileno())],
                env=os.environ | variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,  # Ours may be carrying MCP.
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        self._children[name] = _Child(process, address, (stdio, values))
        return address

    async def stop(self, name: str) -> None:
        if child := self._children.get(name):
            self._children[name] = child._replace(inputs=None)  # If this is cancelled, it must not pass as running.
            child.process.terminate()
            await asyncio.to_thread(child.process.wait)
            if child.process.stdin:
                child.process.stdin.close()
            if name in self._children and self._children[name].process is child.process:
                del self._children[name]

    async def aclose(self) -> None:
        await asyncio.gather(*map(self.stop, list(self._children)))
