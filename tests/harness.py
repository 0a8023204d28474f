"""A real local system, and one namespace in it for each test."""

import asyncio
import contextlib
import inspect
import json
import os
import re
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import pytest

from tests.relay import Relay
from toolcrib import Toolbox
from toolcrib.admin.local.home import AGENT
from toolcrib.admin.local.processes import alive as alive
from toolcrib.admin.local.system import LocalSystem, binding
from toolcrib.policy.policy import Policy
from toolcrib.policy.snapshot import PolicySet
from toolcrib.resources import yamltext
from toolcrib.resources.kinds import APPROVAL, CLUSTER_POLICY, POLICY, SECRET, SERVER, TOOL
from toolcrib.state.compile import compile_tool
from toolcrib.state.policies import policy_record

ROOT = Path(__file__).parent.parent
CORPUS = Path(os.environ.get("TOOLCRIB_CORPUS", ROOT.parent / "shared/corpus"))
needs_corpus = pytest.mark.skipif(not CORPUS.exists(), reason="no corpus: set TOOLCRIB_CORPUS to its folder")
ANY_OBJECT = {"type": "object"}
KINDS = {kind.name: kind for kind in (TOOL, POLICY, CLUSTER_POLICY, SERVER, APPROVAL, SECRET)}


def tool(resource, /, labels=None, **spec):
    if not {"builtin", "http", "python", "mcp"} & spec.keys():
        spec = {"builtin": {"function": "echo"}, "parameters": ANY_OBJECT} | spec
    return TOOL.new({"name": resource, "labels": labels or {}}, spec={"description": "A tool."} | spec)


def inline(name, source, python=None, **spec):
    return tool(name, python={"source": textwrap.dedent(source).removeprefix("\n")} | (python or {}), **spec)


def publish(box, *resources, policies=None):
    """Puts Tools, or a new set of policies, straight into a Toolbox, for work on what happens after they arrive."""
    states, snapshot = [compile_tool(resource).state for resource in resources], box.catalogue.snapshot
    in_force = snapshot.policies if policies is None else PolicySet(Policy(policy_record(each)) for each in policies)
    box.catalogue.swap(snapshot.changed({state.name: state for state in states}, in_force))


def policy(name, *rules, **spec):
    return POLICY.new({"name": name}, spec={"rules": list(rules) or [{"action": "Deny"}]} | spec)


def secret(name, labelled=True, **data):
    labels = {"toolcrib.dev/tool-secret": "true"} if labelled else {}
    return SECRET.new({"name": name, "labels": labels}, stringData=data)


def condition(resource, kind="Ready"):
    return next((c for c in resource["status"].get("conditions", ()) if c["type"] == kind), None)


def corpus_tools():
    for file in sorted(CORPUS.glob("mcp-tools/*.json")):
        for index, definition in enumerate(json.loads(file.read_text())["tools"]):
            yield tool(
                f"{file.stem}-{index}",
                name=f"{file.stem}.{definition['name']}",
                description=definition.get("description") or definition["name"],
                parameters=definition["inputSchema"],
            )


def samples(page, language):
    """The fenced blocks of one language in a page, such as `docs/reference/tool.md`."""
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


async def until(check, timeout=20):
    """Waits for `check()` to be true, and returns its value."""
    deadline = time.monotonic() + timeout
    while True:
        value = check()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, f"still false after {timeout} s: {inspect.getsource(check).strip()}"
        await asyncio.sleep(0.01)


def with_echo(box):
    """Registers `echo`, and keeps its calls in `box.ran`."""
    box.ran = []

    async def echo(**arguments):
        box.ran.append(arguments)
        return arguments

    box.register(echo)
    return box


async def run(*command, stdin="", check=True, **options):
    pipe = subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*map(str, command), stdin=pipe, stdout=pipe, stderr=pipe, **options)
    output, errors = await process.communicate(stdin.encode())
    done = subprocess.CompletedProcess(command, process.returncode, output.decode(), errors.decode())
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


async def toolcrib(*arguments, **options):
    return await run(sys.executable, "-m", "toolcrib", *arguments, **options)


