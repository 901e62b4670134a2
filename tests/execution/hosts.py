"""Several hosts on one machine. Each has its own network, processes, name, /run and /mnt, and no route outside."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from orchestrator.files import cache_folder
from tests.execution.cells import eventually
from tests.support import ORCH, require

DEBIAN = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "orch-ci-tools/debian"
PATIENCE = 400  # seconds, for a loaded machine
ADDRESSES = ("10.77.0.1", "10.77.0.2")
# As process 1, this shell reaps orphans. When the test's process ends, so does its input, and with it the whole host.
_INIT = """
set -e
hostname "$1"; ip link set lo up
mount --bind "$2" /mnt; mount --bind "$2/hosts" /etc/hosts; mount -t tmpfs none /run
echo up; cat >/dev/null; exit
"""
_TRACING = ("strace", "-f", "--seccomp-bpf", "-qq", "-A", "-e", "trace=connect,sendto,bind", "-e", "signal=none", "-o")


class Host:
    """`folder` is its /mnt, which holds its home, store, cache and temporary folder."""

    def __init__(self, name, folder, names=()):
        require(os.getuid() == 0 and all(map(shutil.which, ("unshare", "nsenter", "ip"))), "root, unshare and ip")
        self.name, self.folder, self._started = name, folder / name, []
        for part in ("home", "tmp", "cache"):
            (self.folder / part).mkdir(parents=True)
        with suppress(FileNotFoundError):  # an empty database, which takes seconds to make
            shutil.copytree(
                cache_folder() / "mlflow", self.folder / "cache/mlflow", ignore=shutil.ignore_patterns("*.tmp*")
            )
        listed = dict(zip(names, ADDRESSES, strict=False)) or {name: "127.0.0.1"}
        lines = [f"{address} {known}\n" for known, address in {"localhost": "127.0.0.1", **listed}.items()]
        (self.folder / "hosts").write_text("".join(lines))
        self.variables = {"HOME": "/mnt/home", "TMPDIR": "/mnt/tmp", "ORCH_CACHE": "/mnt/cache"}
        spaces = ("--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child")
        self._outer = subprocess.Popen(
            ["unshare", *spaces, "bash", "-c", _INIT, "init", name, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._outer.stdout.readline() == b"up\n"
        (self._init,) = psutil.Process(self._outer.pid).children()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._outer.communicate()
        for started in self._started:
            started.wait()

    def _inside(self, words, variables):
        entering = ["nsenter", f"--target={self._init.pid}", "--net", "--mount", "--uts", "--pid", "--wdns=/mnt"]
        return {"args": [*entering, *map(str, words)], "env": {**os.environ, **self.variables, **(variables or {})}}

    def run(self, *words, env=None, status=0):
        done = subprocess.run(**self._inside(words, env), stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert status is None or done.returncode == status, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def start(self, *words, env=None):
        started = Started(self.folder / f"started-{len(self._started)}", self._inside(words, env))
        self._started.append(started)
        return started

    def start_orch(self, *words, env=None, traced=False):
        require(not traced or shutil.which("strace"), "strace")
        return self.start(*([*_TRACING, "/mnt/calls"] if traced else []), *ORCH, *words, env=env)

    def traced_addresses(self):
        """Every address that a traced process bound, connected to or sent to, and whether one asked DNS."""
        calls = (self.folder / "calls").read_text(errors="replace")
        found = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(?:::ffff:)?([^"]+)"', calls)
        return set(found), "htons(53)" in calls

    def processes(self):
        own, found = os.readlink(f"/proc/{self._init.pid}/ns/pid"), []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{process.pid}/ns/pid") == own and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def running(self, word):
        """Its processes with that in their command line."""
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                found += [process] if word in " ".join(process.cmdline()) else []
        return found


class Started(subprocess.Popen):
    def __init__(self, stem, how):
        self._out, self._errors = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._out.open("w") as out, self._errors.open("w") as errors:
            super().__init__(**how, stdin=subprocess.DEVNULL, stdout=out, stderr=errors, start_new_session=True)

    @property
    def said(self):
        return self._errors.read_text(errors="replace")

    @property
    def command(self):
        """The process that was asked for, below nsenter and strace."""
        (process,) = psutil.Process(self.pid).children()
        return process.children()[0] if process.name() == "strace" else process

    def until(self, condition):
        """Waits for it, and fails at once if this command ends first."""
        eventually(lambda: condition() or self.poll() is not None, PATIENCE)
        met = condition()
        assert met, self.said
        return met

    def until_said(self, words, times=1):
        self.until(lambda: self.said.count(words) >= times)

    def finish(self, status=0):
        """What it printed."""
        eventually(lambda: self.poll() is not None, PATIENCE)
        assert self.poll() == status, self.said
        return self._out.read_text()


def connect(first, second):
    """A cable between two hosts, which is `eth0` on both."""
    ends = ["eth0", "netns", first._init.pid, "type", "veth", "peer", "eth0", "netns", second._init.pid]
    subprocess.run(["unshare", "--net", "ip", "link", "add", *map(str, ends)], check=True)
    for host, address in zip((first, second), ADDRESSES, strict=True):
        host.run("sh", "-c", f"ip address add {address}/24 dev eth0 && ip link set eth0 up")
