"""Real searches: wheels that are made here, no index, and a script that prints its loss and never imports torch."""

import json
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from orchestrator.environments.interpreters import minor, numbers
from orchestrator.environments.platforms import installed_pythons
from orchestrator.matrix.loading import load_matrix
from orchestrator.records.bisection import Side
from orchestrator.workflows.bisect.run import answer, bisect_sides
from orchestrator.workflows.bisect.sides import read_question
from orchestrator.workflows.sweep.run import run_sweep
from orchestrator.workflows.sweep.session import Session
from tests.browser import chromium, drawn_plots, opened  # noqa: F401
from tests.support import orch
from tests.wheels import offline_store, write_wheel

RELEASES = [f"1.{number}" for number in range(8)]
OLD, NEW = RELEASES[0], RELEASES[-2]
FILLERS = [f"filler{number:02}" for number in range(40)]

SCRIPT = """
import importlib, os, pkgutil, random, sys
names = [m.name for m in pkgutil.iter_modules() if m.name.startswith(("filler", "lib"))]
modules = [importlib.import_module(name) for name in names]
total = lambda name: sum(getattr(module, name, 0) for module in modules)
noise = random.Random(f"{sys.argv[1]} {total('STREAM')}")
hard = "hard" in (*sys.argv, os.environ.get("MODE")) or "new" in os.environ.get("DATA", "")
level = 1 + total("HARM") + (total("HALF") == 2) + hard + noise.gauss(0, 0.02)
for step in range(10):
    print("loss", level + 0.5**step)
"""


def since(first, source):
    return {release: source for release in RELEASES if release >= first}


SOURCES = {
    "libculprit": since("1.3", "HARM = 1"),
    "libsecond": since("1.5", "HARM = 1"),
    "libleft": since("1.2", "HALF = 1"),
    "libright": since("1.6", "HALF = 1"),
    "libbroken": since("1.3", "HARM = 1") | {"1.3": "raise ImportError('a broken release')"},
    "libstream": {release: f"STREAM = {place}" for place, release in enumerate(RELEASES)},
    "libshuffle": since("1.4", "STREAM = 100"),
    "libmended": since("1.4", "HARM = 1") | {"1.7": ""},
    "libcrash": since("1.4", "raise TypeError(\"no argument 'verbose'\")") | {"1.3": "import missing_module"},
    "libzcore": since("1.5", "HARM = 1"),
}


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bisect wheels")
    wheels = folder / "wheels"
    for name in FILLERS:
        for release in (OLD, NEW):
            write_wheel(wheels, name, release)
    for release in RELEASES:
        for name, sources in SOURCES.items():
            needs = ["no-such-package"] if (name, release) == ("libbroken", "1.4") else []
            write_wheel(wheels, name, release, sources.get(release, ""), needs)
        write_wheel(wheels, "libplugin", release, requires=[f"libzcore=={release}"])
        write_wheel(wheels, "libapp", release, requires=["libculprit<=1.0" if release == OLD else "libculprit<1.7"])
    write_wheel(wheels, "libculprit", "1.3rc1", "HARM = 1")
    (folder / "job").mkdir()
    (folder / "job/train.py").write_text(SCRIPT)
    (folder / "job/matrix.yaml").write_text("name: wheels\ncommand: python train.py {seed}\nmetrics: [loss]\n")
    with offline_store(folder, wheels):
        yield folder


@pytest.fixture(scope="module")
def session(place):
    with Session(jobs=2) as shared:
        yield shared


def files(place, *names, count=40):
    """Two requirements files that differ in `count` packages, with `names` spread among them."""
    packages = [*names, *FILLERS[: max(0, count - len(names))]]
    paths = [place / f"{'-'.join(names)}-{count}-{end}.txt" for end in ("good", "bad")]
    for path, release in zip(paths, (OLD, NEW), strict=True):
        path.write_text("".join(f"{name}=={release}\n" for name in packages))
    return paths


