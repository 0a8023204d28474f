"""The console's part of the chart. tests/console runs it with what the chart gives it."""

import pytest
import yaml

from tests.chart.chart import container, find, helm, render
from tests.harness import samples

CONSOLE = {"enabled": True, "url": "https://c.example:8443/", "oidc": {"issuer": "https://i.example", "clientId": "c"}}
INGRESS = {"ingress": {"enabled": True, "tlsSecret": "tls"}}
BUCKET = {"archive": "s3://b/a", "credentialsSecret": "writer", "env": {"AWS_REGION": "r", "AWS_ACCESS_KEY_ID": "k"}}


async def test_it_is_off_by_default():
    assert not [each for each in await render({}) if each["kind"] != "ClusterRole" and "toolcrib-console" in str(each)]


async def test_the_manuals_values_give_it_the_clients_secret():
    resources = await render(yaml.safe_load(samples("docs/how-to/console.md", "yaml")[0]))
    reference = {"secretKeyRef": {"name": "console-oidc", "key": "clientSecret"}}
    assert {"name": "TOOLCRIB_OIDC_CLIENT_SECRET", "valueFrom": reference} in container(resources, "toolcrib-console")[
        "env"
    ]


async def test_it_is_reached_by_its_ingress_and_reads_the_audit_with_a_readers_credentials():
    peers, console = [{"namespaceSelector": {}}], CONSOLE | INGRESS | {"archiveCredentialsSecret": "reader"}
    network = {"enabled": True, "consoleFrom": peers}
    resources = await render({"console": console, "audit": BUCKET, "networkPolicy": network})
    assert find(resources, "Ingress")[0]["spec"]["tls"] == [{"hosts": ["c.example"], "secretName": "tls"}]
    assert find(resources, "NetworkPolicy", "toolcrib-console")[0]["spec"]["ingress"][0]["from"] == peers
    assert "console" in str(find(resources, "NetworkPolicy", "toolcrib-redis"))
    assert find(resources, "ClusterRoleBinding", "toolcrib-console")
    running = container(resources, "toolcrib-console")
    variables = {each["name"]: each.get("value") for each in running["env"]}
    assert variables.items() >= {"TOOLCRIB_AUDIT_ARCHIVE": "s3://b/a", "AWS_REGION": "r"}.items()
    assert "AWS_ACCESS_KEY_ID" not in variables and running["envFrom"] == [{"secretRef": {"name": "reader"}}]


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"console": {"enabled": True}}, "needs console.url"),
        ({"console": CONSOLE | {"url": "http://c.example"}}, "/console/url"),
        ({"console": CONSOLE, "audit": BUCKET}, "console.archiveCredentialsSecret"),
        ({"console": CONSOLE | INGRESS, "networkPolicy": {"enabled": True}}, "networkPolicy.consoleFrom"),
    ],
)
async def test_values_that_could_not_work_are_refused(values, said):
    assert said in (await helm("template", values, check=False)).stderr
