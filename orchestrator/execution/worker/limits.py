"""Enforces a running cell's limits of time and memory, and notices when it wrote to an input."""

import contextlib
import os
import time

from orchestrator.execution.guarded import Guarded
from orchestrator.execution.workdir.inputs import path_on_node
from orchestrator.records.notes import Note
from orchestrator.records.tasks import CellTask, Failure

_MEMORY_CHECK_SECONDS = 0.25


class Limits:
    def __init__(self, task: CellTask, process: Guarded) -> None:
        self._task, self._process = task, process
        self._start = self._memory_checked = time.monotonic()
        self._inputs = self._input_times()
        self.exceeded: tuple[Failure, str] | None = None

    def follow(self, process: Guarded) -> None:
        """A resumed run's two processes share one timeout."""
        self._process = process

    def seconds(self) -> float:
        return time.monotonic() - self._start

    def enforce(self) -> None:
        if self.exceeded:
            return
        timeout, memory = self._task.timeout, self._task.placement.resources.memory
        if timeout and self.seconds() > timeout:
            self.exceeded = "timeout", f"still running at its timeout of {timeout:g} s"
        elif memory and self._task.placement.runtime == "process" and self._uses_more_than(memory):
            self.exceeded = "out-of-memory", f"used more than its {memory / 2**20:.0f} MiB of memory"
        if self.exceeded:
            self._process.stop()

    def changed_inputs(self) -> list[Note]:
        """A process can't be kept from writing to an input, as a container is."""
        return [
            Note("input-changed", name=name)
            for name, changed in self._input_times().items()
            if changed != self._inputs.get(name)
        ]

    def _input_times(self) -> dict[str, int]:
        paths = {item.name: path_on_node(item) for item in self._task.inputs}
        return {name: os.stat(path).st_mtime_ns for name, path in paths.items() if os.path.exists(path)}

    def _uses_more_than(self, limit: int) -> bool:
        if time.monotonic() < self._memory_checked + _MEMORY_CHECK_SECONDS:
            return False
        self._memory_checked = time.monotonic()
        import psutil

        with contextlib.suppress(psutil.Error):
            root = psutil.Process(self._process.pid)
            tree = [root, *root.children(recursive=True)]
            resident = [process.memory_info().rss for process in tree]
            if sum(resident) <= limit:
                return False
            try:
                # Slower, but it counts once the pages that DataLoader workers share.
                sizes = [process.memory_full_info() for process in tree]
            except psutil.AccessDenied:  # macOS tells only root
                return bool(max(resident) > limit)
            return bool(sum(getattr(size, "pss", size.uss) for size in sizes) > limit)
        return False