def bisect(session, place, good, bad, *, matrix="job/matrix.yaml", command=(), **options):
    ends = [list(map(str, end)) if isinstance(end, list) else [str(end)] for end in (good, bad)]
    return answer(session, read_question(place / matrix, *ends, command=command), **options)


def claims(result):
    assert result.verdict == "found", result.summary
    return {c.name.removeprefix("pkg."): (c.last_good, c.first_bad, *c.untested) for c in result.culprits}


@pytest.fixture(scope="module")
def one_culprit(session, place):
    return bisect(session, place, *files(place, "libculprit"))


def test_one_culprit_among_forty(one_culprit):
    assert claims(one_culprit) == {"libculprit": ("1.2", "1.3")}
    assert len(one_culprit.changes) == 40
    (culprit,) = one_culprit.culprits
    assert (culprit.pin, culprit.newest, culprit.newest_outcome) == ("libculprit==1.2", "1.7", "bad")
    assert one_culprit.mended
    assert one_culprit.steps == 10 * one_culprit.runs


def test_the_matrix_that_it_writes_shows_the_fault(session, one_culprit):
    matrix = load_matrix(Path(one_culprit.reproduce), seeds="3")
    findings = run_sweep(session, matrix).view.findings
    assert (findings.verdict, findings.culprits, findings.cells.done) == ("diverged", ("pkg.libculprit",), 6)
    assert findings.cells.reused >= 2
    assert findings.next_steps[-1].command.endswith("--good pkg.libculprit=1.2 --bad pkg.libculprit=1.3")


def test_the_report_shows_every_trial(one_culprit, chromium):  # noqa: F811
    with opened(chromium, Path(one_culprit.report)) as page:
        assert page.inner_text("h1") == "libculprit 1.2 is good, 1.3 is bad."
        assert page.locator("#trials tbody tr").count() == len(one_culprit.trials) > 5
        assert drawn_plots(page)


