"""The archiver's part of the chart."""

from tests.chart.chart import container, find, helm, render


def variables(resources):
    return {each["name"]: each.get("value") for each in container(resources, "toolcrib-archiver")["env"]}


async def test_by_default_the_trail_is_kept_on_a_volume_that_outlives_the_release():
    resources = await render({})
    assert variables(resources)["TOOLCRIB_AUDIT_ARCHIVE"] == "file:///audit"
    assert container(resources, "toolcrib-archiver")["volumeMounts"][0]["mountPath"] == "/audit"
    for kept in find(resources, "PersistentVolumeClaim")[0], find(resources, "Secret", "toolcrib-audit-key")[0]:
        assert kept["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"


async def test_a_bucket_takes_the_place_of_the_volume():
    audit = {"archive": "s3://bucket/a", "credentialsSecret": "aws", "env": {"AWS_REGION": "eu-west-1"}}
    resources = await render({"audit": audit})
    assert (
        variables(resources).items() >= {"TOOLCRIB_AUDIT_ARCHIVE": "s3://bucket/a", "AWS_REGION": "eu-west-1"}.items()
    )
    assert container(resources, "toolcrib-archiver")["envFrom"] == [{"secretRef": {"name": "aws"}}]
    assert not find(resources, "PersistentVolumeClaim")
    both = await helm("template", {"audit": audit | {"volume": {"existingClaim": "mine"}}}, check=False)
    assert "set only one" in both.stderr


async def test_only_the_archiver_may_read_its_key():
    resources = await render({"namespaces": ["red"], "redis": {"secretsJob": True}})
    granting = [role["metadata"]["name"] for role in find(resources, "Role") if "toolcrib-audit-key" in str(role)]
    (binding,) = (each for each in find(resources, "RoleBinding") if each["roleRef"]["name"] in granting)
    assert [subject["name"] for subject in binding["subjects"]] == ["toolcrib-archiver"]
