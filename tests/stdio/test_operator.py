"""stdio servers under the operator: as child processes, and as workloads on an API server that has no node."""

import base64
import json

import pytest

from tests.harness import answers, names, secret, until
from tests.stdio.rig import from_secret, is_running, server
from toolcrib.admin.install import OPERATOR
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.errors import ClusterError
from toolcrib.resources.kinds import SECRET, SERVER
from toolcrib.resources.stdio import ADDRESSES, Stdio
from toolcrib_operator.reconcilers.servers import workload
from toolcrib_operator.reconcilers.servers.stdio import MAX_SERVERS
from toolcrib_operator.reconcilers.servers.workload import DEPLOYMENT, SERVICE, Placement

OFTEN = {"interval": "200ms"}


async def grant(space):
    await space.grant_secret("keys")
    await space.bind("keys", OPERATOR, "Role")


async def test_under_up_it_is_a_child_process_that_follows_its_spec_and_its_secret(space, box):
    async def replaced(earlier):
        async def another():
            result = await box.call("s_about")
            return result.status == "ok" and result.value["pid"] != earlier["pid"] and result.value

        about = await until(another)
        assert not is_running(earlier["pid"])
        return about

    await grant(space)
    await space.put(secret("keys", KEY="one"), server(env=[from_secret("KEY")], spec=OFTEN))
    about = (await answers(box, "s_about", "ok")).value
    assert about["env"].keys() <= {"PATH", "HOME", "LC_CTYPE", "KEY"} and about["env"]["KEY"] == "one"
    await space.apply(secret("keys", KEY="two"))
    about = await replaced(about)
    assert about["env"]["KEY"] == "two"
    await space.apply(server("s", "again", env=[from_secret("KEY")], spec=OFTEN))
    about = await replaced(about)
    assert about["argv"] == ["again"]

    crashed = await box.call("s_crash", {"pin": "4711"})
    assert crashed.reason == "outcome_unknown", crashed.text

    async def reported():
        return (await space.cluster.get(SERVER, "s"))["status"].get("process")

    words = 'dying of {"pin": "***"} with *** \\u001b[31m'
    assert await until(reported) == {"crashes": 1, "lastExit": "exited with status 1", "lastWords": words}
    about = await replaced(about)

    await space.kubectl("label", "secret/keys", "toolcrib.dev/tool-secret-")
    assert "is not labelled" in await space.reason("s", "NotRunning", SERVER)
    assert not is_running(about["pid"]) and (await box.call("s_about")).status == "unavailable"
    await space.apply(server(spec=OFTEN))
    about = await replaced(about)
    await space.kubectl("delete", "toolserver/s")
    await until(lambda: not names(box) and not is_running(about["pid"]))


async def test_in_a_cluster_the_operator_keeps_a_workload_and_never_runs_the_command(space, tmp_path):
    name, witness = workload.name_of("a.b"), tmp_path / "ran"

    async def objects():
        return [await space.cluster.get(kind, name) for kind in (DEPLOYMENT, SERVICE, SECRET)]

    async def template(unlike=None):
        async def written():
            deployment, *_ = await objects()
            return deployment and deployment["spec"]["template"] != unlike and deployment["spec"]["template"]

        return await until(written)

    await grant(space)
    placement = json.dumps({"image": "toolcrib:1"})
    async with space.system.without("operator"), space.system.operator("-n", space.name, TOOLCRIB_STDIO=placement):
        given = {"command": ["touch", str(witness)], "env": [from_secret("KEY")], "spec": OFTEN}
        await space.apply(secret("keys", KEY="value-one"), server("a.b", **given))
        assert "needs an image" in await space.reason("a.b", "NotRunning", SERVER)
        await space.apply(server("a.b", image="node:22", **given))
        first = await template()
        assert "value-one" not in json.dumps(first)
        token = (await space.cluster.get(SECRET, ADDRESSES))["data"]["a.b.token"]
        await space.apply(secret("keys", KEY="value-two"))
        await template(unlike=first)
        deployment, _, copied = await objects()
        expected = {"token": base64.b64decode(token).decode(), "env": {"KEY": "value-two"}}
        assert json.loads(base64.b64decode(copied["data"]["bridge"])) == expected

        await space.kubectl("delete", "service", name)

        async def restored():
            return all(await objects())

        await until(restored)
        assert (await objects())[0]["metadata"]["generation"] == deployment["metadata"]["generation"] == 2
        await space.edit("a.b", SERVER, mcp={"stdio": None, "url": "http://unused.invalid"})

        async def removed():
            return not any(await objects()) and "data" not in await space.cluster.get(SECRET, ADDRESSES)

        await until(removed)
        await space.kubectl("delete", "toolservers", "--all")
    assert not witness.exists()


