"""A clean, single-threaded process that forks workers. It never sees a source, an argument or a secret."""

import gc
import json
import os
import select
import signal
import socket
import struct
import sys
import threading

from . import confine
from .serve import serve

MESSAGE = struct.Struct("q")
"""To the zygote: a memory limit and a socket to fork a worker, or a pid alone to reap one. Back: a pid, or a status."""


def main() -> None:
    settings = json.loads(sys.argv[1])
    agent, control = os.getppid(), socket.socket(fileno=settings["control"])
    sys.path[:] = [*sys.path[1:], *settings["packages"]]
    sys.argv[:] = ["tool"]
    libraries = [*sys.path, os.path.join(sys.base_prefix, "lib")]
    confinement = confine.Confinement(libraries) if settings["confined"] else None
    threading.stack_size(2**20)
    gc.freeze()  # Otherwise each worker's first collection copies every page.
    try:
        while os.getppid() == agent:  # A fork of the agent may hold the socket open after the agent is gone.
            if select.select([control], [], [], 0.5)[0]:
                message, descriptors, _, _ = socket.recv_fds(control, MESSAGE.size, 1)
                if not message:
                    break
                (number,) = MESSAGE.unpack(message)
                if descriptors:
                    answer = _fork(control, descriptors[0], confinement, number)
                else:  # A worker's id is not freed until the agent has finished with it.
                    answer = os.waitstatus_to_exitcode(os.waitpid(number, 0)[1])
                control.sendall(MESSAGE.pack(answer))
    finally:
        os.killpg(0, signal.SIGKILL)


def _fork(control: socket.socket, descriptor: int, confinement: confine.Confinement | None, memory: int) -> int:
    try:
        pid = os.fork()
    except OSError as error:
        pid = -(error.errno or 1)
    if pid:
        os.close(descriptor)
        return pid
    try:
        confine.die_with_parent()
        control.close()
        connection = socket.socket(fileno=descriptor)
        os.dup2(1, 2)
        if confinement:
            confinement.enter(memory)
        serve(connection, confined=confinement is not None)
    finally:
        os._exit(1)
