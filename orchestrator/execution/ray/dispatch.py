"""Takes a list of cells through the nodes: inputs, then environments, then the cells, again where a node is lost."""

import os
import pickle
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from orchestrator.errors import OrchError
from orchestrator.execution.guarded import Interrupted
from orchestrator.execution.ray import node_requests
from orchestrator.execution.ray.link import Link
from orchestrator.execution.ray.messages import Call, Message
from orchestrator.execution.ray.roster import Roster
from orchestrator.execution.scheduling.queueing import Queue, QueuedCell, environment_key, needs_on
from orchestrator.execution.workdir.missing_files import missed_file_hint
from orchestrator.execution.worker.reads.states import hashing_key
from orchestrator.records.tasks import CellResult, CellTask, Failure, Node

_MOST_LOSSES = 3
_BUILDS_AT_ONCE = 2  # on one node
_REPLACEMENT_SECONDS = 60.0  # how long cells wait when every node that suits them is lost
_REFRESH_SECONDS = 3.0  # between looks at a cluster's nodes


class Sink(Protocol):
    """Called on the thread that called `Cluster.run`. If it raises, every cell is ended."""

    def started(self, task: CellTask, node: str) -> None:
        """Called again, and the cell starts from scratch, after a lost node."""

    def received(self, task: CellTask, name: str, data: bytes) -> None:
        """To append to that file of the cell's folder."""

    def finished(self, task: CellTask, result: CellResult) -> None: ...

    def waiting(self, text: str) -> None: ...


@dataclass
class _Preparation:
    key: Hashable
    node: Node
    torch: str | None = None  # the release that it installs
    done: bool = False
    events: list[Any] = field(default_factory=list)


