import pytest
from aiohttp import web

from tests.harness import answers, inline, names, publish, secret, tool, until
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


async def test_an_inline_tool_that_cannot_load_says_why_in_status_before_any_call(space, box):
    await space.put(inline("t", "import no_such_package\ndef execute(): return 1"), inline("u", "def execute(): ..."))
    await until(lambda: names(box) == ["u"] and len(box.catalogue.snapshot.tools) == 2)
    message = await space.reason("t", "Unhealthy", of="Healthy")
    assert "No module named 'no_such_package'" in message and "(line 1)" in message
    result = await box.call("t")
    assert result.reason == "unhealthy" and "no_such_package" in result.text
    await space.edit("t", python={"source": "def execute(): return 1"})
    await space.reason("t", "NoFailures", of="Healthy")
    assert (await box.call("t")).value == 1


async def test_an_inline_tool_that_stops_loading_is_unhealthy_until_it_loads_again(offline, tmp_path, caplog):
    source = f"""
        import os
        assert not os.path.exists("{tmp_path}/broken"), "it is broken"
        def execute(ctx, pin: str = "", crash: bool = False): return os._exit(1) if crash else "ran"
    """
    box = await offline(
        inline("t", source, {"secrets": ["key"]}, sensitive=["pin"]),
        inline("u", "import no_such_package\ndef execute(): ..."),
        secret("key", token="PLANTED"),
    )
    assert (await box.call("t")).value == "ran"
    await until(lambda: names(box) == ["t"])
    (tmp_path / "broken").touch()
    await box.call("t", {"crash": True})
    result = await answers(box, "t", "unhealthy", {"pin": "PLANTED-pin"})
    assert "it is broken" in result.text and "PLANTED" not in result.text + caplog.text
    (tmp_path / "broken").unlink()
    await until(lambda: names(box) == ["t"])


async def test_a_changed_tool_is_checked_ahead_of_the_rest_and_a_disabled_one_never(offline, caplog):
    slow = "import time; time.sleep(0.2)\ndef execute(): ..."
    box = await offline(*(inline(f"slow-{n}", f"{slow} # {n}") for n in range(200)))
    publish(box, inline("first", "1 / 0\ndef execute(): ..."))
    await until(lambda: "first" not in names(box))
    publish(box, inline("new", "raise SystemExit\ndef execute(): ..."), inline("off", "[][0]\n" + slow, enabled=False))
    await until(lambda: "new" not in names(box))
    assert "IndexError" not in caplog.text and box.sandbox.misses == 0
