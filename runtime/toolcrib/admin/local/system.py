"""Starts the control plane, installs Toolcrib into it, and runs the operator. The tests use this too."""

import asyncio
import contextlib
import fcntl
import json
import os
import shlex
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Self

import aiohttp

from toolcrib.admin import install
from toolcrib.admin.local import programs
from toolcrib.admin.local.home import AGENT, GATEWAY, Home
from toolcrib.admin.local.processes import Processes, end_recorded
from toolcrib.approvals.guard import is_guarded
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.kubernetes.informer import Informer
from toolcrib.clients.redis import REDIS_URL
from toolcrib.core.background import Background
from toolcrib.core.errors import ClusterError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources import yamltext
from toolcrib.resources.base import SECRET_LABEL
from toolcrib.resources.kinds import ROLE, SECRET

_CONTROLLERS = "garbagecollector,namespace,serviceaccount,serviceaccount-token,clusterrole-aggregation"
_SECRETS_ROLE = "toolcrib-agent-secrets"
_CLIENT = "local-client"


class LocalSystem:
    """A Kubernetes control plane, Redis and the operator, as child processes. Start one with `running`."""

    def __init__(self, home: Home, programs: Path) -> None:
        self.home, self._programs = home, programs
        self.kubeconfig = home.path / "kubeconfig"
        self.processes = Processes(home)

    @classmethod
    @contextlib.asynccontextmanager
    async def running(cls, path: Path) -> AsyncIterator[Self]:
        home = Home(path)
        home.prepare()
        with open(home.path / "data/lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ToolcribError(f"{path} is already up. Stop it with: toolcrib down --dir {path}") from None
            end_recorded(home.path / "data/children.json")
            system, background = cls(home, await programs.installed()), Background()
            try:
                system._start_redis()
                await system._start_api_server()
                async with Cluster(system.kubeconfig) as cluster, contextlib.aclosing(background):
                    await system.processes.until("the API server", lambda: _serving(cluster))
                    await system._install(cluster)
                    background.start(_grant_tool_secrets(cluster))
                    await system._start_services(cluster)
                    yield system
            finally:
                system.processes.stop_all()

    async def _start_api_server(self) -> None:
        home, port = self.home, self.home.port("api")
        home.write_credentials(f"https://127.0.0.1:{port}")
        (home.path / "bin/kubectl").unlink(missing_ok=True)
        (home.path / "bin/kubectl").symlink_to(self._programs / "kubectl")
        # etcd has no passwords, so it listens on sockets in the private folder, not on ports.
        for left_by_a_crash in (home.path / "data").glob("etcd:?"):
            left_by_a_crash.unlink()
        self.processes.start(
            "etcd",
            self._programs / "etcd",
            "--data-dir=etcd",
            *("--listen-client-urls=unix://etcd:1", "--advertise-client-urls=unix://etcd:1"),
            *("--listen-peer-urls=unix://etcd:2", "--initial-advertise-peer-urls=unix://etcd:2"),
            "--initial-cluster=default=unix://etcd:2",
            ETCD_UNSUPPORTED_ARCH="arm64" if os.uname().machine in ("arm64", "aarch64") else "",
        )
        self.processes.start(
            "kube-apiserver",
            self._programs / "kube-apiserver",
            *("--etcd-servers=unix://etcd:1", "--cert-dir=certs", f"--secure-port={port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *("--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--anonymous-auth=false"),
            *("--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"),
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--shutdown-watch-termination-grace-period=1s",
        )
        key = home.path / "data/certs/apiserver.key"  # It is written after the certificate.
        await self.processes.until("the API server's certificate", lambda: asyncio.to_thread(key.exists))

    async def _install(self, cluster: Cluster) -> None:
        self.processes.start(
            "kube-controller-manager",
            self._programs / "kube-controller-manager",
            *(f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"),
            *(f"--controllers={_CONTROLLERS}", "--service-account-private-key-file=accounts.key"),
        )
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": install.NAMESPACE}}
        bindings = [
            binding("toolcrib-operator", install.OPERATOR, None),
            binding("toolcrib-stdio", install.OPERATOR, None),
            binding("system:auth-delegator", GATEWAY, None),
            binding("toolcrib-agent", GATEWAY, "default"),
            binding(_SECRETS_ROLE, GATEWAY, "default", "Role"),
            binding("toolcrib-agent", AGENT, "default"),
            binding(_SECRETS_ROLE, AGENT, "default", "Role"),
            binding(_SECRETS_ROLE, install.OPERATOR, "default", "Role"),
        ]
        text = "---\n".join([*install.manifests().values(), yamltext.dump([namespace, *bindings])])
        await self.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=text)

    async def _start_services(self, cluster: Cluster) -> None:
        home = self.home
        await self.processes.until("the admission policies", lambda: _guarded(cluster))
        variables = {REDIS_URL: self.redis_url, "TOOLCRIB_AUDIT_ARCHIVE": (home.path / "audit").as_uri()}
        # It is started before those who write records, so it is stopped after them, and archives their last ones.
        self.processes.start("archiver", sys.executable, "-m", "toolcrib", "archiver", "--key-folder=.", **variables)
        stdio = json.dumps({"directory": os.getcwd()})
        self._start_toolcrib("operator", "operator", "--identity=local", TOOLCRIB_STDIO=stdio)
        variables |= {
            "TOOLCRIB_AUDIT_PUBLIC_KEY": str(home.path / "data/audit.pub"),
            "KUBECONFIG": str(self.kubeconfig),
        }
        folders = shlex.quote(f"{home.path / 'bin'}:{Path(sys.executable).parent}")
        exports = (f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        home.write("env", f'{"".join(exports)}export PATH={folders}:"$PATH"\n')

    async def start_gateway(self) -> Json:
        """Gives its `url`, and the `token` of a service account that may call it."""
        url = self._start_toolcrib("gateway", "serve")
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": _CLIENT}}
        role = binding("toolcrib-caller", f"system:serviceaccount:default:{_CLIENT}", "default")
        await self.kubectl("apply", "--server-side", "-f", "-", stdin=yamltext.dump([account, role]))
        token = await self.kubectl("create", "token", _CLIENT, "--audience=toolcrib:default", "--duration=8760h")
        access = {"url": url, "token": token.strip()}
        await self.processes.until("the gateway", lambda: _accepts(**access))
        self.home.write("gateway.json", json.dumps(access, indent=2))
        return access

    def _start_toolcrib(self, name: str, *arguments: str, **environment: str) -> str:
        """Runs a `toolcrib` command with the kubeconfig and the port that belong to `name`, and gives its URL."""
        address, kubeconfig = f"127.0.0.1:{self.home.port(name)}", self.home.path / f"{name}.kubeconfig"
        command = sys.executable, "-m", "toolcrib", *arguments, f"--kubeconfig={kubeconfig}", f"--listen={address}"
        self.processes.start(name, *command, **environment, **{REDIS_URL: self.redis_url})
        return f"http://{address}"

    def _start_redis(self) -> None:
        port, password = self.home.port("redis"), self.home.secret("redis")
        settings = self.home.write("data/redis.conf", f"bind 127.0.0.1\nport {port}\nrequirepass {password}\n")
        on_disk = "--appendonly", "yes", "--save", "", "--dir", self.home.path / "data"
        self.processes.start("redis", self._programs / "redis-server", settings, *on_disk)
        self.redis_url = f"redis://:{password}@127.0.0.1:{port}"

    async def kubectl(self, *arguments: str, stdin: str = "") -> str:
        pipe = asyncio.subprocess.PIPE
        options = f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.home.path / 'data/kubectl'}"
        process = await asyncio.create_subprocess_exec(
            self._programs / "kubectl", *options, *arguments, stdin=pipe, stdout=pipe, stderr=pipe
        )
        output, errors = await process.communicate(stdin.encode())
        if process.returncode:
            raise ToolcribError(f"kubectl {arguments[0]} failed: {errors.decode().strip()}")
        return output.decode()


def binding(role: str, user: str, namespace: str | None, role_kind: str = "ClusterRole") -> Json:
    rbac = "rbac.authorization.k8s.io"
    return {
        "apiVersion": f"{rbac}/v1",
        "kind": "RoleBinding" if namespace else "ClusterRoleBinding",
        "metadata": {"name": f"{role}:{user}"} | ({"namespace": namespace} if namespace else {}),
        "roleRef": {"apiGroup": rbac, "kind": role_kind, "name": role},
        "subjects": [{"apiGroup": rbac, "kind": "User", "name": user}],
    }


async def _serving(cluster: Cluster) -> bool:
    await cluster.request("GET", "/api/v1/namespaces/default")
    return bool(await cluster.request("GET", "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:basic-user"))


async def _accepts(url: str, token: str) -> bool:
    async with aiohttp.request("GET", f"{url}/v1/tools", headers={"Authorization": f"Bearer {token}"}) as response:
        return response.ok


async def _guarded(cluster: Cluster) -> bool:
    """A new admission policy takes a moment to come into force."""
    spec: Json = {"tool": "a", "name": "a", "revision": "a", "caller": {}, "requester": "nobody", "by": "Approver"}
    return await is_guarded(cluster, spec | {"count": 1, "why": "", "expiresAt": "2000-01-01T00:00:00Z"}, {})


async def _grant_tool_secrets(cluster: Cluster) -> None:
    """Does for the local agent what an administrator does in a real cluster: grants tool Secrets by name."""
    changed = asyncio.Event()
    secrets = Informer(cluster, SECRET, "default", lambda _: changed.set(), labelSelector=f"{SECRET_LABEL}=true")
    async with asyncio.TaskGroup() as group:
        group.create_task(secrets.follow())
        while await changed.wait():
            changed.clear()
            names = sorted(name for _, name in secrets.objects)
            rule = {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list", "watch"]}
            role = ROLE.new({"name": _SECRETS_ROLE}, rules=[rule | {"resourceNames": names}] if names else [])
            with contextlib.suppress(ClusterError):  # The informer reports again when the API server is back.
                await cluster.replace(ROLE, role)
