"""The variables under which Ray contacts nothing that the user didn't name."""

import ipaddress
import os
from pathlib import Path

NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
# Without it, Ray finds its own address by connecting a UDP socket towards a public DNS server.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
BETWEEN_MACHINES = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
ANY_PATCH_RELEASE = {"RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor"}  # a Mac's Python is rarely a server's

REAL_HOME = "ORCH_REAL_HOME"  # the variable that holds it, on a node whose Ray has a HOME of its own
DETECTED_LABELS = "orch-detected"  # the label that lists those which `orch node start` found rather than was given

_PRIVATE = {
    "RAY_AUTH_MODE": "token",
    "RAY_memory_monitor_refresh_ms": "0",  # it would kill cells whenever anything else fills the machine
    "RAY_worker_niceness": "0",  # cells inherit it
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_local_fs_capacity_threshold": "1",
    "RAY_health_check_failure_threshold": "1000",  # a busy or sleeping laptop is no lost node
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_idle_worker_killing_time_threshold_ms": "600000",
    "RAY_DISABLE_IMPORT_WARNING": "1",
    "OMP_NUM_THREADS": "1",
}


def quiet_home(folder: Path) -> str:
    """A home folder for Ray's own processes. With this file in it, the head doesn't ask which cloud it is on."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ray_bootstrap_config.yaml").write_text("cluster_name: orch\nprovider: {type: local}\n")
    return str(folder)


def private_variables(folder: Path) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    own = {
        "HOME": quiet_home(folder / "home"),
        "PYTHONUSERBASE": user_packages(),
        "RAY_AUTH_TOKEN": os.urandom(32).hex(),
    }
    return inherited | NO_REPORTS | LOOPBACK_ONLY | _PRIVATE | own


def user_packages() -> str:
    """Where `pip install --user` put Ray, which another HOME would hide."""
    import site

    return site.getuserbase()


def joining_variables(address: str) -> dict[str, str]:
    reach = LOOPBACK_ONLY if is_loopback(address.rpartition(":")[0]) else BETWEEN_MACHINES
    return reach | ANY_PATCH_RELEASE | dict(os.environ) | NO_REPORTS


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
