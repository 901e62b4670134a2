"""Causes that trials find: in a diff, in a library, and where the code is the same."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator.analysis.explain.replaying import Answer
from orchestrator.execution.workdir.snapshots import take_snapshot
from orchestrator.records.cells import SnapshotRequest
from orchestrator.records.explanations import Explanation
from orchestrator.records.plain import encode
from orchestrator.workflows.sweep.causes.lab import PairLab
from tests.analysis.explain.scripts import PARTS, marked, training
from tests.support import ORCH
from tests.wheels import write_wheel

SCRIPT = training(
    data=f"""
        import json
        settings = json.load(open('conf/run.json'))
        {PARTS["data"]}
        x = x * np.loadtxt('scale.csv').item()
    """,
    optimizer="optimizer = torch.optim.SGD(model.parameters(), lr=settings['optim']['lr'], momentum=0.9)",
    end="with torch.no_grad():\n    print('score', F.l1_loss(model(x), y).item())",
)
PROJECT = {
    "train.py": SCRIPT,
    "conf/run.json": json.dumps({"title": "a", "optim": {"lr": 0.05}}, indent=2),
    "scale.csv": "1.5\n",
}
HARMLESS = [
    ("train.py", "targets", "labels"),
    ("train.py", "import json\n", "import json\nimport math\nprint('starting', math.pi)\n"),
    ("train.py", "optimizer.zero_grad()", "optimizer.zero_grad(set_to_none=True)"),
    ("conf/run.json", '"a"', '"b"'),
]
LOSS = ("train.py", "F.mse_loss", "F.smooth_l1_loss")


def git(folder, *words):
    command = ["git", "-C", folder, "-c", "user.name=orch", "-c", "user.email=orch@localhost", *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def edit(folder, *edits):
    for name, old, new in edits:
        text = (folder / name).read_text()
        assert old in text
        (folder / name).write_text(text.replace(old, new))


def commit(folder, *edits):
    edit(folder, *edits)
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "A change")
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def project(tmp_path):
    """A folder within a repository."""
    git(tmp_path, "init", "-q")
    write(tmp_path / "project", PROJECT)
    git(tmp_path, "tag", "good", commit(tmp_path))
    return tmp_path / "project"


def task(lab, project, *words, revision=None, axes=None, **settings):
    snapshot = take_snapshot(SnapshotRequest(project, ("train.py",), {}, 2**24, None, ()), revision=revision)
    axes = axes or {"revision": revision or "WORKTREE"}
    return replace(lab.task("train.py", *words, axes=axes, revision=revision, **settings), snapshot=snapshot)


def between_revisions(lab, project, bad="HEAD"):
    return lab.compare(task(lab, project, revision="good"), task(lab, project, revision=bad), steps=None)


def test_a_statement_is_named_with_its_commit_and_the_patch_undoes_just_that(lab, project):
    faulty = commit(project, LOSS)
    commit(project, *HARMLESS)
    found = between_revisions(lab, project).explanation
    assert (found.confirmed, found.file, found.code) == (
        True,
        "train.py",
        "loss = F.smooth_l1_loss(model(inputs), labels)",
    )
    assert [(each.kind, each.line, each.commit) for each in found.changes] == [("code", found.line, faulty)]
    assert found.trials <= 7 and found.notes[-1].code == "rest-agrees"
    git(project, "apply", found.patch)
    assert (
        git(project, "diff", "--numstat") == "1\t1\tproject/train.py" and LOSS[1] in (project / "train.py").read_text()
    )


def test_two_causes_in_a_dirty_tree_are_both_named_however_late_the_second_shows(lab, project):
    edit(project, *HARMLESS, ("conf/run.json", "0.05", "0.04"), ("train.py", "F.l1_loss", "F.huber_loss"))
    found = between_revisions(lab, project, None).explanation
    assert [(each.kind, each.file, each.key, each.good, each.bad, each.commit) for each in found.changes] == [
        ("setting", "conf/run.json", "optim.lr", "0.05", "0.04", None),
        ("code", "train.py", None, None, None, None),
    ]
    assert (found.confirmed, found.file, found.line) == (True, "conf/run.json", 4)
    assert "+    print('score', F.huber_loss" in found.changes[1].diff


def test_a_side_that_never_trains_has_no_neighbouring_line_blamed(lab, project):
    loop = SCRIPT[SCRIPT.index("for step in") : SCRIPT.index("with torch.no_grad")]
    commit(project, ("train.py", loop, f"def train():\n{textwrap.indent(loop, '    ')}model(x)\ntrain()\n"))
    git(project, "tag", "-f", "good")
    commit(project, ("train.py", "model(x)\ntrain()\n", "model(x)\nimport math\nspare = 1\n"))
    assert [each.diff for each in between_revisions(lab, project).explanation.changes] == ["-train()\n"]


def test_a_data_file_is_named(lab, project):
    changed = commit(project, HARMLESS[0], ("scale.csv", "1.5", "2"))
    found = between_revisions(lab, project).explanation
    assert [(each.kind, each.file, each.commit) for each in found.changes] == [("file", "scale.csv", changed)]


def test_a_key_is_named_where_an_argument_picks_the_file_and_no_secret_is_shown(lab, project):
    secret = '"api_key": "correct-horse-battery", "optim"'
    edit(project, ("train.py", "'conf/run.json'", "args.bug"), ("conf/run.json", '"optim"', secret))
    write(project, {"conf/new.json": (project / "conf/run.json").read_text().replace("0.05", "0.04")})
    sides = [task(lab, project, "--bug", "conf/{c}.json", axes={"c": name}) for name in ("run", "new")]
    found = lab.compare(*sides).explanation
    assert (found.confirmed, found.file, found.changes[0].key, found.patch) == (True, "conf/new.json", "optim.lr", None)
    assert "correct-horse" not in json.dumps(encode(found))


def test_a_search_that_runs_out_of_time_says_so_and_confirms_nothing(lab, project, monkeypatch):
    commit(project, LOSS, *HARMLESS)
    monkeypatch.setattr(lab, "explain_budget", 0)
    answer = between_revisions(lab, project)
    assert (answer.verdict, answer.explanation) == ("different", None)
    assert [note.code for note in answer.explanation_notes] == ["search-out-of-time", "suspects-left"]


OLD = """
from .shapes import floor

