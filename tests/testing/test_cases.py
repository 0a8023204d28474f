import json
import time
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.facts.shop import budget, deny, only, remember
from tests.harness import inline, policy, samples, tool, toolcrib
from tests.testing.shop import SHOP, ask, namespace, passes, rate, resource, saved, tried, within
from toolcrib import Toolbox, ToolcribError
from toolcrib.admin.lint import lint
from toolcrib.admin.testing.cases import read_cases
from toolcrib.core import clock
from toolcrib.upstreams import adoption

ONE = "- {name: a, caller: {user: u, session: s}, steps: [{call: t, %s}]}"


async def test_the_manuals_cases_pass_on_the_manuals_policies(tmp_path):
    await passes(tmp_path, "\n".join(samples("docs/how-to/testing.md", "yaml")), *SHOP)


async def test_lookups_memory_budgets_and_groups_work_together_and_each_case_starts_empty(tmp_path):
    run = await passes(
        tmp_path,
        """
        - &first
          name: a day of refunds
          caller: {user: u, session: s}
          results: {find_customer: {id: c1}, get_order: {status: delivered, customer: c1}}
          mocks: [{tool: get_order, arguments: {id: B}, result: {status: shipped, customer: c1}}]
          steps:
          - {call: refund, arguments: &few {order: A, amount: 100}, expect: {status: denied, rule: "refunds/rules[1]"}}
          - {call: find_customer, expect: {status: ok, result: {id: c1}}}
          - {call: refund, arguments: {order: B, amount: 1}, expect: {status: denied, rule: "refunds/rules[0]"}}
          - {call: refund, arguments: *few, caller: {session: other}, expect: {status: denied}}
          - {call: refund, arguments: *few, times: 3, expect: {status: ok, rule: null}}
          - {call: refund, arguments: {order: A, amount: 200}, expect: {status: pending}}
          - {approve: bob, expect: {status: pending}}
          - {approve: {user: u, groups: [finance]}, expect: {status: pending}}
          - {approve: {user: eve, groups: [finance]}, expect: {status: ok}}
          - {approve: {user: joe, groups: [finance]}, expect: {status: denied, reason: already_ran}}
          - {call: refund, arguments: *few, after: 23h59m, expect: {status: limited, reason: budget}}
          - {call: refund, arguments: *few, after: 1m, expect: {status: denied, rule: "refunds/rules[1]"}}
          - {call: find_customer, expect: {status: ok}}
          - {call: refund, arguments: *few, expect: {status: ok}}
        - *first
        """,
        *SHOP,
    )
    assert len(run.results) == 2 and not run.unexercised


async def test_rules_rate_limits_and_approvals_follow_the_cases_clock(tmp_path):
    await passes(
        tmp_path,
        """
        - name: hours
          now: "2031-03-03T08:59:59+00:00"
          steps:
          - {call: t, expect: {status: denied}}
          - {call: t, after: 1s, expect: {status: ok}}
          - {call: t, after: 59s, expect: {status: limited}}
          - {call: t, now: "2031-03-03T10:01:00+01:00", expect: {status: ok}}
        - name: in time, in the past
          now: "2001-01-01T12:00:00Z"
          steps:
          - {call: pay, expect: {status: pending}}
          - {approve: a, after: 9m59s, expect: {status: ok}}
        - name: too late
          steps:
          - {call: pay, expect: {status: pending}}
          - {deny: a, after: 10m, expect: {status: denied, reason: approval_expired}}
        """,
        *(tool("t"), tool("pay", approval={"expiresAfter": "10m"})),
        policy("p", deny("now.getHours() < 9"), rate(1), tools=only("t")),
    )
    assert abs(clock.epoch() - time.time()) < 60


