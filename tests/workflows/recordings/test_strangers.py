"""A recording may come from anyone."""

import json
import shlex
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import orchestrator
from orchestrator.analysis.recordings.safe_calls import is_harmless
from orchestrator.environments.formats.descriptions import read_description
from orchestrator.errors import InputError
from orchestrator.report.pages.sweep import render_html
from orchestrator.workflows.recordings.pairs import compare_recordings, explain_recordings
from orchestrator.workflows.recordings.verdict import view_recordings
from tests.recorder.machines import members, repacked
from tests.support import ROOT, orch

GOOD, BAD = (str(ROOT / f"tests/store/format-2-recordings/{name}.orch") for name in ("good", "bad"))


def with_manifest(target, change, source=BAD):
    def edit(found):
        written = json.loads(found["recording.json"])
        change(written)
        found["recording.json"] = json.dumps(written)

    return str(repacked(source, target, edit))


def test_recordings_of_format_2_open_whole():
    findings = orchestrator.analyze([GOOD, BAD])
    assert (findings.verdict, findings.explanation.line, findings.explanation.call) == ("diverged", 22, "toylib.load")


@pytest.mark.parametrize(
    "name", ["../escaped.jsonl", "runs/1/../../../escaped.jsonl", "/tmp/escaped.jsonl", "runs\\..\\escaped"]
)
def test_a_path_that_leaves_the_folder_is_refused(tmp_path, name):
    path = repacked(BAD, tmp_path / "x.orch", lambda found: found.update({name: b"{}\n"}))
    with pytest.raises(InputError, match="lies outside it"):
        compare_recordings([GOOD, str(path)])


def test_only_traces_are_unpacked(tmp_path, orch_home):
    extras = ("runs/1/cell.json", "runs/1/sitecustomize.py", "runs/1/out/x.pkl", "sweep.json", "code/x.tar")
    path = repacked(BAD, tmp_path / "x.orch", lambda found: found.update(dict.fromkeys(extras, b"planted")))
    view_recordings([GOOD, str(path)], tracks=False)
    assert not [each for each in orch_home.rglob("*") if each.is_file() and each.read_bytes() == b"planted"]


def test_a_file_that_unpacks_too_far_is_refused(tmp_path):
    path = repacked(BAD, tmp_path / "x.orch", lambda _: None)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive, archive.open("runs/1/big.jsonl", "w") as member:
        for _ in range(100):
            member.write(bytes(2**20))
    with pytest.raises(InputError, match="over the limit"):
        compare_recordings([GOOD, str(path)])


def test_a_cut_file_a_newer_format_and_a_damaged_trace_are_named(tmp_path, orch_home):
    (tmp_path / "cut.orch").write_bytes((ROOT / BAD).read_bytes()[:-500])
    with_manifest(tmp_path / "new.orch", lambda written: written.update(format=99))
    repacked(BAD, tmp_path / "torn.orch", lambda found: found.update({"runs/2/trace.jsonl": b"{]\n"}))
    far = b'{"type":"steps","first":2000000000,"values":{"loss":[1]}}\n'
    repacked(BAD, tmp_path / "far.orch", lambda found: found.update({"runs/2/trace.jsonl": far}))
    for name, said in (
        ("cut", "as a binary file"),
        ("new", "Upgrade orch"),
        ("torn", "trace.jsonl, line 1"),
        ("far", "far fewer"),
    ):
        with pytest.raises(InputError, match=rf"{name}\.orch.*{said}"):
            view_recordings([GOOD, str(tmp_path / f"{name}.orch")], tracks=False)
    assert not list(orch_home.glob("sweeps/*"))


def test_its_command_is_never_run(tmp_path):
    marker = tmp_path / "ran"
    path = with_manifest(tmp_path / "x.orch", lambda written: written.update(command=["touch", str(marker)]))
    sweep = view_recordings([GOOD, path], tracks=False).findings.sweep
    assert "never runs" in orch("compare", "recording=good,seed=0", "recording=good,seed=1", status=None).stdout
    assert "can't be run" in orch("explain", sweep, "--prove", status=2).stderr
    assert not marker.exists()


