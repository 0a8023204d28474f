import base64
import json
import os
import shutil

import pytest
import yaml

from tests.harness import ROOT, answers, condition, run, samples
from toolcrib.resources.kinds import POLICY, SECRET, TOOL

EXAMPLES = ROOT / "examples/gitops"
REPOSITORY = EXAMPLES / "tools-repository"
pytestmark = pytest.mark.usefixtures("programs")


def documents(text):
    return [each for each in yaml.load_all(text, yaml.CSafeLoader) if each]


def example(path):
    return documents((EXAMPLES / path).read_text())


async def shell(script, **options):
    return await run("bash", "-eo", "pipefail", "-c", script, **options)


async def rendered(values, namespace, chart):
    return (
        await run("helm", "template", "toolcrib", ROOT / chart, "-n", namespace, "-f-", stdin=json.dumps(values))
    ).stdout


@pytest.mark.parametrize(
    ("file", "old", "new", "fault"),
    [
        ("refund.yaml", "", "", None),
        ("refund-rules.yaml", "args.amount", "args.amuont", "refund-rules.yaml:7"),
        ("refund-rules.yaml", "> 100", "> 1000", "FAIL tests/refund.yaml:9"),
        ("kustomization.yaml", "  - refund-rules.yaml\n", "", "refund-rules"),
    ],
)
async def test_the_repositorys_ci_passes_it_and_catches_mistakes(tmp_path, file, old, new, fault):
    path = shutil.copytree(REPOSITORY, tmp_path / "copy") / "tools" / file
    path.write_text(path.read_text().replace(old, new))
    (workflow,) = example("tools-repository/.github/workflows/lint.yaml")
    script = "\n".join(step["run"] for step in workflow["jobs"]["lint"]["steps"] if "name" in step)
    done = await shell(script, cwd=tmp_path / "copy", check=not fault)
    assert not fault or (done.returncode == 1 and fault in done.stdout)


@pytest.mark.parametrize("mode", ["--server-side=false", "--server-side"])
async def test_applying_again_changes_nothing_and_undoes_no_stop(space, box, mode):
    built = (
        await run("kustomize", "build", REPOSITORY / example("argocd/applications.yaml")[1]["spec"]["source"]["path"])
    ).stdout

    async def versions():
        every = [*await space.all(TOOL), *await space.all(POLICY)]
        for each in every:
            assert condition(each)["status"] == "True"
        return {each["metadata"]["name"]: each["metadata"]["resourceVersion"] for each in every}

    await space.kubectl("apply", mode, "-f-", stdin=built)
    await space.kubectl("wait", "tools,toolpolicies", "--all", "--for=condition=Ready")
    assert (await answers(box, "word_count", "ok", {"text": "a b"})).value == 2
    await space.kubectl("wait", "toolpolicy/refund-rules", "--for=jsonpath={.status.selectedTools}=1")
    await space.kubectl("wait", "tools,toolpolicies", "--all", "--for=condition=Propagated")
    before = await versions()
    await space.kubectl("apply", mode, "-f-", stdin=built)
    assert (await space.kubectl("diff", mode, "-f-", stdin=built)).stdout == ""
    assert await versions() == before and len(before) == 3
    await space.toolcrib("disable", "word_count")
    await space.kubectl("apply", mode, "-f-", stdin=built)
    assert (await box.call("word_count", {"text": ""})).status == "denied"


