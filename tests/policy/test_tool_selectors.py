"""Selecting tools by what they do, exceptions, and ClusterToolPolicies in files."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from tests.harness import inline, names, policy, samples, tool, toolcrib
from tests.teams import cluster_policy
from toolcrib import Caller
from toolcrib.admin.lint import lint
from toolcrib.executors.fetch import permits
from toolcrib.policy.coverage import ToolIndex, combined, coverage
from toolcrib.policy.policy import Policy
from toolcrib.policy.snapshot import PolicySet, Tool
from toolcrib.resources import yamltext
from toolcrib.resources.cluster_policy import NamespaceSelector
from toolcrib.resources.http import Endpoint
from toolcrib.resources.kinds import NAMESPACE
from toolcrib.state.compile import compile_tool
from toolcrib.state.policies import policy_record

GRANT = {"action": "Grant", "permissions": ["use"]}


def web(name, url, *headers, **spec):
    return tool(name, http={"url": url, "headers": list(headers)}, **spec)


def code(name, *egress, **spec):
    return inline(name, "def execute(): return 1", {"egress": list(egress)}, **spec)


def state_of(resource, previous=None):
    return compile_tool(resource, previous, Endpoint(url="https://mcp.example.com/mcp")).state


def compiled(*rules, **spec):
    return Policy(policy_record(policy("p", *rules, **spec)))


def is_granted(state, **spec):
    policies = PolicySet([compiled(GRANT, **spec)])
    return not policies.verdict(policies.access(Tool(state)), Caller()).denial


TOOLS = [
    tool("function"),
    web("pay", "https://pay.example.com/refunds"),
    web("read", "http://docs.example.com:8080?q=1", readOnly=True),
    web("api", "https://api.test", labels={"toolcrib.dev/server": "shop"}),
    tool("remote", mcp={"server": "github", "tool": "merge"}, labels={"toolcrib.dev/server": "shop"}),
    code("pure"),
    code("two", "pay.example.com", "other.test:80"),
    code("wild", "*.example.com"),
]
STATES = [state_of(each | {"spec": each["spec"] | {"requiredPermissions": ["use"]}}) for each in TOOLS]
EVERY = {state.name for state in STATES}


@pytest.mark.parametrize(
    "selector, surely, perhaps",
    [
        ({"types": ["builtin", "mcp"]}, "function remote", ""),
        ({"readOnly": True}, "read", ""),
        ({"readOnly": False, "types": ["http"]}, "pay api", ""),
        ({"servers": ["shop"]}, "api", ""),
        ({"servers": ["github"]}, "remote", ""),
        ({"names": ["merge"]}, "", "remote"),
        ({"hosts": ["PAY.example.com."]}, "pay", "function two wild"),
        ({"hosts": ["pay.example.com", "other.test"]}, "pay two", "function wild"),
        ({"hosts": ["*.example.com"]}, "pay read remote wild", "function two"),
        ({"hosts": ["*.eu.example.com"]}, "", "function wild"),
        ({"hosts": ["example.com"]}, "", "function"),
        ({"hosts": ["no..host"]}, "", "function"),
        ({"hosts": ["*"]}, "function pay read api remote two wild", ""),
    ],
)
def test_doubt_restricts_whichever_way_a_selector_is_used(selector, surely, perhaps):
    surely, possibly = set(surely.split()), set(f"{surely} {perhaps}".split())
    assert {each.name for each in STATES if compiled(tools=selector).selects_tool(each)} == possibly
    assert {each.name for each in STATES if compiled(exceptTools=selector).selects_tool(each)} == EVERY - surely
    assert {each.name for each in STATES if is_granted(each, tools=selector)} == surely
    assert {each.name for each in STATES if is_granted(each, exceptTools=selector)} == EVERY - possibly
    assert coverage(compiled(tools=selector), ToolIndex(STATES)).selected == len(possibly)


@pytest.mark.parametrize(
    "host, resource",
    [
        ("pay.example.com", web("t", "https://PAY.Example.com.:443/")),
        ("pay.example.com", web("t", "https://\uff50ay.example.com/")),
        ("xn--bcher-kva.example", web("t", "https://bücher.example/")),
        ("192.0.2.1", web("t", "http://3221225985/")),
        ("192.0.2.1", web("t", "http://0xc0.0.2.1/")),
        ("192.0.2.1", web("t", "http://[::ffff:192.0.2.1]/")),
        ("192.0.2.1", code("t", "*.1:80")),
        ("[2001:db8::1]", web("t", "http://[2001:DB8:0::0:1]:81/")),
        ("pay.example.com", web("t", "https://ok.test", {"name": "HOST", "prefix": "pay.", "value": "example.com"})),
        (
            "pay.example.com",
            web("t", "https://ok.test", {"name": "Host", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}),
        ),
    ],
)
def test_a_host_is_found_however_it_is_spelt(host, resource):
    assert compiled(tools={"hosts": [host]}, exceptTools={"hosts": ["ok.test"]}).selects_tool(state_of(resource))


HOSTS = st.lists(st.sampled_from(["a", "b", "ab", "A"]), min_size=1, max_size=3).map(".".join)
PATTERNS = st.lists(st.one_of(HOSTS, HOSTS.map("*.{}".format)), min_size=1, max_size=3)


@given(egress=PATTERNS, listed=PATTERNS, host=HOSTS)
def test_no_host_that_inline_source_can_fetch_escapes_a_selector(egress, listed, host):
    state, url = state_of(code("t", *egress)), URL(f"https://{host}")
    if permits(egress, url):
        field = "tools" if permits(listed, url) else "exceptTools"
        assert compiled(**{field: {"hosts": listed}}).selects_tool(state)


def test_a_canary_or_a_broken_edit_is_under_the_restrictions_of_both_specs():
    stable = state_of(web("t", "https://ok.test", readOnly=True, requiredPermissions=["use"]))
    canary = state_of(web("t", "https://pay.test", readOnly=True, rollout={"percent": 1}), stable)
    broken = state_of(web("t", "https://ok.test/{nothing}"), stable)
    for state, selector in (canary, {"hosts": ["ok.test"]}), (broken, {"readOnly": True}):
        assert not compiled(exceptTools=selector).selects_tool(stable)
        assert compiled(exceptTools=selector).selects_tool(state)
    assert is_granted(stable, tools={"hosts": ["ok.test"]}) and not is_granted(canary, tools={"hosts": ["ok.test"]})


def test_a_policy_that_cannot_be_read_closes_its_exceptions_too():
    unreadable = compiled(tools={"types": ["http"]}, exceptTools={"names": ["pay"], "newer": True})
    assert unreadable.problem and [each.name for each in STATES if unreadable.selects_tool(each)] == [
        "pay",
        "read",
        "api",
    ]


def test_entries_that_match_nothing_are_named_and_a_default_deny_that_allows_all_is_not():
    def unmatched(*groups, **spec):
        return list(map(str, combined([coverage(compiled(**spec), ToolIndex(each)) for each in groups]).unmatched))

    assert unmatched(STATES, exceptTools={"names": ["*"]}) == []
    assert unmatched(STATES, exceptTools={"names": ["pay", "merge"]}) == [
        'spec.exceptTools.names[1]: "merge" selects no Tool'
    ]
    assert unmatched(STATES, tools={"hosts": ["api.test", "apy.test"]}) == [
        'spec.tools.hosts[1]: "apy.test" selects no Tool'
    ]
    apart = STATES[:1], STATES[3:4], STATES[4:]
    assert unmatched(*apart, tools={"servers": ["shop", "github", "gone"]}) == [
        'spec.tools.servers[2]: "gone" selects no Tool'
    ]
    assert unmatched(*apart, tools={"servers": ["gone"]}) == ["spec.tools: selects no Tool"]


@pytest.mark.parametrize(
    "operator, values, selected",
    [("In", ["a"], "a"), ("NotIn", ["a"], "b-"), ("Exists", [], "ab"), ("DoesNotExist", [], "-")],
)
def test_a_namespace_selector_reads_as_in_kubernetes(operator, values, selected):
    selector = NamespaceSelector.read({"matchExpressions": [{"key": "k", "operator": operator, "values": values}]})
    assert "".join(each for each in "ab-" if selector.selects({} if each == "-" else {"k": each})) == selected


@pytest.mark.parametrize(
    "namespaces, named, listed",
    [
        ({"shop": "production"}, None, ["granted"]),
        ({"shop": "test"}, None, ["denied"]),
        ({"shop": "test", "bank": "production"}, "bank", ["granted"]),
        ({"shop": "test", "bank": "production"}, None, []),
        ({"shop": "test"}, "bank", []),
        ({}, None, []),
    ],
)
async def test_in_files_the_namespace_decides_and_doubt_restricts(offline, namespaces, named, listed):
    tools = tool("denied"), tool("granted", requiredPermissions=["use"])
    tools[0]["metadata"] |= {"namespace": named} if named else {}
    box = await offline(
        *tools,
        cluster_policy("deny", labels={"stage": "production"}, tools={"names": ["denied"]}),
        cluster_policy("grant", GRANT, labels={"stage": "production"}),
        *(NAMESPACE.new({"name": name, "labels": {"stage": stage}}) for name, stage in namespaces.items()),
    )
    assert names(box) == listed


async def test_a_policy_of_the_same_name_shares_no_rule_and_no_count(offline):
    def limit(calls):
        return {"action": "RateLimit", "rateLimit": {"calls": calls, "per": "1h"}}

    box = await offline(
        *(tool("a"), tool("b")),
        cluster_policy("same", limit(2), tools={"names": ["a"]}),
        policy("same", limit(2), tools={"names": ["b"]}),
    )
    assert [(await box.call(name)).status for name in "aabbab"] == ["ok"] * 4 + ["limited"] * 2
    assert [(each.name, each.cluster_wide) for each in box.catalogue.snapshot.policies.all] == [
        ("cluster:same", True),
        ("same", False),
    ]


@pytest.mark.parametrize(
    "rule, spec, runs",
    [
        ({"action": "Deny"}, {}, False),
        ({"action": "Deny"}, {"mode": "DryRun"}, True),
        ({"action": "Deny"}, {"exceptCallers": {"agents": ["bot"]}}, True),
        ({"action": "RequireApproval", "when": "args.n > 1"}, {}, False),
        (
            {"action": "Deny", "when": "variables.big"},
            {"variables": [{"name": "big", "expression": "args.n > 2"}]},
            True,
        ),
        ({"action": "Deny", "when": "lookup('read', {}) == 1"}, {}, False),
        ({"action": "Budget", "budget": {"amount": "args.n", "limit": 9, "per": "1h", "by": "agent"}}, {}, False),
        ({"action": "RateLimit", "rateLimit": {"calls": 1, "per": "1h"}}, {}, True),
    ],
)
async def test_a_lookup_does_not_run_what_a_baseline_would_stop(offline, rule, spec, runs):
    box = await offline(
        *(tool("front"), tool("read", readOnly=True)),
        policy("own", {"action": "Deny", "when": "lookup('read', {'n': 2}).n != 2"}, tools={"names": ["front"]}),
        policy("hides", tools={"names": ["read"]}),
        cluster_policy("baseline", rule, tools={"names": ["read"]}, **spec),
    )
    assert (await box.call("front")).reason == ("ok" if runs else "rule_error")
    assert box.ran == [{"n": 2}, {}] * runs


async def test_the_manuals_baseline_holds_whatever_a_tool_is_called(offline, tmp_path):
    baseline, selector, default_deny = samples("docs/how-to/teams.md", "yaml")
    (reference,) = samples("docs/reference/clustertoolpolicy.md", "yaml")
    resources = [yaml.safe_load(default_deny), yaml.safe_load(reference)]
    resources += [each | {"spec": each["spec"] | yaml.safe_load(selector)} for each in yaml.safe_load_all(baseline)]
    resources += [
        web("search-docs", "https://eu.docs.example.com"),
        web("ticket-harmless", "https://payments.example.com/refunds", group="docs", readOnly=True),
        web("ticket-address", "https://192.0.2.1/refunds"),
        code("ticket-code"),
        tool("other"),
    ]
    box, bot = await offline(*resources), Caller(agent="support-bot")
    assert [(await box.check(each, {}, bot)).rule for each in sorted(box.catalogue.snapshot.tools)] == [
        "default-deny/rules[0]",
        None,
        "cluster:known-hosts/rules[0]",
        "cluster:no-inline-code/rules[0]",
        "cluster:payments/rules[0]",
    ]
    (file,) = tmp_path.glob("*.yaml")
    assert lint([str(file)]).problems == []
    explained = await toolcrib("explain", "ticket_address", "-f", file, "-o", "json")
    assert json.loads(explained.stdout)["rule"] == "cluster:known-hosts/rules[0]"


@pytest.mark.parametrize(
    "spec, cause",
    [
        ({"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}, "In and NotIn need values"),
        ({"namespaceSelector": {"names": ["a"]}}, "spec.namespaceSelector.names: unknown field"),
        ({"tools": {"hosts": ["https://a.test"]}}, "spec.tools.hosts[0]"),
        ({"rules": [{"action": "Deny", "when": "args."}]}, "spec.rules[0].when"),
    ],
)
def test_lint_names_the_fault_in_a_cluster_policy(tmp_path, spec, cause):
    (tmp_path / "a.yaml").write_text(yamltext.dump([cluster_policy("p", **spec)]))
    (problem,) = lint([str(tmp_path)]).problems
    assert problem.severity == "error" and problem.line > 4 and cause in problem.message