def test_its_text_stays_text(tmp_path):
    label = "<script>alert(1)</script>\x1b[2J'; touch x; '"

    def relabel(written):
        written.update(label=label, runs=written["runs"][:2])
        written["environments"][0]["facts"]["cpu"] = label
        written["runs"][1].update(started=-1e300, seconds=1e300)

    path = with_manifest(tmp_path / "x.orch", relabel)
    view = view_recordings([GOOD, path], tracks=False)
    assert "<script>alert" not in render_html(view)
    assert "\x1b" not in orch("compare", GOOD, path).stdout
    [command] = [
        step.command
        for step in view.findings.next_steps
        if "alert" in (step.command or "") and "--label" in step.command
    ]
    assert label in shlex.split(command)


def test_its_environment_carries_no_address_option_or_variable_of_its_own(tmp_path):
    def plant(written):
        written["environments"][0]["packages"] = {
            "a @ https://x.invalid/a.whl": "1",
            "b": "1 --index-url=x",
            "c": "2.0",
        }
        written["environments"][0]["variables"] = {"LD_PRELOAD": "x.so", "TORCH_HOME": "/x", "OMP_NUM_THREADS": "2"}

    found = read_description(tmp_path / with_manifest(tmp_path / "x.orch", plant))
    assert (found.requirements, found.variables) == ({"c": ("c==2.0",)}, {"OMP_NUM_THREADS": "2"})


@pytest.mark.parametrize(
    ("code", "is_taken"),
    [
        ('v1 = torch.ops.aten.cumsum.default(x["x1"], -1, dtype=single)', True),
        ("return [t for t in v1 if torch.is_tensor(t)][0]", True),
        ('v1 = torch.ops.aten.gelu.default(v2, approximate="tanh", memory_format=torch.preserve_format)', True),
        ('v1 = __import__("os").system("id")', False),
        ('v1 = torch.load("x")', False),
        ('v1 = torch.ops.aten.from_file.default("x", True, 1)', False),
        ("v1 = torch.ops.aten.add.default(v1.__class__)", False),
        ("v1 = 1\nimport os", False),
        ("v1 = 1; import os", False),
    ],
)
def test_a_reproducer_takes_only_calls_of_operators(code, is_taken):
    excerpt = {"device": "cuda", "narrow": "torch.bfloat16", "code": [{"code": code}]}
    assert is_harmless(excerpt) == is_taken
    assert not is_harmless(excerpt | {"device": 'cpu"; import os; "'})


def _spoiled(value, path, junk):
    if not path or not isinstance(value, dict | list) or not value:
        return junk
    key = list(value)[path[0] % len(value)] if isinstance(value, dict) else path[0] % len(value)
    value[key] = _spoiled(value[key], path[1:], junk)
    return value


@settings(max_examples=40)
@given(
    st.sampled_from(["recording.json", "runs/0/lines", "runs/0/close", "runs/1/trace", "runs/1/close"]),
    st.lists(st.integers(0, 999), min_size=2, max_size=6),
    st.sampled_from([None, -1, 1e300, "x", [], {}, [[1]], True]),
)
def test_a_wrong_value_anywhere_gives_an_answer_or_a_message(tmp_path_factory, start, path, junk):
    name = next(name for name in members(BAD) if name.startswith(start))

    def spoil(found):
        is_lines = name.endswith(".jsonl")
        records = [json.loads(line) for line in (found[name].splitlines() if is_lines else [found[name]])]
        found[name] = "".join(json.dumps(record) + "\n" for record in _spoiled(records, path, junk))

    spoiled = repacked(BAD, tmp_path_factory.mktemp("spoiled") / "x.orch", spoil)
    try:
        assert explain_recordings([GOOD, str(spoiled)])[2].recordings
    except InputError as error:
        assert "x.orch" in str(error)


def test_a_recording_that_was_zipped_to_be_posted_is_recognised(tmp_path):
    with zipfile.ZipFile(tmp_path / "posted.zip", "w") as archive:
        archive.write(BAD, "bad.orch")
    assert "Unpack it" in orch("analyze", GOOD, tmp_path / "posted.zip", status=2).stderr
