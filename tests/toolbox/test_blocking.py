import asyncio
import contextvars
import inspect
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace

from tests.harness import ANY_OBJECT, run, tool, until, with_echo
from toolcrib import BlockingToolbox, Caller, Toolbox, ToolcribError
from toolcrib.resources import yamltext


@pytest.fixture
def file(tmp_path):
    own = tool("own", builtin={}, parameters=ANY_OBJECT)
    (tmp_path / "tools.yaml").write_text(yamltext.dump([tool("echo"), tool("ask", approval={"by": "Caller"}), own]))
    return tmp_path / "tools.yaml"


@pytest.fixture
def blocking(file):
    with BlockingToolbox.from_files(file, agent="bot") as box:
        yield with_echo(box)


def program(file, source):
    opening = "import asyncio, os, signal, sys, threading\nfrom toolcrib import *\n"
    opening += "opening = BlockingToolbox.from_files(sys.argv[1])\n"
    return [sys.executable, "-u", "-c", opening + textwrap.dedent(source), file]


def test_it_has_the_methods_of_the_toolbox_with_their_signatures():
    names = {name for name in vars(Toolbox) if not name.startswith("_")} - {"aclose", "begin"}
    assert names == {name for name in vars(BlockingToolbox) if not name.startswith("_")}
    for name in names - {"connect", "from_files"}:
        assert inspect.signature(getattr(BlockingToolbox, name)) == inspect.signature(getattr(Toolbox, name))


def test_calls_pause_and_are_confirmed_or_cancelled(blocking):
    caller = Caller(user="u", session="s")
    assert [entry["name"] for entry in blocking.tools(caller, "mcp")] == ["ask", "echo"]
    first, second = (blocking.call("ask", {"n": n}, caller) for n in (1, 2))
    assert blocking.resume(first.approval, caller).status == "pending"
    assert blocking.confirm(first.approval, caller, approve=True).value == {"n": 1}
    assert blocking.cancel_pending(caller) == [second.approval] and blocking.ran == [{"n": 1}]
    with pytest.raises(ToolcribError, match="format must be"):
        blocking.tools(format="other")


async def test_it_follows_a_cluster_and_waits_for_an_approver(space):
    await space.approvers("alice")
    with BlockingToolbox.connect(space.name, "bot", space.agent_kubeconfig) as box:
        await space.put(tool("t", approval={}))
        await until(with_echo(box).tools)
        approval = box.call("t", {"n": 1}).approval
        waiting = asyncio.create_task(asyncio.to_thread(box.resume, approval, wait=20))
        await space.decide(approval, "alice")
        assert (await waiting).value == {"n": 1}


def test_threads_run_at_once_and_each_has_its_own_context_and_trace(blocking):
    mine, together = contextvars.ContextVar("mine"), threading.Barrier(8)

    @blocking.register
    def own():
        together.wait(20)
        return [mine.get(), trace.get_current_span().get_span_context().trace_id, blocking.call("echo").status]

    def work(n):
        mine.set(n)
        with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(n, n, is_remote=False))):
            return blocking.call("own").value

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(1, 161))) == [[n, n, "ok"] for n in range(1, 161)]


def test_its_own_loop_is_refused(blocking):
    @blocking.register
    async def own(threaded: bool):
        return (await asyncio.to_thread(blocking.call, "echo") if threaded else blocking.call("echo")).status

    assert "whose event loop runs it" in blocking.call("own", {"threaded": False}).text
    assert blocking.call("own", {"threaded": True}).value == "ok"


def test_it_works_only_inside_its_one_with_statement(file):
    box = BlockingToolbox.from_files(file)
    with pytest.raises(ToolcribError, match="in a `with`"):
        box.tools()
    with box:
        assert box.tools() == []
    with pytest.raises(ToolcribError, match="is closed"):
        box.call("echo")
    with pytest.raises(ToolcribError, match="only once"), box:
        pass


def test_a_failure_to_open_is_raised_and_leaves_no_thread(file):
    before = set(threading.enumerate())
    file.write_text("kind: [")
    with pytest.raises(ToolcribError, match=r"tools\.yaml"), BlockingToolbox.from_files(file):
        pass
    assert set(threading.enumerate()) <= before


def test_closing_under_load_leaves_no_thread_waiting(file):
    def work(box, started, wait):
        approval = box.call("ask").approval
        started.wait(20)
        with pytest.raises(ToolcribError, match="closed"):
            while True:
                box.resume(approval, wait=wait)

    with ThreadPoolExecutor(6) as pool:
        for _ in range(30):
            with BlockingToolbox.from_files(file) as box:
                started = threading.Barrier(7)
                workers = [pool.submit(work, with_echo(box), started, wait) for wait in (0, 0, 0, 0, 0, 600)]
                started.wait(20)
            for worker in workers:
                worker.result(20)


@pytest.mark.parametrize("caught", [True, False])
def test_ctrl_c_cancels_the_call_and_lets_it_clean_up(file, caught):
    source = f"""
        ended = threading.Event()
        async def own():
            try:
                await asyncio.sleep(0.05)
                print("running")
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.05)
                print("cancelled")
                ended.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with opening as box:
            box.register(own)
            try:
                box.call("own")
            except KeyboardInterrupt:
                if not {caught}:
                    raise
                print(ended.wait(20), len(box.tools()))
    """
    with subprocess.Popen(program(file, source), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "running\n"
        process.send_signal(signal.SIGINT)
        assert process.stdout.read() == "cancelled\n" + "True 1\n" * caught
    assert process.returncode == (0 if caught else -signal.SIGINT)


async def test_a_forked_child_is_told_to_open_its_own_and_the_parent_goes_on(file):
    source = """
        with opening as box:
            if child := os.fork():
                os.waitpid(child, 0)
            try:
                print(box.tools())
            except ToolcribError as error:
                print(error)
        left_open = BlockingToolbox.from_files(sys.argv[1]).__enter__()
        print(left_open.call("none").reason)
    """
    refusal, *rest = (await run(*program(file, source))).stdout.splitlines()
    assert "open one in each process" in refusal and rest == ["unknown_tool", "[]", "unknown_tool"]


async def test_it_is_loaded_on_first_use():
    await run(sys.executable, "-c", "import sys, toolcrib; assert 'toolcrib.toolbox.toolbox' not in sys.modules")
