import asyncio
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.executors.sandbox.guards import ATTEMPTS
from tests.harness import ROOT, alive, inline, names, run, until
from toolcrib.executors.inline import UNCONFINED
from toolcrib.executors.sandbox.inside import confine
from toolcrib.resources import yamltext

GUARDS = Path(__file__).with_name("guards.py")


def check(output):
    assert json.loads(output) == {name: ["stopped", "canary", "done"] for name in ATTEMPTS}


async def test_each_guard_holds_for_this_user():
    check((await run(sys.executable, GUARDS)).stdout)


@pytest.mark.skipif(os.geteuid() != 0, reason="the test above already ran as an ordinary user")
async def test_each_guard_holds_for_an_ordinary_user():
    # Root's own Python and checkout may be in folders that others cannot enter.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        await run("cp", "-a", sysconfig.get_path("purelib"), folder / "site-packages")
        shutil.copytree(ROOT / "runtime/toolcrib", folder / "site-packages/toolcrib")
        python = shutil.which(f"python3.{sys.version_info.minor}", path="/usr/bin:/usr/local/bin") or sys.executable
        environment = {"PYTHONPATH": str(folder / "site-packages")}
        program = shutil.copy(GUARDS, folder)
        options = {"user": 65534, "group": 65534, "extra_groups": [], "env": environment, "cwd": folder}
        check((await run(python, program, **options)).stdout)


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        ("while True: pass", "timeout"),
        ("bytearray(2**31)", "memory"),
        ("ctypes.string_at(0)", "crashed"),
        ("os._exit(3)", "crashed"),
        ("return 'x' * 2**24", "output_too_large"),
        ("[os.write(fd, b'R{\\n') for fd in range(3, 9) if is_socket(fd)]", "result"),
        ("[threading.Thread(target=time.sleep, args=[9]).start() for _ in range(200)]; time.sleep(1)", "sandbox"),
    ],
)
async def test_a_runaway_costs_one_call_and_nothing_else(offline, harm, reason):
    source = f"""
        import ctypes, os, stat, threading, time
        def is_socket(fd):
            try: return stat.S_ISSOCK(os.fstat(fd).st_mode)
            except OSError: return False
        def execute(bad: bool):
            if bad:
                {harm}
            time.sleep(0.1)
            return "fine"
    """
    box = await offline(inline("t", source, limits={"timeout": "2s"}))
    results = await asyncio.gather(*(box.call("t", {"bad": number == 1}) for number in range(5)))
    assert [result.reason for result in results] == ["ok", reason, "ok", "ok", "ok"]
    assert (await box.call("t", {"bad": False})).value == "fine"


async def test_a_worker_is_held_to_its_cpu_share(offline):
    source = """
        import time
        def execute():
            began, used = time.monotonic(), time.process_time()
            while time.monotonic() < began + 1: pass
            return (time.process_time() - used) / (time.monotonic() - began)
    """
    box = await offline(inline("t", source, limits={"cpu": "200m"}))
    assert (await box.call("t")).value < 0.35


async def test_an_idle_worker_is_stopped(offline):
    box = await offline(inline("t", "import os\ndef execute(): return os.getpid()"))
    worker = psutil.Process((await box.call("t")).value)
    await until(lambda: worker.status() == psutil.STATUS_STOPPED)


async def test_killing_the_agent_leaves_no_worker(tmp_path):
    (tmp_path / "t.yaml").write_text(yamltext.dump([inline("t", "def execute(spin: bool):\n while spin: pass")]))
    program = """
import asyncio, toolcrib
async def main():
    async with toolcrib.Toolbox.from_files(".") as box:
        await box.call("t", {"spin": False}, toolcrib.Caller(tenant="resting"))
        await box.call("t", {"spin": True})
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path) as agent:
        process = psutil.Process(agent.pid)
        family = await until(lambda: len(found := process.children(recursive=True)) == 3 and found)
        await until(lambda: any(member.cpu_times().user > 0.5 for member in family))
        agent.kill()
    await until(lambda: not any(map(alive, family)))


async def test_without_a_sandbox_inline_tools_say_why_unless_the_switch_is_on(offline, monkeypatch):
    resource = inline("t", f"def execute(): return len(open({__file__!r}).read())")
    monkeypatch.setenv(UNCONFINED, "1")
    assert "PermissionError" in (await (await offline(resource)).call("t")).text
    monkeypatch.setattr(confine, "_CREATE_RULESET", 9999)  # The kernel answers as one without Landlock does.
    assert (await (await offline(resource)).call("t")).status == "ok"
    monkeypatch.delenv(UNCONFINED)
    box = await offline(resource)
    result = await box.call("t")
    assert result.status == "unavailable" and "no Landlock" in result.text and names(box) == []
