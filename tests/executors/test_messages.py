"""What a running tool says to a caller in the library: progress, log messages, questions and links."""

import ast
import asyncio
import json
import re

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from tests.executors.test_mcp_calls import misbehave
from tests.executors.test_mcp_calls import through as through
from tests.gateway.talkative import ASKS, NAME_FORM, SAM
from tests.gateway.talkative import talkative as talkative
from tests.harness import ANY_OBJECT, inline, policy, samples, secret, tool, until
from tests.upstreams.servers import SESSIONS, STATELESS
from tests.upstreams.servers import everything as everything
from tests.upstreams.servers import mcp_servers as mcp_servers
from toolcrib import Caller, report_progress
from toolcrib.policy.policy import Policy
from toolcrib.policy.snapshot import PolicySet
from toolcrib.state.policies import policy_record
from toolcrib.toolbox import relay

both = pytest.mark.parametrize("revision", [STATELESS, SESSIONS])
KEY = "key-1234-abcd"
WITH_KEY = [{"name": "X-Key", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]
ALICE, BOB = Caller(user="alice"), Caller(user="bob")


async def sam(_):
    return SAM


async def never(_):
    await asyncio.Event().wait()


def described(text):
    return {"type": "object", "properties": {"name": {"type": "string", "description": text}}}


def enforce(box, *resources):
    snapshot = box.catalogue.snapshot
    box.catalogue.swap(snapshot.changed({}, PolicySet(Policy(policy_record(each)) for each in resources)))


@both
async def test_progress_logs_and_questions_come_masked_and_the_tool_runs_once(offline, talkative, revision):
    parameters = {"type": "object", "properties": {"pin": {}}, "additionalProperties": True}
    server = await talkative(revision, WITH_KEY, sensitive=["pin"], parameters=parameters)
    box, heard = await offline(*server.resources, secret("s", k=KEY)), []

    async def answer(question):
        heard.append(question[:2])
        return SAM | {"other": 1}

    script = {
        "pin": 7391,
        "logs": [["debug", f"using {KEY}"], ["error", {KEY: [7391, 5, None]}], ["info", "x" * 8185 + KEY * 9]],
        "questions": {"a": [f"Use {KEY}?", described(KEY)], "b": ["Sure?", NAME_FORM]},
        "progress": [[1, 2, "pin 7391"], [2]],
    }
    result = await box.call("talk", script, on_progress=heard.append, on_log=heard.append, on_elicit=answer)
    assert json.loads(result.text) == {"a": SAM, "b": SAM} and server.seen == ["began", "acted"]
    assert heard == [
        ("debug", "using ***", None),
        ("error", {"***": ["***", 5, None]}, None),
        ("info", "x" * 8185 + "******…", None),
        ("Use ***?", described("***")),
        ("Sure?", NAME_FORM),
        (1, 2, "pin ***"),
        (2, None, ""),
    ]


@both
async def test_a_server_is_told_of_questions_only_for_a_caller_who_takes_them(offline, talkative, revision):
    server = await talkative(revision)
    box = await offline(*server.resources)
    assert (await box.call("talk", ASKS)).status == "error" and "acted" not in server.seen
    assert "elicitation" not in json.dumps([request.get("params") for request in server.requests])


async def test_a_caller_who_has_been_asked_keeps_one_session(offline, talkative):
    server = await talkative(SESSIONS)
    box = await offline(*server.resources)
    await box.call("talk", ASKS, ALICE, on_elicit=sam)
    await box.call("talk", {}, ALICE)
    assert len(server.sent("initialize")) == 1


async def test_a_question_outside_the_calls_stream_is_passed_on_only_if_it_can_be_of_no_other_call(offline, talkative):
    server = await talkative(SESSIONS)
    box, script = await offline(*server.resources), ASKS | {"unrelated": True}
    assert json.loads((await box.call("talk", script, on_elicit=sam)).text) == {"who": SAM}
    other = asyncio.create_task(box.call("talk", {"hang": True}))
    await until(lambda: "hangs" in server.seen)
    assert (await box.call("talk", script, on_elicit=sam)).status == "error"
    other.cancel()


async def test_progress_for_another_request_and_rubbish_are_dropped_and_a_flood_is_thinned(upstream, through):
    def stream(message):
        token = message["params"]["_meta"]["progressToken"]
        reports = [{"progressToken": "other", "progress": 1}, {"progressToken": token, "progress": "much"}, 7]
        events = [{"method": "notifications/progress", "params": each} for each in reports]
        events += [{"method": "notifications/message", "params": {"level": each}} for each in ("loud", [], "info")]
        events += events[-1:] * 5000 + [{"id": message["id"], "result": {"content": []}}]
        body = "".join(f"data: {json.dumps(each)}\n\n" for each in events)
        return web.Response(text=body, content_type="text/event-stream")

    misbehave(upstream, stream)
    heard = []
    result = await (await through(upstream.url)).call("act", on_progress=heard.append, on_log=heard.append)
    assert result.status == "ok" and set(heard) == {("info", None, None)} and 1000 <= len(heard) < 2000


@both
async def test_a_fault_in_a_callback_does_not_end_the_call(offline, talkative, revision):
    box = await offline(*(await talkative(revision)).resources)
    result = await box.call("talk", ASKS | {"progress": [[1]]}, on_progress=lambda _: 1 / 0, on_elicit=lambda _: 1 / 0)
    assert json.loads(result.text) == {"who": {"action": "cancel"}}


@both
async def test_the_tools_clock_stands_still_for_the_user_and_then_runs_on(offline, talkative, revision, monkeypatch):
    server = await talkative(revision, limits={"timeout": "700ms"})
    box = await offline(*server.resources)
    await until(lambda: box.call("talk"))

    async def slow(_):  # It lasts until a later call has run out of time.
        assert (await box.call("talk", {"hang": True}, BOB)).status == "timeout"
        return SAM

    assert (await box.call("talk", ASKS, on_elicit=slow)).status == "ok"
    assert "within 700ms" in (await asyncio.wait_for(box.call("talk", ASKS | {"hang": True}, on_elicit=sam), 20)).text
    monkeypatch.setattr(relay, "ANSWER_SECONDS", 0.05)
    assert "The user did not answer" in (await box.call("talk", ASKS, on_elicit=never)).text
    await until(lambda: revision == STATELESS or len(server.sent("notifications/cancelled")) == 3)


@both
async def test_a_tool_that_is_denied_while_the_user_thinks_never_gets_the_answer(offline, talkative, revision):
    server = await talkative(revision)
    box = await offline(*server.resources)

    async def too_late(_):
        enforce(box, policy("stop"))
        return SAM

    result = await box.call("talk", ASKS, on_elicit=too_late)
    assert (result.status, result.reason) == ("error", "policy") and "Sam" not in str(server.requests)
    if revision == SESSIONS:
        await until(lambda: server.sent("notifications/cancelled"))


async def test_an_unrelated_change_while_the_user_thinks_does_not_start_the_call_again(offline, talkative):
    server = await talkative(STATELESS)
    box = await offline(*server.resources)

    async def answer(_):
        enforce(box, policy("other", tools={"names": ["other"]}))
        return SAM

    assert (await box.call("talk", ASKS, on_elicit=answer)).status == "ok" and server.seen == ["began", "acted"]


async def test_a_user_who_never_answers_leaves_slots_for_others(offline, talkative):
    server = await talkative(STATELESS, limits={"concurrency": 4})
    box = await offline(*server.resources)
    calls = [asyncio.create_task(box.call("talk", ASKS, ALICE, on_elicit=never)) for _ in range(4)]
    await until(lambda: sum(call.done() for call in calls) == 2)
    assert {call.result().reason for call in calls if call.done()} == {"too_many_pending"}
    assert (await box.call("talk", ASKS, BOB, on_elicit=sam)).status == "ok"
    for call in calls:
        call.cancel()


@pytest.mark.parametrize(
    ("questions", "cause"),
    [({str(n): ["?", NAME_FORM] for n in range(21)}, "limit of 20"), ({"a": ["?" * 70_000, NAME_FORM]}, "64 KiB")],
)
async def test_questions_have_limits(offline, talkative, questions, cause):
    box = await offline(*(await talkative(STATELESS)).resources)
    assert cause in (await box.call("talk", {"questions": questions}, on_elicit=sam)).text


JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["accept", "decline", "x" * 70_000]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["action", "content", "_meta"]), inner),
    max_leaves=4,
)


