"""A release on a real API server. It has its own, since it takes over the admission policies."""

import contextlib
import json
import shutil

import pytest
import yaml

from tests.chart.chart import CHART, EVERYTHING, container, find, helm, render
from tests.harness import ROOT, Space, System, answers, policy, run, samples, tool, until
from tests.teams import cluster_policy, only
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.resources import yamltext
from toolcrib.resources.kinds import APPROVAL, CLUSTER_POLICY

VALUES = EVERYTHING | {"clusterWide": False}
FORCE = "--force-conflicts"
OPERATOR = "system:serviceaccount:platform:toolcrib-operator"


@pytest.fixture(scope="module")
def own_system(tmp_path_factory):
    with contextlib.closing(System(tmp_path_factory.mktemp("release"))) as system:
        system.local.processes.stop("operator")
        yield system


@pytest.fixture
async def red(own_system):
    """The namespace `red`. The release replaces an installation that was made from crds/."""
    async with Cluster(own_system.kubeconfig, namespace="red") as cluster:
        space = Space(own_system, cluster)
        if (await space.kubectl("get", "namespace/red", check=False)).returncode:
            (block,) = (block for block in samples("docs/how-to/install.md", "sh") if "--server-side" in block)
            await space.kubectl(*block.split()[1:], cwd=ROOT)
            await space.open()
            for name in ("blue", "platform"):
                await space.kubectl("create", "namespace", name)
            await space.kubectl(
                "label", "namespace", "red", "platform", "pod-security.kubernetes.io/enforce=restricted"
            )
            await helm("install", VALUES, f"--kubeconfig={own_system.kubeconfig}", "--take-ownership", FORCE)
        yield space


async def anywhere(space, *arguments, **options):
    kubectl = space.system.folder / "bin/kubectl", f"--cache-dir={space.system.folder / 'data/kubectl'}"
    return await run(*kubectl, "--kubeconfig", space.system.kubeconfig, *arguments, **options)


async def test_every_pod_passes_the_restricted_profile(red):
    example = list(yaml.safe_load_all((await red.kubectl("kustomize", ROOT / "examples/agent")).stdout))
    resources = await render(VALUES | {"redis": {"persistence": {"enabled": False}, "secretsJob": True}}) + example
    pods = []
    for workload in find(resources, "Deployment") + find(resources, "StatefulSet") + find(resources, "Job"):
        spec = workload["spec"]["template"]["spec"] | {"serviceAccountName": "default"}
        pods.append({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"pod-{len(pods)}"}, "spec": spec})

    async def dry_run(**options):
        return await red.kubectl("create", "--dry-run=server", "-f", "-", stdin=yamltext.dump(pods), **options)

    assert (await dry_run()).stdout.count("created") == 7
    del pods[0]["spec"]["securityContext"]
    assert "violates PodSecurity" in (await dry_run(check=False)).stderr


async def test_an_operator_of_named_namespaces_works_under_its_roles_and_has_no_others(red, tmp_path):
    config = json.loads((await red.kubectl("config", "view", "--raw", "--minify", "-o", "json")).stdout)
    token = await anywhere(red, "-n", "platform", "create", "token", "toolcrib-operator")
    config["users"][0]["user"] = {"token": token.stdout.strip()}
    config["contexts"][0]["context"]["namespace"] = "platform"
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    arguments = container(await render(VALUES), "toolcrib-operator")["args"]
    async with red.system.program(
        *arguments, "--listen=127.0.0.1:0", f"--kubeconfig={tmp_path}/kubeconfig"
    ) as operator:
        await red.put(tool("plain"), tool("risky", approval={"count": 1}))
        async with red.connect() as box:
            await answers(box, "plain", "ok")
            approval = (await answers(box, "risky", "pending")).approval
            await red.approvers("alice")
            await red.decide(approval, "alice")
            assert (await box.resume(approval, wait=20)).status == "ok"
            await red.put(cluster_policy("baseline", labels=only(red), tools={"names": ["risky"]}))
            await answers(box, "risky", "policy")
            await red.reason("baseline", "Loaded", CLUSTER_POLICY, of="Propagated")
            await red.put(policy("none"))
            await answers(box, "plain", "denied")
        assert "forbidden" not in operator.log.read_text().lower()
    for question in ("list tools -A", "list configmaps -n default", "list configmaps -n platform", "list ns"):
        assert (await anywhere(red, "auth", "can-i", *question.split(), "--as", OPERATOR, check=False)).stdout == "no\n"


async def test_the_admission_policies_know_the_operator_by_the_releases_namespace(red):
    async def refusal(user, name):
        done = await red.kubectl("create", "configmap", name, "--dry-run=server", "--as", user, check=False)
        return done.stderr

    former = OPERATOR.replace("platform", "toolcrib-system")

    async def in_force():
        return "only the Toolcrib operator writes" in await refusal(former, "toolcrib-state-x")

    await until(in_force)
    assert "only objects that are its own" in await refusal(OPERATOR, "other")


async def test_each_account_reads_only_the_secrets_that_are_named_for_it(red):
    async def readable(account):
        rules = {
            "kind": "SelfSubjectRulesReview",
            "apiVersion": "authorization.k8s.io/v1",
            "spec": {"namespace": "red"},
        }
        ask = "create", "--validate=false", "-f", "-", "-o", "json", "--as", f"system:serviceaccount:{account}"
        found = json.loads((await red.kubectl(*ask, stdin=json.dumps(rules))).stdout)["status"]["resourceRules"]
        reads = (rule for rule in found if "secrets" in rule["resources"] and rule["verbs"] != ["create"])
        own = {"toolcrib-digest-key", "toolcrib-stdio", "toolcrib-webhooks"}
        return {name for rule in reads for name in rule.get("resourceNames", ["*"])} - own

    accounts = "red:toolcrib-gateway", "platform:toolcrib-operator", "red:bot", "red:idle", "blue:toolcrib-gateway"
    assert [await readable(account) for account in accounts] == [{"a"}, {"b"}, {"c"}, set(), set()]


async def test_an_upgrade_changes_crds_and_policies_and_keeps_the_passwords(red, tmp_path):
    async def passwords():
        secret = await anywhere(red, "-n", "platform", "get", "secret/toolcrib-redis-users", "-o", "json")
        return json.loads(secret.stdout)["data"]

    newer, before = shutil.copytree(CHART, tmp_path / "newer"), await passwords()
    for name, old, new in [
        ("toolcallapprovals", "- tca\n", "- tca\n    - newer\n"),
        ("admission", "are final", "newer"),
    ]:
        file = newer / f"templates/generated/{name}.yaml"
        file.write_text(file.read_text().replace(old, new))
    values = VALUES | {"namespaces": ["red", "blue", "default"]}
    await helm("upgrade", values, f"--kubeconfig={red.system.kubeconfig}", FORCE, chart=newer)
    for name in (f"crd/{APPROVAL.plural}.toolcrib.dev", "validatingadmissionpolicy/toolcrib-approvals"):
        assert "newer" in str(json.loads((await red.kubectl("get", name, "-o", "json")).stdout)["spec"])
    after = await passwords()
    assert after.pop("ns-default") and after.pop("auditor-default") and after == before
    await helm("upgrade", VALUES, f"--kubeconfig={red.system.kubeconfig}", FORCE)