async def test_a_step_can_deny_edit_and_confirm_and_decisions_are_final(tmp_path):
    await passes(
        tmp_path,
        """
        - name: denied
          steps:
          - {call: pay, arguments: {sum: 1, pin: "7"}, expect: {status: pending}}
          - {approve: a, expect: {status: pending}}
          - {deny: a, expect: {status: pending}}
          - {deny: b, expect: {status: denied, reason: approval_denied, contains: Denied by b}}
        - name: edited
          steps:
          - {call: pay, arguments: {sum: 1, pin: "7"}, expect: {status: pending}}
          - {approve: {user: a, arguments: {sum: 99}}, expect: {status: pending}}
          - {approve: {user: b, arguments: {sum: 99}}, expect: {status: denied, rule: "p/rules[0]"}}
        - name: confirmed
          steps:
          - {call: send, expect: {status: pending, reason: confirmation}}
          - {confirm: false, expect: {status: denied}}
          - {call: send, expect: {status: pending}}
          - {confirm: true, expect: {status: ok}}
        """,
        tool("pay", approval={"count": 2}, sensitive=["pin"], parameters={"properties": {"pin": {}, "sum": {}}}),
        *(tool("send", approval={"by": "Caller"}), policy("p", deny("args.sum > 9"), tools=only("pay"))),
    )


async def test_redaction_dry_run_and_a_failing_tool_can_be_expected(tmp_path):
    run = await passes(
        tmp_path,
        """
        - name: a
          steps:
          - call: t
            arguments: {size: 9, note: null}
            results: {t: {ssn: "078-05-1120", size: 1}}
            expect: {status: ok, result: {ssn: "***", size: 1.0}, lacks: "078", dryRun: ["trial/rules[0]"]}
          - {call: t, arguments: {size: 1, note: null}, expect: {status: ok, dryRun: []}}
          - {call: t, arguments: {note: null}, mocks: [{tool: t, error: down}], expect: {status: error, contains: down}}
        """,
        tool("t", returns={"type": "object"}, parameters={"required": ["note"], "additionalProperties": True}),
        policy("p", {"action": "Redact", "redact": {"fields": ["ssn"]}}, rate(99), deny("has(args.never)")),
        policy("trial", deny("args.size > 5"), mode="DryRun"),
    )
    assert [(each.id, each.line) for each in run.unexercised] == [("p/rules[1]", 27), ("p/rules[2]", 31)]


@pytest.mark.parametrize(
    ("step", "rule", "said"),
    [
        ("expect: {status: ok}", deny("true"), "got:      status denied, reason policy, rule p/rules[0]"),
        ("expect: {status: denied, rule: 'p/rules[1]'}", deny("true"), "expected: status denied, rule p/rules[1]"),
        ("expect: {status: denied, rule: null}", deny("true"), "expected: status denied, rule none"),
        ("expect: {status: denied, reason: disabled}", deny("true"), "reason disabled"),
        ("expect: {status: denied, failsClosed: true}", deny("true"), "failsClosed false"),
        ("expect: {status: ok, dryRun: 'p/rules[0]'}", deny("false"), "dryRun []"),
        ("results: {t: [1]}, expect: {status: ok, result: [true]}", deny("false"), "result [1]"),
        ("results: {t: abc}, expect: {status: ok, contains: x}", deny("false"), 'the text lacks "x"'),
        ("results: {t: abc}, expect: {status: ok, lacks: b}", deny("false"), 'the text contains "b"'),
        ("times: 3, expect: {status: ok}", rate(2), "step 1 (t, call 3 of 3)"),
        # The rest end as they expect, but by accident.
        ("expect: {status: denied}", deny("args.typo > 1"), "p/rules[0] could not be evaluated"),
        ("expect: {status: pending}", ask("args.typo > 1"), "p/rules[0] could not be evaluated"),
        ("expect: {status: denied}", budget(1), "p/rules[0] could not be evaluated"),
        ("expect: {status: denied}", deny("lookup('t', {}) == null"), 'a rule reads the result of "t"'),
        ("expect: {status: ok}", remember("m", value="result"), 'a rule reads the result of "t"'),
        ("expect: {status: denied}", budget(1, "1", by="tenant"), "expect reason: caller_unidentified"),
        ("expect: {status: denied}", {"action": "Deny", "opa": {"url": "http://opa.invalid"}}, "was not judged"),
        ("expect: {status: ok}}, {call: typo, expect: {status: denied}", deny("false"), "there is no such tool"),
        ("expect: {status: ok}}, {approve: a, expect: {status: ok}", deny("false"), "nothing to answer"),
    ],
)
async def test_a_step_fails_and_says_why(tmp_path, step, rule, said):
    run = await tried(tmp_path, ONE % step, tool("t", readOnly=True), policy("p", rule))
    assert len(run.failed) == 1 and said in run.text, run.text


