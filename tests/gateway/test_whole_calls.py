"""Progress, log messages, questions, cancellation and links, between real clients and real upstreams."""

import asyncio
import contextlib
import itertools
import json
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError
from mcp_types import CLIENT_CAPABILITIES_META_KEY, ElicitResult

from tests import node
from tests.gateway.rig import LEGACY, MODERN, about, balancer, next_event
from tests.gateway.talkative import ASKS, NAME_FORM, SAM
from tests.gateway.talkative import talkative as talkative
from tests.gateway.test_direct import request
from tests.harness import names, policy, run, tool, until
from tests.upstreams.servers import mcp_servers as mcp_servers
from toolcrib.gateway.mcp import replies, rounds
from toolcrib.resources import yamltext
from toolcrib.resources.kinds import APPROVAL

both = pytest.mark.parametrize("version", [MODERN, LEGACY])
PAIRS = list(itertools.product([MODERN, LEGACY], repeat=2))


class User:
    """Hears everything that a client is told, and answers each question with its own name."""

    def __init__(self, name="Sam"):
        self.name, self.logs, self.reports, self.asked = name, [], [], []
        self.options = {"elicitation_callback": self._answer, "logging_callback": self._log, "log_level": "info"}

    async def _answer(self, _, question):
        self.asked.append(question.message)
        return ElicitResult(action="accept", content={"name": self.name})

    async def _log(self, entry):
        self.logs.append(entry.data)

    async def _report(self, *report):
        self.reports.append(report)

    async def talk(self, client):
        name = self.name
        script = {"logs": [["info", name]], "progress": [[1, 2, name]], "links": [f"doc:{name}"]}
        script["questions"] = {"a": [f"{name}?", NAME_FORM], "b": ["Sure?", NAME_FORM]}
        result = await client.call_tool("talk", script, progress_callback=self._report)
        answer = {"action": "accept", "content": {"name": name}}
        assert json.loads(result.content[0].text) == {"a": answer, "b": answer}
        await until(lambda: self.logs and self.reports)
        assert (self.logs, self.reports, self.asked[-2:]) == ([name], [(1, 2, name)], [f"{name}?", "Sure?"])
        assert (await client.read_resource(f"doc:{name}")).contents[0].text == f"for {name}"


def modern(script, **params):
    message, headers = request("talk", MODERN)
    message["params"] |= {"arguments": script} | params
    message["params"]["_meta"][CLIENT_CAPABILITIES_META_KEY] = {"elicitation": {}}
    return "/mcp", message, headers


@pytest.fixture
async def pair(space, replicas, upstreams):
    """Two replicas that share Redis, behind a balancer that sends each request to the other."""
    async with contextlib.AsyncExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TOOLCRIB_REDIS_URL", space.system.local.redis_url)
            two = [await replicas(), await replicas()]
        front = await stack.enter_async_context(balancer(upstreams, *two))

        async def serving(server):
            await space.put(*server.resources)
            await until(lambda: all("talk" in names(each.box) for each in two))
            return front, *two

        yield serving


@pytest.mark.parametrize(("version", "revision"), PAIRS)
async def test_users_who_call_at_once_each_get_their_own_messages_on_any_replica(
    pair, issuer, talkative, version, revision
):
    server, users = await talkative(revision), [User(name) for name in ("ann", "bob", "cy")]
    server.texts = {f"doc:{user.name}": f"for {user.name}" for user in users}
    front, *replicas = await pair(server)

    async def visit(user):
        async with front.client(issuer.token(user.name), version, **user.options) as client:
            await user.talk(client)

    await asyncio.gather(*map(visit, users))
    assert sorted(server.seen) == ["acted"] * 3 + ["began"] * 3
    for replica in replicas:
        assert (await replica.ask(issuer.token("ann"), "/v1/resource?uri=doc:ann"))[1]["text"] == "for ann"
        async with replica.client(issuer.token("bob"), version) as client:
            with pytest.raises(MCPError, match="No recent call of yours"):
                await client.read_resource("doc:ann")


@both
async def test_a_confirmed_call_asks_its_questions_under_its_one_approval(space, pair, issuer, talkative, version):
    server, user = await talkative(approval={"by": "Caller"}), User()
    server.texts = {"doc:Sam": "for Sam"}
    front, *_ = await pair(server)
    async with front.client(issuer.token(), version, **user.options) as client:
        await user.talk(client)
    (approval,) = await space.all(APPROVAL)
    assert (approval["status"]["phase"], len(user.asked), server.seen) == ("Succeeded", 3, ["began", "acted"])


