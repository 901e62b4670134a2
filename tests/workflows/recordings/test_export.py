"""`orch export`, on a real sweep."""

import pytest

import orchestrator
from orchestrator.errors import InputError
from orchestrator.workflows.recordings.pairs import explain_recordings
from tests.recorder.machines import manifest, members
from tests.support import orch, orch_json
from tests.workflows.recordings.toy import LIBRARY, LOAD, SCRIPT, Machine

MATRIX = """
command: python train.py 60
env: {PYTHONPATH: site-packages, API_TOKEN: hunter2-and-more}
axes: {env.MACHINE: [sound, load@0]}
seeds: 3
metrics: [error]
"""


def test_an_exported_sweep_gives_the_same_answer_and_meets_a_recording(tmp_path, monkeypatch):
    work = tmp_path / "work"
    (work / "site-packages").mkdir(parents=True)
    for name, text in (
        ("site-packages/toylib.py", LIBRARY),
        ("train.py", SCRIPT + "    salary = float('83125.5')\n    open('model.toml').read()\n"),
        ("model.toml", "width = 16"),
        ("m.yaml", MATRIX),
    ):
        (work / name).write_text(text)
    ran = orch_json("run", "m.yaml", "--no-explain", cwd=work)
    said = orch("export", "m", "--out", "../sweep.orch", cwd=work).stderr
    assert "no single values from your data, tensors" in " ".join(said.split())
    monkeypatch.chdir(tmp_path)
    text = repr(members("sweep.orch"))
    assert not [private for private in ("hunter2", "toylib.load(", str(tmp_path), "step 9 error") if private in text]
    assert not [private for private in ("83125.5", '"min"') if private in text]
    assert [(file["name"], file["digest"]) for file in manifest("sweep.orch")["reads"]] == [("model.toml", "")]
    found = orchestrator.analyze("sweep.orch").to_dict()
    assert (found["verdict"], found["culprits"]) == ("diverged", ["env.MACHINE"])
    assert found["ranking"] == ran["ranking"]
    assert found["explanation"]["line"] == explain_recordings(["sweep.orch"])[0].explanation.line == LOAD
    Machine("there", tmp_path, "load@0").record(arguments=["60"])
    assert explain_recordings(["sweep.orch:env.MACHINE=sound", "there.orch"])[0].explanation.line == LOAD
    with pytest.raises(InputError, match=r"as in sweep\.orch:env\.MACHINE=sound"):
        explain_recordings(["sweep.orch", "there.orch"])