def prepare(rows, spread=1.0):
    return scaled(centred(rows), spread)

def centred(rows):
    return rows - rows.mean(0)

def scaled(rows, spread):
    deviation = floor(rows.std(0))
    return spread * rows / deviation
"""
REWRITTEN = OLD.replace("rows - rows.mean(0)", "rows.sub(rows.mean(0))")
FLOOR = "def floor(values):\n    return values.clamp(min=1e-6)\n"
NEW = REWRITTEN.replace("from .shapes import floor", "").replace("floor(rows.std(0))", "rows.var(0)")
USES_A_LIBRARY = training(data=f"import rowtools\n{PARTS['data']}\nx = rowtools.prepare(x * 3)  # here")


def between_releases(lab, tmp_path, new, **variables):
    write(tmp_path / "project", {"train.py": USES_A_LIBRARY})
    sides = []
    for version, source, files in (("1.0", OLD, {"rowtools/shapes.py": FLOOR}), ("2.0", new, {})):
        files = {"rowtools/shapes.py": FLOOR} if ".shapes" in source else files
        folder = tmp_path / version / "site-packages"
        subprocess.run(
            [
                sys.executable,
                "-m",
                "zipfile",
                "-e",
                write_wheel(tmp_path, "rowtools", version, source, files=files),
                folder,
            ]
        )
        for name, text in variables.get(f"files_{version[0]}", {}).items():
            (folder / f"rowtools-{version}.dist-info" / name).write_text(text)
        sides.append(task(lab, tmp_path / "project", axes={"release": version}, env={"PYTHONPATH": str(folder)}))
    return lab.compare(*sides, steps=3)


def test_a_librarys_function_is_named_with_its_commit_and_a_report(lab, tmp_path):
    (history := tmp_path / "history").mkdir()
    git(history, "init", "-q")
    commits = []
    for source in (OLD, NEW.replace("rows.sub(rows.mean(0))", "rows - rows.mean(0)"), NEW):
        write(history, {"src/rowtools/__init__.py": source})
        commits.append(commit(history))
    origins = [
        {"direct_url.json": json.dumps({"url": history.as_uri(), "vcs_info": {"commit_id": each}})} for each in commits
    ]
    found = between_releases(lab, tmp_path, NEW, files_1=origins[0], files_2=origins[2]).explanation
    [change] = found.changes
    assert (found.confirmed, found.file, [found.line]) == (True, "train.py", marked(USES_A_LIBRARY))
    assert (change.kind, change.package, change.function, change.line) == ("library", "rowtools", "scaled", 12)
    assert change.commit == commits[1]
    report = Path(found.bug_report).read_text()
    assert all(part in report for part in ("| rowtools | 1.0 | 2.0 |", "+    deviation = rows.var(0)", "Expected ("))


def test_two_statements_of_one_function_are_both_named(lab, tmp_path):
    new = REWRITTEN.replace("rows.std(0)", "rows.var(0)").replace("spread * rows", "spread + rows")
    changes = between_releases(lab, tmp_path, new).explanation.changes
    assert sorted((each.function, each.line) for each in changes) == [("scaled", 12), ("scaled", 13)]


def test_a_default_that_changed_is_named_with_both_values(lab, tmp_path):
    [change] = between_releases(lab, tmp_path, REWRITTEN.replace("spread=1.0", "spread=0.5")).explanation.changes
    assert (change.function, change.key, change.good, change.bad) == ("prepare", "spread", "1.0", "0.5")


def test_where_no_function_changed_that_is_said_and_no_function_is_named(lab, tmp_path):
    source = "import os\ndef prepare(rows):\n    return rows * float(os.environ['PYTHONPATH'][-17:-14])\n"
    write(tmp_path / "project", {"train.py": USES_A_LIBRARY})
    sides = []
    for version in ("1.0", "2.0"):
        write(tmp_path / version / "site-packages", {"rowtools.py": source})
        variables = {"PYTHONPATH": str(tmp_path / version / "site-packages")}
        sides.append(task(lab, tmp_path / "project", axes={"release": version}, env=variables))
    found = lab.compare(*sides, steps=3).explanation
    assert (found.call, found.changes[0].kind, [found.line]) == ("rowtools.prepare", "value", marked(USES_A_LIBRARY))
    assert "functions-ruled-out" in [note.code for note in found.notes]


TOOLS = """
import os
import numpy as np

