"""Says how a cell ended, in one line."""

import contextlib
import re
import signal
from pathlib import Path

from orchestrator.probe.inside.process.faults import HANG, probes_failure
from orchestrator.records.tasks import Failure

_EXCEPTION = re.compile(r"^((?:\w+\.)*\w*(?:Error|Exception): .*)$", re.MULTILINE)
_ANY_EXCEPTION = re.compile(r"^Traceback \(most recent call last\):\n(?:[ \t].*\n)+(\S.*)", re.MULTILINE)
_OUT_OF_MEMORY = re.compile(
    r"(?i:out of memory)|OutOfMemoryError|MemoryError|(?:can't|[cC]annot) allocate memory|std::bad_alloc|_ALLOC_FAILED"
)
_PORT_TAKEN = re.compile(r"(?i:address already in use)|EADDRINUSE|server socket has failed to listen")
# The machine or the build can't run the cell. The probe's own refusals start with "orch:".
_UNFIT = re.compile(
    r"^RuntimeError: orch: |NVIDIA driver on your system is too old|CUDA driver version is insufficient"
    r"|no kernel image is available|Found no NVIDIA driver|PTX was compiled with an unsupported toolchain"
    r"|unsupported display driver / cuda driver combination|forward compatibility was attempted"
)
_LAUNCHER_ERRORS = ("torch.distributed.elastic", "subprocess.CalledProcessError")
_RANK_SIGNAL = re.compile(r"failed \(exitcode: -(\d+)\) local_rank: (\d+)")
_FIRST_TO_FAIL = re.compile(r"failed \(exitcode: \d+\) local_rank: (\d+)")
_SPAWNED = re.compile(r"[Pp]rocess (\d+) terminated with")
_PEER_GONE = re.compile(r"Connection (closed|reset) by peer|remote process exited")


def kernel_memory_kills() -> int:
    """How many processes Linux has killed for want of memory. Nothing else tells such a SIGKILL from another."""
    with contextlib.suppress(OSError):
        if match := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(match[1])
    return 0


def classify(status: int, log: str, *, short_of_memory: bool) -> tuple[Failure, str]:
    """For a status other than 0. `short_of_memory` says whether a SIGKILL is to be put down to memory."""
    exception = _last_exception(log)
    number = _signal_number(status, log)
    if number == signal.SIGKILL and short_of_memory:
        return "out-of-memory", "killed for want of memory"
    last_line = log.rstrip().rpartition("\n")[2].rpartition("\r")[2].strip()[:300]
    for line in (exception or "", last_line):
        if _OUT_OF_MEMORY.search(line) or (short_of_memory and "killed by signal: Killed" in line):
            return "out-of-memory", line
    if HANG in (exception or ""):
        return "timeout", str(exception).removeprefix("RuntimeError: orch: ")
    if _UNFIT.search(exception or last_line):
        return "environment", (exception or last_line).removeprefix("RuntimeError: orch: ")
    if _PORT_TAKEN.search(exception or last_line):
        return "environment", "its port was taken, perhaps by another cell. Let it choose a free one, or use --jobs 1"
    if number:
        reason = f"ended by {signal.Signals(number).name}"
    else:
        reason = exception or f"exit status {status}" + (f": {last_line}" if last_line else "")
    reason += _on_rank(log, None if number else exception)
    if number in (signal.SIGKILL, signal.SIGTERM):
        return "killed", reason
    own = probes_failure(_unranked(log), reason)
    return ("environment", own) if own else ("crash", reason)


def _on_rank(log: str, exception: str | None) -> str:
    """torch puts its rank before each line of a traceback, and torchrun says which rank ended first."""
    raised = exception and re.search(rf"^\[rank(\d+)\]: ?{re.escape(exception)}", log, re.MULTILINE)
    found = raised or _RANK_SIGNAL.search(log) or _FIRST_TO_FAIL.search(log) or _SPAWNED.search(log)
    return f", on rank {found.groups()[-1]}" if found else ""


def _unranked(log: str) -> str:
    return re.sub(r"^\[rank\d+\]: ?", "", log, flags=re.MULTILINE)


def _last_exception(log: str) -> str | None:
    log = _unranked(log)
    if refusal := re.search(r"RuntimeError: orch: .{1,600}", log):
        return refusal[0]  # it ended the process, whatever the script had caught and printed before
    for pattern in (_ANY_EXCEPTION, _EXCEPTION):
        if own := [line for line in pattern.findall(log) if not line.startswith(_LAUNCHER_ERRORS)]:
            causes = [line for line in own if not _PEER_GONE.search(line)]
            return str((causes or own)[-1][:300].strip())
    return None


def _signal_number(status: int, log: str) -> int | None:
    """Shells and container engines report a signal as 128 plus its number, and torchrun in its log."""
    number = int(rank[1]) if (rank := _RANK_SIGNAL.search(log)) else -status if status < 0 else status - 128
    return number if 0 < number < 32 else None
