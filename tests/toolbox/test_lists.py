import asyncio
import copy
import dataclasses
import json
import pickle

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import names, policy, publish, tool, until, with_echo
from toolcrib import Caller, Toolbox, ToolcribError
from toolcrib.policy.policy import Policy
from toolcrib.policy.snapshot import PolicySet
from toolcrib.resources import yamltext
from toolcrib.resources.policy import Exceptions
from toolcrib.state.policies import policy_record

SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
OFFICE = [
    tool("mail", name="mail.send", group="mail", description="Delivers a message."),
    tool("inbox", group="mail", description="Lists the messages that others send.", requiredPermissions=["read"]),
    tool("issue", name="createGitHubIssue", description="Opens a ticket. 创建工单", parameters=SCHEMA),
    tool("payroll", description="Send, send, send the salaries."),
    policy("hide", tools={"names": ["payroll"]}, exceptCallers={"groups": ["hr"]}),
]
READER = Caller(permissions=["read"])


async def test_lists_are_in_order_of_name_and_narrow(offline):
    box = await offline(*OFFICE)
    assert names(box, READER) == ["createGitHubIssue", "inbox", "mail.send"]
    assert names(box, READER, group="mail") == ["inbox", "mail.send"]
    assert names(box, READER, permission="read") == ["inbox"]
    assert names(box, permission="read") == names(box, group="none") == []


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("sending", ["mail.send", "inbox"]),
        ("github", ["createGitHubIssue"]),
        ("issues", ["createGitHubIssue"]),
        ("工单", ["createGitHubIssue"]),
        ('name: "ticket* NOT (NEAR ^ \0 \ud800', ["createGitHubIssue"]),
        ("salaries", []),
        ("?!", []),
    ],
    ids=ascii,
)
async def test_a_query_is_words(offline, query, found):
    assert names(await offline(*OFFICE), READER, query=query) == found


async def test_a_search_never_returns_a_hidden_tool_nor_spends_the_limit_on_one(offline):
    box = await offline(*OFFICE)
    assert names(box, Caller(groups=["hr"]), query="send payroll", limit=1) == ["payroll"]
    assert names(box, query="send payroll", limit=1) == ["mail.send"]

    @given(st.text() | st.lists(st.sampled_from(["payroll", "OR", "NOT", '"', "*", "(", ":", "-"])).map(" ".join))
    def any_text(query):
        assert set(names(box, query=query)) <= {"createGitHubIssue", "mail.send"}

    any_text()
    assert names(box, query=" ".join(f"w{index}" for index in range(1700)) + " ticket") == ["createGitHubIssue"]
    assert await asyncio.to_thread(names, box, query="ticket") == ["createGitHubIssue"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"format": "claude"}, "format must be one of openai"),
        ({"format": "mcp", "strict": True}, "strict is for"),
        ({"limit": -1}, "limit must be"),
        ({"group": ["a"]}, "group must be a string"),
        ({"query": "a" * 10_001}, "limit of 10,000"),
    ],
)
async def test_a_bad_option_is_named(offline, options, cause):
    box = await offline(tool("t"))
    with pytest.raises(ToolcribError, match=cause):
        box.tools(**options)


async def test_no_caller_can_change_what_others_get(offline):
    box = await offline(tool("t", parameters=SCHEMA))
    mine = box.tools(format="anthropic")
    before, schema = json.dumps(mine), mine[0]["input_schema"]
    assert yaml.safe_load(yaml.safe_dump(mine)) == yaml.safe_load(yamltext.dump([{"all": mine}]))["all"] == mine
    for plain in (copy.deepcopy(mine), pickle.loads(pickle.dumps(mine))):
        assert plain == mine
        plain[0]["input_schema"]["required"].clear()
        plain[0]["input_schema"]["properties"].clear()
    for change in (schema.clear, schema["required"].pop, lambda: schema["properties"]["a"].update(type="null")):
        with pytest.raises(TypeError, match="deepcopy"):
            change()
    mine[0]["name"] = "other"
    mine.append({})
    assert json.dumps(box.tools(format="anthropic")) == before
    assert (await box.call("t", {})).status == "invalid"


