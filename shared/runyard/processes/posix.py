"""Everything that is particular to POSIX or Linux. A port to Windows would replace this module."""

import ctypes
import os
import select
import signal
import stat
import sys
from contextlib import suppress
lazy import fcntl
lazy import pwd
lazy import socket
lazy from collections.abc import Callable, Sequence
lazy from typing import Any

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Become the parent of any descendant that detaches, so that it can still be found."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def reap_until(pid: int) -> int:
    """Collect children until this one has ended. Returns its status as a shell would."""
    while True:
        ended, status = os.wait()
        if ended == pid:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def spawn_options(fds: Sequence[int], *, own_session: bool = False) -> dict[str, Any]:
    """For `Popen`. A session of its own keeps the terminal's Ctrl-C from a process."""
    return {"pass_fds": fds, "start_new_session": own_session}


def waiter(*fds: int) -> Callable[[], list[tuple[int, int]]]:
    """A function that blocks until some of these can be read, and returns those that can."""
    poll = select.poll()
    for fd in fds:
        poll.register(fd, select.POLLIN)
    return poll.poll


def is_readable(fd: int) -> bool:
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    return bool(poll.poll(0))


def send_socket(line: socket.socket, sent: socket.socket) -> None:
    socket.send_fds(line, [b"."], [sent.fileno()])


def receive_sockets(line: socket.socket) -> list[socket.socket] | None:
    """One, unless this process is out of descriptors. None once the line is closed."""
    data, fds, *_ = socket.recv_fds(line, 1, 1)
    return [socket.socket(fileno=fd) for fd in fds] if data else None


def reset_in_forks(signum: int) -> None:
    """Keep a handler from being inherited, since `multiprocessing` stops its children by signal."""
    os.register_at_fork(after_in_child=lambda: signal.signal(signum, signal.SIG_DFL))


def unprivileged() -> dict[str, Any]:
    """Options for `Popen` that give up root's rights, if this process has them."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def try_lock(fd: int) -> bool:
    """Take a lock that lasts until the last copy of this descriptor is closed."""
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_mine(path: os.PathLike[str]) -> bool:
    """Whether this user made it, and not another who shares its folder."""
    return not stat.S_ISLNK((found := os.lstat(path)).st_mode) and found.st_uid == os.getuid()


def hang_up(fd: int) -> None:
    """Wake whichever thread is waiting on this socket, and leave the closing to it."""
    with socket.socket(fileno=os.dup(fd)) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)
