"""What `lint` and `explain` say of variables, lookups, memory and budgets."""

import json

import pytest

from tests.facts.shop import budget, deny, only, own, remember
from tests.harness import policy, tool, toolcrib
from toolcrib.admin.lint import lint
from toolcrib.resources import yamltext


def variables(**expressions):
    return [{"name": name, "expression": expression} for name, expression in expressions.items()]


def saved(folder, *resources):
    (folder / "all.yaml").write_text(yamltext.dump(resources))
    return str(folder / "all.yaml")


@pytest.mark.parametrize(
    ("rule", "spec", "severity", "said"),
    [
        (deny("lookup('absent', {}).x"), {}, "warning", 'when: looks up "absent", and no Tool has that name'),
        (deny("lookup('writes', {}).x"), {}, "warning", 'looks up "writes", which does not have readOnly: true'),
        (deny("1 in memory.custmer"), {}, "warning", "reads memory.custmer, which no Remember rule writes"),
        (deny("1 in memory.trial"), {}, "warning", "reads memory.trial, which no enforced Remember rule writes"),
        (deny("variables.a"), {"variables": variables(a="variables.b", b="!variables.a")}, "error", "cycle: a > b > a"),
        (deny("variables.c"), {"variables": variables(a="1")}, "error", 'no variable "c" (it has: a)'),
        (deny("true"), {"variables": variables(a="1") + variables(a="2")}, "error", '"a" is defined twice'),
        (deny("now.getHours('Europe/Pariss') > 1"), {}, "error", 'there is no time zone "Europe/Pariss"'),
        (deny("lookup(tool.name, {}).x"), {}, "error", "lookup needs a tool's name in quotes"),
        (deny("lookup('re' + 'ads', {}).x"), {}, "error", "lookup needs a tool's name in quotes"),
        (deny("1 in memory['seen']"), {}, "error", "memory can be read only by name"),
        (deny("read_variable('a')"), {}, "error", "undeclared reference"),
        (deny("result.x"), {}, "error", "only a Remember rule can read result"),
        (deny("1 in memory.seen && nothing"), {}, "error", "at 1:21: undeclared reference to 'nothing'"),
        (budget(1, amount="1 +"), {}, "error", "rules[0].budget.amount: at 1:"),
        (remember("x", value="lookup('writes', {})"), {}, "warning", "rules[0].remember.value: looks up"),
        (deny("lookup('reads', {}) in memory.seen && now.getHours('Asia/Tokyo') > 1"), {}, None, None),
    ],
)
def test_lint_reports_the_mistake(tmp_path, rule, spec, severity, said):
    writers = policy("w", remember("seen")), policy("d", remember("trial"), mode="DryRun")
    tools = tool("writes"), tool("reads", readOnly=True)
    problems = lint([saved(tmp_path, *tools, *writers, policy("p", rule, **spec))]).problems
    assert [(each.severity, said in str(each)) for each in problems] == [(severity, True)] * bool(said), problems


async def test_explain_shows_amounts_facts_and_the_cause_that_the_model_is_not_told(tmp_path):
    order = {"name": "order", "expression": "lookup('orders', {})", "show": True}
    rules = budget(500, "variables.order.total"), {"action": "RequireApproval", "when": "variables.order.odd"}
    file = saved(
        tmp_path,
        tool("refund"),
        own("orders", readOnly=True),
        policy("p", *rules, variables=[order], tools=only("refund")),
    )
    command = "explain", "refund", "-f", file, "--user=ann", "-o", "json"
    report = json.loads((await toolcrib(*command, "--result", 'orders={"total": 12.5}')).stdout)
    assert (report["decision"], report["facts"]) == ("pending", {"order": {"total": 12.5}})
    assert report["rules"][0]["outcome"] == "would spend 12.5"
    assert "odd" in report["rules"][1]["outcome"] and "odd" not in report["text"]
    report = json.loads((await toolcrib(*command)).stdout)
    assert report["decision"] == "denied" and "--result" in report["rules"][0]["outcome"]