async def test_a_session_sets_its_level_and_cancels_its_call_through_another_replica(pair, issuer, talkative):
    server = await talkative(LEGACY)
    _, one, other = await pair(server)
    message, headers = request("talk", LEGACY)
    headers, token = [*headers, ("Mcp-Session-Id", "s")], issuer.token()
    level = {"jsonrpc": "2.0", "id": 0, "method": "logging/setLevel", "params": {"level": "error"}}
    await other.ask(token, "/mcp", level, headers)
    await until(lambda: one.app.mcp._server.log_levels.of("s") == "error")
    message["params"]["arguments"] = {"logs": [["info", "quiet"], ["error", "loud"]], "hang": True}
    async with one.open(token, "/mcp", message, headers) as response:
        assert (await next_event(response, "message"))["params"]["data"] == "loud"
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
        assert (await one.ask(issuer.token("bob"), "/mcp", cancel, headers))[0] == 202
        assert not any(call.cancelled for _, call in one.app.mcp._cancellations.by_id.values())
        assert one.app.mcp._cancellations.by_id and (await other.ask(token, "/mcp", cancel, headers))[0] == 202
        assert await next_event(response, "message") is None
    await until(lambda: "cancelled" in server.seen)


@pytest.mark.parametrize(("version", "revision"), PAIRS)
@pytest.mark.parametrize("script", [{"hang": True}, ASKS | {"hang": True}])
async def test_a_clients_cancellation_reaches_the_upstream(alone, issuer, talkative, version, revision, script):
    server = await talkative(revision)
    gateway = await alone(*server.resources)
    async with gateway.client(issuer.token(), version, **User().options) as client:
        call = asyncio.create_task(client.call_tool("talk", script))
        await until(lambda: "hangs" in server.seen)
        call.cancel()
        await until(lambda: "cancelled" in server.seen, 10)
        assert not (await client.call_tool("talk", {})).is_error


async def test_a_ticket_works_once_and_only_for_its_caller(alone, issuer, talkative):
    server = await talkative()
    gateway, token = await alone(*server.resources), issuer.token()
    ticket = (await gateway.ask(token, *modern(ASKS)))[1]["result"]["requestState"]
    again = (await gateway.ask(token, *modern(ASKS, requestState=ticket)))[1]["result"]  # It has no answer.
    answering = modern(ASKS, requestState=again["requestState"], inputResponses={"who": SAM})
    assert "error" in (await gateway.ask(issuer.token("bob"), *answering))[1]
    assert "Sam" in str((await gateway.ask(token, *answering))[1]["result"])
    assert "error" in (await gateway.ask(token, *answering))[1] and server.seen == ["began", "acted"]


async def test_a_gateway_that_stops_cancels_its_open_questions(alone, issuer, talkative):
    server = await talkative()
    gateway = await alone(*server.resources)
    assert (await gateway.ask(issuer.token(), *modern(ASKS)))[1]["result"]["resultType"] == "input_required"
    gateway.app.streams.close()
    await until(lambda: "acted" in server.seen and not gateway.box.memory.used)
    assert server.sent("tools/call")[-1]["params"]["inputResponses"] == {"who": {"action": "cancel"}}


async def test_an_answer_to_a_replica_that_has_gone_silent_is_told_so(pair, issuer, talkative, monkeypatch):
    server, token = await talkative(), issuer.token()
    _, one, other = await pair(server)
    script = ASKS | {"hang": True}
    ticket = (await one.ask(token, *modern(script)))[1]["result"]["requestState"]
    monkeypatch.setattr(rounds, "SILENCE_SECONDS", 1.5)
    answer = asyncio.create_task(other.ask(token, *modern(script, requestState=ticket, inputResponses={"who": SAM})))
    await until(lambda: "hangs" in server.seen)
    one.app.mcp._mailbox._redis = None
    assert "may have had an effect" in (await answer)[1]["error"]["message"]


