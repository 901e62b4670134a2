"""Makes this machine a node of a Ray cluster, labelled from what it has."""

import os
import re
import secrets
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import InputError, OrchError
from orchestrator.execution.guarded import Guarded, Interrupted
from orchestrator.execution.ray.link import check_address
from orchestrator.execution.ray.settings import (
    ANY_PATCH_RELEASE,
    BETWEEN_MACHINES,
    DETECTED_LABELS,
    LOOPBACK_ONLY,
    NO_REPORTS,
    REAL_HOME,
    is_loopback,
    quiet_home,
    user_packages,
)
from orchestrator.files import cache_folder
from orchestrator.records.tasks import Node

_LABEL = re.compile(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class NodeOptions:
    address: str | None = None  # None starts the head
    port: int = 6379
    host: str | None = None
    name: str | None = None
    cpus: int | None = None
    gpus: int | None = None


def node_labels(node: Node, engine: str | None, stated: Sequence[str]) -> dict[str, str]:
    found = {
        name: re.sub(r"[^\w.-]+", "-", value, flags=re.ASCII)[:63].strip("-_.") for name, value in node.labels.items()
    }
    given = {}
    for text in stated:
        name, _, value = (part.strip() for part in text.partition("="))
        if not (_LABEL.fullmatch(name) and _LABEL.fullmatch(value)):
            raise InputError(
                f"--label {text}: write NAME=VALUE, as in accelerator=A100. Each may hold up to 63 letters, digits, "
                "dots, dashes and underscores, and starts and ends with a letter or digit."
            )
        given[name.lower()] = value
    return found | {"engine": engine or "none", DETECTED_LABELS: ".".join(sorted(found.keys() - given.keys()))} | given


def ray_command(node: Node, options: NodeOptions, labels: Mapping[str, str]) -> list[str]:
    head = ["--head", f"--port={options.port}", "--include-dashboard=false", "--disable-usage-stats"]
    return [
        *(sys.executable, "-m", "ray.scripts.scripts", "start", "--block"),
        *([f"--address={options.address}"] if options.address else head),
        *([f"--node-ip-address={options.host}"] if options.host else []),
        *([f"--node-name={options.name}"] if options.name else []),
        f"--num-cpus={int(node.cpus) if options.cpus is None else options.cpus}",
        f"--num-gpus={node.gpus if options.gpus is None else options.gpus}",
        "--labels=" + ",".join(f"{name}={value}" for name, value in labels.items()),
    ]


def ray_variables(options: NodeOptions, scratch: Path) -> dict[str, str]:
    alone = options.address is None and is_loopback(options.host or "")
    return {
        "RAY_worker_niceness": "0",
        **ANY_PATCH_RELEASE,
        **os.environ,
        **NO_REPORTS,
        **(LOOPBACK_ONLY if alone else BETWEEN_MACHINES),
        **_token_variables(create=options.address is None),
        "RAY_AUTH_MODE": "token",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # a head would report that reporting is off
        "HOME": quiet_home(scratch),
        REAL_HOME: str(Path.home()),
        "PYTHONUSERBASE": user_packages(),
        "PYTHONUNBUFFERED": "1",
        "ORCH_CACHE": str(cache_folder()),
    }


def token_file() -> Path:
    return Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")


def _token_variables(*, create: bool) -> dict[str, str]:
    if os.environ.get("RAY_AUTH_TOKEN"):
        return {}
    path = token_file().absolute()
    if not path.exists():
        if not create:
            raise InputError(f"{path} is missing. Copy that file from the head to this machine, or set RAY_AUTH_TOKEN.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(secrets.token_hex(32))
    return {"RAY_AUTH_TOKEN_PATH": str(path)}


def run_node(command: Sequence[str], options: NodeOptions) -> None:
    """Returns only by an exception: Ctrl-C, SIGTERM or Ray's own end. Nothing of the node is left then."""
    with tempfile.TemporaryDirectory(prefix="orch-node-") as scratch:
        variables = ray_variables(options, Path(scratch))
        if options.address:
            check_address(options.address)
        ray = Guarded(command, variables=variables, folder=Path(scratch), scratch=Path(scratch), output=2)
        try:
            raise OrchError(f"Ray ended on this node with status {ray.status()}. Its own messages are above.")
        except Interrupted:
            raise KeyboardInterrupt from None
        finally:
            ray.close()
