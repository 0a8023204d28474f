"""MCP's reference servers say the same to the official clients directly as they do through the gateway."""

import asyncio
import json
import os
import shutil
import sys
from pathlib import Path

import yaml
from mcp import Client, StdioServerParameters
from mcp_types import ElicitResult

from tests import node
from tests.gateway.conftest import alone as alone
from tests.gateway.conftest import issuer as issuer
from tests.gateway.rig import MODERN
from tests.harness import policy, run, samples
from tests.stdio.rig import COMMAND, PYPI, environment, node_server
from toolcrib import Caller
from toolcrib.resources import yamltext
from toolcrib.resources.kinds import SERVER

TOKYO = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
UNSUPPORTED = "trigger-url-elicitation", "simulate-research-query"
"""One sends the user to a web page, and the other runs only as an MCP task."""
MESSAGES = {"everything": {"progress", "question"}, "logs": {"progress", "log"}}
ADA = {"name": "Ada", "entityType": "person", "observations": ["counts 🙂"]}


async def servers(folder):
    """For each server: its command, its environment, and calls. Those without MESSAGES end on one that fails."""
    python, files, repository = await environment(*PYPI), folder / "files", str(folder / "repository")
    note = str(files / "note.txt")
    return {
        "everything": (
            await node_server("everything"),
            {},
            [
                ("echo", {"message": 'two\nlines, "quoted" 🙂'}),
                ("get-sum", {"a": 0.1, "b": 2}),
                ("get-tiny-image", {}),
                ("get-annotated-message", {"messageType": "error", "includeImage": True}),
                ("get-structured-content", {"location": "Chicago"}),
                ("trigger-long-running-operation", {"duration": 0.3, "steps": 3}),
                ("trigger-elicitation-request", {}),
                ("get-resource-links", {"count": 2}),
            ],
        ),
        "logs": (COMMAND, {}, [("tell", {})]),  # The reference servers log only at random.
        "filesystem": (
            [*await node_server("filesystem"), str(files)],
            {},
            [
                ("write_file", {"path": note, "content": "one\ntwo é\n" * 20_000}),
                ("read_text_file", {"path": note}),
                ("list_directory", {"path": str(files)}),
                ("read_text_file", {"path": str(folder / "outside.txt")}),
            ],
        ),
        "memory": (
            await node_server("memory"),
            {"MEMORY_FILE_PATH": str(folder / "memory.jsonl")},
            [
                ("create_entities", {"entities": [ADA]}),
                ("read_graph", {}),
                ("add_observations", {"observations": [{"entityName": "Bob", "contents": ["a"]}]}),
            ],
        ),
        "git": (
            [str(python / "mcp-server-git"), "--repository", repository],
            {},
            [
                ("git_status", {"repo_path": repository}),
                ("git_add", {"repo_path": repository, "files": ["a.txt"]}),
                ("git_diff_staged", {"repo_path": repository}),
                ("git_show", {"repo_path": repository, "revision": "missing"}),
            ],
        ),
        "time": (
            [str(python / "mcp-server-time"), "--local-timezone=UTC"],
            {},
            [("convert_time", TOKYO), ("convert_time", TOKYO | {"time": "noon"})],
        ),
    }


async def reset(folder):
    """Every run starts from the same files."""
    (folder / "memory.jsonl").unlink(missing_ok=True)
    for name in ("files", "repository"):
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir()
    (folder / "repository/a.txt").write_text("a\n")
    await run("git", "init", "--initial-branch=main", folder / "repository")


async def with_typescript(targets, gateway):
    folder = await node.installed("@modelcontextprotocol/client@2.6.0", "@modelcontextprotocol/sdk@1.32.3", major=22)
    command = await node.program(22), Path(__file__).with_name("client.mjs")
    return json.loads((await run(*command, cwd=folder, stdin=json.dumps(targets))).stdout)


async def with_python(targets, gateway):
    async def record(calls, token=None, url=None, command=None, env=None):
        messages = []

        async def on_progress(progress, total, message):
            messages.append(["progress", progress, total])

        async def on_question(_, params):
            messages.append(["question", params.message, params.requested_schema])
            return ElicitResult(action="accept", content={"name": "Ada"})

        async def on_log(params):
            messages.append(["log", params.data])

        options = {"elicitation_callback": on_question, "logging_callback": on_log, "log_level": "info"}
        if url:
            opening = gateway.client(token, MODERN, **options)
        else:
            opening = Client(StdioServerParameters(command=command[0], args=command[1:], env=env), **options)
        async with opening as client:
            tools = (await client.list_tools()).tools
            results = [await client.call_tool(*call, progress_callback=on_progress) for call in calls]
        seen = {"tools": tools, "results": results}
        plain = {key: [each.model_dump(by_alias=True, exclude_none=True) for each in seen[key]] for key in seen}
        return plain | {"messages": messages}

    return await asyncio.gather(*(record(**target) for target in targets))


