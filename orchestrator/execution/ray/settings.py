"""The variables under which Ray contacts nothing that the user didn't name."""

import os
import tempfile
from pathlib import Path

import orchestrator
from orchestrator.owned_folders import OwnedFolder

NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
# Without it, Ray finds its own address by connecting a UDP socket towards a public DNS server.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
BETWEEN_MACHINES = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
NO_TPUS = {"TPU": 0}  # as a node's resources. If Ray counts a TPU, it asks Google's metadata address about it
ANY_PATCH_RELEASE = {"RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor"}  # a Mac's Python is rarely a server's

REAL_HOME = "ORCH_REAL_HOME"  # the variable that holds it, on a node whose Ray has a HOME of its own
DETECTED_LABELS = "orch-detected"  # the label that lists those which `orch node start` found rather than was given

EVERY_NODE = {
    "RAY_worker_niceness": "0",  # cells inherit it
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_DISABLE_IMPORT_WARNING": "1",
}
OWN_NODES = EVERY_NODE | {  # those that last for one command
    "RAY_AUTH_MODE": "token",
    "RAY_memory_monitor_refresh_ms": "0",  # it would kill cells whenever anything else fills the machine
    "RAY_local_fs_capacity_threshold": "1",
    "RAY_idle_worker_killing_time_threshold_ms": "600000",
}
_ALONE = {"RAY_health_check_failure_threshold": "1000"}  # a busy or sleeping laptop is no lost node
_LONGEST_TEMP_PATH = 24  # Ray's sockets lie deep in its folder, and a socket's path ends at about 103 bytes


def new_ray_folder() -> Path:
    parent = tempfile.gettempdir()
    return OwnedFolder(parent=Path(parent if len(parent) < _LONGEST_TEMP_PATH else "/tmp")).path


def quiet_home(folder: Path) -> str:
    """A home folder for Ray's own processes. With this file in it, the head doesn't ask which cloud it is on."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ray_bootstrap_config.yaml").write_text("cluster_name: orch\nprovider: {type: local}\n")
    return str(folder)


def private_variables(folder: Path, *, alone: bool = True) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    own = {
        "HOME": quiet_home(folder / "home"),
        "PYTHONUSERBASE": user_packages(),
        "OMP_NUM_THREADS": "1",
        "RAY_AUTH_TOKEN": os.urandom(32).hex(),
    }
    return inherited | NO_REPORTS | LOOPBACK_ONLY | OWN_NODES | (_ALONE if alone else {}) | own


def user_packages() -> str:
    """Where `pip install --user` put Ray, which another HOME would hide."""
    import site

    return site.getuserbase()


def own_code_variables() -> dict[str, str]:
    """Those with which a Python started in another folder finds this orch."""
    root = Path(orchestrator.__file__).parents[1]
    if root.name in ("site-packages", "dist-packages"):
        return {}
    return {"PYTHONPATH": ":".join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))}


def joining_variables() -> dict[str, str]:
    """A driver takes its address from the node that it runs on."""
    return ANY_PATCH_RELEASE | dict(os.environ) | LOOPBACK_ONLY | NO_REPORTS
