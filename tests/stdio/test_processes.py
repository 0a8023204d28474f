"""A stdio server as a child process: what it is given, and what happens when it misbehaves."""

import asyncio
import base64
import os
import sys

import pytest

from tests.harness import answers, names, secret, until
from tests.stdio.rig import from_secret, is_running, server
from toolcrib import Caller
from toolcrib.resources import yamltext

KEY = "sk-live-4f9a8b7c6d5e"
ADA, BOB, EVE = (Caller(user=name) for name in ("ada", "bob", "eve"))


async def test_it_gets_only_its_own_environment_and_its_secrets_never_come_back(offline, monkeypatch, tmp_path):
    monkeypatch.setenv("AGENTS_OWN_KEY", "private")
    env = [from_secret("KEY"), from_secret("PIN"), {"name": "URL", "value": "db/$(PIN)/$(NONE)"}]
    given = server("s", "--key=$(KEY)", "$(PATH); `id` $$", env=env, workingDir=str(tmp_path))
    box = await offline(given, secret("keys", KEY=f"{KEY}\n", PIN="4711"))
    about = (await box.call("s_about")).value
    about["env"].pop("LC_CTYPE", None)  # Python sets it for itself.
    inherited = {name: os.environ[name] for name in ("PATH", "HOME")}
    assert about["env"] == inherited | {"KEY": "***", "PIN": "4711", "URL": "db/4711/$(NONE)"}
    assert (about["argv"], about["cwd"]) == (["--key=***", "$(PATH); `id` $$"], str(tmp_path))
    text, image = (await box.call("s_leak")).content
    assert text["text"] == "*** and 4711" and base64.b64decode(image["data"]) == b"*" * len(KEY)
    assert "*** and ***" in (await box.call("s_leak", {"fail": True})).text


@pytest.mark.parametrize("mode", ["fragile", "stateless"])
async def test_rubbish_does_no_harm_and_each_caller_gets_their_own_answer(offline, mode):
    box = await offline(server("s", mode))
    results = await asyncio.gather(*(box.call("s_noisy" if n % 5 else "s_echo", {"n": n}) for n in range(50)))
    assert [each.value for each in results] == [{"through": True} if n % 5 else {"n": n} for n in range(50)]
    exact = {"n": 10**30, "text": "line\nbreak\r\u2028 🙂"}
    assert (await box.call("s_echo", exact)).value == exact
    assert "over the limit of 32 MiB" in (await box.call("s_huge")).text
    assert [(await box.call("s_count", caller=each)).value["count"] for each in (ADA, BOB)] == [1, 2]


async def test_a_crash_loses_the_call_and_the_server_comes_back_after_a_growing_pause(offline, caplog):
    given = server(env=[from_secret("KEY")], spec={"interval": "100ms"})
    box = await offline(given, secret("keys", KEY=KEY))
    helper = (await box.call("s_spawn")).value["pid"]
    assert (await box.call("s_crash", {"card": "4111-1111"})).reason == "outcome_unknown"
    await until(lambda: "last words" in caplog.text and not is_running(helper))
    assert 'exited with status 1. Its last words: dying of {"card": "***"} with *** \\u001b' in caplog.text
    for _ in range(2):
        await answers(box, "s_crash", "outcome_unknown")
    refused = await box.call("s_count")
    assert refused.status == "unavailable" and "exited with status 1. It can start again" in refused.text
    assert "dying" not in refused.text
    assert (await answers(box, "s_count", "ok")).value == {"count": 1}


async def test_a_server_that_cannot_start_is_reported_and_the_others_serve(offline, caplog):
    missing, unlabelled = server("b", command=["no-such-program"]), server("c", env=[from_secret("KEY")])
    box = await offline(server("a", "doomed"), missing, unlabelled, server("d"), secret("keys", False, KEY=KEY))
    assert {name[0] for name in names(box)} == {"d"}
    assert "ToolServer a: The server exited with status 1. Its last words: no licence file" in caplog.text
    assert "no-such-program" in caplog.text and 'The Secret "keys" is not labelled' in caplog.text


async def test_a_call_that_times_out_is_cancelled_at_the_server(offline):
    box = await offline(server(spec={"template": {"limits": {"timeout": "300ms"}}}))
    assert (await box.call("s_hang")).status == "timeout"

    async def told():
        return (await box.call("s_cancelled")).value == {"hanging": 0, "cancelled": 1}

    await until(told)


async def test_each_user_has_a_process_up_to_the_limit(offline):
    box = await offline(server("s", "$(TOOLCRIB_USER)", perUser={"max": 2}))
    callers = ADA, BOB, Caller(user="ada", session="another"), ADA
    assert [(await box.call("s_count", caller=each)).value["count"] for each in callers] == [1, 1, 2, 3]
    assert len({(await box.call("s_about", caller=each)).value["argv"][0] for each in callers}) == 2
    for other in (EVE, Caller(user="ada", tenant="another")):
        refused = await box.call("s_count", caller=other)
        assert refused.status == "unavailable" and "limit of 2 users" in refused.text
    nobody = await box.call("s_count")
    assert nobody.reason == "caller_unidentified" and "names no user" in nobody.text
    await box.call("s_crash", caller=ADA)
    assert [(await box.call("s_count", caller=each)).value["count"] for each in (ADA, BOB)] == [1, 2]


async def test_an_idle_users_process_ends_and_a_busy_ones_does_not(offline):
    box = await offline(server(perUser={"max": 2, "idle": "200ms"}))
    hanging = asyncio.create_task(box.call("s_hang", caller=BOB))
    pid = (await answers(box, "s_about", "ok", caller=ADA)).value["pid"]
    await until(lambda: not is_running(pid))
    await answers(box, "s_count", "ok", caller=EVE)
    assert (await box.call("s_cancelled", caller=BOB)).value["hanging"] == 1
    hanging.cancel()


AGENT = """
import asyncio, sys
from toolcrib import Toolbox
async def main():
    async with Toolbox.from_files(sys.argv[1]) as box:
        print(*[(await box.call(name)).value["pid"] for name in ("s_about", "s_spawn")], flush=True)
        await asyncio.Event().wait()
asyncio.run(main())
"""


async def test_nothing_outlives_an_agent_that_is_killed(tmp_path):
    (file := tmp_path / "servers.yaml").write_text(yamltext.dump([server()]))
    agent = await asyncio.create_subprocess_exec(sys.executable, "-c", AGENT, file, stdout=asyncio.subprocess.PIPE)
    pids = [*map(int, (await agent.stdout.readline()).split())]
    assert [*map(is_running, pids)] == [True, True]
    agent.kill()
    await agent.wait()
    await until(lambda: not any(map(is_running, pids)))