class System:
    """Keeps a LocalSystem on a thread of its own, since each test has its own event loop."""

    def __init__(self, folder):
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._running = LocalSystem.running(folder)
        self.local = self._on_thread(self._running.__aenter__()).result()
        self.folder = self.local.home.path
        self.kubeconfig = self.local.kubeconfig

    def _on_thread(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def close(self):
        self._on_thread(self._running.__aexit__(None, None, None)).result()

    @contextlib.asynccontextmanager
    async def without(self, name, how=9):
        """Kills one of the system's processes, and starts it again afterwards."""

        async def start():
            self.local.processes.start(name)

        await asyncio.to_thread(self.local.processes.stop, name, how)
        try:
            yield
        finally:
            await asyncio.wrap_future(self._on_thread(start()))
            await until(self._answers, 60)
            if name == "kube-apiserver":  # Or the garbage collector backs off for a minute, into other tests.
                async with self.without("kube-controller-manager"):
                    pass

    @contextlib.asynccontextmanager
    async def program(self, *arguments, **environment):
        """Runs `toolcrib` in the background. Its output goes to the file `process.log`."""
        log = self.folder / f"logs/{arguments[0]}-{time.monotonic_ns()}.log"
        environment = os.environ | {"TOOLCRIB_REDIS_URL": self.local.redis_url} | environment
        with open(log, "w") as sink:
            command = sys.executable, "-m", "toolcrib", *map(str, arguments)
            process = await asyncio.create_subprocess_exec(*command, stdout=sink, stderr=sink, env=environment)
        process.log = log
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    def operator(self, *options, identity="local", **environment):
        kubeconfig = f"--kubeconfig={self.folder / 'operator.kubeconfig'}"
        return self.program("operator", kubeconfig, f"--identity={identity}", *options, **environment)

    @contextlib.asynccontextmanager
    async def relayed_operator(self, namespace, folder):
        """Replaces the operator with one that reaches the API server through the relay that this gives."""
        options = f"--kubeconfig={folder / 'relayed'}", "--identity=local", "-n", namespace
        async with (
            self.without("operator"),
            Relay.before(self.folder / "operator.kubeconfig", folder / "relayed") as relay,
            self.program("operator", *options),
        ):
            yield relay

    async def _answers(self):
        kubectl = self.folder / "bin/kubectl", "--kubeconfig", self.kubeconfig
        return (await run(*kubectl, "get", "--raw=/readyz", check=False)).returncode == 0


class Space:
    """One namespace, as its administrator sees it."""

    def __init__(self, system, cluster):
        self.system, self.cluster, self.name = system, cluster, cluster.namespace
        self.options = ("--kubeconfig", system.kubeconfig, "-n", self.name)
        self.agent_kubeconfig = system.folder / "agent.kubeconfig"

    async def open(self):
        await self.cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})
        await self.bind("toolcrib-agent", AGENT)

    async def bind(self, role, user, role_kind="ClusterRole"):
        path = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{self.name}/rolebindings"
        await self.cluster.request("POST", path, binding(role, user, self.name, role_kind))

    async def approvers(self, *users):
        for user in users:
            await self.bind("toolcrib-approver", user)

    async def grant_secret(self, name):
        await self.kubectl(
            "create", "role", name, "--verb=get,list,watch", "--resource=secrets", f"--resource-name={name}"
        )
        await self.bind(name, AGENT, "Role")

    async def kubectl(self, *arguments, **options):
        cache = f"--cache-dir={self.system.folder / 'data/kubectl'}"
        return await run(self.system.folder / "bin/kubectl", cache, *self.options, *arguments, **options)

    async def toolcrib(self, *arguments, **options):
        return await toolcrib(*arguments, *self.options, **options)

    async def apply(self, *resources, check=True):
        return await self.kubectl("apply", "-f", "-", stdin=yamltext.dump(resources), check=check)

    async def put(self, *resources):
        """Applies, and waits for the operator's status. Returns the last resource."""
        await self.apply(*resources)
        for resource in resources:
            if resource["kind"] != "Secret":
                settled = await self.settled(resource["metadata"]["name"], KINDS[resource["kind"]])
        return settled

    async def settled(self, name, kind=TOOL):
        async def observed():
            resource = await self.cluster.get(kind, name)
            return resource["status"]["observedGeneration"] == resource["metadata"]["generation"] and resource

        return await until(observed, 60)

    async def reason(self, name, expected, kind=TOOL, of="Ready"):
        """Waits for a condition's reason, and returns its message."""

        async def reached():
            found = condition(await self.cluster.get(kind, name), of)
            return found and found["reason"] == expected and found

        return (await until(reached, 60))["message"]

    async def edit(self, name, kind=TOOL, /, **spec):
        return await self.cluster.patch(kind, name, {"spec": spec})

    async def all(self, kind, **query):
        return (await self.cluster.list(kind, self.name, **query))[0]

    async def decide(self, approval, user, verdict="Approve", *, key=None, check=True, **fields):
        patch = json.dumps({"spec": {"decisions": {key or user: {"verdict": verdict, **fields}}}})
        return await self.kubectl("patch", "tca", approval, "--as", user, "--type=merge", "-p", patch, check=check)

    async def phase(self, approval):
        return (await self.cluster.get(APPROVAL, approval))["status"]["phase"]

    async def reaches(self, approval, phase):
        async def reached():
            return await self.phase(approval) == phase

        await until(reached, 40)

    @contextlib.asynccontextmanager
    async def connect(self, agent="bot", **options):
        options.setdefault("redis_url", self.system.local.redis_url)
        async with Toolbox.connect(self.name, agent, self.agent_kubeconfig, **options) as box:
            yield with_echo(box)


def names(box, caller=None, **options):
    return [entry["name"] for entry in box.tools(caller, format="mcp", **options)]


async def answers(box, name, status, arguments=None, caller=None, timeout=20):
    """Calls until the result has this status or reason, and returns it."""

    async def reached():
        result = await box.call(name, arguments, caller)
        return status in (result.status, result.reason) and result

    return await until(reached, timeout)
