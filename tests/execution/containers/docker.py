"""A real Docker engine on a host of the tests' own. The machine's engine, if it has one, is never asked."""

import json
import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.execution.containers.base_image import BASE, IMPORTING, base_archive
from tests.execution.hosts import DEBIAN
from tests.support import require

_CONTAINERD = """
version = 2
root = "/mnt/containerd"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
"""


def docker(variables, *words):
    done = subprocess.run(["docker", *map(str, words)], env={**os.environ, **variables}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def client_variables(folder):
    """Debian's client, pointed at a socket in that folder."""
    require(
        (DEBIAN / "usr/sbin/dockerd").exists() and shutil.which("runc"), "Docker, which .ci/install-programs unpacks"
    )
    return {
        "ORCH_ENGINE": "docker",
        "DOCKER_HOST": f"unix://{folder}/socket",
        "DOCKER_CONFIG": str(folder),
        "DOCKER_CONTEXT": "",
        "PATH": f"{DEBIAN}/usr/bin:{DEBIAN}/usr/sbin:{os.environ['PATH']}",
    }


@contextmanager
def docker_engine(host):
    """Yields the variables that reach it. It has the base image, and it ends with its host at the latest."""
    group = f"orch-test-{uuid.uuid4().hex[:8]}"
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # for a socket's path
        variables = client_variables(short)
        settings = {
            "hosts": [variables["DOCKER_HOST"]],
            "containerd": "/run/containerd/containerd.sock",
            "data-root": "/mnt/docker",
            "deprecated-key-path": "/mnt/docker-key.json",
            "cgroup-parent": f"/{group}",
            "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "bridge": "none",
            **dict.fromkeys(("iptables", "ip-forward", "ip-masq"), False),
        }
        (host.folder / "docker.json").write_text(json.dumps(settings))
        (host.folder / "containerd.toml").write_text(_CONTAINERD)
        daemons = [host.start("containerd", "--config=/mnt/containerd.toml", env=variables)]
        try:
            daemons[0].until_said("successfully booted")
            daemons.append(host.start("dockerd", "--config-file=/mnt/docker.json", env=variables))
            daemons[1].until_said("API listen on")
            docker(variables, "import", *IMPORTING, base_archive(), BASE)
            yield variables
        finally:
            for daemon in reversed(daemons):
                if daemon.poll() is None:
                    daemon.command.terminate()
                    daemon.wait()
            for left in [*Path("/sys/fs/cgroup").glob(group), *Path("/sys/fs/cgroup").glob(f"*/{group}")]:
                with suppress(OSError):
                    left.rmdir()
            shutil.rmtree(host.folder / "docker", ignore_errors=True)