@given(JSON)
def test_any_answer_becomes_a_small_and_proper_one(answer):
    checked = relay.checked_answer(answer)
    assert checked in ({"action": "cancel"}, {"action": "decline"}) or (
        checked == {"action": "accept", "content": answer.get("content") or {}} and len(str(checked)) < 70_000
    )


async def test_inline_and_builtin_tools_report_progress(offline):
    source = """
    def execute(ctx):
        for n in range(5000):
            ctx.progress(n, 5000, ctx.secrets["s"]["k"])
    """
    plain = [tool(name, builtin={}, parameters=ANY_OBJECT) for name in ("outer", "inner")]
    box = await offline(inline("py", source, {"secrets": ["s"]}), secret("s", k=KEY), *plain)

    @box.register
    def inner():
        report_progress(1, message="from a thread")

    @box.register
    async def outer():
        await box.call("inner")
        report_progress(2, 3)

    heard = {name: [] for name in ("py", "inner", "outer")}
    for name, reports in heard.items():
        assert (await box.call(name, on_progress=reports.append)).status == "ok"
    assert heard["py"][:100] == [(n, 5000, "***") for n in range(100)] and len(heard["py"]) <= 500
    assert (heard["inner"], heard["outer"]) == ([(1, None, "from a thread")], [(2, 3, "")])


