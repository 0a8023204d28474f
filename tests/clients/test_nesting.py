"""The API server stores JSON that is thousands of levels deep. Such an object is refused alone."""

import asyncio
import json

import aiohttp
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from tests.admin.people import running
from tests.harness import answers, tool, until
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.errors import ClusterError
from toolcrib.resources.kinds import APPROVAL, TOOL

LIMIT = "limit of 64"


def nested(depth):
    """As text, since Python's own JSON stops short of these depths."""
    return '{"a":' * depth + "{}" + "}" * depth


async def patch(space, resource, spec, deep, *options):
    """Patches the spec, with the JSON text `deep` in place of the string DEEP."""
    text = json.dumps({"spec": spec}).replace('"DEEP"', deep)
    await space.kubectl("patch", resource, "--type=merge", "-oname", "-p", text, *options)


async def test_a_tool_that_is_too_deep_is_refused_alone_and_its_last_revision_serves(space, box):
    deep = {f"deep{depth}": ("parameters", nested(depth)) for depth in (70, 195, 220, 2000)}
    deep |= {"result": ("returns", nested(190)), "text": ("parameters", json.dumps(nested(2000)))}
    await space.put(*map(tool, deep))
    try:
        for name, (field, text) in deep.items():
            await patch(space, f"tool/{name}", {field: "DEEP"}, text)
        for name in deep:
            message = await space.reason(name, "InvalidSpec")
            assert LIMIT in message and "keeps serving" in message
        async with space.system.without("operator"):
            await space.apply(tool("neighbour"))
        await answers(box, "neighbour", "ok")
        await space.edit("neighbour", enabled=False)  # This one comes through a watch.
        await answers(box, "neighbour", "denied", timeout=10)
        assert {name: (await box.call(name)).text for name in deep} == dict.fromkeys(deep, "{}")
        assert (await space.toolcrib("status")).stdout.count("InvalidSpec") == len(deep)
        stored = (await space.kubectl("get", "--raw", TOOL.path(space.name, "deep2000"))).stdout
        assert nested(1999)[:-1] in stored and '"f:description"' in stored
    finally:
        await space.kubectl("delete", "--raw", TOOL.path(space.name))


async def test_a_command_never_writes_back_a_spec_that_it_could_not_read_whole(space):
    await space.put(tool("deep"))
    await space.put(tool("deep", description="New.", rollout={"percent": 10}))
    try:
        await patch(space, "tool/deep", {"parameters": "DEEP"}, nested(300))
        await space.reason("deep", "InvalidSpec")
        assert (await space.toolcrib("promote", "deep", check=False)).returncode == 1
        assert nested(299)[:-1] in (await space.kubectl("get", "--raw", TOOL.path(space.name, "deep"))).stdout
    finally:
        await space.kubectl("delete", "--raw", TOOL.path(space.name))


@pytest.mark.parametrize("edit", [nested(2000), json.dumps(nested(2000))], ids=["object", "text"])
async def test_an_edit_that_is_too_deep_ends_its_own_call_and_no_other(space, box, edit):
    await space.put(tool("pay", approval={"count": 1}))
    await space.approvers("alice")
    bad, good = [(await answers(box, "pay", "pending", {"n": n})).approval for n in (1, 2)]
    try:
        decisions = {"alice": {"verdict": "Approve", "arguments": "DEEP"}}
        await patch(space, f"tca/{bad}", {"decisions": decisions}, edit, "--as=alice")
        await space.reaches(bad, "Approved")
        assert good in (await space.toolcrib("approvals")).stdout
        async with running("ui", "--port=0", *space.options) as page:
            url, _, token = (await page.line("#token=")).split()[-1].partition("/#token=")
            headers = {"Authorization": f"Bearer {token}"}
            async with aiohttp.request("GET", f"{url}/api/approvals/{space.name}/{bad}", headers=headers) as response:
                assert (await response.json())["edits"][0]["approvers"] == ["alice"]
        await space.decide(good, "alice")
        assert (await box.resume(good, wait=10)).status == "ok"
        result = await box.resume(bad, wait=10)
        assert result.reason == "invalid_edit" and LIMIT in result.text
        assert box.ran == [{"n": 2}]
    finally:
        await space.kubectl("delete", "--raw", APPROVAL.path(space.name))


async def test_deep_objects_that_are_slow_to_store_keep_one_writer_waiting_at_most(upstream, tmp_path):
    stored = asyncio.Event()

    async def answer(request):
        if request.method == "PUT":
            await stored.wait()
        return web.Response(text=f'{{"metadata": {{"name": "a", "namespace": "a"}}, "spec": {nested(300)}}}')

    upstream.answer = answer
    config = {"clusters": [{"name": "a", "cluster": {"server": upstream.url}}], "current-context": "a"}
    (tmp_path / "config").write_text(json.dumps(config | {"contexts": [{"name": "a", "context": {"cluster": "a"}}]}))
    async with Cluster(tmp_path / "config") as cluster:
        deep = await cluster.get(TOOL, "a")
        first = asyncio.create_task(cluster.replace_status(TOOL, deep, {}))
        await until(lambda: len(upstream.requests) == 2)
        with pytest.raises(ClusterError, match="being written"):
            await cluster.replace_status(TOOL, deep, {})
        stored.set()
        await first
        await cluster.replace_status(TOOL, deep, {})


AWKWARD = st.text('[]{}"\\a\n')


@given(st.recursive(AWKWARD, lambda inner: st.lists(inner) | st.dictionaries(AWKWARD, inner), max_leaves=8))
def test_what_stands_beside_a_deep_value_is_read_unchanged(value):
    from toolcrib.clients.kubernetes.nesting import parse

    beside = json.dumps(value)
    before, _, after = parse(f"[{beside},{'[' * 300}{beside}{']' * 300},{beside}]".encode())
    assert before == after == value
