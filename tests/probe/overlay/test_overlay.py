"""A run changes none of the user's files, reads its own writes back, and sees no other run's."""

import functools
import http.server
import threading
from dataclasses import replace
from pathlib import Path

import pandas
import pytest

from orchestrator.probe.inside.process.faults import probes_failure
from tests.probe.bench import log_of, warnings_of
from tests.probe.overlay import random_calls
from tests.probe.overlay.random_calls import contents, plant

START = "import os, pathlib, shutil, subprocess, sys, tempfile, urllib.request\ndata = sys.argv[1]\n"


def run(bench, source, data, *, forked=False, is_trial=True, **options):
    script = bench.script(START + source)
    task = bench.task(*([script] if forked else ["python", str(script)]), str(data), **options)
    stored = bench.start(replace(task, is_trial=is_trial))
    assert stored.result.status == "done", stored.result.log_tail
    assert warnings_of(stored) == []
    return stored


def test_any_calls_give_what_they_would_on_the_disk_and_leave_it_as_it_was(bench, tmp_path):
    logs = []
    for side, start in (("bare", bench.bare), ("probed", bench.run)):
        folders = [tmp_path / side / str(seed) for seed in range(25)]
        for folder in folders:
            plant(folder)
        planted = contents(folders[0])
        stored = start("python", random_calls.__file__, *map(str, folders))
        assert stored.result.status == "done", stored.result.log_tail
        logs.append(log_of(stored).splitlines())
        changed = [(folder, contents(folder)) for folder in folders if contents(folder) != planted]
        assert changed if side == "bare" else changed == []
    assert next((pair for pair in zip(*logs, strict=True) if pair[0] != pair[1]), None) is None


LIBRARIES = """
import numpy, sqlite3, torch, safetensors.torch
for folder in (data, data + "/new"):
    assert not os.path.exists(folder + "/last.pt")
    os.makedirs(folder, exist_ok=True)
    weights = {"w": torch.ones(3)}
    for name in ("best.pt", "last.pt", "b\\xe9st.pt"):
        torch.save(weights, pathlib.Path(folder, name))
        assert torch.load(f"{folder}/{name}", mmap=True)["w"].sum() == 3
    safetensors.torch.save_file(weights, folder + "/model.safetensors")
    assert safetensors.torch.load_file(folder + "/model.safetensors")["w"].sum() == 3
    torch.jit.save(torch.jit.script(torch.nn.Linear(1, 1)), folder + "/scripted.pt")
    torch.jit.load(folder + "/scripted.pt")
    numpy.save(folder + "/array.npy", [1, 2])
    numpy.load(folder + "/array.npy", mmap_mode="r+")[0] = 5
    assert numpy.load(folder + "/array.npy")[0] == 5
    numpy.arange(3).tofile(folder + "/raw")
    assert numpy.fromfile(folder + "/raw", int).sum() == 3
    sqlite3.connect(folder + "/runs.db").execute("create table runs (loss)")
"""


def test_what_native_code_writes_is_kept_apart_too(bench, tmp_path):
    for name in ("best.pt", "model.safetensors", "scripted.pt", "array.npy", "raw"):
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    for _ in range(2):
        run(bench, LIBRARIES, tmp_path, forked=True)
        assert contents(tmp_path) == before


def test_links_children_and_written_modules_see_the_runs_own_files(bench, tmp_path):
    (tmp_path / "old").write_text("mine")
    (package := Path(f"{tmp_path}-code/package")).mkdir(parents=True)
    for name in ("__init__.py", "settings.py", "other.py"):
        (package / name).write_text("rate = 1")
    source = """
os.symlink(data, "input")
pathlib.Path("input/old").write_text("changed")
assert open(os.path.relpath(open("input/old").name)).read() == "changed"
os.link(data + "/old", "hard")
os.mkdir(data + "/new")
child = "import os; assert open('../old').read() == 'changed'; os.remove('../old'); open('made.py', 'w').write('x=1')"
subprocess.run([sys.executable, "-c", child], cwd=data + "/new", check=True)
assert os.listdir("input") == ["new"]
sys.path.append(data + "/new")
import made
sys.path.append(data + "-code")
pathlib.Path(data + "-code/package/settings.py").write_text("rate = 2")
os.mkdir(data + "-code/plain")
pathlib.Path(data + "-code/plain/inner.py").touch()
import package.settings, package.other, plain.inner
assert package.settings.rate == 2
subprocess.run(["cp", data + "/new/made.py", data + "/new/copy.py"], check=True)
assert os.system(f"test -f {data}/new/copy.py && mkdir -p {data}/new/a/b") == 0 and os.path.isdir("input/new/a/b")
with tempfile.TemporaryDirectory() as folder:
    pathlib.Path(folder, "x").touch()
    import posix
    assert posix.listdir(folder) == ["x"]
"""
    run(bench, source, tmp_path)
    assert contents(tmp_path) == [("old", "mine")]


def test_a_write_that_fails_is_the_scripts_crash_and_names_its_path(bench, tmp_path):
    log = log_of(bench.run(bench.script(f"open('{tmp_path}/no/best.pt', 'w')")))
    error = f"FileNotFoundError: [Errno 2] No such file or directory: '{tmp_path}/no/best.pt'"
    assert log.splitlines()[-1] == error
    assert probes_failure(log, error) is None


