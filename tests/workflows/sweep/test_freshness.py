"""A stored cell is reused only while all that it read is unchanged."""

import hashlib
import os
import socket
import sqlite3
import textwrap
from contextlib import closing

import pytest

from orchestrator.execution.ray.cluster import Cluster
from orchestrator.execution.worker.reads.states import LARGEST_HASHED, hashing_key
from orchestrator.execution.worker.supervision import run_cell
from orchestrator.store import cells
from orchestrator.workflows.sweep.freshness import Freshness
from tests.execution.cells import plan, write_project
from tests.support import orch, orch_json

TOKEN = "correct-horse-battery"


@pytest.fixture
def outside(tmp_path, monkeypatch):
    """Scripts put its path together, so that it is named nowhere."""
    folder = tmp_path / "outside"
    for name in ("config.txt", "unread.txt", "lib/helper.py", "lib/other.py", "site-packages/installed.py"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("RATE = 1\n")
    (folder / "many").mkdir()
    for number in range(100):
        (folder / "many" / f"{number:03}").write_text("1")
    (folder / "large").write_bytes(bytes(LARGEST_HASHED + 1))
    (folder / "latest").symlink_to("config.txt")
    (folder / "first").mkdir()
    with closing(sqlite3.connect(folder / "rows.db")) as database:
        database.execute("create table rows (x)")
    monkeypatch.setenv("RATE", "1")
    monkeypatch.setenv("UNREAD", "1")
    monkeypatch.chdir(folder)
    return folder


def ran(outside, script="", status="done", **keys):
    """Runs one cell, and returns a function that says why it would have to run again."""
    start = f"import os, sys, glob, subprocess\nO = os.sep.join({list(outside.parts[1:])})\nO = os.sep + O + os.sep\n"
    project = outside.parent / "project"
    [task] = plan(Cluster(), write_project(project, start + textwrap.dedent(script), **keys))
    folder = outside.parent / "cell"
    cells.begin(folder)
    *data, result = run_cell(task, task.placement.nodes[0], task.snapshot.archive, dict(os.environ), "", hashing_key())
    for name, content in filter(None, data):
        cells.append(folder, name, content)
    assert cells.finish(folder, task, result).result.status == status, result.log_tail
    return lambda given=task.settings.env: Freshness(Cluster()).doubt(folder, given)


def change(what, monkeypatch):
    """`NAME=VALUE` is a variable, `-PATH` a removal, `PATH>TARGET` a link, and anything else a file's last byte."""
    if "=" in what:
        monkeypatch.setenv(*what.split("="))
    elif what.startswith("-"):
        os.remove(what[1:])
    elif ">" in what:
        os.remove(what.partition(">")[0])
        os.symlink(*reversed(what.split(">")))
    else:
        with open(what, "r+b" if os.path.exists(what) else "wb") as file:
            file.seek(max(os.path.getsize(what) - 1, 0))
            file.write(b"#")


IMPORT = "sys.path += [O + 'first', O + 'lib']\nimport helper"
CHANGES = {
    "a module": (IMPORT, "lib/helper.py", "lib/helper.py has changed"),
    "a module that hides it": (IMPORT, "first/helper.py", "the module helper in {}/first is new"),
    "an installed module": (
        "sys.path.append(O + 'site-packages')\nimport installed",
        "site-packages/installed.py",
        "something in {}/site-packages has changed",
    ),
    "a file": ("open(O + 'config.txt').read()", "config.txt", "{}/config.txt has changed"),
    "a removed file": ("open(O + 'config.txt').read()", "-config.txt", "config.txt is gone"),
    "the end of a large file": ("open(O + 'large', 'rb').read()", "large", "large has changed"),
    "a link": ("open(O + 'latest').read()", "latest>large", "latest has changed"),
    "a file that was absent": ("os.path.exists(O + 'local.txt')", "local.txt", "local.txt is new"),
    "a new file in a listing": ("glob.glob(O + 'many/*')", "many/new", "something in {}/many has changed"),
    "one of many files": ("[open(O + f'many/{n:03}').read() for n in range(100)]", "many/099", "something in"),
    "a database": ("import sqlite3; sqlite3.connect(O + 'rows.db')", "rows.db", "rows.db has changed"),
    "a file that native code opens": (
        "import safetensors\ntry: safetensors.safe_open(O + 'config.txt', 'np')\nexcept Exception: pass",
        "config.txt",
        "config.txt has changed",
    ),
    "a database by its address": (
        "import sqlite3; sqlite3.connect(f'file:{O}rows.db?mode=ro', uri=True)",
        "rows.db",
        "rows.db has changed",
    ),
    "a folder that native code may read": ("os.path.isdir(O + 'many')", "many/050", "something in {}/many"),
    "a variable of an unwatched child": ("subprocess.run([sys.executable, '-I', '-c', ''])", "RATE=2", "variable RATE"),
    "a child's file": (
        "subprocess.run([sys.executable, '-c', 'import sys; open(sys.argv[1] + \"txt\")', O + 'config.'], check=True)",
        "config.txt",
        "config.txt has changed",
    ),
    "another program's file": ("subprocess.run(['cat', O + 'config.txt'])", "config.txt", "config.txt has changed"),
    "a variable": ("os.environ['RATE']", "RATE=2", "the variable RATE has changed"),
    "a variable that was unset": ("os.getenv('DECAY', 0)", "DECAY=2", "the variable DECAY is new"),
    "a variable named as a terminal's": ("os.getenv('LINES')", "LINES=2", "the variable LINES"),
    "one of all variables": ("dict(os.environ)", "DECAY=2", "the variable DECAY is new"),
    "a variable of compiled code": ("", "MKL_CBWR=COMPATIBLE", "the variable MKL_CBWR is new"),
}


@pytest.mark.parametrize("case", CHANGES)
def test_a_change_to_what_was_read_is_named(outside, monkeypatch, case):
    script, changed, said = CHANGES[case]
    doubt = ran(outside, script)
    assert doubt() is None
    change(changed, monkeypatch)
    assert said.format(outside) in doubt()


@pytest.mark.parametrize(("then", "is_settled"), [("", True), ("; time.sleep(0.05); remove()", False)])
def test_compiling_an_installed_module_is_no_change_of_its_folder(outside, monkeypatch, then, is_settled):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    (outside / "site-packages/slow.py").write_text("x = 1\n" * 20_000)  # so that the clock ticks while it compiles
    (outside / "site-packages/spare.py").touch()
    script = "import time; sys.path.append(O + 'site-packages')\n"
    script += "remove = lambda: subprocess.run(['rm', O + 'site-packages/spare.py'], check=True)\n"
    doubt = ran(outside, f"{script}import slow{then}")()
    assert (outside / "site-packages/__pycache__").is_dir()
    assert doubt is None if is_settled else "changed while" in doubt


def test_what_was_not_read_does_not_count(outside, monkeypatch):
    script = f"{IMPORT}\nimport torch, tqdm, platform, importlib.metadata\nimportlib.metadata.version('torch')\n"
    script += "platform.processor(); open(O + 'config.txt').read(); print(1, file=open(O + 'results.csv', 'a'))\n"
    script += "weight = torch.ones(1, requires_grad=True); weight.sum().backward(); torch.optim.SGD([weight]).step()"
    doubt = ran(outside, script)
    for what in ("UNREAD=2", "NEW=1", "SHLVL=7", "unread.txt", "lib/other.py", "lib/new.py", "results.csv"):
        change(what, monkeypatch)
    os.utime("config.txt", (1, 1))
    assert doubt() is None


def test_a_folder_that_it_only_writes_to_does_not_count(outside, monkeypatch):
    doubt = ran(outside, f"os.makedirs('{outside}/many', exist_ok=True); open('{outside}/many/log', 'w')")
    change("many/new", monkeypatch)
    assert doubt() is None


@pytest.mark.parametrize("changed", ["RATE=2", "config.txt", "many/050"])
def test_of_another_language_all_variables_and_named_paths_count(outside, monkeypatch, changed):
    (outside.parent / "project").mkdir()
    (outside.parent / "project/run.sh").write_text(f". {outside}/more.sh\ncat $HERE/config.txt\n")
    (outside / "more.sh").write_text(f"cat '{outside}/many'/*\n")
    monkeypatch.setenv("HERE", str(outside))
    doubt = ran(outside, command="sh run.sh")
    change("OLDPWD=/", monkeypatch)
    assert doubt() is None
    change(changed, monkeypatch)
    assert changed.partition("=")[0].partition("/")[0] in doubt()


def test_a_file_that_changed_after_it_was_read_never_holds(outside):
    script = "import time; open(O + 'config.txt').read(); time.sleep(0.05); os.system(f'chmod 600 {O}config.txt')"
    assert "config.txt changed while they ran" in ran(outside, script)()


def test_a_failure_stands_until_the_missing_file_is_there(outside, monkeypatch):
    doubt = ran(outside, "open(O + 'later.txt')", status="failed")
    assert doubt() is None
    change("later.txt", monkeypatch)
    assert "later.txt is new" in doubt()


def test_a_cell_that_asked_a_server_runs_again(outside):
    with socket.create_server(("127.0.0.1", 0)) as server:
        doubt = ran(outside, f"import socket; socket.create_connection({server.getsockname()})")
    assert "it asked a server" in doubt()


def test_of_a_secret_only_a_keyed_hash_is_stored(outside, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", TOKEN)
    given = {"SORT_KEY": "by-the-name", "UNUSED_TOKEN": "never-read", "SETTINGS": f"{outside}/config.txt"}
    doubt = ran(outside, "os.environ['HUB_TOKEN'], os.environ['SORT_KEY'], open(os.environ['SETTINGS'])", env=given)
    stored = (outside.parent / "cell/reads.json").read_text()
    plain_hashes = [hashlib.sha256(text.encode()).hexdigest()[:16] for text in (TOKEN, f"HUB_TOKEN={TOKEN}")]
    assert not any(text in stored for text in (TOKEN, *given.values(), *plain_hashes))
    assert doubt(given | {"UNUSED_TOKEN": "rotated"}) is None
    assert doubt(given | {"SORT_KEY": "by-the-age"}) == "the variable SORT_KEY has changed"
    change("config.txt", monkeypatch)
    change("HUB_TOKEN=another-horse", monkeypatch)
    assert doubt() == "the variable HUB_TOKEN has changed, ${SETTINGS} has changed"
    monkeypatch.setenv("ORCH_CACHE", str(outside / "cache"))
    assert "another user" in doubt()


TRAIN = """
import os, random, sys
random.seed(sys.argv[1])
floor = float(os.environ["FLOOR"]) if sys.argv[2] == "b" else 0.1
for step in range(30):
    print("loss", floor + 0.8**step + random.gauss(0, 0.01))
"""


def test_a_sweep_gives_no_stale_all_clear_and_keeps_the_earlier_one(tmp_path):
    keys = {"command": "python train.py {seed} {mode}", "axes": {"mode": ["a", "b"]}, "seeds": 4, "metrics": ["loss"]}
    matrix = write_project(tmp_path, TRAIN, **keys)
    first = orch_json("run", matrix, env={"FLOOR": "0.1"})
    changed = orch("run", matrix, "--no-explain", env={"FLOOR": "0.9"})
    assert first["verdict"] in ("identical", "within-noise") and "diverged" in changed.stdout
    assert "Stored cells run again: the variable FLOOR has changed." in changed.stderr
    assert "4 reused" in changed.stdout
    back = orch_json("run", matrix, env={"FLOOR": "0.1", "UNREAD": "1"})
    assert (back["sweep"], back["verdict"], back["cells"]["reused"]) == (first["sweep"], first["verdict"], 8)
