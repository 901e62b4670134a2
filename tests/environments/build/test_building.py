import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.environments.build.building import MARKER, BuildError, prepare
from tests.support import ROOT

VERSION = "import lib; print(lib.__version__)"


def builder(lab, environment):
    """Builds in a process that has only the standard library, as on a node without orch."""
    (lab.folder / "environment").write_bytes(pickle.dumps(environment))
    code = (
        "import pickle, sys; from orchestrator.environments.build.building import prepare;"
        "print(prepare(pickle.load(open(sys.argv[1], 'rb'))))"
    )
    command = [sys.executable, "-S", "-c", code, lab.folder / "environment"]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


def test_nothing_of_the_drivers_python_leaks_in(lab, monkeypatch):
    lab.publish("lib", "1")
    monkeypatch.setenv("PYTHONPATH", str(lab.write("outside/leak.py", "").parent))
    environment = lab.one(packages=("lib",))
    monkeypatch.setenv("PYTHONHOME", sys.base_prefix)
    assert lab.run(environment, VERSION) == "1"
    assert all("ModuleNotFoundError" in lab.run(environment, f"import {name}") for name in ("leak", "pytest"))


def test_builders_at_once_make_one_environment(lab):
    lab.publish("lib", "1")
    environment = lab.one(packages=("lib",))

    def build(_):
        prefix = prepare(environment)
        return prefix, (prefix / MARKER).stat().st_mtime_ns

    with builder(lab, environment) as process, ThreadPoolExecutor(4) as pool:
        [(prefix, _)] = set(pool.map(build, range(4)))
        assert process.stdout.read().strip() == str(prefix)
    assert lab.run(environment, VERSION) == "1"


def test_a_killed_build_is_done_again(lab):
    lab.publish("lib", "1", files={f"lib/part{number}.py": "" for number in range(1500)})
    environment = lab.one(packages=("lib",))
    prefix = lab.folder / "cache/environments" / environment.key
    with builder(lab, environment) as process:
        while not (prefix / "pyvenv.cfg").exists():
            assert process.poll() is None
            time.sleep(0.001)
        process.send_signal(signal.SIGKILL)
    assert not (prefix / MARKER).exists()
    assert lab.run(environment, f"import lib.part1499; {VERSION}") == "1"


def test_environments_share_files_and_bytecode(lab, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    lab.publish("big", "1")
    lab.publish("lib", "1", "2")
    first, second = lab.axis("lib", "1", "2", packages=("big",))
    code = (
        "import big, lib, os; print(os.stat(big.__file__).st_ino, os.stat(big.__cached__).st_mtime_ns, lib.__version__)"
    )
    *shared, version = lab.run(first, code).split()
    assert version == "1"
    assert lab.run(second, code).split() == [*shared, "2"]


def test_environments_share_the_files_of_a_local_wheel_that_has_not_changed(lab):
    lab.publish("large", "1")
    lab.publish("small", "1", "2")
    code = "import large, os; print(os.stat(large.__file__).st_ino)"
    first, second = (lab.run(lab.one({"small": version}, packages=("large",)), code) for version in "12")
    assert first.isdigit() and first == second


def test_a_rebuilt_local_wheel_is_another_environment(lab):
    for word in ("one", "two"):
        lab.publish("lib", "1", source=f"print({word!r})")
        assert lab.run(lab.one(packages=("lib",)), "import lib") == word


def test_a_failed_build_gives_its_reason_and_is_not_kept(lab):
    [wheel] = lab.publish("lib", "1")
    environment = lab.one(packages=("lib",))
    os.remove(wheel)
    with pytest.raises(BuildError, match="lib"):
        prepare(environment)
    lab.publish("lib", "1")
    assert lab.run(environment, VERSION) == "1"
