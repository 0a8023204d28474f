"""The scenarios of `@modelcontextprotocol/conformance` that apply to a server of tools."""

import itertools
import json
import re

import pytest

from tests import node
from tests.gateway import talkative
from tests.gateway.rig import LEGACY, MODERN, balancer
from tests.harness import publish, run, tool
from tests.upstreams.servers import mcp_servers as mcp_servers
from toolcrib.executors.base import Content
from toolcrib.resources.kinds import SERVER

TEXT = {"type": "text", "text": "This is a simple text response for testing."}
IMAGE = {"type": "image", "data": "AA==", "mimeType": "image/png"}
RESOURCE = {"type": "resource", "resource": {"uri": "test://embedded", "mimeType": "text/plain", "text": "Embedded."}}
BLOCKS = {
    "test_simple_text": [TEXT],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "data": "AA==", "mimeType": "audio/wav"}],
    "test_embedded_resource": [RESOURCE],
    "test_multiple_content_types": [TEXT, IMAGE, RESOURCE],
}
RICH = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}, "phone": {}, "email": {}},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"required": ["name"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
ROUTED = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}


async def conformance(*options):
    folder = await node.installed("@modelcontextprotocol/conformance@0.2.0-alpha.12", major=22)
    script = folder / "node_modules/@modelcontextprotocol/conformance/dist/index.js"
    return await run(await node.program(22), script, "server", *options, check=False)


def form(**properties):
    return {"type": "object", "properties": properties}


TEXT_FIELD, TITLED = {"type": "string"}, [{"const": "value1", "title": "First"}, {"const": "value2", "title": "Second"}]
OPTIONS = {"type": "string", "enum": ["option1", "option2"]}
DEFAULTS = form(
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
ENUMS = form(
    untitledSingle=OPTIONS,
    titledSingle={"type": "string", "oneOf": TITLED},
    legacyEnum=OPTIONS | {"enumNames": ["One", "Two"]},
    untitledMulti={"type": "array", "items": OPTIONS},
    titledMulti={"type": "array", "items": {"anyOf": TITLED}},
)
LOGS = {"logs": [["info", f"Step {n}"] for n in range(3)]}
ASKS_NAME = {"questions": {"user_name": ["What is your name?", form(name=TEXT_FIELD)]}}
SCRIPTS = {
    "test_tool_with_logging": LOGS,
    "test_logging_tool": LOGS,
    "test_tool_with_progress": {"progress": [[0, 100], [50, 100], [100, 100]]},
    "test_elicitation": ASKS_NAME,
    "test_streaming_elicitation": ASKS_NAME,
    "test_elicitation_sep1034_defaults": {"questions": {"q": ["Defaults", DEFAULTS]}},
    "test_elicitation_sep1330_enums": {"questions": {"q": ["Enums", ENUMS]}},
    **{f"test_input_required_result_{end}": ASKS_NAME for end in ("elicitation", "request_state", "tampered_state")},
    "test_input_required_result_multi_round": {"questions": ASKS_NAME["questions"] | {"color": ["Colour?", form()]}},
}


@pytest.fixture
async def served(alone, issuer, upstreams, mcp_servers):
    """The tools that talk are on a real upstream. It is stateless, since only then does a question have a name."""
    upstream = await mcp_servers(revision=MODERN)
    upstream.answer = lambda context, params: talkative.play(context, params, SCRIPTS[params.name])
    talking = [SERVER.new({"name": "up"}, spec={"mcp": {"url": upstream.url}})]
    many = {"parameters": {"type": "object"}, "limits": {"concurrency": 100}}  # The suite leaves questions unanswered.
    talking += [tool(n.replace("_", "-"), mcp={"server": "up", "tool": n}, **many) for n in SCRIPTS]
    named = [
        tool(n.replace("_", "-"), builtin={}, parameters={"type": "object"}) for n in (*BLOCKS, "test_error_handling")
    ]
    gateway = await alone(
        *named, *talking, tool("json-schema-2020-12-tool", parameters=RICH), tool("routed", parameters=ROUTED)
    )
    publish(gateway.box, tool("test-trigger-tool-change", builtin={}, parameters={"type": "object"}))
    serials = itertools.count()

    async def test_trigger_tool_change():
        publish(gateway.box, tool(f"added-{next(serials)}"))

    gateway.box.register(test_trigger_tool_change)
    for name, blocks in BLOCKS.items():
        gateway.box.register(lambda blocks=blocks: Content(None, "Blocks.", blocks), name)
    gateway.box.register(lambda: 1 / 0, "test_error_handling")
    async with balancer(upstreams, gateway, token=issuer.token()) as front:  # The suite cannot send a token.
        yield f"{front.url}/mcp"


CALLS = [
    f"tools-call-{kind}" for kind in ("simple-text", "image", "audio", "embedded-resource", "mixed-content", "error")
]
SHARED = ["tools-list", *CALLS, "json-schema-2020-12", "server-sse-multiple-streams", "dns-rebinding-protection"]
SHARED += ["tools-call-with-progress"]
TALK = ["logging-set-level", "tools-call-with-logging", "tools-call-elicitation"]
TALK += ["elicitation-sep1034-defaults", "elicitation-sep1330-enums"]
ROUNDS = ["basic-elicitation", "request-state", "multi-round", "missing-input-response", "result-type"]
ROUNDS += ["unsupported-methods", "tampered-state", "ignore-extra-params", "validate-input"]
SCENARIOS = {
    LEGACY: [*SHARED, "server-initialize", "ping", *TALK],
    MODERN: [
        *(*SHARED, "server-stateless", "caching", "http-header-validation", "http-custom-header-server-validation"),
        *(f"input-required-result-{name}" for name in ROUNDS),
    ],
}
# Checks within those that need prompts, resources, or a tool that samples the client's model.
ELSEWHERE = re.compile(r"sep-2549-(prompts|resources)-|sep-2575-(server-rejects-undeclared|missing)-capability")


@pytest.mark.parametrize("version", [MODERN, LEGACY])
async def test_the_scenarios_for_a_server_of_tools_pass(served, tmp_path, version):
    await conformance("--url", served, "--spec-version", version, "--suite", "all", "-o", tmp_path)
    for scenario in SCENARIOS[version]:
        (file,) = tmp_path.glob(f"server-{scenario}-2*/checks.json")
        checks = [check for check in json.loads(file.read_text()) if not ELSEWHERE.match(check["id"])]
        assert not [check for check in checks if check["status"] in ("FAILURE", "WARNING")]
        assert any(check["status"] == "SUCCESS" for check in checks), scenario
