"""Runs a kubeconfig's credential plugin, by the rules of client.authentication.k8s.io."""

import asyncio
import json
import math
import os
from asyncio.subprocess import DEVNULL, PIPE
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json

_PATIENCE_SECONDS = 300
"""A plugin may be waiting for a person to sign in."""


class Issued(NamedTuple):
    """What a plugin gave: a token, a client certificate with its key, or both."""

    token: str | None
    certificate: bytes
    expires_at: float
    """In seconds since the epoch, since the monotonic clock stands still while a laptop sleeps."""


async def run(plugin: Json, folder: Path, cluster: Json) -> Issued:
    """`plugin` is a user's `exec` in a kubeconfig, `folder` holds that file, and `cluster` describes the server."""
    name, mode = plugin["command"], plugin.get("interactiveMode", "IfAvailable")
    # Standard input is lent only if it is a terminal. Otherwise it may be carrying MCP messages.
    spec: Json = {"interactive": mode != "Never" and os.isatty(0)}
    if mode == "Always" and not spec["interactive"]:
        raise ToolcribError(f"the credential plugin {name} needs a terminal")
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = cluster
    question = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    environment = os.environ | {variable["name"]: variable["value"] for variable in plugin.get("env") or ()}
    try:
        process = await asyncio.create_subprocess_exec(
            folder / name if os.sep in name else name,
            *plugin.get("args") or (),
            stdin=None if spec["interactive"] else DEVNULL,
            stdout=PIPE,
            env=environment | {"KUBERNETES_EXEC_INFO": json.dumps(question)},
        )
    except OSError as error:
        hint = plugin.get("installHint", "")
        raise ToolcribError(f"cannot run the credential plugin {name}: {error.strerror}\n{hint}".strip()) from None
    try:
        output, _ = await asyncio.wait_for(process.communicate(), _PATIENCE_SECONDS)
    except TimeoutError:
        raise ToolcribError(f"the credential plugin {name} gave no answer in {_PATIENCE_SECONDS} s") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise ToolcribError(f"the credential plugin {name} exited with {process.returncode}")
    try:
        return _issued(json.loads(output), plugin["apiVersion"])
    except (ValueError, KeyError, TypeError, AttributeError):  # Their text could quote the credential.
        raise ToolcribError(f"the credential plugin {name} gave no {plugin['apiVersion']} ExecCredential") from None


def _issued(answer: Json, version: str) -> Issued:
    status = answer["status"]
    pair = f"{status['clientCertificateData']}\n{status['clientKeyData']}" if status.get("clientKeyData") else ""
    if answer["apiVersion"] != version or not (status.get("token") or pair):
        raise ValueError
    expiry = status.get("expirationTimestamp")
    expires_at = datetime.fromisoformat(expiry).timestamp() if expiry else math.inf
    return Issued(status.get("token"), pair.encode(), expires_at)
