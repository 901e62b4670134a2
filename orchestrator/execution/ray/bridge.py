"""The one process of the driver that imports Ray. It starts or joins a cluster, and relays the driver's calls to nodes.

Keeping Ray here lets it start beside the driver's other work, with variables of its own, and end with one kill.
"""

import os
import sys
import threading
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import ray

from orchestrator.execution.ray.lean_start import exit_with_ray, leave_out_services
from orchestrator.execution.ray.messages import Call, Message, Start
from orchestrator.execution.ray.settings import NO_TPUS

_OBJECT_STORE_BYTES = 512 * 2**20
_UNREAD_BATCHES = 4  # after these, a node waits for the driver


def on_node(code: tuple[str, bytes] | None, archive: bytes | None, request: bytes) -> Iterator[bytes]:
    """Ray sends this function by value, so it runs where orch isn't installed. It may use no name from outside it."""
    import io
    import os
    import shutil
    import sys
    import tempfile
    import zipfile

    if code:
        cache = os.path.join(os.path.expanduser(os.environ.get("ORCH_CACHE") or "~/.cache/orch"), "code")
        folder = os.path.join(cache, code[0])
        if not os.path.isdir(folder):
            os.makedirs(cache, exist_ok=True)
            scratch = tempfile.mkdtemp(dir=cache)
            zipfile.ZipFile(io.BytesIO(code[1])).extractall(scratch)
            try:
                os.rename(scratch, folder)
            except OSError:
                shutil.rmtree(scratch)  # another worker was quicker
        if folder not in sys.path:
            sys.path.insert(0, folder)
    from orchestrator.execution.ray.node_requests import serve

    yield from serve(request, archive or b"")


def start_private(start: Start) -> str:
    """Returns the address that nodes can join."""
    leave_out_services()
    started = ray.init(
        address="local",
        num_cpus=start.cpus,
        num_gpus=start.gpus,
        resources=dict(NO_TPUS),
        object_store_memory=_OBJECT_STORE_BYTES,
        include_dashboard=False,
        log_to_driver=False,
        _temp_dir=start.folder,
        _node_ip_address=start.host,
    )
    threading.Thread(target=exit_with_ray, daemon=True).start()
    return str(started.address_info["gcs_address"])


class Bridge:
    def __init__(self, connection: Connection, code: tuple[str, bytes] | None) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        self._code = ray.put(code) if code else None
        self._archives: dict[int, Any] = {}
        self._demands: list[Any] = []
        # A retry is the driver's decision. max_calls=0 keeps a worker that had a GPU: it never opens one itself.
        self._task = ray.remote(max_retries=0, max_calls=0, _generator_backpressure_num_objects=_UNREAD_BATCHES)(
            on_node
        )

    def send(self, message: Message) -> None:
        with self._sending:
            self._connection.send(message)

    def serve(self) -> None:
        while True:
            order, *arguments = self._connection.recv()
            getattr(self, order)(*arguments)

    def hold(self, key: int, archive: bytes) -> None:
        self._archives[key] = ray.put(archive)

    def release(self) -> None:
        self._archives.clear()

    def list_nodes(self, ticket: int) -> None:
        self.send(Message(ticket, "ended", [node for node in ray.nodes() if node["Alive"]]))

    def demand(self, shapes: list[tuple[float, dict[str, str]]]) -> None:
        """Tasks that wait for GPUs and labels are what an autoscaler acts on. An empty list withdraws them."""
        for waiting in self._demands:
            ray.cancel(waiting)
        nothing = ray.remote(max_retries=0)(lambda: None)
        self._demands = [nothing.options(num_gpus=gpus, label_selector=labels).remote() for gpus, labels in shapes]

    def call(self, call: Call) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        options: dict[str, Any] = {"num_cpus": call.needs.cpus or 0, "num_gpus": call.needs.gpus or 0}
        if call.node:
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(call.node, soft=False)
        stream = self._task.options(**options).remote(self._code, self._archives.get(call.archive), call.request)
        threading.Thread(target=self._relay, args=(call.ticket, stream), daemon=True).start()

    def _relay(self, ticket: int, stream: Any) -> None:
        try:
            for batch in stream:
                self.send(Message(ticket, "events", ray.get(batch)))
            self.send(Message(ticket, "ended"))
        except ray.exceptions.OutOfMemoryError:
            self.send(Message(ticket, "out-of-memory"))
        except ray.exceptions.RayTaskError as error:
            self.send(Message(ticket, "broken", str(error)))
        except ray.exceptions.RayError as error:
            self.send(Message(ticket, "lost", type(error).__name__))
        except Exception:
            self.send(Message(ticket, "broken", traceback.format_exc()))


def main() -> None:
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    start: Start = connection.recv()
    code = None
    try:
        if head := start.address:
            ray.init(address=head, log_to_driver=False)
        else:
            head = start_private(start)
        if start.address or start.host:
            from orchestrator.execution.ray.shipping import pack_code

            code = pack_code()
    except Exception as error:
        connection.send(Message(0, "gone", f"{error} {error.__cause__ or ''}".strip()))
        return
    bridge = Bridge(connection, code)
    bridge.send(Message(0, "ready", head))
    bridge.serve()


if __name__ == "__main__":
    try:
        main()
    except (EOFError, ConnectionError):
        os._exit(0)
