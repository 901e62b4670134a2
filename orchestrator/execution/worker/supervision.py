"""Runs one cell on a node, from its private copy to its result."""

import contextlib
import fcntl
import json
import os
import re
import select
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace

from orchestrator.environments.build.building import BuildError
from orchestrator.errors import OrchError
from orchestrator.execution.commands import cell_command, needs_launcher, under_torchrun
from orchestrator.execution.containers.engines import cells_in_cache
from orchestrator.execution.guarded import Guarded
from orchestrator.execution.hardware import installed_gpus
from orchestrator.execution.workdir.handed_files import HANDED, linked_folder
from orchestrator.execution.worker.container_launch import as_container, engine_failure
from orchestrator.execution.worker.interruption import kill_is_due, own_checkpoint, resumed_task
from orchestrator.execution.worker.launching import Launch, as_process
from orchestrator.execution.worker.limits import Limits
from orchestrator.execution.worker.outcomes import classify, kernel_memory_kills
from orchestrator.execution.worker.output import Lines, Log, last_lines, redact_records
from orchestrator.execution.worker.printed_metrics import PrintedMetrics
from orchestrator.execution.worker.reads.noting import Noting
from orchestrator.execution.worker.scratch import Scratch
from orchestrator.execution.worker.warm_start import start_warm
from orchestrator.files import FORMAT
from orchestrator.notebooks import CELL_START, cell_and_line, notebook_name
from orchestrator.phrases import in_cell
from orchestrator.records.notes import Note
from orchestrator.records.reads import READS_FILE
from orchestrator.records.tasks import CellResult, CellTask, Node
from orchestrator.redaction import command_secrets, private_values, redact, secret_values

Data = tuple[str, bytes]  # to append to that file of the cell's folder

_SEND_SECONDS = 0.5
_TICK_SECONDS = 0.1
_LOG_LINES = 40  # kept with the result, for reports
_NOTEBOOK_FRAME = re.compile(r'File "(?:\./)*([^"]+\.ipynb\.py)", line (\d+)')


def run_cell(
    task: CellTask, node: Node, archive: bytes, outer: Mapping[str, str], gpus: str, key: bytes
) -> Iterator[Data | CellResult | None]:
    """Yields data as it comes, None where what was yielded should be sent on now, and the result last."""
    base = CellResult(status="done", started=time.time()).on(node, task)
    secrets = secret_values({**outer, **task.settings.env}) + command_secrets((*task.command, *task.settings.resume))
    secrets += private_values(task.settings.env, task.cell.axes, words=False)
    try:
        with contextlib.ExitStack() as stack:
            needs_cache = task.placement.runtime == "container" and not node.containers.sees_temp
            scratch = Scratch(task, cells_in_cache() if needs_cache else None)
            stack.callback(scratch.remove)
            paths = own_checkpoint(task, scratch, scratch.fill(task, archive))
            if handed := linked_folder(task, node):
                (scratch.traces / HANDED).symlink_to(handed)
            command = cell_command(task, paths, scratch.copy)
            shown = tuple(redact(notebook_name(scratch.as_the_user_knows(word)), secrets) for word in command)
            launch = _launch(task, node, scratch, command, outer, gpus)
            noting = Noting(task, scratch, outer, key)

            def resume() -> Launch:
                again = resumed_task(task, scratch)
                return _launch(again, node, scratch, cell_command(again, paths, scratch.copy), outer, gpus)

            supervisor = _Supervisor(task, scratch, secrets, stack)
            result = yield from supervisor.run(launch, resume, replace(base, command=shown))
            reads = noting.finish(node.name, command, secrets)
            yield READS_FILE, json.dumps({"format": FORMAT, **vars(reads)}).encode()
    except BuildError as error:
        reason = redact(str(error), secrets)
        yield "log.txt", f"{reason}\n".encode()
        result = replace(base, status="failed", failure="environment", reason=reason, log_tail=last_lines(reason))
    except OSError as error:
        raise OrchError(
            f"Node {node.name} can't give a cell its folder: {error}. Free some space there, or set TMPDIR to a folder "
            "that has some, then run the same command again."
        ) from error
    yield result


def _launch(
    task: CellTask, node: Node, scratch: Scratch, command: list[str], outer: Mapping[str, str], gpus: str
) -> Launch:
    if task.placement.backend == "cuda" and not installed_gpus():
        raise BuildError(f"node {node.name} has no working CUDA GPU: nvidia-smi lists none")
    if task.placement.backend == "mps" and os.uname().sysname != "Darwin":
        raise BuildError(f"node {node.name} has no working Apple GPU: it is no Mac")
    if needs_launcher(task, scratch.copy):
        scratch.other_ranks.touch()  # a named pipe wouldn't reach into the virtual machine of Docker Desktop
        command = under_torchrun(command, str(scratch.other_ranks))
    if task.placement.runtime == "container":
        return as_container(task, node, scratch, command, outer, gpus)
    return as_process(task, scratch, command, outer, gpus)


