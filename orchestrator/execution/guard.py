"""Runs one command, and ends all that it started once it exits or once orch is gone, even by `kill -9`.

This is a program, run with `python -I -S`, and it is started for every cell: it imports as little as it can.
It reads its orders from a socket, writes the command's process id and then its exit status there, and takes the
socket's end as its owner's death. Anything else that arrives asks it to stop the command politely.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` itself imports enum, which doubles the start
import marshal
import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Become = Callable[[list[str], dict[str, str]], None]

_GRACE_SECONDS = 3
_INNER_GUARD_SECONDS = 20
_PR_SET_CHILD_SUBREAPER = 36
_ANY_GUARD = b"orchestrator/execution/guard.py"  # a cluster's cells are guarded by the driver's copy of this file
_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def read_orders(line: int) -> dict:
    size, content = int(os.read(line, 12)), b""
    while len(content) < size:
        content += os.read(line, size - len(content)) or sys.exit(1)
    return dict(marshal.loads(content))


def adopt_orphans() -> None:
    """On Linux, a grandchild that outlives its parent becomes this process's child, whatever session it is in."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def execute(command: list[str], variables: dict[str, str]) -> None:
    os.execvpe(command[0], command, variables)


def spawn(command: list[str], variables: dict[str, str], folder: str, become: "Become") -> int:
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        os.chdir(folder)
        become(command, variables)
    except (OSError, ValueError) as error:
        os.write(2, os.fsencode(f"orch can't start {command[0]}: {getattr(error, 'strerror', error)}\n"))
    finally:
        os._exit(127)


def reap() -> tuple[dict[int, int], bool]:
    """The statuses of the children that have ended, and whether any child is left."""
    ended: dict[int, int] = {}
    try:
        while (waited := os.waitpid(-1, os.WNOHANG))[0]:
            ended[waited[0]] = os.waitstatus_to_exitcode(waited[1])
    except ChildProcessError:
        return ended, False
    return ended, True


def supervise(child: int, line: int, signals: int, owner: int) -> int | None:
    """The command's exit status, or None if it must end because orch is gone or the machine is going down."""
    deadline = float("inf")
    while (status := reap()[0].get(child)) is None:
        ready = select.select([line, signals], [], [], 0.5)[0]
        if signals in ready and set(os.read(signals, 256)) & set(_STOPS):
            return None
        if line in ready:
            if not receive(line):
                return None
            send_signal(-child, signal.SIGTERM)
            deadline = time.monotonic() + _GRACE_SECONDS
        if not send_signal(owner, 0):
            return None
        if time.monotonic() > deadline:
            send_signal(-child, signal.SIGKILL)
    return status


def receive(line: int) -> bytes:
    try:
        return os.read(line, 64)
    except OSError:
        return b""


def send_signal(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except OSError:
        return False
    return True


def processes() -> dict[int, tuple[int, bytes]]:
    """Every process's parent and command line."""
    if sys.platform != "linux":
        import subprocess

        rows = subprocess.run(["/bin/ps", "-axww", "-o", "pid=,ppid=,command="], capture_output=True).stdout
        return {int(row.split()[0]): (int(row.split()[1]), row) for row in rows.splitlines()}
    found = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as status, open(f"/proc/{name}/cmdline", "rb") as command:
                found[int(name)] = (int(status.read().rpartition(b")")[2].split()[1]), command.read())
        except (OSError, IndexError):
            continue
    return found


def descendants(spare_guards: bool) -> list[int]:
    table, found = processes(), [os.getpid()]
    for ancestor in found:
        for pid, (parent, command) in table.items():
            if parent == ancestor and not (spare_guards and _ANY_GUARD in command):
                found.append(pid)
    return found[1:]


def end_descendants(child: int) -> None:
    """The guards of cells, below the guard of a private Ray, get time to remove their own containers and folders."""
    start = time.monotonic()
    while reap()[1] and (waited := time.monotonic() - start) < _INNER_GUARD_SECONDS + 5:
        for pid in descendants(spare_guards=waited < _INNER_GUARD_SECONDS):
            send_signal(pid, signal.SIGKILL)
        time.sleep(0.01 + waited / 10)
    if sys.platform != "linux":
        send_signal(-child, signal.SIGKILL)


def report(line: int, number: int) -> None:
    try:
        os.write(line, b"%12d" % number)
    except OSError:
        return


def watch_signals() -> int:
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, *_STOPS):
        signal.signal(number, lambda *_: None)
    return signals


def clean_up(child: int, orders: dict) -> None:
    """A container outlives its client, so it is removed by name."""
    import contextlib
    import subprocess

    send_signal(-child, signal.SIGKILL)
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        subprocess.run(orders["clean_up"], env=orders["variables"], capture_output=True, timeout=_INNER_GUARD_SECONDS)


def main() -> None:
    # A Ray worker that exits kills its own children, so the work is done one generation further down.
    if inner := os.fork():
        os.closerange(0, 1 + max(map(int, sys.argv[1:])))
        os.waitpid(inner, 0)
        return
    line, *passed = map(int, sys.argv[1:])
    guard(line, passed, execute)


def guard(line: int, passed: list[int], become: "Become") -> None:
    """`become` turns the new process into the command."""
    os.set_inheritable(line, False)
    orders, signals = read_orders(line), watch_signals()
    adopt_orphans()
    child = spawn(orders["command"], orders["variables"], orders["folder"], become)
    for descriptor in passed:
        os.close(descriptor)
    report(line, child)
    status = supervise(child, line, signals, orders["owner"])
    if status != 0 and orders["clean_up"]:
        clean_up(child, orders)
    end_descendants(child)
    if status is not None:
        report(line, status)
        # The owner still reads the scratch folder.
        while send_signal(orders["owner"], 0) and (not select.select([line], [], [], 0.5)[0] or receive(line)):
            pass
    if os.path.exists(orders["scratch"]):
        import shutil

        shutil.rmtree(orders["scratch"], ignore_errors=True)


if __name__ == "__main__":
    main()
    os._exit(0)