@both
async def test_a_link_is_read_only_by_its_caller_and_while_the_call_would_be_allowed(offline, talkative, revision):
    server = await talkative(revision, WITH_KEY)
    server.texts = {"doc:1": f"one {KEY}", "doc:2": "two"}
    box = await offline(*server.resources, secret("s", k=KEY))
    await box.call("talk", {"links": ["doc:1"], "n": 1}, ALICE)
    read = await box.read_resource("doc:1", ALICE)
    assert read.content == [{"type": "resource", "resource": {"uri": "doc:1", "text": "one ***"}}]
    for uri, caller in (("doc:2", ALICE), ("doc:1", BOB), ("doc:1", Caller(user="alice", session="other"))):
        assert (await box.read_resource(uri, caller)).reason == "unknown_link"
    for rule, reason in (({"when": "args.n == 2"}, "ok"), ({"when": "args.n == 1"}, "policy"), ({}, "policy")):
        enforce(box, policy("p", {"action": "Deny"} | rule))
        assert (await box.read_resource("doc:1", ALICE)).reason == reason
    assert len(server.sent("resources/read")) == 2


async def test_a_link_whose_arguments_are_not_kept_lapses_when_its_rules_change(offline, talkative):
    server = await talkative()
    server.texts = {"doc:1": "one"}
    box = await offline(*server.resources, policy("p", {"action": "Deny", "when": "args.n == 2"}))
    await box.call("talk", {"links": ["doc:1"], "n": 1, "long": "x" * 5000})
    assert (await box.read_resource("doc:1")).text == "one"
    enforce(box, policy("p", {"action": "Deny", "when": "args.n == 1"}))
    assert (await box.read_resource("doc:1")).reason == "unknown_link"


def redacting(**rule):
    return policy("r", {"action": "Redact", "redact": {"fields": ["ssn"], "detect": ["email"]}} | rule)


async def test_redact_rules_apply_to_logs_progress_and_questions_and_leave_a_form_usable(offline, talkative):
    box, heard = await offline(*(await talkative()).resources, redacting()), []

    async def answer(question):
        heard.append(question[:2])
        return SAM

    field = {"type": "string", "description": "Not a@example.com"}
    form = {"type": "object", "properties": {"ssn": field | {"default": "078-05-1120"}, "name": {"type": "string"}}}
    script = {"logs": [["info", '{"ssn": "219-09-9999"}']], "progress": [[1, 2, "to a@example.com"]]}
    script["logs"] += [["info", {"ssn": 123456789, "to": "b@example.com"}]]
    script["questions"] = {"q": ["Is it a@example.com?", form]}
    sent = {"script": json.dumps(script).encode().hex()}  # Or the redactor would know the values from the arguments.
    await box.call("talk", sent, on_progress=heard.append, on_log=heard.append, on_elicit=answer)
    form["properties"]["ssn"] = field | {"description": "Not ***"}
    logs = [("info", '{"ssn":"***"}', None), ("info", {"ssn": "***", "to": "***"}, None)]
    assert heard == [*logs, ("Is it ***?", form), (1, 2, "to ***")]


