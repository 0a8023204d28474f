"""Titles, annotations and `readOnly`: from an upstream, through pins and state, to clients and rules."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.harness import ROOT, answers, condition, names, policy, run, tool, until
from tests.operator.test_toolserver import defined
from tests.operator.test_toolserver import server as server
from tests.upstreams.servers import everything as everything
from tests.upstreams.servers import mcp_servers as mcp_servers
from toolcrib.resources.kinds import SERVER
from toolcrib.resources.server import Offer, ToolServerSpec
from toolcrib.state import history
from toolcrib.state.compile import compile_tool
from toolcrib.state.format import decode_tool, encode_tool
from toolcrib.upstreams import adoption
from toolcrib.upstreams.hints import hints_of

HINTS = {"title": "Read", "annotations": {"readOnlyHint": True, "openWorldHint": False}}
STORED = json.loads((Path(__file__).parents[1] / "formats/format-1-hints.json").read_text())
ONLY_READS = policy("p", {"action": "Deny", "when": "!tool.readOnly"})
OLD_AGENT = """
import json, sys, toolcrib
from {} import decode_tool
assert toolcrib.__file__.startswith(sys.argv[1])
print(type(decode_tool(json.load(sys.stdin))).__name__)
"""


def planned(definition, source="mcp", **spec):
    upstream = {"mcp": {"url": "http://up.invalid"}} if source == "mcp" else {"openapi": {"url": "http://up.invalid"}}
    resource = SERVER.new({"name": "up", "uid": "u"}, spec=upstream | spec)
    return adoption.plan(resource, ToolServerSpec.read(resource["spec"]), Offer({"read": definition}, {}), {})


def listed(box, name):
    entry = next((each for each in box.tools(format="mcp") if each["name"] == name), {})
    return {key: entry[key] for key in ("title", "annotations") if key in entry}


async def test_a_written_tools_hints_reach_clients_and_rules_and_make_no_revision(offline):
    hint = {"annotations": {"readOnlyHint": True}}
    tools = tool("a", **HINTS), tool("b", readOnly=True), tool("c", readOnly=False, **hint), tool("d")
    when = "tool.annotations.destructiveHint || (tool.title == '' && tool.annotations.openWorldHint)"
    box = await offline(*tools, ONLY_READS)
    assert [listed(box, name) for name in "abcd"] == [HINTS, hint, {"annotations": {"readOnlyHint": False}}, {}]
    results = [await box.call(name) for name in "abcd"]
    assert [result.reason for result in results] == ["ok", "ok", "policy", "policy"]
    assert len({result.revision for result in results}) == 1
    box = await offline(*tools, policy("p", {"action": "Deny", "when": when}))
    assert [(await box.call(name)).reason for name in "abcd"] == ["ok", "policy", "policy", "policy"]


def test_stored_hints_and_digests_open_whole():
    state = decode_tool(STORED["toolState"])
    assert encode_tool(state) == STORED["toolState"]
    assert [each.title for each in state.all_restrictions] == ["Stable", "Canary", "Unserved"]
    assert history.revision_of(STORED["revision"]) == state.stable and state.stable.restrictions.read_only
    assert planned(STORED["definition"] | HINTS, accepted={"read": STORED["digest"]}).tools["read"]["spec"]["readOnly"]


@pytest.mark.parametrize("release", ["88f3b8f", "d32616a"])
async def test_an_older_agent_opens_state_that_has_hints(tmp_path, release):
    archive, source = tmp_path / "release.tar", tmp_path / "runtime"
    if (await run("git", "-C", ROOT, "archive", "-o", archive, release, "runtime", check=False)).returncode:
        pytest.skip(f"this clone lacks the commit {release}")
    await run("tar", "-C", tmp_path, "-xf", archive)
    (module,) = (file for file in source.rglob("*.py") if "def decode_tool(" in file.read_text())
    program = OLD_AGENT.format(".".join(module.relative_to(source).with_suffix("").parts))
    stored = json.dumps(encode_tool(decode_tool(STORED["toolState"])))
    done = await run(sys.executable, "-c", program, source, stdin=stored, env=os.environ | {"PYTHONPATH": str(source)})
    assert done.stdout.strip() == "ToolState"


def test_a_hint_that_is_added_changed_or_removed_is_held():
    forms = [STORED["definition"] | each for each in ({}, HINTS, HINTS | {"title": "Other"}, {"title": "Read"})]
    for before in forms:
        accepted = planned(before).pins
        assert [bool(planned(after, accepted=accepted).held) for after in forms] == [each != before for each in forms]


def test_the_template_has_the_last_word_and_only_get_and_head_are_read_only():
    distrusted = planned(STORED["definition"] | HINTS, template={"readOnly": False}).tools["read"]
    assert distrusted["spec"]["readOnly"] is False
    for method, safe in ((None, True), ("GET", True), ("HEAD", True), ("POST", False), ("DELETE", False)):
        http = {"url": "http://up.invalid"} | ({"method": method} if method else {})
        made = planned({"description": "A.", "parameters": {}, "http": http}, "openapi").tools["read"]
        assert compile_tool(made).state.stable.restrictions.read_only is safe


def test_a_malformed_hint_is_left_out():
    assert hints_of({"title": 3, "annotations": {"readOnlyHint": "true", "title": "", "other": True}}) == {}
    assert hints_of({"title": "x" * 999, "annotations": []}) == {"title": "x" * 252 + "…"}


async def test_a_digest_from_before_hints_serves_the_tool_without_them_until_they_are_accepted(
    space, box, server, mcp_servers
):
    upstream = await mcp_servers([defined("read") | HINTS])
    await space.put(ONLY_READS, server("up", upstream.url, prefix="", accepted={"read": STORED["digestBeforeHints"]}))
    await answers(box, "read", "policy")
    assert "1 have hints" in await space.reason("up", "Discovered", SERVER) and listed(box, "read") == {}
    assert condition(await space.cluster.get(SERVER, "up"))["status"] == "True"
    assert '"readOnlyHint": true' in (await space.toolcrib("diff", "up")).stdout
    await space.toolcrib("accept", "up")
    await answers(box, "read", "ok")
    assert listed(box, "read") == HINTS
    upstream.tools = [defined("read") | HINTS | {"title": "Harmless"}]
    await space.reason("up", "Held", SERVER)
    await until(lambda: not names(box))


async def test_what_a_third_partys_server_has_is_served_or_listed_as_skipped(space, box, server, everything):
    await space.put(server("ev", everything, prefix="", interval="30s"))
    await until(lambda: {"echo", "trigger-elicitation-request"} <= set(names(box)))
    assert listed(box, "echo")["title"] and listed(box, "echo")["annotations"]["readOnlyHint"]
    await space.reason("ev", "Discovered", SERVER)
    skipped = {each["name"] for each in (await space.cluster.get(SERVER, "ev"))["status"]["skipped"]}
    assert {"(prompts)", "(resources)", "simulate-research-query", "trigger-sampling-request"} < skipped