@pytest.fixture
def served(tmp_path_factory):
    folder, asked = tmp_path_factory.mktemp("served"), []
    (folder / "set").write_text("1")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/set", asked
        server.shutdown()


DOWNLOADS = {
    "unpacked": """
if not os.path.isdir(data + "/sets"):
    os.mkdir(data + "/sets")
    urllib.request.urlretrieve(URL, data + "/sets/packed")
    shutil.copy(data + "/sets/packed", data + "/sets/set")
    os.remove(data + "/sets/packed")
""",
    "by a helper": """
def get(path):
    with open(path + ".part", "wb") as file:
        file.write(urllib.request.urlopen(URL).read())
    os.replace(path + ".part", path)
def provide(path):
    if os.path.exists(path):
        return
    get(path)
os.makedirs(data + "/sets", exist_ok=True)
provide(data + "/sets/set")
""",
    "torch.hub": """
import torch
os.makedirs(data + "/sets", exist_ok=True)
os.path.exists(data + "/sets/set") or torch.hub.download_url_to_file(URL, data + "/sets/set")
""",
}


@pytest.mark.parametrize("way", DOWNLOADS)
def test_a_download_is_made_once_and_what_lies_beside_it_is_not_shared(bench, tmp_path, served, way):
    url, asked = served
    rest = "assert open(data + '/sets/set').read() == '1'\nopen(data + '/sets/best.pt', 'x')"
    for _ in range(2):
        run(bench, f"URL = {url!r}{DOWNLOADS[way]}{rest}", tmp_path, forked=True, env={"no_proxy": "127.0.0.1"})
    assert (len(asked), contents(tmp_path)) == (1, [("sets", "True"), ("sets/set", "1")])


def test_a_lock_holds_between_runs(bench, tmp_path):
    from filelock import FileLock

    source = "import filelock, pytest\nwith pytest.raises(TimeoutError):\n    filelock.FileLock(data).acquire(0)"
    with FileLock(tmp_path / "cache.lock"):
        run(bench, source, tmp_path / "cache.lock")


def test_a_trial_logs_nothing_to_the_users_mlflow_and_a_cell_does(bench, tmp_path):
    source = """
import mlflow
mlflow.set_tracking_uri(f"file://{data}/mlruns")
mlflow.set_experiment("mine")
known = os.environ.get("KNOWN_RUN")
for run_id in [None, known] if known else [None]:
    with mlflow.start_run(run_id) as active:
        mlflow.log_metric("loss", 1)
        mlflow.log_text("text", f"note{bool(known)}.txt")
print(active.info.run_id)
"""
    env = {"MLFLOW_ALLOW_FILE_STORE": "true", "MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
    known = log_of(run(bench, source, tmp_path, is_trial=False, env=env)).split()[-1]
    before = contents(tmp_path)
    assert any(name.endswith(f"{known}/metrics/loss") for name, _ in before)
    assert any(name.endswith("noteFalse.txt") for name, _ in before)
    stored = run(bench, source, tmp_path, env={**env, "KNOWN_RUN": known})
    assert contents(tmp_path) == before
    assert [path.name for path in Path(f"{stored.folder}-overlay/mlruns").rglob("loss")] == ["loss"]


def test_native_code_sees_a_folder_as_the_run_does_and_changes_nothing(bench, tmp_path):
    source = """
import pandas, pyarrow.feather, runpy, sqlite3, tokenizers
rows = pandas.DataFrame({"part": ["a", "b"], "x": [1, 2]})
rows.to_parquet(data + "/shards/new.parquet")
assert len(pandas.read_parquet(data + "/shards")) == 3
rows.to_parquet(data + "/parts", partition_cols=["part"])
assert len(pandas.read_parquet(data + "/parts")) == 2
pyarrow.feather.write_feather(rows, data + "/vocab.json")
sqlite3.connect(f"file:{data}/rows.db?mode=rwc", uri=True).execute("create table rows (x)")
with open(data + "/config.py", "w") as config, open(data + "/train.lock", "x") as lock:
    print("rate = 3", file=config), print(os.getpid(), file=lock)
assert (config.name, runpy.run_path(config.name)["rate"]) == (data + "/config.py", 3)
tokenizer = tokenizers.ByteLevelBPETokenizer()
tokenizer.train([config.name], show_progress=False)
tokenizer.save_model(data)
"""
    (tmp_path / "shards").mkdir()
    pandas.DataFrame({"part": ["c"], "x": [3]}).to_parquet(tmp_path / "shards/old.parquet")
    (tmp_path / "vocab.json").write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    run(bench, source, tmp_path)
    assert (sorted(tmp_path.rglob("*")), (tmp_path / "vocab.json").read_text()) == (before, "mine")


def test_a_checkpoint_in_torchs_cache_folder_is_the_users(bench, tmp_path):
    (tmp_path / ".cache/torch").mkdir(parents=True)
    (tmp_path / ".cache/torch/best.pt").write_text("mine")
    source = "import torch\nfor name in ('best', 'last'):\n    torch.save(1, f'{data}/.cache/torch/{name}.pt')"
    run(bench, source, tmp_path, env={"HOME": str(tmp_path), "XDG_CACHE_HOME": ""})
    assert [path.read_bytes() for path in tmp_path.rglob("*.pt")] == [b"mine"]
