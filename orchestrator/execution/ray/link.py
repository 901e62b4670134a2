"""The driver's end of the bridge."""

import itertools
import queue
import shutil
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Collection, Sequence
from multiprocessing.connection import Connection
from typing import Any

from orchestrator.errors import OrchError
from orchestrator.execution.guarded import Guarded
from orchestrator.execution.ray.addresses import reach_head
from orchestrator.execution.ray.advice import advice
from orchestrator.execution.ray.messages import Message, Start
from orchestrator.execution.ray.settings import joining_variables, new_ray_folder, own_code_variables, private_variables
from orchestrator.execution.worker.output import last_lines

_UNREAD_MESSAGES = 32  # after these the bridge waits, and then the nodes: the driver's memory stays small


class Link:
    """Starting returns at once. Closing ends the bridge and, with it, a private Ray and every cell."""

    def __init__(
        self, address: str | None, cpus: int, gpus: int, *, host: str | None = None, clean_up: Sequence[str] = ()
    ) -> None:
        """Other machines can join a private Ray that has a `host`. `clean_up` is run however the driver ends."""
        head = reach_head(address) if address and address != "auto" else address
        self.address = address
        self.is_remote = bool(address or host)  # whether cells run apart from the driver
        self.head = ""  # its address, once it is ready
        self.ready = False
        self.tickets = itertools.count(1)
        self._deferred: deque[Message] = deque()  # read while waiting for another, and handed out first
        self._closed = False
        self._messages: queue.Queue[Message] = queue.Queue(_UNREAD_MESSAGES)
        self._folder = new_ray_folder()
        try:
            variables = joining_variables() if address else private_variables(self._folder, alone=not host)
            self.token = variables.get("RAY_AUTH_TOKEN", "")
            self._spawn(Start(head, str(self._folder), cpus, gpus, host), variables | own_code_variables(), clean_up)
        except BaseException:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise
        threading.Thread(target=self._read, daemon=True).start()

    def _spawn(self, start: Start, variables: dict[str, str], clean_up: Sequence[str]) -> None:
        ours, theirs = socket.socketpair()
        with theirs, (self._folder / "bridge.log").open("wb") as log:
            self._process = Guarded(
                [sys.executable, "-m", "orchestrator.execution.ray.bridge", str(theirs.fileno())],
                variables=variables,
                folder=self._folder,
                scratch=self._folder,
                output=log.fileno(),
                clean_up=clean_up,
                passed=[theirs.fileno()],
            )
        self._connection = Connection(ours.detach())
        self._connection.send(start)

    def _read(self) -> None:
        try:
            while True:
                self.post(self._connection.recv())
        except (EOFError, OSError):
            self.post(Message(0, "gone"))

    def post(self, message: Message) -> None:
        """From any thread."""
        while not self._closed:
            try:
                return self._messages.put(message, timeout=0.5)
            except queue.Full:
                continue
        return None

    def send(self, order: str, *arguments: Any) -> None:
        try:
            self._connection.send((order, *arguments))
        except OSError:
            raise self._gone(None) from None

    def receive(self, seconds: float = 1.0) -> Message | None:
        """None after that long without one, or when Ray has just become ready."""
        return self._deferred.popleft() if self._deferred else self._receive(seconds)

    def wait_until_ready(self) -> None:
        while not self.ready:
            self._receive(1.0)

    def answers(self, tickets: Collection[int], seconds: float) -> dict[int, list[Message]]:
        """The messages of those of the calls that end in time."""
        found: dict[int, list[Message]] = {ticket: [] for ticket in tickets}
        ended: set[int] = set()
        deadline = time.monotonic() + seconds
        while len(ended) < len(found) and time.monotonic() < deadline:
            if message := self._receive(0.2):
                found.get(message.ticket, self._deferred).append(message)
                if message.ticket in found and message.kind != "events":
                    ended.add(message.ticket)
        return {ticket: found[ticket] for ticket in ended}

    def _receive(self, seconds: float) -> Message | None:
        try:
            message = self._messages.get(timeout=seconds)
        except queue.Empty:
            return None
        if message.kind == "gone":
            raise self._gone(message.content)
        if message.kind == "ready":
            self.ready, self.head = True, message.content
            return None
        return message

    def _gone(self, reason: str | None) -> OrchError:
        log = self._folder / "bridge.log"
        reason = reason or (last_lines(log.read_text(errors="replace"), 3) if log.exists() else "")
        which = f"The Ray cluster at {self.address}" if self.address else "The private Ray"
        if self.ready:
            return OrchError(f"{which} is gone. Finished cells are stored: run again to resume. {reason}".strip())
        return OrchError(f"{which} can't be {'joined' if self.address else 'started'}: {reason}{advice(reason)}")

    def close(self) -> None:
        self._closed = True
        self._process.close()