async def test_a_link_is_redacted_as_its_result_was_and_as_it_would_be_now(offline, talkative):
    server = await talkative()
    server.texts = dict.fromkeys(("doc:1", "doc:2", "doc:/a@example.com"), "ssn: 078-05-1120, a@example.com")
    box = await offline(*server.resources, redacting(when="args.n == 1"))
    await box.call("talk", {"links": ["doc:1", "doc:/a@example.com"], "n": 1})
    await box.call("talk", {"links": ["doc:2"], "n": 2})
    assert not re.search("078|example", (await box.read_resource("doc:1")).text)
    assert (await box.read_resource("doc:2")).text == server.texts["doc:2"]
    assert (await box.read_resource("doc:/a@example.com")).reason == "unknown_link"  # That is not what it was given.
    enforce(box, redacting())
    assert not re.search("078|example", str((await box.read_resource("doc:2")).content))
    await box.call("talk", {"links": ["doc:1"]})
    enforce(box)
    assert (await box.read_resource("doc:1")).reason == "unknown_link"


async def test_a_link_that_a_rule_looked_up_is_not_the_callers(offline, talkative):
    server = await talkative(readOnly=True)
    rule = {"action": "Deny", "when": "size(lookup('talk', {'links': ['doc:1']})) == 0"}
    box = await offline(*server.resources, tool("other"), policy("p", rule, tools={"names": ["other"]}))
    assert (await box.call("other")).status == "ok" and "acted" in server.seen
    assert (await box.read_resource("doc:1")).reason == "unknown_link"


async def test_only_a_users_latest_links_are_kept(offline, talkative, monkeypatch):
    monkeypatch.setattr("toolcrib.toolbox.links.MAX_RESULTS", 2)
    server = await talkative()
    server.texts = dict.fromkeys(("doc:0", "doc:1", "doc:2"), "text")
    box = await offline(*server.resources)
    for caller, uri in ((BOB, "doc:0"), *((ALICE, uri) for uri in server.texts)):
        await box.call("talk", {"links": [uri]}, caller)
    reads = [await box.read_resource(*each) for each in (("doc:0", ALICE), ("doc:1", ALICE), ("doc:0", BOB))]
    assert [read.status for read in reads] == ["denied", "ok", "ok"]
    monkeypatch.setattr("toolcrib.toolbox.links.MAX_BYTES", 2000)
    await box.call("talk", {"links": ["doc:1"]}, ALICE)
    assert [(await box.read_resource(*each)).status for each in (("doc:0", BOB), ("doc:1", ALICE))] == ["denied", "ok"]


async def test_the_manuals_example_works(offline, talkative, capsys):
    server = await talkative()
    server.texts = {"doc:1": "The document."}
    (sample,) = samples("docs/reference/during-a-call.md", "python")
    known = {"box": await offline(*server.resources), "caller": ALICE}
    known["arguments"] = ASKS | {"links": ["doc:1"], "progress": [[1]]}
    await eval(compile(sample, "sample", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), known)
    assert [line[:4] for line in capsys.readouterr().out.splitlines()] == ["Who?", "Prog", "The "]


async def test_a_third_partys_server_reports_asks_and_links(everything, through):
    tools = "trigger-long-running-operation", "trigger-elicitation-request", "get-resource-links"
    box, heard = await through(everything, *tools), []
    await box.call(tools[0], {"duration": 0.02, "steps": 2}, on_progress=heard.append)
    assert heard == [(1, 2, ""), (2, 2, "")]
    assert "Sam" in (await box.call(tools[1], on_elicit=sam)).text
    for link in (await box.call(tools[2], {"count": 2})).content[1:]:
        assert (await box.read_resource(link["uri"])).content[0]["resource"]["uri"] == link["uri"]
