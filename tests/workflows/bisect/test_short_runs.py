"""The shortcut on real runs of a small torch script, whose ends differ in two variables."""

from orchestrator.workflows.bisect.run import answer
from orchestrator.workflows.bisect.sides import read_question
from orchestrator.workflows.sweep.session import Session

SCRIPT = """
import os, sys, torch

torch.manual_seed(int(sys.argv[1]))
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(200):
    inputs = torch.randn(2048, 4)
    error = (model(inputs * float(os.environ["SCALE"])) - inputs.sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    error.backward()
    optimizer.step()
    if step % 10 == 9:
        print("error", error.item())
"""


def test_a_fault_in_the_data_costs_under_six_runs(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "matrix.yaml").write_text("command: python train.py {seed}\nmetrics: [error]\n")
    good, bad = ["env.SCALE=1", "env.TITLE=old"], ["env.SCALE=0", "env.TITLE=new"]
    with Session(explains=False) as session:
        result = answer(session, read_question(tmp_path / "matrix.yaml", good, bad))
    assert [(each.name, each.last_good, each.first_bad) for each in result.culprits] == [("env.SCALE", "1", "0")]
    assert (result.mended, result.metric, result.evidence.code) == (True, "error", "boundary-means")
    assert (result.first_difference.step, result.first_difference.stage) == (0, "data")
    assert result.steps < 6 * result.full_run_steps == 1200


EVALUATION = """
import os, torch

torch.manual_seed(0)
model, inputs = torch.nn.Linear(4, 1), torch.randn(64, 4)
inputs = inputs * float(os.environ["SCALE"])
print("error", model(inputs).square().mean().item())
"""


def test_a_script_that_only_evaluates_gets_its_line(tmp_path):
    (tmp_path / "evaluate.py").write_text(EVALUATION)
    (tmp_path / "matrix.yaml").write_text("command: python evaluate.py\nmetrics: [error]\nseeds: 2\n")
    with Session() as session:
        result = answer(session, read_question(tmp_path / "matrix.yaml", ["env.SCALE=1"], ["env.SCALE=9"]))
    assert (result.verdict, result.first_difference.stage, result.warnings) == ("found", "evaluation", ())
    assert "SCALE" in result.explanation.code
