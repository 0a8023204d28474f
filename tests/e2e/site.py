"""The chart and the example agent, installed in a cluster that runs real pods."""

import json
import os
import shutil

import pytest

from tests.harness import ROOT, run, samples, secret, until
from toolcrib.resources import yamltext

SYSTEM, AGENTS, OTHER = "toolcrib-system", "agents", "other-team"
CONSOLE, PROVIDER = "https://console.example", f"provider.{SYSTEM}.svc"
OIDC = {"issuer": f"https://{PROVIDER}:8443", "clientId": "console", "caConfigMap": "provider"}
OIDC |= {"userPrefix": "oidc:", "groupsPrefix": "oidc:"}
_POST = """
import json, sys, urllib.request
url, token, body = json.load(sys.stdin)
request = urllib.request.Request(url, json.dumps(body).encode(), {"Authorization": f"Bearer {token}"})
print(urllib.request.urlopen(request, timeout=60).read().decode())
"""


def image_values(image):
    return dict(zip(("repository", "tag"), image.rsplit(":", 1), strict=True))


class Site:
    def __init__(self, kubeconfig, image, folder):
        self.image, self.folder = image, folder
        self.environment = os.environ | {"KUBECONFIG": str(kubeconfig), "KUBECACHEDIR": str(folder / "cache")}
        # These would send Helm somewhere else than the kubeconfig says.
        self.environment = {name: value for name, value in self.environment.items() if not name.startswith("HELM_")}
        self.values = {
            "image": image_values(image),
            "namespaces": [AGENTS, OTHER],
            "perNamespace": {
                AGENTS: {"secrets": {"gateway": ["granted"], "operator": ["granted"]}, "stdioServers": True},
                OTHER: {"gateway": {"enabled": False}},
            },
            "networkPolicy": {"enabled": True, "consoleFrom": [{"namespaceSelector": {}}]},
            "console": {"enabled": True, "url": CONSOLE, "oidc": OIDC},
            "dashboard": {"enabled": True},
            "redis": {},
        }
        if redis := os.environ.get("TOOLCRIB_E2E_REDIS_IMAGE"):
            self.values["redis"]["image"] = image_values(redis)

    async def run(self, *command, **options):
        return await run(*command, env=self.environment, **options)

    async def kubectl(self, *arguments, namespace=AGENTS, **options):
        return await self.run("kubectl", "-n", namespace, *arguments, **options)

    async def get(self, *arguments, **options):
        return json.loads((await self.kubectl("get", *arguments, "-o", "json", **options)).stdout)

    async def apply(self, *resources):
        await self.kubectl("apply", "-f", "-", stdin=yamltext.dump(resources))

    async def helm(self, *arguments, **options):
        return await self.run("helm", "-n", SYSTEM, *arguments, **options)

    async def page(self, command):
        """Runs the block of docs/how-to/install.md that holds this command, with our values."""
        (block,) = (block for block in samples("docs/how-to/install.md", "sh") if command in block)
        (self.folder / "values.yaml").write_text(yamltext.dump([self.values]))
        return await self.run("sh", "-ec", block, cwd=self.folder)

    async def refuse_if_in_use(self):
        names = f"namespace/{SYSTEM}", f"namespace/{AGENTS}", f"namespace/{OTHER}", "crd/tools.toolcrib.dev"
        if found := (await self.kubectl("get", *names, "--ignore-not-found", "-o", "name")).stdout.split():
            pytest.exit(f"this cluster already has {', '.join(found)}, which the suite would delete", 2)

    async def open(self):
        for name in ("charts", "crds"):
            (self.folder / name).symlink_to(ROOT / name)
        for name in (SYSTEM, AGENTS, OTHER):
            await self.kubectl("create", "namespace", name)
            await self.kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")
        if not (await self.get("storageclasses"))["items"]:
            await self._add_volume()
        await self._certify_provider()
        await self.install()
        await self.apply(secret("granted", key="granted-value"), secret("withheld", key="withheld-value"))
        await self.kubectl("create", "serviceaccount", "client")
        await self.kubectl(
            "create", "rolebinding", "client", "--clusterrole=toolcrib-caller", f"--serviceaccount={AGENTS}:client"
        )
        await self.kubectl("create", "rolebinding", "alice", "--clusterrole=toolcrib-approver", "--user=alice")
        self.token = (await self.kubectl("create", "token", "client", f"--audience=toolcrib:{AGENTS}")).stdout.strip()
        await self._start_agents()

    async def _add_volume(self):
        """For a cluster that provisions none, and whose node is this machine."""
        for name, size in (SYSTEM, "4Gi"), ("audit", "20Gi"):
            (data := self.folder / f"volume-{name}").mkdir()
            data.chmod(0o777)
            spec = {"capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": str(data)}}
            await self.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})

    async def _certify_provider(self):
        """The console's pods mount the certificate, though only test_console.py starts the provider."""
        request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=provider -addext subjectAltName=DNS:{PROVIDER}"
        await run("openssl", *request.split(), "-keyout", "ca.key", "-out", "ca.crt", cwd=self.folder)
        for kind in "configmap provider --from-file=ca.crt", "secret tls provider --cert=ca.crt --key=ca.key":
            await self.kubectl("create", *kind.split(), namespace=SYSTEM, cwd=self.folder)

    async def install(self):
        await self.page("helm install")

    async def _start_agents(self):
        example = shutil.copytree(ROOT / "examples/agent", self.folder / "examples/agent")
        name, tag = image_values(self.image).values()
        busy = {"name": "PAUSE_SECONDS", "value": "0.02"}
        patch = [{"op": "add", "path": "/spec/template/spec/containers/0/env/-", "value": busy}]
        changes = {
            "images": [{"name": "toolcrib", "newName": name, "newTag": tag}],
            "patches": [{"target": {"kind": "Deployment"}, "patch": json.dumps(patch)}],
        }
        with open(example / "kustomization.yaml", "a") as file:
            file.write(yamltext.dump([changes]))
        await self.page("examples/agent")
        await self.agents_say("Hello, Ada.")

    async def close(self):
        print((await self.run("kubectl", "get", "pods", "-A", "-o", "wide")).stdout)
        for namespace in (SYSTEM, AGENTS):
            logs = "logs", "-l", "app.kubernetes.io/name", "--prefix", "--tail=8"
            print((await self.kubectl(*logs, namespace=namespace, check=False)).stdout)
        await self.helm("uninstall", "toolcrib", "--ignore-not-found")
        await self.kubectl("delete", "namespace", SYSTEM, AGENTS, OTHER, "--ignore-not-found", "--wait=false")
        await self.kubectl("delete", "pv", SYSTEM, "--ignore-not-found", "--wait=false")
        await self.page("kubectl delete -k")

    async def pods(self, component=None, namespace=AGENTS):
        """The chart's pods of this component, or else the agents. Those that are on their way out are left out."""
        label = f"app.kubernetes.io/component={component}" if component else "app.kubernetes.io/name=support-bot"
        found = (await self.get("pods", "-l", label, namespace=namespace))["items"]
        return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]

    async def results(self, *options):
        """For each agent, the results that it has printed."""
        logs = [(await self.kubectl("logs", pod["metadata"]["name"], *options)).stdout for pod in await self.pods()]
        return [[json.loads(line) for line in log.splitlines() if line.startswith("{")] for log in logs]

    async def agents_say(self, text):
        async def said():
            return [text in results[-1]["text"] for results in await self.results("--tail=5") if results] == [True] * 2

        await until(said, 60)

    async def in_agent(self, source, stdin="", **options):
        return await self.kubectl(
            "exec", "-i", "deployment/support-bot", "--", "python", "-c", source, stdin=stdin, **options
        )

    async def post(self, path, **body):
        """A request to the gateway, from a pod."""
        request = json.dumps([f"http://toolcrib-gateway.{AGENTS}.svc:8080/v1/{path}", self.token, body])
        return json.loads((await self.in_agent(_POST, request)).stdout)

    async def answers(self, name, status, /, **arguments):
        async def reached():
            result = await self.post("calls", name=name, arguments=arguments)
            return result["status"] == status and result

        return await until(reached, 60)

    async def approve(self, approval):
        patch = json.dumps({"spec": {"decisions": {"alice": {"verdict": "Approve"}}}})
        await self.kubectl("patch", "tca", approval, "--as=alice", "--type=merge", "-p", patch)