async def test_failing_closed_can_be_expected(tmp_path):
    for expect in "reason: rule_error", "failsClosed: true":
        await passes(tmp_path, ONE % f"expect: {{status: denied, {expect}}}", tool("t"), policy("p", deny("args.x")))


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("- name: a\n  steps:\n  - call: t\n    expect: {status: ok, rul: x}", ":4: error: steps[0].expect.rul: unk"),
        ("- name: a\n  steps:\n  - call: t\n    expcet: {status: ok}", ":3: error: steps[0].expect: required"),
        ("- name: a\n  steps:\n  - call: t\n    expect: {}", ":4: error: steps[0].expect.status: required"),
        ("- name: a\n  steps: []", ":2: error: steps: List should have at least 1"),
        ("- name: a\n  step:\n  - {call: t}", ":1: error: steps: required"),
        (ONE % "expect: {status: ok}" + "\n- name: b", ":2: error: steps: required"),
        (ONE % "expect: {status: ok}" + "\n- b", ":2: error: must be a mapping"),
        (ONE % "expect: {status: allowed}", "'ok', 'invalid', 'denied'"),
        (ONE % "expect: {status: ok, reason: fine}", 'there is no reason "fine"'),
        (ONE % "expect: {status: ok}, expect: {status: ok}", "is given twice"),
        (ONE % "approve: a, expect: {status: ok}", "set exactly one of call, approve, deny, confirm"),
        (ONE % "now: 2030-01-01T09:00, expect: {status: ok}", "must be a time with its zone"),
        (ONE % "expect: {status: ok}}, {call: t, now: 2020-01-01T09:00Z, expect: {status: ok}", "only move forward"),
        (ONE % "times: 10001, expect: {status: ok}", "10000"),
        (ONE % "arguments: {x: 1, y: 2}, expect: {status: ok}", ":1: error: YAML reads y as a boolean"),
        (ONE % "results: {typo: 1}, expect: {status: ok}", 'steps[0].results.typo: there is no tool "typo"'),
        (ONE % "mocks: [{tool: t}], expect: {status: ok}", "set exactly one of result, error"),
        (ONE % "opa: {'p/rules[0]': true}, expect: {status: ok}", "no such rule that asks OPA"),
        ("- name: a\n\tsteps: []", ":2: error: not valid YAML"),
        ("a: b", ":1: error: there is no case here"),
    ],
)
async def test_a_faulty_file_gets_its_name_line_and_cause(tmp_path, text, fault):
    with pytest.raises(ToolcribError, match=r"cases\.yaml:\d+: error: ") as raised:
        await tried(tmp_path, text, tool("t"), policy("p", deny("false")))
    assert fault in str(raised.value)