async def test_a_change_shows_at_once_and_exports_only_that_tool(offline):
    box = await offline(tool("a"), tool("b", description="Old."), tool("c", builtin={"function": "late"}))
    before = box.tools()
    assert names(box, query="old") == ["b"]
    publish(box, tool("b", description="New."))
    after = box.tools()
    assert after[0]["function"] is before[0]["function"] and after[1]["function"]["description"] == "New."
    assert (names(box, query="old"), names(box, query="new")) == ([], ["b"])
    box.register(lambda: 1, "late")
    assert names(box) == ["a", "b", "c"]


async def test_a_list_follows_the_cluster(space, box):
    await space.put(tool("a"), tool("b"))
    await until(lambda: names(box) == ["a", "b"])
    await space.put(policy("hide", tools={"names": ["a"]}))
    await until(lambda: names(box) == ["b"])
    await space.kubectl("delete", "tool", "b")
    await until(lambda: names(box) == [])


async def test_callers_who_are_given_different_versions_get_different_lists(offline):
    box = await offline(tool("t", description="Canary."))
    [canary] = box.catalogue.snapshot.tools["t"].prepared_revisions
    publish(box, tool("t", description="Stable."))
    split = box.catalogue.snapshot.tools["t"]
    split.prepared_revisions.append(canary)
    split.by_caller, split.revision_for = (
        True,
        lambda caller: {"a": split.prepared_revisions[0], "b": canary}.get(caller.user),
    )
    box.catalogue.touch()
    listed = [[entry["description"] for entry in box.tools(Caller(user), "mcp")] for user in "abc"]
    assert listed == [["Stable."], ["Canary."], []]
    assert [names(box, Caller(user), query="canary") for user in "ab"] == [[], ["t"]]


SOME = st.lists(st.sampled_from("ab"), min_size=1, unique=True)
ONE = st.sampled_from([None, "", *"abcd"])
FIELDS = dict.fromkeys(("agents", "users", "tenants", "groups"), SOME)
RULES = [
    {"action": "Deny"},
    {"action": "Deny", "when": "caller.user == 'c'"},
    {"action": "RequireApproval"},
    {"action": "Grant", "permissions": ["a"]},
    {"action": "Grant", "permissions": ["b"], "when": "caller.session == 'c'"},
    {"action": "Grant", "permissions": ["b"], "when": "args.x == 1"},
]
SPECS = st.fixed_dictionaries(
    {"rules": st.lists(st.sampled_from(RULES), min_size=1, max_size=2)},
    optional={
        "tools": st.fixed_dictionaries({"groups": SOME}),
        "callers": st.fixed_dictionaries({}, optional=FIELDS).filter(bool),
        "exceptCallers": st.fixed_dictionaries({}, optional=FIELDS | {"percent": st.just(50)}).filter(bool),
        "mode": st.sampled_from(["Enforce", "DryRun"]),
    },
)
MANY = st.lists(st.sampled_from("abc"), max_size=2)


async def test_shared_lists_agree_with_each_callers_own_verdicts(tmp_path):
    assert Exceptions.model_fields.keys() == {*FIELDS, "percent"}, "teach Audiences the new field"
    tools = [tool(f"{g}-{p}x", group=g, requiredPermissions=list(p)) for g in "abc" for p in ("", "a", "b", "ab")]
    (tmp_path / "tools.yaml").write_text(yamltext.dump(tools))

    @given(st.lists(SPECS, max_size=4), st.lists(st.builds(Caller, ONE, ONE, MANY, MANY, ONE, ONE), min_size=8))
    def agree(specs, callers):
        policies = PolicySet(Policy(policy_record(policy(f"p{i}", **spec))) for i, spec in enumerate(specs))
        box.catalogue.swap(dataclasses.replace(box.catalogue.snapshot, policies=policies))
        for caller in callers:
            for twin in (caller, *(dataclasses.replace(caller, user=name, session=name) for name in "cde")):
                assert names(box, twin) == list(offered_one_by_one(box.catalogue, box.identify(twin)))

    async with Toolbox.from_files(tmp_path) as box:
        with_echo(box)
        agree()


def offered_one_by_one(catalogue, caller):
    """What a list must hold, with nothing shared between callers."""
    snapshot = catalogue.snapshot
    for name, each in sorted(snapshot.tools.items()):
        version = each.revision_for(caller)
        verdict = snapshot.policies.verdict(snapshot.policies.access(each), caller)
        if version and not verdict.denial and not catalogue.obstacle(version):
            yield name