class _Supervisor:
    def __init__(self, task: CellTask, scratch: Scratch, secrets: list[str], stack: contextlib.ExitStack) -> None:
        self.task, self.scratch, self.secrets, self.stack = task, scratch, secrets, stack
        in_output = secrets + private_values(task.settings.env, task.cell.axes)
        self.log = Log(in_output)
        self.printed = PrintedMetrics(task.metrics, in_output)
        self.pipes: list[Lines] = []

    def run(
        self, launch: Launch, resume: Callable[[], Launch], result: CellResult
    ) -> Generator[Data | None, None, CellResult]:
        memory_kills = kernel_memory_kills()
        process = self._start(launch)
        limits = Limits(self.task, process)
        yield from self._follow(process, limits, until_kill=bool(self.task.settings.interruption))
        if kill_is_due(self.scratch) and not limits.exceeded:
            self._kill(process)
            limits.follow(process := self._start(resume()))
            yield from self._follow(process, limits)
        status, seconds = process.status(), limits.seconds()
        warnings = self._finish_reading() + limits.changed_inputs()
        yield from self._news()
        yield from self.scratch.outputs()
        tail = self.scratch.as_the_user_knows(self.log.tail)
        kept = last_lines(tail, _LOG_LINES)
        result = replace(result, exit_code=status, seconds=seconds, log_tail=kept, warnings=tuple(warnings))
        if limits.exceeded:
            return replace(result, status="failed", failure=limits.exceeded[0], reason=limits.exceeded[1])
        if status == 0:
            return result
        contained = self.task.placement.runtime == "container"
        if contained and (reason := engine_failure(status, tail)):
            return replace(result, status="failed", failure="environment", reason=reason)
        short = kernel_memory_kills() > memory_kills or bool(contained and self.task.placement.resources.memory)
        failure, reason = classify(status, tail, short_of_memory=short)
        if failure == "crash" and needs_launcher(self.task, self.scratch.copy) and not self.scratch.a_rank_started():
            failure, reason = "environment", f"torchrun failed before it started the command: {reason}"
        return replace(result, status="failed", failure=failure, reason=reason + self._cell_at_fault(tail))

    def _cell_at_fault(self, tail: str) -> str:
        """A traceback counts the lines of the notebook's script."""
        for file, number in _NOTEBOOK_FRAME.findall(tail.rpartition("Traceback (most recent call last)")[2])[-1:]:
            with contextlib.suppress(OSError):
                if CELL_START in (script := (self.scratch.copy / file).read_text("utf-8", "replace")):
                    cell, line = cell_and_line(script, int(number))
                    return f" (at {in_cell(notebook_name(file), cell)}:{line})"
        return ""

    def _kill(self, process: Guarded) -> None:
        """What a launcher prints as it dies is no part of the run."""
        while self._read() >= 0:
            pass
        self._take_in([pipe.rest() for pipe in self.pipes])
        process.stop()
        while not select.select([process], [], [], _TICK_SECONDS)[0]:
            for pipe in self.pipes:
                pipe.read()
        self.pipes = []
        self.log.add("\n[orch killed the run after its checkpoint, and resumes it]\n")

    def _start(self, launch: Launch) -> Guarded:
        # One pipe for stdout and stderr keeps their order, and so the order of printed values.
        reading, writing = os.pipe()
        descriptors = [reading, writing]
        with contextlib.suppress(AttributeError, OSError):
            fcntl.fcntl(reading, fcntl.F_SETPIPE_SZ, 2**20)
        self.pipes.append(Lines(reading))
        if self.scratch.other_ranks.exists():
            descriptors.append(os.open(self.scratch.other_ranks, os.O_RDONLY))
            self.pipes.append(Lines(descriptors[-1]))
        for descriptor in descriptors:
            self.stack.callback(os.close, descriptor)
        process = start_warm(self.task, launch, self.scratch, writing) or Guarded(
            launch.command,
            variables=launch.variables,
            folder=self.scratch.copy,
            scratch=self.scratch.root,
            output=writing,
            clean_up=launch.clean_up,
        )
        self.stack.callback(process.close)
        self.stack.callback(self.scratch.remove)  # quicker here than in the guard
        return process

    def _follow(self, process: Guarded, limits: Limits, until_kill: bool = False) -> Iterator[Data | None]:
        send_at = time.monotonic() + _SEND_SECONDS
        watched = select.poll()
        for descriptor in (process.fileno(), self.pipes[0].fileno()):  # the other ranks' file would always be ready
            watched.register(descriptor, select.POLLIN)
        while process.fileno() not in dict(watched.poll(_TICK_SECONDS * 1000)):
            if self._read() < 2**12:
                time.sleep(0.005)  # lets lines gather, or every print would wake this process
            if until_kill and kill_is_due(self.scratch):
                return
            limits.enforce()
            if time.monotonic() > send_at:
                yield from self._news()
                yield None
                send_at = time.monotonic() + _SEND_SECONDS

    def _read(self) -> int:
        """Reads what is waiting, and returns its size; -1 if nothing was."""
        texts = [pipe.read() for pipe in self.pipes]
        self._take_in(texts)
        return max(-1 if text is None else len(text) for text in texts)

    def _take_in(self, texts: list[str | None]) -> None:
        self.printed.read(texts[0] or "")
        self.log.add("".join(filter(None, texts)))

    def _finish_reading(self) -> list[Note]:
        while self._read() >= 0:
            pass
        self._take_in([pipe.rest() for pipe in self.pipes])
        self.log.finish()
        return self.printed.finish()

    def _news(self) -> Iterator[Data]:
        yield from filter(lambda data: data[1], [("log.txt", self.log.take()), ("printed.jsonl", self.printed.take())])
        for name, data in self.scratch.new_trace_data():
            yield name, redact_records(data, self.secrets)