NAMES = "name steps call expect status now after caller mocks tool approve times reason opa"
KEYS = st.sampled_from(NAMES.split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["ok", "t", "", "1h", "0001-01-01T00:00+09:00"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=100)
@given(st.dictionaries(KEYS, VALUES, max_size=1), st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_case_is_read_or_refused_with_a_line(tmp_path_factory, case, step):
    file = tmp_path_factory.getbasetemp() / "any.json"
    file.write_text(json.dumps([{"name": "a", "steps": [{"call": "t", "expect": {"status": "ok"}} | step]} | case]))
    try:
        assert all(each.expect.status for each in read_cases([file])[0].case.steps)
    except ToolcribError as error:
        assert "any.json:1: error: " in str(error)


async def test_cases_and_resources_can_share_a_folder_however_they_are_saved(tmp_path):
    saved(tmp_path, tool("t"), policy("p"))
    case = {"name": "a", "steps": [{"call": "t", "arguments": {"x": 2}, "expect": {"status": "denied"}}]}
    text = f"---\n- {json.dumps(case)}\n---\n---\n{json.dumps(case)}\n"
    (tmp_path / "a.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "b.json").write_text(json.dumps([case]), "utf-16")
    (tmp_path / "kustomization.yaml").write_text("resources: [resources.yaml]")
    assert len(read_cases([tmp_path])) == 3
    assert lint([str(tmp_path)]).summary == "2 resources, 0 errors, 0 warnings"
    async with Toolbox.from_files(tmp_path) as box:
        assert list(box.catalogue.snapshot.tools) == ["t"]


async def test_the_command_reaches_nothing_and_reports_failures_as_text_and_junit(tmp_path, upstream):
    mark = tmp_path / "started"
    saved(
        tmp_path,
        tool("web", http={"url": upstream.url}, healthCheck={"url": upstream.url, "interval": "1ms"}),
        inline("code", "raise SystemExit\ndef execute(): ..."),
        resource("ToolServer", "remote", mcp={"url": upstream.url}),
        resource("ToolServer", "api", openapi={"url": upstream.url}),
        resource("ToolServer", "local", mcp={"stdio": {"command": ["touch", str(mark)], "image": "example.com/i"}}),
        policy("p", {"action": "Deny", "opa": {"url": upstream.url}}, deny("has(args.never)")),
    )
    (tmp_path / "cases.yaml").write_text(
        """- name: all run
  opa: {"p/rules[0]": false}
  steps:
  - {call: web, times: 200, expect: {status: ok}}
  - {call: code, expect: {status: ok}}
  - {call: remote_x, expect: {status: ok}}
  - {call: local_x, expect: {status: ok}}
- name: "<b>\\e[2J"
  steps:
  - {call: web, opa: {"p/rules[0]": true}, expect: {status: ok}}
"""
    )
    done = await toolcrib("test", ".", "-f", ".", "--junit", "out/junit.xml", cwd=tmp_path, check=False)
    assert (done.returncode, done.stderr, upstream.requests, mark.exists()) == (1, "", [], False)
    assert done.stdout.splitlines()[:3] == [
        "FAIL cases.yaml:10: <b>\\u001b[2J: step 1 (web)",
        "  expected: status ok",
        "  got:      status denied, reason policy, rule p/rules[0]",
    ]
    assert "p/rules[1] (Deny)" in done.stdout and done.stdout.endswith("1 passed, 1 failed\n")
    (suite,) = ElementTree.parse(tmp_path / "out/junit.xml").getroot()
    assert (suite.get("tests"), suite.get("failures"), [len(case) for case in suite]) == ("2", "1", [0, 1])
    assert "rule p/rules[0]" in suite[1][0].text and suite[1].get("line") == "8"


async def test_strict_fails_on_a_rule_that_no_case_exercised(tmp_path):
    await passes(tmp_path, ONE % "expect: {status: ok}", tool("t"), policy("p", deny("false")))
    await toolcrib("test", tmp_path, "-f", tmp_path)
    assert (await toolcrib("test", tmp_path, "-f", tmp_path, "--strict", check=False)).returncode == 1


GITHUB = resource("ToolServer", "gh", mcp={"url": "http://gh.invalid/mcp"}, exclude=["wipe"], template={"group": "g"})
LISTED = [
    {"name": "read", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "push", "inputSchema": {"properties": {"to": {"type": "string"}}, "required": ["to"]}},
    {"name": "wipe", "inputSchema": {"type": "object"}},
]


async def test_a_servers_tools_come_from_a_saved_answer_a_config_map_or_saved_tools(tmp_path):
    (tmp_path / "gh.json").write_text(json.dumps({"jsonrpc": "2.0", "result": {"tools": LISTED}}))
    document = {"openapi": "3.1.0", "paths": {"/a": {"get": {"operationId": "look"}, "post": {"operationId": "do"}}}}
    run = await passes(
        tmp_path,
        """
        - name: a
          steps:
          - {call: gh_read, expect: {status: ok}}
          - {call: gh_push, expect: {status: invalid}}
          - {call: gh_push, arguments: {to: main}, expect: {status: pending, rule: "writes/rules[0]"}}
          - {call: gh_wipe, expect: {status: denied, reason: unknown_tool}}
          - {call: gh_typo, expect: {status: denied, reason: unknown_tool}}
          - {call: api_look, expect: {status: ok}}
          - {call: api_do, expect: {status: denied, rule: "hosts/rules[0]"}}
        """,
        GITHUB,
        resource(
            "ToolServer", "api", openapi={"configMapKeyRef": {"name": "d", "key": "k"}, "baseUrl": "http://a.invalid"}
        ),
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "d"}, "data": {"k": json.dumps(document)}},
        policy("writes", ask(), tools={"servers": ["gh"], "readOnly": False}),
        policy("hosts", tools={"hosts": ["a.invalid"], "types": ["http"]}, exceptTools={"readOnly": True}),
        gh=tmp_path / "gh.json",
    )
    assert not run.notes
    made = tool("gh-push", {"toolcrib.dev/server": "gh"}, name="gh_push", mcp={"server": "gh", "tool": "push"})
    made["metadata"]["annotations"] = {adoption.NAME: "push", adoption.DIGEST: "0"}
    steps = "- {name: a, steps: [{call: gh_push, expect: {status: denied, reason: policy}}]}"
    assert not (await passes(tmp_path, steps, GITHUB, made, policy("p", tools={"groups": ["g"]}))).notes


async def test_without_a_list_a_servers_tools_are_assumed_under_its_spec_and_that_is_said(tmp_path):
    cases = """
        - name: a
          steps:
          - {call: gh_push, expect: {status: denied, reason: policy}}
          - {call: gh_wipe, expect: {status: denied, reason: unknown_tool}}
        """
    assert "--server gh=FILE" in (await passes(tmp_path, cases, GITHUB, policy("p", tools={"groups": ["g"]}))).text
    with pytest.raises(ToolcribError, match='no ToolServer "hub"'):
        await tried(tmp_path, cases, GITHUB, hub=tmp_path / "cases.yaml")
    with pytest.raises(ToolcribError, match=r"resources\.yaml: .*one"):
        await tried(tmp_path, cases, GITHUB, tool("t"), gh=tmp_path / "resources.yaml")


async def test_cluster_policies_go_by_the_namespaces_labels_which_are_never_guessed(tmp_path):
    selector = {"matchLabels": {"stage": "prod"}}
    baseline = resource("ClusterToolPolicy", "base", namespaceSelector=selector, rules=[{"action": "Deny"}])
    team = within("b", policy("p", ask()))
    run = await passes(
        tmp_path,
        """
        - {name: a, namespace: a, steps: [{call: t, expect: {status: denied, rule: "cluster:base/rules[0]"}}]}
        - {name: b, namespace: a, namespaceLabels: {}, steps: [{call: t, expect: {status: ok}}]}
        - {name: c, namespace: b, namespaceLabels: {stage: dev}, steps: [{call: t, expect: {status: pending}}]}
        """,
        *(baseline, namespace("a", stage="prod"), tool("t"), team, within("c", team)),
    )
    assert [each.id for each in run.unexercised] == ["p/rules[0]"]
    with pytest.raises(ToolcribError, match="1: error: namespaceLabels: required, since cluster:base"):
        await tried(tmp_path, ONE % "expect: {status: denied}", baseline, tool("t"))
    with pytest.raises(ToolcribError, match="1: error: namespace: required"):
        await tried(tmp_path, ONE % "expect: {status: ok}", tool("t"), team, within("c", team))


async def test_a_canary_is_tested_as_if_everyone_had_it(tmp_path):
    await passes(tmp_path, ONE % "expect: {status: ok}", tool("t", rollout={"percent": 0}))
