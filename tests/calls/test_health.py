import pytest
from aiohttp import web

from tests.harness import answers, inline, names, tool, until
from toolcrib import ToolcribError

OFTEN = {"interval": "20ms", "unhealthyThreshold": 3}


async def test_a_tool_leaves_after_failures_in_a_row_and_comes_back_by_itself(offline, upstream):
    statuses, listed = [500, 500, 200, 500, 500, 500, 200], []

    async def answer(_):
        listed.append(len(names(box)))
        return web.Response(status=statuses.pop(0) if statuses else 200)

    upstream.answer, check = answer, OFTEN | {"url": f"{upstream.url}/healthz"}
    box = await offline(*(tool(name, http={"url": f"{upstream.url}/act"}, healthCheck=check) for name in "ab"))
    await until(lambda: len(listed) > 7)
    assert listed[:8] == [2, 2, 2, 2, 2, 2, 0, 2]
    assert {request["target"] for request in upstream.requests} == {"/healthz"}


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_registered_check_fails_by_raising_or_by_giving_false(offline, blocking):
    box, state = await offline(tool("t", builtin={}, healthCheck=OFTEN)), {"up": False}

    async def check():
        return state["up"]

    box.register(lambda: "ran", "t", health=(lambda: state["up"]) if blocking else check)
    assert (await answers(box, "t", "unhealthy")).status == "unavailable" and not names(box)
    state["up"] = True
    await answers(box, "t", "ok")
    state.clear()
    assert "KeyError" in (await answers(box, "t", "unhealthy")).text


async def test_an_inline_health_function_runs_in_the_sandbox_and_execute_does_not(offline, upstream):
    source = f"""
        def health(ctx): return ctx.fetch("{upstream.url}/healthz").status == 200
        def execute(): return "ran"
    """
    box = await offline(inline("t", source, {"egress": [upstream.address]}, healthCheck=OFTEN))
    await until(lambda: upstream.requests)

    async def down(_):
        return web.Response(status=503)

    upstream.answer = down
    await until(lambda: not names(box))
    upstream.answer = None
    assert (await answers(box, "t", "ok")).value == "ran"


async def test_a_health_check_with_nothing_to_probe_is_refused(offline):
    with pytest.raises(ToolcribError, match=r"healthCheck: needs a url, or a health\(\)"):
        await offline(inline("t", "def execute(): ...", healthCheck={}))