async def test_flux_builds_the_repository_and_its_crds_take_the_manifests(space):
    file = EXAMPLES / "flux/tools.yaml"
    path = REPOSITORY / example(file)[1]["spec"]["path"]
    built = await run(
        "flux", "build", "kustomization", "tools", "--dry-run", "--path", path, "--kustomization-file", file
    )
    assert [each["metadata"]["namespace"] for each in documents(built.stdout)] == ["agents"] * 3

    manifests = [*example("flux/toolcrib.yaml"), *example(file)]
    kinds = {each["kind"] for each in manifests}
    exported = documents((await run("flux", "install", "--export")).stdout)
    crds = "".join(json.dumps(each) for each in exported if each.get("spec", {}).get("names", {}).get("kind") in kinds)
    await space.kubectl("create", "-f-", stdin=crds)
    try:
        await space.kubectl("wait", "--for=condition=Established", "-f-", stdin=crds)
        here = "".join(map(json.dumps, manifests)).replace("flux-system", space.name)
        create = "create", "--dry-run=server", "--validate=strict", "-f-"
        assert (await space.kubectl(*create, stdin=here)).stdout.count("created") == 4
        assert "unknown field" in (await space.kubectl(*create, stdin=here.replace("wait", "wiat"), check=False)).stderr
    finally:
        await space.kubectl("delete", "--wait=false", "-f-", stdin=crds)


async def test_the_chart_takes_the_helm_releases_values():
    spec = example("flux/toolcrib.yaml")[1]["spec"]
    text = await rendered(spec["values"], spec["targetNamespace"], spec["chart"]["spec"]["chart"])
    assert "registry.example.com/toolcrib:" in text


async def test_under_argo_a_team_is_added_by_one_change_of_values(space, tmp_path, monkeypatch):
    """Plays Argo CD's part, and the kubelet's: renders with no cluster, applies the hooks, and runs their Job."""
    source = example("argocd/applications.yaml")[0]["spec"]["source"]
    system, second = f"{space.name}-system", f"{space.name}-second"
    monkeypatch.setenv("PATH", str(space.system.folder / "bin"), prepend=":")
    monkeypatch.setenv("KUBECONFIG", str(space.system.kubeconfig))
    monkeypatch.setenv("KUBECACHEDIR", str(space.system.folder / "data/kubectl"))
    for name in (system, second):
        await space.cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    config = json.loads(space.system.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = system

    async def sync(*namespaces):
        chart = source["helm"]["valuesObject"] | {"namespaces": namespaces}, system, source["path"]
        text = await rendered(*chart)
        assert text == await rendered(*chart)
        hooks = [each for each in documents(text) if "helm.sh/hook" in each["metadata"].get("annotations", ())]
        await run("kubectl", "apply", "--server-side", "-f-", stdin="".join(map(json.dumps, hooks)))
        (job,) = (each for each in hooks if each["kind"] == "Job")
        pod = job["spec"]["template"]["spec"]
        config["users"][0]["user"]["as"] = f"system:serviceaccount:{system}:{pod['serviceAccountName']}"
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        command = *pod["containers"][0]["command"], *pod["containers"][0]["args"]
        await run(*command, env=os.environ | {"KUBECONFIG": str(tmp_path / "kubeconfig")})
        await run("kubectl", "delete", "--wait=false", "-f-", stdin=json.dumps(job))

    async def secret(name, namespace):
        data = (await space.cluster.get(SECRET, name, namespace))["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    await sync(space.name)
    before = await secret("toolcrib-redis-users", system)
    await sync(space.name, second)
    passwords = await secret("toolcrib-redis-users", system)
    assert before.items() < passwords.items() and len(set(passwords.values())) == len(passwords) == 6
    homes = {f"ns-{name}": ("toolcrib-redis", name) for name in (space.name, second)}
    for user, home in (homes | {"operator": ("toolcrib-operator-redis", system)}).items():
        assert await secret(*home) == {"url": f"redis://{user}:{passwords[user]}@toolcrib-redis.{system}.svc:6379"}


async def test_the_pages_command_adds_the_health_checks_to_argo(space):
    await space.kubectl("create", "configmap", "argocd-cm", "--from-literal=kept=yes")
    (script,) = samples("docs/how-to/gitops.md", "sh")
    await space.kubectl(*script.removeprefix("kubectl -n argocd").split(), cwd=ROOT)
    patched = json.loads((await space.kubectl("get", "configmap", "argocd-cm", "-ojson")).stdout)["data"]
    assert patched == {"kept": "yes"} | example("argocd/health.yaml")[0]["data"]
