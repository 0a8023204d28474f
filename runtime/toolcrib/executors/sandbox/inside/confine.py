"""Landlock and seccomp, prepared once in the zygote and applied in each worker.

Only what Landlock ABI 1 (Linux 5.13) has is used, on every kernel. The filter covers what later ABIs added.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import resource
import socket
import struct
import sys
import termios
from typing import Any

_libc = ctypes.CDLL(None, use_errno=True)
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_READ_FILE, _READ_DIR, _ALL_OF_ABI_1 = 1 << 2, 1 << 3, (1 << 13) - 1
_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 1, 22, 38
_CLONE_THREAD = 0x10000

_SYSTEM_FILES = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"),
    *("/usr/share/zoneinfo", "/etc/localtime", "/etc/mime.types", "/dev/null", "/dev/urandom"),
)
_HARMLESS = """
    read write readv writev pread64 close lseek dup dup2 dup3 pipe pipe2 eventfd2
    stat lstat fstat newfstatat statx getdents64 readlink readlinkat access faccessat faccessat2 getcwd
    mmap munmap mremap mprotect madvise brk futex membarrier set_robust_list rseq set_tid_address
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall exit exit_group
    clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times getrusage
    getpid gettid getuid geteuid getgid getegid getrandom uname sysinfo sched_yield sched_getaffinity
    epoll_create1 epoll_ctl epoll_wait epoll_pwait poll ppoll select pselect6 recvfrom sendto getsockname
"""


def _call(function: Any, *arguments: int | bytes | None) -> int:
    result: int = function(*(ctypes.c_long(value) if isinstance(value, int) else value for value in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def obstacle() -> str | None:
    """Why this machine cannot confine a worker, if it cannot."""
    if sys.platform != "linux":
        return "it needs Linux"
    try:
        _call(_libc.syscall, _CREATE_RULESET, None, 0, 1)
    except OSError as error:
        return f"the kernel offers no Landlock ({error.strerror})"
    try:
        ctypes.CDLL("libseccomp.so.2")
    except OSError:
        return "libseccomp2 is not installed"
    return None


def die_with_parent() -> None:
    if sys.platform == "linux":
        _call(_libc.prctl, _PR_SET_PDEATHSIG, 9, 0, 0, 0)


class Confinement:
    """A Landlock ruleset and a seccomp filter, ready for a worker to apply to itself."""

    def __init__(self, readable: list[str]) -> None:
        self._ruleset = _ruleset([*readable, *_SYSTEM_FILES])
        program = _filter()
        self._program = ctypes.create_string_buffer(program)
        self._filter = struct.pack("HP", len(program) // 8, ctypes.addressof(self._program))

    def enter(self, memory: int) -> None:
        """There is no way back. Any failure raises, and the worker then exits without running anything."""
        for limit, value in (("AS", memory), ("NOFILE", 64), ("CORE", 0), ("FSIZE", 0)):
            resource.setrlimit(getattr(resource, f"RLIMIT_{limit}"), (value, value))
        _call(_libc.capset, struct.pack("Ii", 0x20080522, 0), bytes(24))
        _call(_libc.prctl, _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _call(_libc.syscall, _RESTRICT_SELF, self._ruleset, 0)
        os.close(self._ruleset)
        _call(_libc.prctl, _PR_SET_SECCOMP, 2, self._filter, 0, 0)


def _ruleset(readable: list[str]) -> int:
    ruleset = _call(_libc.syscall, _CREATE_RULESET, struct.pack("Q", _ALL_OF_ABI_1), 8, 0)
    for path in readable:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            handle = os.open(path, os.O_PATH)
            rights = _READ_FILE | (_READ_DIR if os.path.isdir(path) else 0)
            _call(_libc.syscall, _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, handle), 0)
            os.close(handle)
    return ruleset


def _filter() -> bytes:
    """Denies by default: no sockets, processes, signals, writes, or reach into another process."""
    import pyseccomp as seccomp

    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))

    def allow(name: str, *bits: tuple[int, int, int]) -> None:
        """Each of `bits` is an argument's position, a mask, and what the masked argument must equal."""
        rules.add_rule(seccomp.ALLOW, name, *(seccomp.Arg(at, seccomp.MASKED_EQ, *rest) for at, *rest in bits))

    for name in _HARMLESS.split():
        allow(name)
    whole, writing = 2**64 - 1, os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
    allow("open", (1, writing, 0))
    allow("openat", (2, writing, 0))
    for command in (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL, fcntl.F_DUPFD_CLOEXEC):
        allow("fcntl", (1, whole, command))
    for request in (termios.FIONBIO, termios.FIOCLEX):
        allow("ioctl", (1, whole, request))
    allow("socketpair", (0, whole, socket.AF_UNIX), (1, 0xF, socket.SOCK_STREAM))  # For asyncio.
    allow("prlimit64", (0, whole, 0), (2, whole, 0))
    allow("clone", (0, _CLONE_THREAD, _CLONE_THREAD))
    rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")  # Its flags cannot be inspected; libc then uses clone.
    with open(os.memfd_create("filter"), "w+b") as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
