"""A data cache is named, and datasets, downloads and logs are not taken for one."""

import functools
import http.server
import threading
from dataclasses import replace

import pytest

from orchestrator.analysis.differences.caches import caches_among
from orchestrator.analysis.differences.unverified import caveats_among
from orchestrator.analysis.differences.verdicts import withdrawn
from orchestrator.records.differences import Difference
from orchestrator.records.findings import Findings, Term
from orchestrator.records.notes import NOTHING
from orchestrator.report.text.notes import worded
from orchestrator.workflows.sweep.views import read_traces

START = "import json, os, pathlib, sys, urllib.request, numpy, torch\npath = sys.argv[1]\n"
CACHING = {
    "json": """
if not os.path.exists(path):
    with open(path, "w") as file:
        json.dump([1], file)
with open(path) as file:
    json.load(file)
""",
    "pathlib": """
cache = pathlib.Path(path)
if cache.is_file():
    cache.read_text()
else:
    cache.write_text("1")
""",
    "torch": """
def features():
    try:
        return torch.load(path)
    except FileNotFoundError:
        torch.save(torch.ones(2), path)
features()
""",
    "a test for its folder": """
if not os.path.isdir(path + ".d"):
    os.mkdir(path + ".d")
    numpy.savetxt(path, [1])
numpy.loadtxt(path)
""",
    "renamed, with helpers": """
def load(name):
    return open(name).read()
if not os.path.isfile(path):
    with open(path + ".part", "w") as file:
        file.write("1")
    os.replace(path + ".part", path)
load(path)
""",
}
INNOCENT = {
    "dataset": "assert os.path.exists(path + '.csv')\nnumpy.loadtxt(path + '.csv')",
    "dataset, tried": """
try:
    open(path + ".csv", encoding="utf-8").read()
except OSError:
    raise
open("result", "w", encoding="utf-8").write("1")
""",
    "log": "print(1, file=open(path, 'a'))",
    "own file": "open(path, 'w').write('1')\nopen(path).read()",
    "own cache": "path = 'cache'" + CACHING["json"],
    "a cache for each value": "path += sys.argv[2]" + CACHING["json"],
    "urlretrieve": "if not os.path.exists(path):\n    urllib.request.urlretrieve(URL, path)\nopen(path).read()",
    "urlopen": """
if not os.path.exists(path):
    with open(path, "wb") as file:
        file.write(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(URL).read())
open(path).read()
""",
}


def sweep(bench, source, path):
    script = bench.script(START + source)
    env = {"no_proxy": "127.0.0.1"}
    cells = [bench.run(script, str(path), side, axes={"side": side}, env=env) for side in "ab"]
    assert all(stored.result.status == "done" for stored in cells), cells[0].result.log_tail
    return cells, read_traces(cells)


def fill(bench, source, path):
    bench.bare(bench.script(START + source), str(path))


@pytest.mark.parametrize("way", CACHING)
def test_each_cell_fills_its_own_cache_and_one_that_was_there_is_named(bench, tmp_path, way):
    assert list(caches_among(*sweep(bench, CACHING[way], tmp_path / "prepared"))) == []
    assert list(tmp_path.iterdir()) == []
    fill(bench, CACHING[way], tmp_path / "prepared")
    (cache,) = caches_among(*sweep(bench, CACHING[way], tmp_path / "prepared"))
    assert (cache.what.code, cache.axes) == ("old-cache", ("side",))
    assert str(tmp_path / "prepared") in worded(cache.what)


@pytest.mark.parametrize("way", INNOCENT)
def test_other_files_are_no_caches(bench, tmp_path, way):
    (tmp_path / "data.csv").write_text("1\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        source = f"URL = 'http://127.0.0.1:{server.server_port}/data.csv'\n{INNOCENT[way]}"
        found = list(caches_among(*sweep(bench, source, tmp_path / "data")))
        server.shutdown()
    assert found == []


def test_a_shared_cache_takes_the_blame_off_an_axis_unless_the_runs_differ_after_the_data(bench, tmp_path):
    fill(bench, CACHING["json"], tmp_path / "cache")
    caveats = [caveat for caveat in caveats_among(*sweep(bench, CACHING["json"], tmp_path / "cache")) if caveat.axes]
    blamed = Findings(verdict="diverged", culprits=("side",), ranking=(Term(term="side", share=1, culprit=True),))
    found = worded(withdrawn(blamed, caveats))
    assert (found.verdict, found.culprits, found.ranking[0].culprit) == ("inconclusive", (), False)
    assert f"{tmp_path}/cache, which is older than the sweep" in found.summary and "--fresh" in found.evidence
    in_update = replace(blamed, first_difference=Difference(step=0, stage="update", where=NOTHING, kind="material"))
    assert withdrawn(in_update, caveats) == in_update
