"""Two revisions of a project, compared in lockstep as `orch verify` does it."""

import tempfile
from pathlib import Path

import pytest

from orchestrator.analysis.explain.replaying import Suspect
from orchestrator.analysis.explain.search import explain_suspect
from orchestrator.analysis.lockstep.reach import compare_runs
from orchestrator.records.lockstep import Question
from orchestrator.workflows.sweep.investigating import Investigation
from tests.analysis.explain.scripts import PARTS, training

UPDATE = "optimizer.step()\n"
AVERAGED = training(
    optimizer=f"{PARTS['optimizer']}\nimport copy\naverage = copy.deepcopy(model)",
    update=f"""
        {UPDATE}
        for slow, fast in zip(average.parameters(), model.parameters()):
            slow.data.lerp_(fast.data, 0.1)
    """,
)
SCHEDULED = training(
    optimizer=f"{PARTS['optimizer']}\nrate = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min(1, n / 3))",
    update=f"{UPDATE}rate.step()",
)
HOOKED = training(
    optimizer=f"{PARTS['optimizer']}\nmodel[0].weight.register_hook(lambda gradient: gradient / 2)",
    loss="loss = F.mse_loss(model(inputs), targets)\nloss = loss * 2",
)
STEPPED = training(
    optimizer=f"{PARTS['optimizer']}\nrate = torch.optim.lr_scheduler.StepLR(optimizer, 2)",
    update=f"{UPDATE}rate.step()",
)
LOADED = training(
    data=f"{PARTS['data']}\nrows = torch.utils.data.TensorDataset(x, y)",
    optimizer=f"{PARTS['optimizer']}\nloader = torch.utils.data.DataLoader(rows, 8, shuffle=True)",
    loop="for inputs, targets in loader:",
    batch="",
)
NOISY = training(
    model="""
        class Noise(nn.Module):
            def forward(self, rows):
                return rows + torch.randn_like(rows) if self.training else rows
        model = nn.Sequential(nn.Linear(6, 8), Noise(), nn.Linear(8, 2))
    """,
    update=f"{UPDATE}model.eval()\nmodel.train()",
)
ENCLOSED = training(
    data=f"{PARTS['data']}\ndef times(factor):\n    return lambda value: value * factor\nenlarge = times(2)",
    loss="loss = F.mse_loss(model(enlarge(inputs)), targets)",
)
DRAWN = training(
    data=f"{PARTS['data']}\nnp.random.seed(0)",
    batch="inputs, targets = x[:8] + torch.tensor(np.random.rand(8, 6)).float(), y[:8]",
)
ROLLOUTS = training(
    data="np.random.seed(0)\nx, y = torch.zeros(4, 6), torch.ones(4, 2)",
    loop="""
        for rollout in range(4):
            for row in range(4):
                x[row] = np.random.rand()
            order = np.arange(4)
    """,
    batch="""
        for epoch in range(2):
            np.random.shuffle(order)
            optimizer.zero_grad()
            F.mse_loss(model(x[order[:2]]), y[:2]).backward()
            optimizer.step()
    """,
    **dict.fromkeys(("loss", "backward", "update"), ""),
)
SCALED = training(
    optimizer=f"{PARTS['optimizer']}\nscaler = torch.amp.GradScaler('cpu', init_scale=1024.0)",
    loss="outputs = model(inputs)\nloss = F.mse_loss(outputs, targets)",
    backward="optimizer.zero_grad()\nscaler.scale(loss).backward()",
    update="scaler.step(optimizer)\nscaler.update()",
)
TWO_MODELS = training(
    model="model, critic = (nn.Sequential(nn.Linear(wide, 8), nn.Linear(8, 2)) for wide in (6, 2))",
    optimizer=f"{PARTS['optimizer']}\njudge = torch.optim.SGD(critic.parameters(), lr=0.1)",
    loss="loss = critic(model(inputs)).square().mean()",
    update=f"{UPDATE}judge.zero_grad()\nF.mse_loss(critic(targets), targets).backward()\njudge.step()",
)


def compared(bench, source, old, new):
    """The result, and the code of the line that is named."""
    assert source.count(old) == 1
    cells = []
    for revision, text in (("old", source), ("new", source.replace(old, new))):
        project = Path(tempfile.mkdtemp(dir=bench.folder))
        (project / "train.py").write_text(text)
        cells.append(bench.run("train.py", axes={"revision": revision}, project=project))
    with Investigation(bench, None) as replays:
        result = compare_runs(replays, tuple(cells), Question(steps=6))
        if not result.first_difference:
            return result, None
        suspect = Suspect(
            cells=tuple(cells), labels=("a", "b"), difference=result.first_difference, sharing=result.sharing
        )
        found = explain_suspect(replays, suspect).explanation
    return result, found and found.code


