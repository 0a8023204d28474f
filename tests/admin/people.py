"""People with credentials of their own, and a call for them to decide."""

import asyncio
import contextlib
import os
import subprocess
import sys

import yaml

from tests.harness import answers, tool
from toolcrib import Caller

CAROL = Caller(user="carol", tenant="acme", session="chat-1")
BIG = 2**70 + 1
PAYMENT = {
    "type": "object",
    "properties": {
        "to": {"type": "string"},
        "amount": {"type": "integer", "minimum": 1},
        "pin": {"type": "integer", "minimum": 1000},
    },
    "required": ["to", "amount"],
    "additionalProperties": False,
}


class Person:
    def __init__(self, space, name, folder):
        self.name, self.kubeconfig = f"system:serviceaccount:{space.name}:{name}", folder / f"{name}.kubeconfig"
        self.options = ("--kubeconfig", self.kubeconfig, "-n", space.name)


async def person(space, folder, name, role="toolcrib-approver", kind="ClusterRole"):
    someone, accounts = Person(space, name, folder), f"/api/v1/namespaces/{space.name}/serviceaccounts"
    await space.cluster.request("POST", accounts, {"metadata": {"name": name}})
    issued = await space.cluster.request("POST", f"{accounts}/{name}/token", {"spec": {}})
    config = yaml.safe_load(space.system.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": issued["status"]["token"]}
    someone.kubeconfig.write_text(yaml.safe_dump(config))
    await space.bind(role, someone.name, kind)
    return someone


async def offer_pay(space, **approval):
    await space.put(tool("pay", parameters=PAYMENT, sensitive=["pin"], approval=approval))


async def ask(box, caller=CAROL, **arguments):
    return (await answers(box, "pay", "pending", {"to": "a", "amount": 5} | arguments, caller)).approval


def environment(redis_url="", **more):
    return os.environ | {"TOOLCRIB_REDIS_URL": redis_url} | more


@contextlib.asynccontextmanager
async def running(*arguments, stdin=subprocess.DEVNULL, **options):
    """A command that keeps going. `await process.line(text)` reads up to the line that holds `text`."""
    command = map(str, (sys.executable, "-m", "toolcrib", *arguments))
    process = await asyncio.create_subprocess_exec(
        *command, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    )

    async def line(text):
        passed = ""
        async with asyncio.timeout(40):
            while text not in (read := (await process.stdout.readline()).decode()):
                assert read, f"it ended without printing {text}:\n{passed}"
                passed += read
        return read.strip()

    process.line = line
    try:
        yield process
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()


@contextlib.asynccontextmanager
async def ui(who, redis_url=""):
    async with running("ui", *who.options, env=environment(redis_url)) as process:
        yield await process.line("http://")
