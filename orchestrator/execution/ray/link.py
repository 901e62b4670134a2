"""The driver's end of the bridge."""

import itertools
import queue
import shutil
import socket
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Collection
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import orchestrator
from orchestrator.errors import InputError, OrchError
from orchestrator.execution.guarded import Guarded
from orchestrator.execution.ray.messages import Message, Start
from orchestrator.execution.ray.settings import joining_variables, private_variables
from orchestrator.execution.worker.output import last_lines

_UNREAD_MESSAGES = 32  # after these the bridge waits, and then the nodes: the driver's memory stays small
_LONGEST_TEMP_PATH = 24  # Ray's sockets lie deep in its folder, and a socket's path ends at about 103 bytes
_CONNECT_SECONDS = 10


class Link:
    """Starting returns at once. Closing ends the bridge and, with it, a private Ray and every cell."""

    def __init__(self, address: str | None, cpus: int, gpus: int) -> None:
        if address:
            check_address(address)
        self.address = address
        self.ready = False
        self.tickets = itertools.count(1)
        self._deferred: deque[Message] = deque()  # read while waiting for another, and handed out first
        self._closed = False
        self._messages: queue.Queue[Message] = queue.Queue(_UNREAD_MESSAGES)
        parent = tempfile.gettempdir()
        self._folder = Path(
            tempfile.mkdtemp(prefix="orch-", dir=parent if len(parent) < _LONGEST_TEMP_PATH else "/tmp")
        )
        try:
            self._spawn(Start(address, str(self._folder), cpus, gpus))
        except BaseException:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise
        threading.Thread(target=self._read, daemon=True).start()

    def _spawn(self, start: Start) -> None:
        variables = joining_variables(start.address) if start.address else private_variables(self._folder)
        if Path(orchestrator.__file__).parents[1].name not in ("site-packages", "dist-packages"):
            entries = [str(Path(orchestrator.__file__).parents[1]), variables.get("PYTHONPATH")]
            variables["PYTHONPATH"] = ":".join(filter(None, entries))
        ours, theirs = socket.socketpair()
        with theirs, (self._folder / "bridge.log").open("wb") as log:
            self._process = Guarded(
                [sys.executable, "-m", "orchestrator.execution.ray.bridge", str(theirs.fileno())],
                variables=variables,
                folder=self._folder,
                scratch=self._folder,
                output=log.fileno(),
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
        self.ready |= message.kind == "ready"
        return None if message.kind == "ready" else message

    def _gone(self, reason: str | None) -> OrchError:
        log = self._folder / "bridge.log"
        reason = reason or (last_lines(log.read_text(errors="replace"), 3) if log.exists() else "")
        which = f"The Ray cluster at {self.address}" if self.address else "The private Ray"
        if self.ready:
            return OrchError(f"{which} is gone. Finished cells are stored: run again to resume. {reason}".strip())
        return OrchError(f"{which} can't be {'joined' if self.address else 'started'}: {reason}{_advice(reason)}")

    def close(self) -> None:
        self._closed = True
        self._process.close()


def _advice(reason: str) -> str:
    if "No node info found" in reason:
        return "\nRun orch on one of the cluster's machines, or join this one with `orch node start --cpus 0`."
    if "token" in reason.lower():
        return "\nCopy ~/.ray/auth_token from the head, or set RAY_AUTH_TOKEN."
    return ""


def check_address(address: str) -> None:
    """Ray would keep trying a wrong address for many minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdigit() or int(port) > 65535:
        raise InputError(
            f"'{address}' is no address that orch can use. Give the head's HOST:PORT (usually port 6379), and run orch "
            "on one of the cluster's machines. Ray Client (ray://) can't stream a cell's output."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        raise OrchError(f"No Ray cluster answers at {address} ({error.strerror or error}). Is its head up?") from None