@pytest.mark.parametrize(
    ("source", "old", "new", "line"),
    [
        pytest.param(
            AVERAGED, "fast.data, 0.1", "fast.data, 0.2", "slow.data.lerp_", id="an average that is never called"
        ),
        pytest.param(SCHEDULED, "min(1,", "min(2,", "rate = ", id="a scheduler's function"),
        pytest.param(training(), "nn.Linear(8, 2)", "nn.Linear(8, 2), nn.Softmax(1)", "model = ", id="one more layer"),
        pytest.param(HOOKED, "loss * 2", "loss * 3", "loss = loss", id="a hook runs in the backward pass"),
        pytest.param(STEPPED, "optimizer, 2", "optimizer, 3", "rate = ", id="a scheduler acts at another step"),
        pytest.param(LOADED, "shuffle=True", "shuffle=False", "loader = ", id="a loader picks other rows"),
        pytest.param(NOISY, "model.train()", "pass", "model.train()", id="a module asks for its mode"),
        pytest.param(ENCLOSED, "times(2)", "times(3)", "enlarge = ", id="a closure"),
        pytest.param(DRAWN, "np.random.seed(0)", "np.random.seed(1)", "np.random.seed(1)", id="NumPy's seed"),
        pytest.param(TWO_MODELS, "judge.zero_grad()", "pass", "judge.zero_grad()", id="parameters of one name"),
    ],
)
def test_the_changed_line_is_named(bench, source, old, new, line):
    result, code = compared(bench, source, old, new)
    assert result.verdict == "different"
    assert code and code.startswith(line)


def test_a_loss_that_is_not_finite_is_no_overflow_of_the_scaler(bench):
    result, code = compared(
        bench, SCALED, "loss = F.mse", "if step == 3:\n        outputs = outputs.log()\n    loss = F.mse"
    )
    assert (result.verdict, result.first_difference.step, result.first_difference.stage) == ("different", 3, "forward")
    assert code == "outputs = outputs.log()"


def test_gradients_that_overflow_once_on_one_side_are_stepped_over(bench):
    overflow = ".backward()\n    if step == 3:\n        model[0].bias.grad.fill_(float('inf'))"
    result, _ = compared(bench, SCALED, ".backward()", overflow)
    assert result.verdict == "same" and "overflow-stepped-over" in [note.code for note in result.stepped_over]


def test_a_teacher_may_be_called_before_its_student_or_after(bench):
    student, teacher = "outputs = model(inputs)\n    ", "wanted = average(inputs).detach() + targets\n    "
    source = AVERAGED.replace(
        "loss = F.mse_loss(model(inputs), targets)", f"{student}{teacher}loss = F.mse_loss(outputs, wanted)"
    )
    assert compared(bench, source, student + teacher, teacher + student)[0].verdict == "same"


def test_a_copy_that_starts_from_random_values_of_its_own_is_not_just_another_seed(bench):
    result, code = compared(bench, AVERAGED, "copy.deepcopy(model)", PARTS["model"].removeprefix("model = "))
    assert (result.verdict, result.first_difference.stage) == ("different", "init")
    assert "copy-on-one-side" in [note.code for note in result.first_difference.notes]
    assert code.startswith("average = ")


def test_a_longer_loop_gets_no_line_that_it_only_delayed(bench):
    result, code = compared(bench, ROLLOUTS, "epoch in range(2)", "epoch in range(3)")
    assert (result.verdict, code) == ("different", None)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param("model = nn.Sequential(", "torch.rand(3)\nmodel = nn.Sequential(", id="other initial draws"),
        pytest.param(
            UPDATE, f"{UPDATE}    with torch.no_grad():\n        model(x)\n", id="an evaluation before its update"
        ),
        pytest.param("slow.data.lerp_(fast.data, 0.1)", "slow.data.mul_(0.9).add_(fast.data / 10)", id="rounding"),
        pytest.param(
            "import copy\n", "import copy\nspare = nn.ModuleList([copy.deepcopy(model)])\n", id="a spare copy"
        ),
    ],
)
def test_an_average_that_is_never_called_raises_no_false_alarm(bench, old, new):
    assert compared(bench, AVERAGED, old, new)[0].verdict == "same"
