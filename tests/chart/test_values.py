import tomllib

import pytest
import yaml

from tests.chart.chart import CHART, EVERYTHING, container, find, helm, render
from tests.harness import ROOT, samples


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"namespace": ["red"]}, "'namespace' not allowed"),
        ({"namespaces": ["red", "red"]}, "/namespaces"),
        ({"namespaces": ["*"]}, "/namespaces/0"),
        ({"gateway": {"replicas": 0}}, "/gateway/replicas"),
        ({"operator": {"retention": "a day"}}, "/operator/retention"),
        ({"namespaces": ["red"], "perNamespace": {"red": {"secrets": {"gateway": [""]}}}}, "/secrets/gateway/0"),
        ({"perNamespace": {"red": {}}}, "perNamespace.red is not one of namespaces"),
        ({"clusterWide": False}, "needs at least one of namespaces"),
        ({"image": {"tag": 1.0}}, "put it in quotes"),
        ({"redis": {"image": {"tag": 8.10}}}, "put it in quotes"),
        ({"redis": {"secretsJob": True, "existingSecrets": True}}, "cannot go with"),
    ],
)
async def test_bad_values_are_refused_with_their_cause(values, cause):
    done = await helm("template", values, check=False)
    assert done.returncode and cause in done.stderr, done.stderr


async def test_the_values_in_the_manual_give_a_gateway_and_its_grants():
    resources = await render(yaml.safe_load(samples("docs/how-to/install.md", "yaml")[0]))
    assert container(resources, "toolcrib-gateway")["image"] == "example.com/platform/toolcrib:0.2.0"
    roles = [role for role in find(resources, "Role") if role["metadata"]["namespace"] != "platform"]
    assert [role["rules"][0]["resourceNames"] for role in roles] == [["weather-key"]] * 2


async def test_the_default_image_is_of_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert container(await render({}), "toolcrib-operator")["image"] == f"toolcrib:{version}"
    assert f"image: toolcrib:{version}" in (ROOT / "examples/agent/deployment.yaml").read_text()
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["version"] == version


async def test_what_looks_like_a_number_stays_text():
    resources = await render({"namespaces": ["123", "no"]}, "--set=image.tag=20270104,redis.image.tag=8.0")
    assert {one["metadata"].get("namespace") for one in resources} == {None, "platform", "123", "no"}
    assert container(resources, "toolcrib-gateway")["image"] == "toolcrib:20270104"
    assert container(resources, "toolcrib-redis")["image"] == "redis:8.0"


async def test_redis_has_a_fixed_user_except_on_openshift():
    async def ids(values, *options):
        (redis,) = find(await render({"redis": values}, *options), "StatefulSet")
        return [*map(redis["spec"]["template"]["spec"]["securityContext"].get, ("runAsUser", "runAsGroup", "fsGroup"))]

    assert await ids({"podSecurityContext": {"runAsGroup": 0}}) == [999, 0, 999]
    assert await ids({}, "--api-versions=security.openshift.io/v1") == [None] * 3


async def test_a_namespace_overrides_the_gateway_for_itself_alone():
    overrides = {"a": {"gateway": {"replicas": 5}}, "b": {"gateway": {"enabled": False}}}
    resources = await render({"namespaces": ["a", "b", "c"], "perNamespace": overrides})
    gateways = find(resources, "Deployment", "toolcrib-gateway")
    assert {one["metadata"]["namespace"]: one["spec"]["replicas"] for one in gateways} == {"a": 5, "c": 2}


@pytest.mark.parametrize("bundled", [True, False])
async def test_with_existing_secrets_every_render_is_the_same(bundled):
    values = EVERYTHING | {"redis": {"enabled": bundled, "existingSecrets": True}}
    resources = await render(values)
    assert resources == await render(values)
    assert [secret.get("data") for secret in find(resources, "Secret")] == [None]  # The archiver fills it.
    assert bool(find(resources, "StatefulSet")) == bundled
    for name in ("toolcrib-operator", "toolcrib-gateway"):
        assert "TOOLCRIB_REDIS_URL" in [variable["name"] for variable in container(resources, name)["env"]]


async def test_without_redis_no_pod_waits_for_its_secret():
    resources = await render({"namespaces": ["red"], "redis": {"enabled": False}})
    assert "TOOLCRIB_REDIS_URL" not in str(find(resources, "Deployment"))
    assert not find(resources, "Secret") + find(resources, "StatefulSet")


async def test_an_empty_list_of_peers_lets_nobody_in():
    resources = await render({"namespaces": ["red"], "networkPolicy": {"enabled": True, "metricsFrom": []}})
    rules = [rule for policy in find(resources, "NetworkPolicy") for rule in policy["spec"]["ingress"] or ()]
    assert sorted(rule["ports"][0]["port"] for rule in rules) == ["api", "redis"]
    assert all(rule["from"] for rule in rules)