async def test_a_namespace_has_a_limit_of_servers(space):
    taken = secret(ADDRESSES, **{f"s{n}.{part}": "a" for n in range(MAX_SERVERS) for part in ("url", "token")})
    await space.apply(taken, server())
    assert "limit of 100 stdio servers" in await space.reason("s", "NotRunning", SERVER)
    await space.kubectl("delete", "toolserver/s")


POD, RUN = "spec.template.spec", "spec.template.spec.containers.0"
OTHERS = {"secretKeyRef": {"name": "keys", "key": "KEY"}}
FORBIDDEN = [
    (DEPLOYMENT, "metadata.name", "shop"),
    (DEPLOYMENT, "spec.replicas", 2),
    (DEPLOYMENT, "spec.template.metadata.labels.app", "shop"),
    (DEPLOYMENT, "spec.template.metadata.annotations.inject", "true"),
    (DEPLOYMENT, f"{POD}.automountServiceAccountToken", True),
    (DEPLOYMENT, f"{POD}.serviceAccountName", "admin"),
    (DEPLOYMENT, f"{POD}.serviceAccount", "admin"),
    (DEPLOYMENT, f"{POD}.hostNetwork", True),
    (DEPLOYMENT, f"{POD}.hostIPC", True),
    (DEPLOYMENT, f"{POD}.nodeName", "one"),
    (DEPLOYMENT, f"{POD}.tolerations", [{"operator": "Exists"}]),
    (DEPLOYMENT, f"{POD}.volumes.1", {"name": "tmp", "hostPath": {"path": "/"}}),
    (DEPLOYMENT, f"{POD}.volumes.1", {"name": "tmp", "secret": {"secretName": "keys"}}),
    (DEPLOYMENT, f"{POD}.securityContext.runAsNonRoot", False),
    (DEPLOYMENT, f"{POD}.securityContext.seccompProfile.type", "Unconfined"),
    (DEPLOYMENT, f"{POD}.securityContext.seLinuxOptions", {"type": "spc_t"}),
    (DEPLOYMENT, f"{POD}.initContainers.0.securityContext.runAsUser", 0),
    (DEPLOYMENT, f"{POD}.initContainers.0.env", [{"name": "A", "valueFrom": OTHERS}]),
    (DEPLOYMENT, f"{RUN}.env.2.valueFrom", OTHERS),
    (DEPLOYMENT, f"{RUN}.envFrom", [{"secretRef": {"name": "keys"}}]),
    (DEPLOYMENT, f"{RUN}.securityContext.capabilities.add", ["NET_ADMIN"]),
    (DEPLOYMENT, f"{RUN}.ports", [{"containerPort": 80, "hostPort": 80}]),
    (SERVICE, "spec.type", "NodePort"),
    (SERVICE, "spec.externalIPs", ["192.0.2.1"]),
    (SERVICE, "spec.selector", {"app": "shop"}),
    (SECRET, "type", "example.com/other"),
    (SECRET, "metadata.labels", {}),
]


def changed(resource, path, value):
    resource = at = json.loads(json.dumps(resource))
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in steps:
        at = at[step]
    at[last] = value
    return resource


async def test_admission_lets_the_operator_make_only_a_restricted_workload_of_its_own(space):
    owner = {"metadata": {"name": "s", "uid": "1"}}
    deployment = workload.deployment(owner, Stdio(command=["a"], image="b"), Placement(image="c"), "1")
    good = {DEPLOYMENT: deployment, SERVICE: workload.service(owner), SECRET: workload.secret(owner, "t", {})}
    async with Cluster(space.system.folder / "operator.kubeconfig", namespace=space.name) as operator:
        for kind, resource in good.items():
            await operator.create(kind, resource, dryRun="All")
        for kind, path, value in FORBIDDEN:
            with pytest.raises(ClusterError, match="ValidatingAdmissionPolicy"):
                await operator.create(kind, changed(good[kind], path, value), dryRun="All")
                pytest.fail(path)

        for kind, resource in good.items():  # A user's object of the very name that the operator would choose.
            name = resource["metadata"]["name"]
            theirs = await space.cluster.create(kind, resource | {"metadata": {"name": name}})
            write = operator.replace(kind, resource) if kind is SECRET else operator.patch(kind, name, resource)
            for attempt in (write, operator.delete(kind, theirs)):
                with pytest.raises(ClusterError, match="only objects that are its own"):
                    await attempt


@pytest.mark.parametrize(
    ("container", "said"),
    [
        ({"state": {"waiting": {"reason": "ErrImagePull", "message": "not found"}}}, "ErrImagePull. not found"),
        ({"state": {"waiting": {}}, "lastState": {"terminated": {"reason": "OOMKilled"}}}, "OOMKilled."),
    ],
)
def test_status_says_why_a_pod_is_not_up(container, said):
    pod = {"metadata": {}, "status": {"containerStatuses": [container | {"ready": False}]}}
    assert workload.trouble({}, [pod]) == f"Its pod is not ready: {said}"
