import json
import re
import shutil

import aiohttp
import pytest
import yaml
from prometheus_client import generate_latest

from tests.chart.chart import CHART, find, render
from tests.harness import ROOT, run, tool
from toolcrib.admin.audit import archiver
from toolcrib.toolbox.telemetry import metrics

RULES = yaml.safe_load((CHART / "files/alerts.yaml").read_text())
DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
ALERTS = {rule["alert"]: rule for rule in RULES["groups"][0]["rules"]}
# For each alert: series, with their values by the minute when all is well and when it is not.
CASES = {
    "ToolcribNoLeader": [('toolcrib_operator_leading{pod="a"}', "1x30", "0x30")],
    "ToolcribReconcileFailing": [("toolcrib_operator_reconcile_failures_total", "3x30", "0+1x30")],
    "ToolcribResourceNotReady": [('toolcrib_operator_resources{state="InvalidSpec"}', "1x3 stale", "1x30")],
    "ToolcribOutcomeUnknown": [('toolcrib_operator_resources{kind="ToolCallApproval",state="Unknown"}', "_", "1x30")],
    "ToolcribStateStale": [("toolcrib_state_age_seconds", "25x30", "0+60x30")],
    "ToolcribCallsFailing": [
        ('toolcrib_calls_total{tool="a",status="denied"}', "0+100x30", "0+100x30"),
        ('toolcrib_calls_total{tool="a",status="error"}', "0+1x30", "0+50x30"),
    ],
    "ToolcribToolUnhealthy": [("toolcrib_unhealthy_tools", "0x30", "1x30")],
    "ToolcribAuditDropped": [("toolcrib_audit_dropped_total", "7x30", "_x25 7x5")],
    "ToolcribAuditNotArchived": [("toolcrib_archiver_success_timestamp_seconds", "0+60x30", "60x30")],
    "ToolcribAuditLost": [("toolcrib_archiver_losses_total", "1x30", "0x25 1x5")],
}


@pytest.fixture
def promtool(tmp_path):
    if not (program := shutil.which("promtool")):
        pytest.skip("no promtool on the PATH: Debian's package prometheus has it, and conda-forge's does not")

    async def check(verb, content):
        (tmp_path / "input.yaml").write_text(json.dumps(content))
        await run(program, verb, "rules", tmp_path / "input.yaml")

    return check


async def test_each_alert_fires_on_its_trouble_and_not_otherwise(promtool):
    tests = [
        {
            "name": f"{name}, firing: {firing}",
            "interval": "1m",
            "input_series": [{"series": series, "values": values[firing]} for series, *values in CASES[name]],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="{name}", alertstate="firing"}}) or vector(0)',
                    "eval_time": "29m",
                    "exp_samples": [{"labels": "{}", "value": int(firing)}],
                }
            ],
        }
        for name in ALERTS
        for firing in (False, True)
    ]
    await promtool("check", RULES)
    await promtool("test", {"rule_files": [str(CHART / "files/alerts.yaml")], "tests": tests})


async def test_the_dashboards_queries_are_valid(promtool):
    rules = [{"record": f"q{i}", "expr": query.replace("$__rate_interval", "5m")} for i, query in enumerate(QUERIES)]
    await promtool("check", {"groups": [{"name": "dashboard", "rules": rules}]})


async def test_the_dashboard_and_the_alerts_name_only_metrics_and_labels_that_exist(space, offline):
    await space.put(tool("echo"))
    await (await offline(tool("echo"))).call("echo")
    metrics.DROPPED.labels("redis")
    archiver.LOSSES.inc(0)
    (listen,) = (word for word in map(str, space.system.local.processes.running["operator"].args) if "--listen" in word)
    async with aiohttp.request("GET", f"http://{listen.removeprefix('--listen=')}/metrics") as page:
        exposed = await page.text() + generate_latest().decode()
    labels = {name: set(re.findall(r'(\w+)="', rest)) for name, rest in re.findall(r"(?m)^(toolcrib_\w+)(.*)", exposed)}
    variables = [variable["query"] for variable in DASHBOARD["templating"]["list"][1:]]
    for query in QUERIES + variables + [rule["expr"] for rule in ALERTS.values()]:
        names = set(re.findall(r"toolcrib_\w+", query))
        assert names and names <= labels.keys(), query
        used = re.findall(r"(\w+)(?:=~|!=|=)\"", query) + re.findall(r"\w+", str(re.findall(r"by \((.*?)\)", query)))
        assert set(used) <= {"namespace", "pod"}.union(*map(labels.get, names)), query


def test_the_alerts_name_only_states_that_the_manual_gives():
    manual = "".join(page.read_text() for page in (ROOT / "docs/reference").glob("tool*.md"))
    states = "|".join(re.findall(r'state=~?"(.*?)"', " ".join(rule["expr"] for rule in ALERTS.values()))).split("|")
    assert [state for state in states if not re.search(rf"\b{state}\b", manual)] == []


async def test_the_chart_ships_them_unchanged_and_scrapes_every_namespace():
    on = {"enabled": True, "labels": {"release": "prometheus"}}
    resources = await render({"namespaces": ["red"], "alerts": on, "dashboard": on, "serviceMonitor": on})
    (rules,), (board,), (monitor,) = (
        find(resources, kind) for kind in ("PrometheusRule", "ConfigMap", "ServiceMonitor")
    )
    assert rules["spec"] == RULES and json.loads(board["data"]["toolcrib.json"]) == DASHBOARD
    assert {one["metadata"]["labels"]["release"] for one in (rules, board, monitor)} == {"prometheus"}
    scraped = [
        service["metadata"]["name"]
        for service in find(resources, "Service")
        if service["metadata"]["namespace"] in monitor["spec"]["namespaceSelector"]["matchNames"]
        and monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        and monitor["spec"]["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]
    ]
    assert sorted(scraped) == ["toolcrib-archiver", "toolcrib-gateway", "toolcrib-operator"]