def resource(name, command, env):
    stdio = {"command": command, "env": [{"name": key, "value": value} for key, value in env.items()]}
    only = {"include": ["tell"]} if name == "logs" else {}
    return SERVER.new({"name": name}, spec={"mcp": {"stdio": stdio}, "prefix": ""} | only)


async def test_results_are_the_same_directly_and_through_the_gateway(alone, issuer, tmp_path):
    await reset(tmp_path)
    known = await servers(tmp_path)
    gateway = await alone(*(resource(name, command, env) for name, (command, env, _) in known.items()))
    direct = [{"command": command, "env": env, "calls": calls} for command, env, calls in known.values()]
    through = [{"url": f"{gateway.url}/mcp", "token": issuer.token(), "calls": each["calls"]} for each in direct]
    for client in (with_typescript, with_python):
        runs = []
        for targets in (direct, through):
            await reset(tmp_path)
            runs.append(await client(targets, gateway))
        for name, theirs, ours in zip(known, *runs, strict=True):
            listed = {tool["name"]: tool for tool in ours["tools"]}
            for tool in theirs["tools"] if name != "logs" else ():
                assert tool["name"] in UNSUPPORTED or definition(listed[tool["name"]]) == definition(tool)
            assert settled(ours["messages"]) == settled(theirs["messages"])
            assert {kind for kind, *_ in ours["messages"]} == MESSAGES.get(name, set())
            failures = [bool(result.get("isError")) for result in theirs["results"]]
            assert failures == [False] * (len(failures) - 1) + [name not in MESSAGES]
            for expected, result in zip(theirs["results"], ours["results"], strict=True):
                assert bool(result.get("isError")) == bool(expected.get("isError"))
                if expected.get("isError"):  # Toolcrib adds its advice for the model.
                    assert expected["content"][0]["text"] in result["content"][0]["text"]
                else:
                    assert result["content"] == expected["content"]
                    assert result.get("structuredContent") == expected.get("structuredContent")


def settled(messages):
    """The last step is reported together with the answer, and the clients may drop a report that they get so late."""
    return sorted((each for each in messages if each != ["progress", 3, 3]), key=lambda each: each[0])


def definition(tool):
    """Toolcrib's lists leave out `$schema`."""
    schema = {key: value for key, value in tool["inputSchema"].items() if key != "$schema"}
    return schema, *map(tool.get, ("description", "title", "annotations"))


async def test_a_desktop_clients_servers_come_under_policy(tmp_path):
    command = str(await environment(*PYPI) / "mcp-server-time")
    (tmp_path / "desktop.json").write_text(json.dumps({"mcpServers": {"Time": {"command": command}}}))
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    await run("sh", "-ec", *samples("docs/how-to/stdio.md", "sh"), cwd=tmp_path, env=os.environ | path)
    rule = {"action": "Deny", "when": "args.target_timezone != 'Asia/Tokyo'", "message": "Only Tokyo."}
    (tmp_path / "servers/rules.yaml").write_text(
        yamltext.dump([policy("p", rule, tools={"names": ["time_convert_*"]})])
    )
    arguments = ["-m", "toolcrib", "serve", "--stdio", "-f", str(tmp_path / "servers")]
    async with Client(StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))) as client:
        assert "T21:00:00+09:00" in (await client.call_tool("time_convert_time", TOKYO)).content[0].text
        refused = await client.call_tool("time_convert_time", TOKYO | {"target_timezone": "UTC"})
        assert refused.is_error and "Only Tokyo." in refused.content[0].text


async def test_the_manuals_server_keeps_each_users_memory_apart(offline, tmp_path):
    given = yaml.safe_load(samples("docs/how-to/stdio.md", "yaml")[0].replace("/tmp", str(tmp_path)))
    given["spec"]["mcp"]["stdio"]["command"] = await node_server("memory")
    box, ada, bob = await offline(given), Caller(user="ada"), Caller(user="bob")
    await box.call("memory_create_entities", {"entities": [ADA]}, ada)
    assert [(await box.call("memory_read_graph", {}, each)).value["entities"] for each in (ada, bob)] == [[ADA], []]
