"""Restrictions outlast renames, rollbacks and the deletion of what is around them."""

import asyncio

from tests.harness import answers, names, policy, tool, until
from toolcrib.resources.kinds import POLICY, SERVER, TOOL


async def test_a_stop_holds_when_a_sync_renames_the_tool(space, box):
    await space.put(tool("t"))
    await space.toolcrib("disable", "t")
    await space.put(tool("t", name="renamed"))
    await answers(box, "renamed", "policy")
    await space.toolcrib("enable", "renamed")
    await answers(box, "renamed", "ok")


async def test_policies_and_stops_hold_while_their_namespace_is_deleted(space, box):
    await space.put(policy("p", tools={"names": ["a"]}), tool("a"), tool("b"))
    await space.toolcrib("disable", "b")

    async def steady():
        while True:
            await asyncio.gather(box.call("a"), box.call("b"), asyncio.sleep(0.001))

    calls = asyncio.create_task(steady())
    await space.cluster.request("DELETE", f"/api/v1/namespaces/{space.name}")

    async def known_to_be_going():
        return await space.cluster.terminating(POLICY)

    await until(known_to_be_going)
    await space.kubectl("delete", "toolpolicies", "--all")  # As the namespace controller may, before the Tools.
    await until(lambda: not box.catalogue.snapshot.tools, 60)
    calls.cancel()
    assert not box.ran


async def test_a_tool_that_is_being_deleted_stops_serving(space, box):
    await space.put(tool("kept"), tool("orphaned"))
    await space.cluster.patch(TOOL, "kept", {"metadata": {"finalizers": ["example.com/hold"]}})
    await until(lambda: len(names(box)) == 2)
    await space.kubectl("delete", "tool", "kept", "--wait=false")
    await space.kubectl("delete", "tool", "orphaned", "--cascade=orphan", "--timeout=30s")
    await until(lambda: not names(box))


async def test_a_rollback_lifts_no_restriction_and_keeps_to_the_arguments_that_it_restores(space, box):
    def taking(name, **spec):
        return tool("t", parameters={"properties": {name: {}}}, sensitive=[name], **spec)

    for rollout in ({"percent": 10}, {"percent": 100}):
        await space.put(taking("password", approval={"count": 2}))
        await space.put(taking("token", rollout=rollout))
        await space.toolcrib("rollback", "t")
        await space.reason("t", "Serving")
        spec = (await space.settled("t"))["spec"]
        assert (spec["approval"], spec["sensitive"], spec["parameters"]) == (
            {"count": 2},
            ["password"],
            {"properties": {"password": {}}},
        )


async def test_a_mistyped_server_leaves_the_stable_revision_serving(space, box, unused_tcp_port):
    server = SERVER.new({"name": "up"}, spec={"mcp": {"url": f"http://127.0.0.1:{unused_tcp_port}"}})
    await space.put(server, tool("t", mcp={"server": "up", "tool": "x"}))
    stable = (await space.settled("t"))["status"]["revision"]
    assert (await space.put(tool("t", mcp={"server": "upp", "tool": "x"})))["status"]["revision"] == stable
    await until(lambda: names(box) == ["t"])
    await space.kubectl("delete", "toolserver", "up")


async def test_a_late_answer_to_a_status_write_does_not_bring_a_deleted_tool_back(space, box, tmp_path):
    async with space.system.relayed_operator(space.name, tmp_path) as relay:
        await space.put(tool("t"), tool("witness", enabled=False))
        await space.reason("t", "Loaded", of="Propagated")
        # The watch on Tools has the first word after a Tool changes. Every other connection becomes slow.
        heard = []
        relay.lag = lambda number: (heard.append(number), 0.4 * (number != heard[0]))[1]
        served = []
        box.catalogue.observers.append(lambda: served.append("t" in names(box)))
        await space.edit("t", description="Edited.")
        await space.cluster.delete(TOOL, await space.settled("t"), as_read=False)
        for generation in range(2):  # Each takes the operator longer than the late answer and a new ConfigMap do.
            await space.put(tool("witness", description=f"Edit {generation}."))
        assert served == sorted(served, reverse=True) and not served[-1]
