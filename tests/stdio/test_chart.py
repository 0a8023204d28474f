import json

from tests.chart.chart import container, find, render
from toolcrib_operator.reconcilers.servers.workload import Placement


async def test_the_chart_lets_the_operator_run_servers_only_where_the_values_say():
    values = {"namespaces": ["red", "blue"], "perNamespace": {"red": {"stdioServers": True}, "blue": {}}}
    more = {"image": {"tag": "1"}, "imagePullSecrets": ["pull"], "networkPolicy": {"enabled": True}}
    resources = await render(values | more)
    for kind, namespaces in {"RoleBinding": ["red"], "NetworkPolicy": ["red"], "ClusterRoleBinding": []}.items():
        assert [each["metadata"]["namespace"] for each in find(resources, kind, "toolcrib-stdio")] == namespaces
    variables = {each["name"]: each.get("value") for each in container(resources, "toolcrib-operator")["env"]}
    placement = Placement.read(json.loads(variables["TOOLCRIB_STDIO"]))
    assert (placement.image, placement.pull_secrets, placement.directory) == ("toolcrib:1", ["pull"], None)
