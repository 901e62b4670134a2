"""A replay's files come back through Ray byte for byte, reach another replay, and are then cleaned away."""

import hashlib
from dataclasses import replace

from orchestrator.matrix.loading import load_matrix
from orchestrator.workflows.sweep.replays import Replays, files_of, handing
from orchestrator.workflows.sweep.session import Session
from tests.support import orch

SCRIPT = """
import hashlib, os
from _orch_probe.lockstep import exchange
if path := exchange.handed("deep/data"):
    print(hashlib.sha256(open(path, "rb").read()).hexdigest(), sorted(os.listdir()))
else:
    open(exchange.outgoing("deep/data"), "wb").write(b'"http://user:password@host"\\n' + bytes(range(256)) * 12000)
    assert exchange.outgoing("too-large", exchange.MOST_BYTES + 1) is None
"""


def test_files_travel_between_replays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "matrix.yaml").write_text("command: python train.py\naxes: {env.A: [1, 2]}\nseeds: 1\n")
    sent = b'"http://user:password@host"\n' + bytes(range(256)) * 12000
    with Session() as session:
        matrix = load_matrix(tmp_path / "matrix.yaml")
        tasks = session.plan(matrix).tasks
        with Replays(session, sweep := session.open_sweep(matrix)) as replays:
            [first] = replays.execute([replays.unrun(tasks[0])], tasks[:1], "to send")
            assert (files_of(first) / "deep" / "data").read_bytes() == sent
            [second] = replays.execute([replays.unrun(tasks[1])], [handing(tasks[1], files_of(first))], "to receive")
            assert hashlib.sha256(sent).hexdigest() in replays.log(second)
            assert "handed" not in replays.log(second) and not (second.folder / "handed").exists()
            orch("status")
            assert files_of(first).exists()
        assert not first.folder.exists() and not second.folder.exists()
        [left] = Replays(session, sweep).execute([replays.unrun(tasks[0])], tasks[:1], "to be left, as by a kill")
        [whole] = session.execute(sweep, [replace(tasks[0], command=("true",))], track=False)
    assert files_of(left).exists()
    orch("status")
    assert not left.folder.exists() and whole.folder.exists()
