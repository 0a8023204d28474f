"""The scenarios of `@modelcontextprotocol/conformance` that apply to a server of tools."""

import itertools
import json
import re

import pytest

from tests import node
from tests.gateway.rig import LEGACY, MODERN, balancer
from tests.harness import publish, run, tool
from toolcrib.executors.base import Content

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


@pytest.fixture
async def served(alone, issuer, upstreams):
    named = [
        tool(n.replace("_", "-"), builtin={}, parameters={"type": "object"}) for n in (*BLOCKS, "test_error_handling")
    ]
    gateway = await alone(*named, tool("json-schema-2020-12-tool", parameters=RICH), tool("routed", parameters=ROUTED))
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
SCENARIOS = {
    LEGACY: [*SHARED, "server-initialize", "ping"],
    MODERN: [*SHARED, "server-stateless", "caching", "http-header-validation", "http-custom-header-server-validation"],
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