class Dispatch:
    def __init__(self, link: Link, roster: Roster, tasks: Sequence[CellTask], jobs: int | None, sink: Sink) -> None:
        self._link, self._roster, self._sink = link, roster, sink
        self._queue = Queue(tasks, roster.nodes, jobs)
        self._inputs = {item for task in tasks for item in task.inputs if item.location}
        self._driver = None if link.is_remote else node_requests.Driver(dict(os.environ), os.getcwd())
        self._key = hashing_key()
        self._preparations: dict[Hashable, _Preparation] = {}
        self._calls: dict[int, QueuedCell | _Preparation] = {}
        self._ray_ids: dict[int, str] = {}  # where each call to a cluster went
        self._next_refresh = time.monotonic() + _REFRESH_SECONDS
        self._results: dict[QueuedCell, CellResult] = {}
        self._held: set[int] = set()
        self._lost_preparations: Counter[Hashable] = Counter()
        self._stranded_since: float | None = None

    def run(self, wait: float = 0) -> None:
        """`wait` may lengthen the time that cells wait for a lost node's replacement."""
        while self._queue.waiting() or self._calls:
            self._watch_nodes()
            self._advance()
            if self._calls or not self._link.ready:
                self._stranded_since = None
                if message := self._link.receive():
                    self._handle(message)
            elif self._queue.waiting():
                self._wait_for_a_node(max(wait, _REPLACEMENT_SECONDS))
        if self._held:
            self._link.send("release")

    def _watch_nodes(self) -> None:
        """Newcomers get cells, and the calls to a node that is gone are given up, whatever it may still send."""
        if time.monotonic() < self._next_refresh:
            return
        self._refresh_nodes()
        live = {self._roster.ids.get(node.name) for node in self._queue.nodes}
        for ticket in [ticket for ticket, ray_id in self._ray_ids.items() if ray_id not in live]:
            self._handle(Message(ticket, "lost"))
        self._next_refresh = time.monotonic() + _REFRESH_SECONDS

    def _send(self, call: Call) -> None:
        if call.node:
            self._ray_ids[call.ticket] = call.node
        self._link.send("call", call)

    def _advance(self) -> None:
        tasks = [lane[0].task for lane in self._queue.waiting()]
        preferred = [(task, node) for task in tasks for node in self._queue.candidates(task)[:1]]
        # Every node's inputs are checked first, so that a wrong one stops the sweep before any cell has run.
        have_inputs = [self._has_inputs(node) for _, node in preferred]
        for task, node in preferred:
            self._has_environment(task, node)
        if self._link.ready and all(have_inputs):
            for job in self._queue.startable(self._is_ready):
                self._start(job)

    def _is_ready(self, task: CellTask, node: Node) -> bool:
        return self._has_inputs(node) and self._has_environment(task, node)

    def _has_inputs(self, node: Node) -> bool:
        return not self._inputs or self._prepare(
            (node.name, "inputs"), node, node_requests.provide_inputs, self._inputs
        )

    def _has_environment(self, task: CellTask, node: Node) -> bool:
        key = (node.name, environment_key(task))
        if task.placement.runtime == "process" and task.environment.kind != "built":
            return True
        if key not in self._preparations:
            preparing = (call for call in self._calls.values() if isinstance(call, _Preparation))
            building = [call.torch for call in preparing if call.node.name == node.name]
            torch = task.environment.packages.get("torch")
            # A torch is gigabytes. Fetched one after another, the first one's cells run while the next arrives.
            if len(building) >= _BUILDS_AT_ONCE or (torch and {*building} - {None, torch}):
                return False
            what = "an image" if task.placement.runtime == "container" else "an environment"
            self._sink.waiting(f"preparing {what}" + ("" if node.local else f" on {node.name}"))
            self._prepare(key, _as_placed(node, task), node_requests.provide_environment, _without_archive(task))
            self._preparations[key].torch = torch
        return self._preparations[key].done

    def _prepare(self, key: Hashable, node: Node, work: Callable, subject: Any) -> bool:
        if key not in self._preparations:
            ticket, request = next(self._link.tickets), node_requests.request(work, subject, node)
            self._preparations[key] = self._calls[ticket] = _Preparation(key, node)
            if node.local:  # needs no Ray, so it overlaps Ray's start
                threading.Thread(target=self._prepare_here, args=(ticket, request), daemon=True).start()
            else:
                self._send(Call(ticket, self._roster.ids[node.name], request))
        return self._preparations[key].done

    def _prepare_here(self, ticket: int, request: bytes) -> None:
        try:
            for batch in node_requests.serve(request, b""):
                self._link.post(Message(ticket, "events", batch))
            self._link.post(Message(ticket, "ended"))
        except Exception:
            self._link.post(Message(ticket, "broken", traceback.format_exc()))

    def _start(self, job: QueuedCell) -> None:
        task, node = job.task, job.node
        assert node is not None
        if (built := self._preparations.get((node.name, environment_key(task)))) and built.events:
            self._fail_unbuilt(job, node, built.events[0])
            return
        archive = id(task.snapshot.archive)
        if archive not in self._held:
            self._held.add(archive)
            self._link.send("hold", archive, task.snapshot.archive)
        ticket = next(self._link.tickets)
        recorded = self._roster.as_recorded(_as_placed(node, task))
        request = node_requests.request(node_requests.run, _without_archive(task), recorded, self._driver, self._key)
        self._calls[ticket] = job
        self._send(Call(ticket, self._roster.ids.get(node.name), request, needs_on(task, node), archive))

    def _fail_unbuilt(self, job: QueuedCell, node: Node, reason: str) -> None:
        self._sink.started(job.task, node.name)
        self._sink.received(job.task, "log.txt", f"{reason}\n".encode())
        self._finish(job, _failure(job, failure="environment", reason=reason))

    def _handle(self, message: Message) -> None:
        call = self._calls.get(message.ticket)
        if call is None:
            return
        if message.kind == "events":
            for event in pickle.loads(message.content):
                self._take(call, event)
            return
        del self._calls[message.ticket]
        self._ray_ids.pop(message.ticket, None)
        if message.kind == "broken":
            raise RuntimeError(f"orch failed on node {call.node and call.node.name}:\n{message.content}")
        if isinstance(call, _Preparation):
            self._end_preparation(call, message)
        elif result := self._results.pop(call, None):
            if result.status == "failed" and call.node and self._roster.was_taken_away(call.node):
                self._run_again(call)
            else:
                self._finish(call, result)
        elif message.kind == "out-of-memory":
            self._finish(
                call, _failure(call, failure="out-of-memory", reason="Ray ended it: the node was out of memory")
            )
        else:
            self._run_again(call)

    def _take(self, call: QueuedCell | _Preparation, event: Any) -> None:
        if isinstance(event, OrchError):
            raise event
        if isinstance(call, _Preparation):
            call.events.append(event)
        elif isinstance(event, CellResult):
            self._results[call] = event
        elif event == node_requests.STARTED:
            self._sink.started(call.task, call.node.name if call.node else "")
        elif not isinstance(event, Interrupted):
            self._sink.received(call.task, *event)

    def _end_preparation(self, preparation: _Preparation, message: Message) -> None:
        preparation.done = message.kind == "ended"
        if not preparation.done:
            self._lost_preparations[preparation.key] += 1
            if self._lost_preparations[preparation.key] >= _MOST_LOSSES:
                raise OrchError(f"Node {preparation.node.name} keeps losing Ray's workers. See Ray's logs there.")
            del self._preparations[preparation.key]
            self._refresh_nodes()

    def _finish(self, job: QueuedCell, result: CellResult) -> None:
        self._queue.finish(job)
        if result.failure == "crash" and (hint := missed_file_hint(job.task, result.log_tail)):
            result = replace(result, warnings=(*result.warnings, hint))
        self._sink.finished(job.task, result)

    def _run_again(self, job: QueuedCell) -> None:
        node = job.node
        assert node is not None
        self._refresh_nodes(suspect=node)
        self._roster.note_loss(job.task, node)
        job.losses += node.name in {live.name for live in self._queue.nodes}
        if job.losses >= _MOST_LOSSES:
            reason = f"the process that supervised it was killed {_MOST_LOSSES} times"
            self._finish(job, _failure(job, failure="killed", reason=reason))
            return
        self._sink.waiting(f"lost {job.task.cell.label} on {node.name}; it will run again")
        self._queue.put_back(job)

    def _refresh_nodes(self, suspect: Node | None = None) -> None:
        if self._link.is_remote:
            self._queue.nodes = self._roster.refresh(self._link, suspect=suspect)

    def _wait_for_a_node(self, seconds: float) -> None:
        is_coming = self._roster.expects_nodes()
        self._stranded_since = time.monotonic() if is_coming else self._stranded_since or time.monotonic()
        task = self._queue.waiting()[0][0].task
        names = ", ".join(node.name for node in task.placement.nodes)
        if not self._link.is_remote or time.monotonic() > self._stranded_since + seconds:
            raise OrchError(
                f"No node is left that can run {task.cell.label}, which was placed on {names}. "
                "Finished cells are stored: bring a node back, and run again to resume."
            )
        limit = "" if is_coming else f"up to {seconds:g} s "
        self._sink.waiting(f"waiting {limit}for a node to replace {names}")
        time.sleep(1)
        self._refresh_nodes()


def _without_archive(task: CellTask) -> CellTask:
    """As much of a task as a node needs with each call."""
    return replace(task, snapshot=task.snapshot.bare(), placement=replace(task.placement, nodes=()))


def _as_placed(node: Node, task: CellTask) -> Node:
    """The node, with the container engine and images that it had when the task was placed."""
    placed = sorted(task.placement.nodes, key=lambda other: other.name != node.name)
    return replace(node, containers=placed[0].containers) if placed else node


def _failure(job: QueuedCell, *, failure: Failure, reason: str) -> CellResult:
    assert job.node is not None
    result = CellResult(status="failed", failure=failure, reason=reason, started=time.time())
    return result.on(job.node, job.task)
