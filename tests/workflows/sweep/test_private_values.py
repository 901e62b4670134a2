"""Values that no list of names would catch reach no file, and a stored cell can still be run again."""

from orchestrator.store.sweeps import Store
from orchestrator.workflows.sweep.identity import identify, with_secrets
from tests.support import orch

MATRIX = r"""
command: python train.py --wandb-key 5e5a3e0b7e5d4a2f9c {seed}
env:
  GITHUB_PAT: sesame-one
  STORAGE: "AccountName=a;AccountKey=sesameTwo=="
  DB_PASSWORD: 'x\\"sesame'
  EPOCHS: 100000
axes: {env.MODE: [ordinary, special]}
seeds: 1
metrics: [loss]
"""
SCRIPT = """
import json, os, sys
given = {name: os.environ[name] for name in ("GITHUB_PAT", "STORAGE", "DB_PASSWORD", "EPOCHS", "MODE")}
print("loss 1", given, json.dumps(given), sys.argv, given["STORAGE"].split("Key=")[1])
"""


def test_private_values_reach_no_file_and_come_back_for_a_replay(tmp_path, orch_home):
    (tmp_path / "m.yaml").write_text(MATRIX)
    (tmp_path / "train.py").write_text(SCRIPT)
    done = orch("run", "m.yaml", cwd=tmp_path)
    stored = b"".join(path.read_bytes() for path in orch_home.rglob("*") if path.is_file())
    for everything in (stored, (done.stdout + done.stderr).encode()):
        assert b"sesame" not in everything and b"5e5a3e0b" not in everything
    assert b"'EPOCHS': '100000', 'MODE': 'special'" in stored

    (sweep,) = Store().sweeps()
    for cell in sweep.cells():
        assert identify(with_secrets(cell.task, lambda: sweep.matrix)).id == cell.id
