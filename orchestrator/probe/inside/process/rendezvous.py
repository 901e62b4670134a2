"""Where a cell's ranks meet: apart from other cells', and under orch's own torchrun, with no open port."""

from __future__ import annotations

import os
import sys

from .imports import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")


def arrange() -> None:
    if not os.environ.get("ORCH_PROBE_LAUNCHES"):
        if "TORCHELASTIC_RUN_ID" not in os.environ:  # or the port is that of the user's torchrun
            after_import("torch.distributed.rendezvous", _meet_on_own_ports)
    elif "RANK" in os.environ:
        after_import("torch.distributed.rendezvous", lambda module: _meet_in_a_file(module, "ranks-{port}"))
    else:
        after_import("torch.distributed.elastic.rendezvous.static_tcp_rendezvous", _keep_the_launcher_local)
        after_import("torch.distributed.elastic.multiprocessing.api", _fix_redirects)


def _keep_the_launcher_local(module: Any) -> None:
    import socket

    _meet_in_a_file(module, "launcher")
    socket.getfqdn = lambda name="": name or socket.gethostname()  # only for torchrun's log


def _fix_redirects(module: Any) -> None:
    """Under Python 3.11, the torchrun of torch 1.13 can't read its own default for --redirects."""
    if module.Std.from_str("0") is None:
        module.Std.from_str = lambda text: module.Std(int(text))


def _meet_in_a_file(module: Any, name: str) -> None:
    """torch's TCPStore listens on every interface, whatever address it is given, and asks DNS for its peers' names."""
    from datetime import timedelta

    over_tcp = module.TCPStore

    def store(host_name: str, port: int, *args: Any, **kwargs: Any) -> Any:
        if host_name not in _THIS_MACHINE:
            return over_tcp(host_name, port, *args, **kwargs)
        path = f"{os.environ['ORCH_PROBE_MEETING']}-{name.format(port=port)}"
        meeting = sys.modules["torch.distributed"].FileStore(path, -1)
        for value in (*args, *kwargs.values()):
            if isinstance(value, timedelta):
                meeting.set_timeout(value)
        return meeting

    module.TCPStore = store


def _meet_on_own_ports(module: Any) -> None:
    """A port that the script fixes would be shared by all cells on the node, whose ranks could then mix."""
    over_tcp = module.TCPStore

    def store(host_name: str, port: int, *args: Any, **kwargs: Any) -> Any:
        return over_tcp(host_name, _own_port(port) if port and host_name in _THIS_MACHINE else port, *args, **kwargs)

    module.TCPStore = store


def _own_port(port: int) -> int:
    """The first of the cell's processes to ask chooses it. A link is made whole or not at all."""
    import contextlib
    import socket

    link = f"{os.environ['ORCH_PROBE_MEETING']}-port-{port}"
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        chosen = unused.getsockname()[1]
    with contextlib.suppress(FileExistsError):
        os.symlink(str(chosen), link)
    return int(os.readlink(link))
