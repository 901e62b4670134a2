"""Makes this machine a node of a Ray cluster, labelled from what it has."""

import json
import os
import re
import secrets
import select
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from orchestrator.errors import InputError, OrchError
from orchestrator.execution.guarded import Guarded, Interrupted
from orchestrator.execution.ray import node_process
from orchestrator.execution.ray.addresses import joining_address, main_address, reach_head
from orchestrator.execution.ray.advice import advice
from orchestrator.execution.ray.settings import (
    ANY_PATCH_RELEASE,
    DETECTED_LABELS,
    EVERY_NODE,
    NO_REPORTS,
    NO_TPUS,
    REAL_HOME,
    new_ray_folder,
    own_code_variables,
    quiet_home,
    user_packages,
)
from orchestrator.execution.worker.output import last_lines
from orchestrator.files import cache_folder
from orchestrator.records.tasks import Node

_LABEL = re.compile(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII)
_REJOIN_SECONDS = 3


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
        *(sys.executable, "-m", node_process.__name__, "start"),
        *([f"--address={options.address}"] if options.address else head),
        *([f"--node-name={options.name}"] if options.name else []),
        f"--num-cpus={int(node.cpus) if options.cpus is None else options.cpus}",
        f"--num-gpus={node.gpus if options.gpus is None else options.gpus}",
        f"--resources={json.dumps(NO_TPUS)}",
        "--labels=" + ",".join(f"{name}={value}" for name, value in labels.items()),
    ]


def ray_variables(options: NodeOptions, scratch: Path) -> dict[str, str]:
    return {
        **EVERY_NODE,
        **ANY_PATCH_RELEASE,
        **os.environ,
        **NO_REPORTS,
        **own_code_variables(),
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


class NodeEnded(OrchError):
    """It had started."""


def run_node(command: Sequence[str], options: NodeOptions, say: Callable[[str], None]) -> NoReturn:
    """Ends only by an exception: Ctrl-C, SIGTERM or Ray's own end. Nothing of the node is left then."""
    with ExitStack() as stack:
        scratch = new_ray_folder()
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        variables = ray_variables(options, scratch)
        head = options.address and reach_head(options.address)
        host = options.host or (joining_address(head) if head else main_address())
        words = [f"--address={head}" if word.startswith("--address=") else word for word in command]
        words += [f"--node-ip-address={host}", f"--temp-dir={scratch}"]
        log = stack.enter_context((scratch / "ray.log").open("w+", errors="replace"))
        ray = Guarded(words, variables=variables, folder=scratch, scratch=scratch, output=log.fileno())
        stack.callback(ray.close)
        while not (has_started := (scratch / node_process.UP).exists()) and not select.select([ray], [], [], 0.2)[0]:
            pass
        if has_started:
            say(f"This node is up at {host}. Ray's logs are in {scratch}/session_latest/logs.")
            if not options.address:
                joining = f"orch node start --address {host}:{options.port}"
                say(f"To add a machine, give it this one's token ({token_file()}, or RAY_AUTH_TOKEN). Run `{joining}`.")
        try:
            ray.status()
        except Interrupted:
            raise KeyboardInterrupt from None
        if has_started:
            raise NodeEnded(f"Ray ended on this node: it lost its head, or was killed. {_last_error(scratch)}".strip())
        refusal = scratch / node_process.REFUSAL
        reason = refusal.read_text() if refusal.exists() else last_lines(Path(log.name).read_text(errors="replace"))
        raise OrchError(f"Ray can't start on this node: {reason}{advice(reason)}")


def _last_error(scratch: Path) -> str:
    """Ray's logs go with the node."""
    logs = [path.read_text(errors="replace") for path in scratch.glob("session_latest/logs/raylet.out")]
    errors = re.findall(r"^\[[^\]]* [EC] [^\]]*\] (.*)", "".join(logs), re.MULTILINE)
    return f"Its last error: {errors[-1][:300]}" if errors else ""


def stay_joined(command: Sequence[str], options: NodeOptions, say: Callable[[str], None]) -> NoReturn:
    """Ray never takes back a node that it has given up, so after a cut link this machine joins as a new one."""
    last_said = None
    while True:
        try:
            run_node(command, options, say)
        except OrchError as error:
            if not (last_said or isinstance(error, NodeEnded)):
                raise
            if isinstance(error, NodeEnded) or str(error) != last_said:
                say(f"{error}\nThis node joins again once it can.")
            last_said = str(error)
        time.sleep(_REJOIN_SECONDS)
