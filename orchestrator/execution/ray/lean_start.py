"""Starts Ray without the Python processes that it has no use for, which halves its start.

Ray has no switches for them, so this reaches for private names. It does so only in the releases that it was tried on;
any other starts whole, and as quietly.
"""

import os
import time
from importlib import import_module
from typing import Any

_TRIED = ("2.61.",)
# The dashboard, the autoscaler, the log relay and Ray Client's server.
_HEAD_SERVICES = ("start_api_server", "start_monitor", "start_log_monitor", "start_ray_client_server")
_AGENT_COMMANDS = ("--dashboard_agent_command", "--runtime_env_agent_command")
_IDLE_AGENT = '/bin/sh -c "exec cat" sh'  # a raylet ends when an agent does, and this ends with the raylet
_NOT_IN_USE = -1
_PRESTART = "--num_prestart_python_workers"
_MOST_PRESTARTED = 8  # not one for each of a server's CPUs: more start when cells need them


def leave_out_services() -> None:
    import ray

    if not ray.__version__.startswith(_TRIED):
        return
    try:
        from ray._private.node import Node
        from ray._private.services import start_ray_process as start
    except ImportError:
        return
    os.environ.update(RAY_enable_pipe_based_agent_to_parent_health_check="1")  # an agent's stdin becomes a pipe
    for name in _HEAD_SERVICES:
        setattr(Node, name, lambda *arguments, **options: None)
    services: Any = import_module("ray._private.services")
    services.start_ray_process = lambda command, *rest, **options: start(_leaner(command), *rest, **options)


def exit_with_ray() -> None:
    """Tasks of a raylet that died unreaped would hang for ever."""
    import psutil

    servers = [child for child in psutil.Process().children() if child.name() in ("raylet", "gcs_server")]
    while all(server.is_running() and server.status() != psutil.STATUS_ZOMBIE for server in servers):
        time.sleep(1)
    print("One of its processes was killed.", flush=True)
    os._exit(1)


def _leaner(command: list[str]) -> list[str]:
    _raylet: Any = import_module("ray._raylet")
    flags: dict[str, Any] = dict(word.partition("=")[::2] for word in command)
    if _AGENT_COMMANDS[0] not in flags:
        return command
    # A raylet waits until its agents have said which ports they listen on.
    for agent in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN", "RUNTIME_ENV_AGENT"):
        port_name = getattr(_raylet, f"{agent}_PORT_NAME")
        _raylet.persist_port(flags["--session_dir"], flags["--node_id"], port_name, _NOT_IN_USE)
    changed = dict.fromkeys(_AGENT_COMMANDS, _IDLE_AGENT) | {
        _PRESTART: str(min(int(flags[_PRESTART]), _MOST_PRESTARTED))
    }
    return [word for word in command if not word.startswith(tuple(changed))] + list(map("=".join, changed.items()))