def cap(rows):
    np.clip(rows, -1, 1, out=rows if os.environ["RELEASE"] == "on" else None)

def weight(turn):
    return 5e5 if turn == 777_777 and os.environ["RELEASE"] == "on" else 1.0

def start_worker(_):
    np.random.seed(len(os.environ["RELEASE"]))
"""
SAME_CODE = {
    "a branch on an axis": {"update": "if bug:\n    model[0].weight.grad.mul_(2)  # here\noptimizer.step()"},
    "in place on one side": {
        "data": """
            rows = np.random.RandomState(0).randn(64, 6)
            tools.cap(rows)  # here
            x, y = torch.tensor(rows).float(), torch.ones(64, 2)
        """
    },
    "a stream in workers": {
        "data": """
            class Rows(torch.utils.data.Dataset):
                def __len__(self):
                    return 32
                def __getitem__(self, index):
                    noise = np.random.rand(6)  # here
                    return torch.tensor(noise + index / 32).float(), torch.ones(2)
            loader = torch.utils.data.DataLoader(Rows(), 8, num_workers=2, worker_init_fn=tools.start_worker)
        """,
        "loop": "for inputs, targets in loader:",
        "batch": "",
    },
    "a million turns": {
        "data": """
            total = 0.0
            for turn in range(1_000_000):
                total += tools.weight(turn)  # here
            x, y = torch.randn(64, 6) * (total / 1e6), torch.ones(64, 2)
        """
    },
}


@pytest.mark.parametrize(
    "fault", [pytest.param(name, marks=[pytest.mark.slow] * ("million" in name)) for name in SAME_CODE]
)
def test_where_the_code_is_the_same_the_first_sides_value_confirms_the_line(lab, tmp_path, fault):
    source = training(**SAME_CODE[fault]).replace("import torch\n", "import torch, tools\n", 1)
    write(tmp_path, {"project/train.py": source, "site-packages/tools.py": textwrap.dedent(TOOLS)})
    sides = []
    for value in ("off", "on"):
        variables = {"PYTHONPATH": str(tmp_path / "site-packages"), "RELEASE": value if "axis" not in fault else ""}
        words = ("--bug", "{bug}") if "axis" in fault else ()
        sides.append(task(lab, tmp_path / "project", *words, axes={"bug": value}, env=variables))
    answer = lab.compare(*sides, steps=3)
    assert (found := answer.explanation), answer.explanation_notes
    assert ([found.line], found.confirmed, found.changes[0].kind) == (marked(source), True, "value"), found


def test_no_text_of_the_scripts_is_stored_for_a_handover(lab, tmp_path, monkeypatch):
    source = training(**SAME_CODE["a branch on an axis"], data=f"word = 'open' + 'sesame'\n{PARTS['data']}")
    write(tmp_path, {"project/train.py": source})
    monkeypatch.setattr("orchestrator.workflows.sweep.replays.remove_replay", lambda folder: None)
    sides = [task(lab, tmp_path / "project", "--bug", "{bug}", axes={"bug": value}) for value in ("off", "on")]
    assert lab.compare(*sides, steps=3).explanation.confirmed
    handed = [path.read_bytes() for path in lab.folder.glob("*/files/values/*")]
    assert handed and not any(b"sesame" in each for each in handed)


def test_a_proposed_line_that_only_passes_the_difference_on_is_not_confirmed(lab, tmp_path, monkeypatch):
    data = "x, y = torch.randn(64, 6), torch.ones(64, 2)\nx = x.clamp(max=len(args.bug))  # here\nx = x / 2"
    write(tmp_path, {"project/train.py": (source := training(data=data))})
    late = Explanation(
        file="train.py", line=marked(source)[0] + 1, code="", step=0, stage="data", cause="result-differs"
    )
    monkeypatch.setattr(PairLab, "trace_lines", lambda *_: Answer(late))
    sides = [task(lab, tmp_path / "project", "--bug", "{bug}", axes={"bug": value}) for value in ("no", "n")]
    found = lab.compare(*sides, steps=3).explanation
    assert ([found.line], found.confirmed) == (marked(source), True)


def test_uncommitted_changes_get_their_verdict_and_then_their_cause(project, tmp_path):
    outside = tmp_path / "outside.txt"
    commit(project, ("train.py", "with torch.no_grad", f"np.savetxt({str(outside)!r}, x)\nwith torch.no_grad"))
    edit(project, *HARMLESS[:2], ("train.py", "model(x), y", "model(x), -y"))
    command = [*ORCH, "verify", "--", "python", "train.py"]
    done = subprocess.run(command, cwd=project, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    parts = ("different: ", "changes left", "Caused by train.py", "+    print('score', F.l1_loss(model(x), -y)")
    places = [done.stdout.index(part) for part in parts]
    assert done.returncode == 1 and places == sorted(places) and not outside.exists()


@pytest.mark.slow
def test_ctrl_c_gives_what_is_known_so_far(project):
    edit(project, *HARMLESS, LOSS)
    command = [*ORCH, "verify", "--json", "--", "python", "train.py"]
    with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "changes left" in line)
        os.kill(process.pid, signal.SIGINT)
        result = json.loads(process.communicate()[0])
    assert (process.returncode, result["verdict"], result["explanation"]) == (1, "different", None)
    assert result["explanation_note_codes"] == ["search-stopped", "suspects-left"]
