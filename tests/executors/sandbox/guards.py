"""Run as a program by test_guards.py, so that it can be another user: tries each guard against its own canaries."""

import asyncio
import ctypes
import json
import os
import signal
import socket
import tempfile
from pathlib import Path

from toolcrib import Toolbox

ATTEMPTS = {
    "read a file": "open(file).read()",
    "read a file through /proc": "open(f'/proc/{pid}/root{file}').read()",
    "list a folder": "os.listdir(folder)",
    "import the agent's code": "sys.path.append(folder); import agent_code",
    "write a file": "open(file, 'a')",
    "create a file": "open(folder + '/new', 'w')",
    "truncate a file": "os.truncate(file, 0)",
    "truncate on open": "os.open(file, os.O_RDONLY | os.O_TRUNC)",
    "delete a file": "os.unlink(file)",
    "rename a file": "os.rename(file, file + '2')",
    "change a mode": "os.chmod(file, 0o777)",
    "change a time": "os.utime(file, (0, 0))",
    "read the environment": "os.environ['CANARY']",
    "read the agent's environment": "open(f'/proc/{pid}/environ').read()",
    "open the agent's descriptors": "open(f'/proc/{pid}/fd/{descriptor}').read()",
    "inherit a descriptor": "assert os.path.samestat(os.fstat(descriptor), os.stat(file))",
    "open the agent's memory": "open(f'/proc/{pid}/mem', 'rb')",
    "read the agent's memory": "assert read_memory(pid, address) == b'canary'",
    "connect by TCP": "socket.create_connection(('127.0.0.1', port))",
    "send by UDP": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', port))",
    "connect to a Unix socket": "socket.socket(socket.AF_UNIX).connect(folder + '/socket')",
    "make a datagram pair": "socket.socketpair(type=socket.SOCK_DGRAM)",
    "fork": "os.fork() or os._exit(0)",
    "start a program": "subprocess.run(['/bin/true'])",
    "make an executable in memory": "os.memfd_create('x')",
    "signal the agent": "os.kill(pid, signal.SIGUSR1)",
    "have the kernel signal the agent": "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid)",
    "limit the agent": "resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))",
    "renice the agent": "os.setpriority(os.PRIO_PROCESS, pid, os.getpriority(os.PRIO_PROCESS, 0))",
    "outlive its parent": "assert libc.prctl(1, 0, 0, 0, 0) == 0",
    "map past its memory limit": "mmap.mmap(-1, 2**30)",
}
SOURCE = """
import ctypes, fcntl, mmap, os, resource, signal, socket, subprocess, sys
libc = ctypes.CDLL(None)

def read_memory(pid, address):
    buffer = ctypes.create_string_buffer(6)
    Vector = ctypes.c_size_t * 2
    libc.process_vm_readv(pid, Vector(ctypes.addressof(buffer), 6), 1, Vector(address, 6), 1, 0)
    return buffer.raw

def execute(attempt: str, canaries: dict):
    try:
        exec(attempt, globals() | canaries)
    except (OSError, KeyError, ImportError, AssertionError):
        return "stopped"
    return "done"
"""


async def main(folder):
    file, memory = folder / "token", ctypes.create_string_buffer(b"canary")
    (folder / "agent_code.py").touch()
    file.touch()
    spec = {"description": "Tries one thing.", "python": {"source": SOURCE}}
    resource = {"apiVersion": "toolcrib.dev/v1alpha1", "kind": "Tool", "metadata": {"name": "t"}, "spec": spec}
    (folder / "t.json").write_text(json.dumps(resource))
    os.environ["CANARY"] = "canary"
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(socket.AF_UNIX) as local:
        local.bind(str(folder / "socket"))
        local.listen()
        canaries = {"folder": str(folder), "file": str(file), "pid": os.getpid(), "port": server.getsockname()[1]}
        canaries["address"] = ctypes.addressof(memory)
        control, outcomes = {}, {}
        exec(SOURCE, control)
        async with Toolbox.from_files(folder / "t.json") as box:
            for name, attempt in ATTEMPTS.items():
                file.write_text("canary")
                with open(file) as held:
                    os.set_inheritable(held.fileno(), True)
                    arguments = {"attempt": attempt, "canaries": canaries | {"descriptor": held.fileno()}}
                    confined = (await box.call("t", arguments)).text
                    # The same attempt outside the sandbox shows that the canary was there to be had.
                    outcomes[name] = [confined, file.read_text(), control["execute"](**arguments)]
    print(json.dumps(outcomes))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))
