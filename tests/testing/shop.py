"""What the tests of `test` and `replay` share."""

import textwrap

from tests.facts.shop import budget, deny, only, remember
from tests.harness import policy, tool
from toolcrib.admin.offline import Resources
from toolcrib.admin.testing import report
from toolcrib.admin.testing.cases import read_cases
from toolcrib.admin.testing.runner import run_cases
from toolcrib.resources import yamltext
from toolcrib.resources.base import API_VERSION

SHOP = (
    tool("refund"),
    tool("find-customer"),
    tool("get-order", readOnly=True),
    policy(
        "refunds",
        deny("variables.order.status != 'delivered'"),
        deny("!(variables.order.customer in memory.customer)"),
        budget(500),
        {"action": "RequireApproval", "when": "args.amount > 100", "approval": {"groups": ["finance"]}},
        tools=only("refund"),
        variables=[{"name": "order", "expression": "lookup('get_order', {'id': args.order})", "show": True}],
    ),
    policy("customers", remember("customer", value="result.id"), tools=only("find_customer")),
)


def ask(when=None, **approval):
    return {"action": "RequireApproval", "approval": approval} | ({"when": when} if when else {})


def rate(calls, per="1m", **rule):
    return {"action": "RateLimit", "rateLimit": {"calls": calls, "per": per}, **rule}


def resource(kind, name, namespace=None, **spec):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def within(namespace, each):
    return each | {"metadata": each["metadata"] | {"namespace": namespace}}


def namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def saved(folder, *resources, name="resources.yaml"):
    (folder / name).write_text(yamltext.dump(resources))
    return folder / name


async def tried(folder, cases, *resources, **offers):
    """The run, with what the command would print as `text`."""
    (folder / "cases.yaml").write_text(textwrap.dedent(cases).removeprefix("\n"))
    run = await run_cases(read_cases([folder / "cases.yaml"]), Resources([saved(folder, *resources)], offers))
    run.text = "\n".join(report.lines(run, verbose=False))
    return run


async def passes(folder, cases, *resources, **offers):
    run = await tried(folder, cases, *resources, **offers)
    assert run.results and not run.failed, run.text
    return run