async def test_redis_sees_nothing_of_an_answer(space, pair, issuer, talkative):
    (_, one, other), token, seen, ready = await pair(await talkative()), issuer.token(), [], asyncio.Event()
    watching = asyncio.create_task(one.box.redis.follow(space.name, ready.set, seen.append))
    await ready.wait()
    ticket = (await one.ask(token, *modern(ASKS)))[1]["result"]["requestState"]
    answer = {"action": "accept", "content": {"name": "Samantha Smith"}}
    assert "Samantha" in str(await other.ask(token, *modern(ASKS, requestState=ticket, inputResponses={"who": answer})))
    await until(lambda: len(seen) >= 2)
    watching.cancel()
    assert "Samantha" not in str(seen) and ticket not in str(seen)


async def test_a_client_that_does_not_read_loses_notices_and_still_gets_the_answer():
    sent, reading = [], asyncio.Event()

    async def send(message):
        await reading.wait()
        sent.append(message.get("body", b""))

    reply = replies.HttpReply(send, 1, None)
    for _ in range(10_000):
        reply.notify({"method": "notifications/message", "params": {"data": "x" * 1000}})
    reading.set()
    await reply.finish({"result": {}})
    assert len(b"".join(sent)) < 2 * replies.MAX_UNSENT and b'"result"' in sent[-1]


@pytest.mark.parametrize("flavour", ["client", "sdk"])
async def test_the_typescript_client_hears_all_of_it(alone, issuer, talkative, flavour):
    server = await talkative()
    server.texts = {"doc:1": "one"}
    gateway, script = await alone(*server.resources), ASKS | {"logs": [["info", "hi"]], "links": ["doc:1"]}
    folder = await node.installed("@modelcontextprotocol/client@2.6.0", "@modelcontextprotocol/sdk@1.32.3", major=22)
    command = await node.program(22), Path(__file__).with_name("listener.mjs"), f"{gateway.url}/mcp", issuer.token()
    done = await run(*command, flavour, json.dumps(script | {"progress": [[1]]}), cwd=folder)
    assert done.stdout.split() == ["hi", "Who?", "1", "true", "one"] and server.seen == ["began", "acted"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_all_of_it_works_on_standard_input(tmp_path, talkative, mode):
    server, user = await talkative(), User()
    server.texts = {"doc:Sam": "for Sam"}
    (tmp_path / "t.yaml").write_text(yamltext.dump(server.resources))
    arguments = ["-m", "toolcrib", "serve", "--stdio", "--no-audit-log", "-f", str(tmp_path / "t.yaml")]
    async with Client(
        StdioServerParameters(command=sys.executable, args=arguments), mode=mode, **user.options
    ) as client:
        await user.talk(client)
        call = asyncio.create_task(client.call_tool("talk", ASKS | {"hang": True}))
        await until(lambda: "hangs" in server.seen)
        call.cancel()
        await until(lambda: "cancelled" in server.seen, 10)


@both
async def test_a_large_catalogue_is_searched_and_called_under_the_same_rules(alone, issuer, version):
    tools = [tool(f"refund-{n}", title="Money back") for n in range(30)]
    tools += [tool("refund-all"), tool("refund-ask", approval={"by": "Caller"})]
    gateway, user = await alone(*tools, policy("p", tools={"names": ["refund_all"]}), tool_search=True), User()
    async with gateway.client(issuer.token(), version, **user.options) as client:
        assert [each.name for each in (await client.list_tools()).tools] == ["search_tools", "call_tool"]

        async def found(**arguments):
            return [
                each["name"] for each in (await client.call_tool("search_tools", arguments)).structured_content["tools"]
            ]

        assert len(await found(query="money")) == 10 and await found(query="nothing") == []
        assert len(every := await found(query="refund", limit=50)) == 31 and "refund_all" not in every
        for arguments, status in (
            ({"name": "refund_1", "arguments": {"n": 1}}, "ok"),
            ({"name": "refund_ask", "arguments": {"n": 2}}, "ok"),
            ({"name": "refund_all"}, "denied"),
            ({"name": "call_tool"}, "denied"),
            ({"name": "refund_1", "n": 3}, "invalid"),
            ({}, "invalid"),
        ):
            assert about(await client.call_tool("call_tool", arguments))["status"] == status
        assert about(await client.call_tool("search_tools", {"query": "a", "limit": 51}))["status"] == "invalid"
    assert gateway.box.ran == [{"n": 1}, {"n": 2}] and len(user.asked) == 1