def test_trials_show_in_mlflow(session, one_culprit):
    from mlflow import MlflowClient

    session.flush()
    client = MlflowClient(one_culprit.tracking_uri)
    runs = client.search_runs([client.get_experiment_by_name("wheels").experiment_id])
    (parent,) = [
        run for run in runs if "pkg.libculprit" in run.data.tags.values() and "found" in run.data.tags.values()
    ]
    trials = [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert len(trials) == one_culprit.runs
    assert {"1.2", "1.3"} <= {run.data.params.get("pkg.libculprit") for run in trials}


def test_a_pair_that_acts_only_together(session, place):
    result = bisect(session, place, *files(place, "libleft", "libright"))
    assert claims(result) == {"libleft": ("1.1", "1.2"), "libright": ("1.5", "1.6")}
    assert [c.together_with for c in result.culprits] == [("pkg.libright",), ("pkg.libleft",)]


def test_two_separate_causes(session, place):
    result = bisect(session, place, *files(place, "libculprit", "libsecond"))
    assert claims(result) == {"libculprit": ("1.2", "1.3"), "libsecond": ("1.4", "1.5")}
    assert result.mended
    assert not any(culprit.together_with for culprit in result.culprits)


def test_releases_that_crash_or_will_not_install_give_a_range(session, place):
    assert claims(bisect(session, place, *files(place, "libbroken"))) == {"libbroken": ("1.2", "1.5", "1.3", "1.4")}


def test_packages_that_change_the_random_numbers_are_not_blamed(session, place):
    result = bisect(session, place, *files(place, "libstream", "libshuffle", "libmended"))
    assert claims(result) == {"libmended": ("1.3", "1.4")}
    assert (result.culprits[0].newest, result.culprits[0].newest_outcome) == ("1.7", "good")


@pytest.mark.parametrize("names", [(), ("libstream", "libshuffle")])
def test_no_culprit(session, place, names):
    result = bisect(session, place, *files(place, *names))
    assert (result.verdict, result.culprits) == ("no-difference", ())


def test_a_crash_is_sought_and_another_crash_is_skipped(session, place):
    result = bisect(session, place, *files(place, "libcrash", count=2))
    assert claims(result) == {"libcrash": ("1.2", "1.4", "1.3")}
    assert "no argument 'verbose'" in result.evidence


def test_packages_that_can_only_move_together(session, place):
    result = bisect(session, place, *files(place, "libplugin", "libzcore", count=3))
    assert claims(result) == {"libzcore": ("1.4", "1.5")}
    assert [(c.name, c.good, c.bad) for c in result.culprits[0].moved_with] == [("pkg.libplugin", "1.4", "1.5")]


def test_an_indirect_package_is_found(session, place):
    assert claims(bisect(session, place, *files(place, "libapp", count=1))) == {"libculprit": ("1.2", "1.3")}


def test_axis_values_with_the_older_side_bad(session, place):
    result = bisect(session, place, "pkg.libmended=1.7", "libmended==1.4")
    assert claims(result) == {"libmended": ("1.7", "1.6")}


def test_a_flag_of_the_command_is_found_among_packages(session, place):
    good, bad = files(place, count=2)
    command = ["python", "train.py", "{seed}", "{mode}"]
    result = bisect(session, place, [good, "mode=easy"], [bad, "mode=hard"], command=command)
    assert claims(result) == {"mode": ("easy", "hard")}


def test_variables_of_conda_files_are_suspects(session, place):
    good, bad = place / "good.yml", place / "bad.yml"
    good.write_text(f"dependencies:\n- pip:\n  - filler00=={OLD}\n")
    bad.write_text(f"dependencies:\n- pip:\n  - filler00=={NEW}\nvariables:\n  MODE: hard\n")
    result = bisect(session, place, good, bad)
    assert (claims(result), result.mended) == ({"env.MODE": (None, "hard")}, True)


def test_a_secret_that_differs_is_named_and_never_shown(session, place):
    result = bisect(session, place, *(f"env.DATA=db://me:{age}-secret@store" for age in ("old", "new")))
    assert list(claims(result)) == ["env.DATA"]
    stored = [path.read_bytes() for path in Path(result.report).parent.rglob("*") if path.is_file()]
    assert not any(b"-secret" in text for text in [*stored, json.dumps(result.to_dict()).encode()])


@pytest.mark.parametrize("culprit", ["python", "libculprit"])
def test_python_differs_and_takes_along_what_has_wheels_for_one_python_only(session, place, culprit):
    minors = sorted({minor(version) for version in installed_pythons()}, key=numbers)
    if len(minors) < 2:
        pytest.skip("needs two versions of Python")
    old, new = minors[-2:]
    write_wheel(place / "wheels", "libnative", OLD, tag=f"cp{old.replace('.', '')}-none-any")
    write_wheel(place / "wheels", "libnative", NEW, tag=f"cp{new.replace('.', '')}-none-any")
    write_wheel(place / "wheels", "libpython", OLD, f"import sys\nHARM = sys.version.startswith('{new}.')")
    good, bad = files(place, "libnative", *{culprit} - {"python"}, count=2)
    for path in (good, bad) if culprit == "python" else ():
        path.write_text(f"{path.read_text()}libpython=={OLD}\n")
    result = bisect(session, place, [good, f"python={old}"], [bad, f"python={new}"])
    (found,) = result.culprits
    assert {found.name, *(change.name for change in found.moved_with)} == (
        {"python", "pkg.libnative"} if culprit == "python" else {"pkg.libculprit"}
    )


def test_resolved_sides_as_a_nightly_sweep_gives_them(session, place):
    matrix = load_matrix(place / "job/matrix.yaml", settings=["packages=[libculprit, filler00]"])
    good, bad = (Side(packages={"libculprit": release, "filler00": NEW}) for release in ("1.1", "1.4"))
    result = bisect_sides(session, matrix, good, bad, salt="tonight")
    assert claims(result) == {"libculprit": ("1.2", "1.3")}
    assert result.reused == 0


def existing(place, name, *requirements):
    venv.create(place / name, symlinks=True)
    uv = [sys.executable, "-m", "uv", "pip", "install", "--offline", "--no-index", "--link-mode=copy"]
    subprocess.run([*uv, "-p", place / name, "-f", place / "wheels", *requirements], check=True, capture_output=True)
    return place / name


def test_existing_environments_with_a_package_that_no_index_has(session, place):
    own = write_wheel(place / "private", "libprivate", "0.1")
    good, bad = (existing(place, f"env-{r}", own, f"libculprit=={r}", f"filler00=={r}") for r in (OLD, NEW))
    assert claims(bisect(session, place, good, bad)) == {"libculprit": ("1.2", "1.3")}


def test_a_package_that_was_edited_by_hand_frames_no_release(session, place):
    good, bad = (existing(place, f"edited-{r}", f"libculprit=={OLD}", f"filler00=={r}") for r in (OLD, NEW))
    next(bad.glob("lib/*/site-packages/libculprit/__init__.py")).write_text("HARM = 1")
    result = bisect(session, place, good, bad)
    assert (result.verdict, result.culprits) == ("inconclusive", ())
    assert "edited by hand" in result.summary


def test_with_no_time_it_offers_the_command_to_go_on(session, place):
    result = bisect(
        session, place, *files(place, "libsecond", count=2), budget=0, arguments=["--fresh", "--budget", "0"]
    )
    assert (result.verdict, result.runs, result.next_step) == ("inconclusive", 0, "orch bisect --budget 0")
    assert [change.name for change in result.suspects] == ["pkg.filler00", "pkg.libsecond"]


def git(folder, *words):
    identity = ["-c", "user.name=orch tests", "-c", "user.email=tests@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder, name, text):
    (folder / name).write_text(text)
    git(folder, "add", name)
    git(folder, "commit", "-m", f"Change {name}")
    return git(folder, "rev-parse", "HEAD").strip()


def test_a_bad_commit_is_found_inside_a_merged_branch(session, place):
    folder = place / "repository"
    folder.mkdir()
    git(folder, "init", "-b", "main")
    commit(folder, "matrix.yaml", (place / "job/matrix.yaml").read_text())
    first = commit(folder, "train.py", SCRIPT.replace('("filler", "lib")', '"libown"'))
    commit(folder, "notes", "1")
    git(folder, "checkout", "-b", "feature")
    branch = [commit(folder, "libown.py", f"HARM = {int(number >= 2)}  # {number}") for number in range(4)]
    git(folder, "checkout", "main")
    commit(folder, "notes", "2")
    git(folder, "merge", "--no-edit", "feature")
    commit(folder, "notes", "3")
    (folder / "notes").write_text("not committed")

    result = bisect(session, place, f"revision={first[:8]}", "revision=HEAD", matrix="repository/matrix.yaml")
    assert claims(result) == {"revision": (branch[1], branch[2])}
    assert result.culprits[0].detail == "Change libown.py"
    assert git(folder, "status", "--short") == " M notes\n"


def test_the_command_resumes_from_the_store(session, place, one_culprit):
    session.flush()
    shutil.copytree(place / "home", place / "copy")  # the session still holds the sweep itself
    good, bad = files(place, "libculprit")
    words = ["bisect", place / "job/matrix.yaml", "--good", good, "--bad", bad, "--jobs", "2"]
    home = {"ORCH_HOME": str(place / "copy")}
    result = json.loads(orch(*words, "--json", env=home).stdout)
    culprit = {"name": "pkg.libculprit", "last_good": "1.2", "first_bad": "1.3", "untested": []}
    assert result["verdict"] == "found"
    assert [{key: found[key] for key in culprit} for found in result["culprits"]] == [culprit]
    assert result["runs"] == result["reused"] == one_culprit.runs

    printed = orch(*words, "--check", env=home, status=1)
    assert printed.stdout.startswith("found: libculprit 1.2 is good, 1.3 is bad.")
    assert "libculprit==1.2" in printed.stdout
    assert "libculprit 1.0 to 1.6: 5 releases between" in printed.stderr
    assert "starting Ray" not in printed.stderr
