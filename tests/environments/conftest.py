import base64
import functools
import os
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from orchestrator.environments.build.building import provide
from orchestrator.environments.interpreters import find_interpreters, matching
from orchestrator.environments.platforms import local_platform
from orchestrator.environments.resolve.resolving import resolve
from orchestrator.records.environments import EnvironmentRequest
from orchestrator.report.text.notes import worded
from tests.support import require
from tests.wheels import offline_variables, write_wheel


class Lab:
    """A folder of wheels as the only source of packages, with a workdir and caches of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.wheels = folder / "some wheels, é"
        self.workdir = folder / "work"
        self.wheels.mkdir()
        self.workdir.mkdir()

    def publish(self, name, *versions, **details):
        return [write_wheel(self.wheels, name, version, **details) for version in versions]

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def request(self, versions=None, **fields):
        fields = {"platform": local_platform(), "workdir": self.workdir, **fields}
        return EnvironmentRequest(versions=tuple((versions or {}).items()), **fields)

    def resolve(self, *requests, refresh=False):
        self.resolution = worded(resolve(requests, memory=self.folder / "memory", refresh=refresh))
        return [self.resolution.environments[request] for request in requests]

    def one(self, versions=None, **fields):
        return self.resolve(self.request(versions, **fields))[0]

    def axis(self, name, *versions, **fields):
        return self.resolve(*(self.request({name: version}, **fields) for version in versions))

    def run(self, environment, code=None, *, command=None, workdir=None):
        variables = provide(environment, workdir=workdir or self.workdir, variables=os.environ)
        done = subprocess.run(command or ["python", "-c", code], env=variables, cwd="/", capture_output=True, text=True)
        return done.stdout.strip() if done.returncode == 0 else done.stderr.splitlines()[-1]

    def existing(self, *wheels, name="existing"):
        """A virtual environment with these wheels, which are then withdrawn if they aren't among the published."""
        prefix = self.folder / name
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
        if wheels:
            install = ["uv", "pip", "install", "-q", "--offline", "--no-deps", "--python", prefix, *wheels]
            subprocess.run(install, check=True)
        return prefix

    def private(self, name, version, **details):
        return write_wheel(self.folder / "private", name, version, **details)


@pytest.fixture
def lab(tmp_path, monkeypatch):
    lab = Lab(tmp_path)
    caches = {"ORCH_CACHE": str(tmp_path / "cache"), "UV_CACHE_DIR": str(tmp_path / "uv")}
    for name, value in (offline_variables(lab.wheels) | caches).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return lab


@pytest.fixture
def other_python():
    """An installed Python's minor version that isn't the driver's."""
    found = find_interpreters()
    others = [f"3.{minor}" for minor in range(9, 15) if minor != sys.version_info[1] and matching(f"3.{minor}", found)]
    require(others, "a second Python version")
    return others[0]


class Index:
    """A package index on loopback that asks for a password."""

    password = "s3cret-t0ken"

    def __init__(self, folder, port):
        self.folder = folder
        self.bare_url = f"http://127.0.0.1:{port}/simple"
        self.url = self.bare_url.replace("://", f"://reader:{self.password}@")

    def publish(self, name, version, *, yanked=False, uploaded="", **details):
        wheel = write_wheel(self.folder / "simple" / name, name, version, **details)
        with (wheel.parent / "index.html").open("a") as page:
            marks = f'data-upload-time="{uploaded}"' if uploaded else "data-yanked" if yanked else ""
            page.write(f'<a href="{wheel.name}" {marks}>{wheel.name}</a>\n')


class _Guarded(SimpleHTTPRequestHandler):
    def send_head(self):
        if self.headers["Authorization"] == "Basic " + base64.b64encode(f"reader:{Index.password}".encode()).decode():
            return super().send_head()
        return self.send_error(401)

    def log_message(self, *_):
        pass


@pytest.fixture
def index(lab, monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Guarded, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        index = Index(folder, server.server_port)
        monkeypatch.setenv("PIP_NO_INDEX", "")
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("CONDA_DENYLIST_CHANNELS", "conda-forge")  # or a missing Python would be fetched
        yield index
        server.shutdown()
