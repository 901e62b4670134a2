from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from orchestrator.analysis.explain.lines import LIMITS
from tests.analysis.explain.scripts import PARTS, explain_bug, explained, marked, training
from tests.probe.bench import printed

DEEP = """
import atexit, sys, unittest.mock
state = sys.modules["_orch_probe.lines.state"]
state.tensor_state = unittest.mock.Mock(wraps=state.tensor_state)
atexit.register(lambda: print("looks", state.tensor_state.call_count))

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 6)

    def forward(self, x):
        hidden = self.layer(x)
        return x + torch.tanh(hidden)

class Deep(nn.Sequential):
    def __init__(self):
        super().__init__(*[Block() for _ in range(%d)], nn.Linear(6, 2))

model = Deep()
"""
LOADER = """
class Rows(torch.utils.data.Dataset):
    def __init__(self):
        self.rows, self.made = np.random.RandomState(0).rand(64, 6), time.time()
        self.scale = 2

    def __len__(self):
        return 64

    def __getitem__(self, index):
        row = self.rows[index] * self.scale
        if bug:
            row = row[::-1].copy()  # here
        return torch.tensor(row).float(), torch.ones(2)

loader = torch.utils.data.DataLoader(Rows(), batch_size=8, shuffle=True, num_workers=%d)
"""
COLLATE = "def collate(rows):\n    return [torch.stack(part) for part in zip(*rows)]\n"
FROM_LOADER = {"loop": "for inputs, targets in loader:", "batch": ""}
DETACHED = """
hidden = model[1](model[0](inputs))
if bug and step >= %d:
    hidden = hidden.detach()  # here
loss = F.mse_loss(model[2](hidden), targets)
"""
CLIP = "nn.utils.clip_grad_norm_(model.parameters(), 0.1)"
SCALER = f"{PARTS['optimizer']}\nscaler = torch.amp.GradScaler('cpu')"
FAULTS = {
    "one-sided line": {"batch": "inputs, targets = x[:8], y[:8]\nif bug:\n    inputs = inputs * 2  # here"},
    "conditional": {"data": "x, y = torch.randn(64, 6), torch.randn(64, 2)\nx = x / (255 if bug else 1)  # here"},
    "through a list and pandas": {
        "data": """
            import pandas as pd
            rows = []
            for number in range(64):
                value = np.arange(6) * number
                rows.append(np.clip(value, 0, 100 if bug else 400))  # here
            frame = pd.DataFrame(rows)
            frame = (frame - frame.mean()) / (frame.std() + 1)
            x, y = torch.tensor(frame.to_numpy()).float(), torch.ones(64, 2)
        """
    },
    "one late item": {
        "data": """
            def load(number):
                row = np.full(6, number / 300)
                if bug and number == 200:
                    row[2] = 9  # here
                return row
            x = torch.tensor(np.stack([load(number) for number in range(300)])).float()
            y = torch.ones(300, 2)
        """
    },
    "large array": {
        "data": """
            big = np.random.RandomState(0).rand(40_000, 6)
            if bug:
                big[4] += 3  # here
            x, y = torch.from_numpy(big[:64]).float(), torch.ones(64, 2)
        """
    },
    "dtype alone first": {
        "data": """
            raw = np.arange(384).reshape(64, 6) % 200
            raw = raw.astype("uint8" if bug else "int32")
            scaled = raw * 3  # here
            x, y = torch.tensor(scaled / 600).float(), torch.ones(64, 2)
        """
    },
    "loader": {"data": LOADER % 0, **FROM_LOADER},
    "loader's workers": {"data": LOADER % 2, **FROM_LOADER},
    "a collate function": {
        "data": COLLATE + (LOADER % 2).replace("num_workers", "collate_fn=collate, num_workers"),
        **FROM_LOADER,
    },
    "shuffle": {
        "data": """
            rows = torch.utils.data.TensorDataset(torch.randn(64, 6), torch.randn(64, 2))
            loader = torch.utils.data.DataLoader(rows, batch_size=8, drop_last=True, shuffle=False)
            if bug:
                rows.tensors[1].neg_()  # here
        """,
        **FROM_LOADER,
    },
    "initial weights": {
        "model": """
            model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
            for layer in model[::2]:
                nn.init.constant_(layer.bias, 3 if bug else 0)  # here
        """
    },
    "other layer": {
        "model": """
            activation = nn.Sigmoid() if bug else nn.Tanh()  # here
            model = nn.Sequential(nn.Linear(6, 8), activation, nn.Linear(8, 2))
        """
    },
    "attribute in forward": {
        "model": """
            class Net(nn.Module):
                def __init__(self, bug):
                    super().__init__()
                    self.one, self.two, self.bug = nn.Linear(6, 8), nn.Linear(8, 2), bug

                def forward(self, rows):
                    self.called = time.time()
                    hidden = self.one(rows)
                    if self.bug:
                        hidden = hidden.softmax(0)  # here
                    else:
                        hidden = hidden.softmax(1)
                    return self.two(hidden)
            model = Net(bug)
        """
    },
    "loss": {"loss": "loss = F.mse_loss(model(inputs), targets, reduction='sum' if bug else 'mean')  # here"},
    "detached": {"loss": DETACHED % 0},
    "detached, then clipped": {"loss": DETACHED % 0, "update": f"{CLIP}\noptimizer.step()"},
    "detached, then unscaled and clipped": {
        "loss": DETACHED % 5,
        "optimizer": SCALER,
        "backward": "optimizer.zero_grad()\nscaler.scale(loss).backward()\nscaler.unscale_(optimizer)",
        "update": f"{CLIP}\nscaler.step(optimizer)\nscaler.update()",
    },
    "no rate, under a scaler": {
        "optimizer": SCALER,
        "backward": "optimizer.zero_grad()\nscaler.scale(loss).backward()",
        "update": """
            if bug and step == 5:
                optimizer.param_groups[0]["lr"] = 0.0  # here
            scaler.step(optimizer)
            scaler.update()
        """,
    },
    "frozen": {
        "optimizer": f"{PARTS['optimizer']}\nif bug:\n    model[0].requires_grad_(False)  # here",
    },
    "state that a dict hands out": {
        "optimizer": f"{PARTS['optimizer']}\nmoments = {{}}",
        "update": """
            for name, parameter in model.named_parameters():
                moment = moments.setdefault(name, torch.zeros_like(parameter))
                parameter.grad.add_(moment)
                moment.add_(parameter.grad, alpha=0.9 if bug else 0.1)  # here
            optimizer.step()
        """,
    },
    "no zero_grad": {"backward": "if not bug:\n    optimizer.zero_grad()  # here\nloss.backward()"},
    "zeros for none": {
        "model": "model = nn.ModuleList([nn.Linear(6, 2), nn.Linear(6, 2)])",
        "loss": "loss = F.mse_loss(model[step % 2](inputs), targets)",
        "backward": "optimizer.zero_grad(set_to_none=bug)  # here\nloss.backward()",
    },
    "clipping": {
        "update": "nn.utils.clip_grad_norm_(model.parameters(), 0.01 if bug else 99)  # here\noptimizer.step()"
    },
    "learning rate": {
        "update": "if bug and step == 5:\n    optimizer.param_groups[0]['lr'] *= 9  # here\noptimizer.step()"
    },
    "through data": {"update": "optimizer.step()\nif bug:\n    model[0].weight.data.mul_(0.5)  # here"},
    "mode": {"model": "model = nn.Sequential(nn.Linear(6, 2), nn.BatchNorm1d(2))\nif bug:\n    model.eval()  # here"},
    "evaluation": {
        "end": """
            model.eval()
            with torch.no_grad():
                held_out = x + (1 if bug else 0)  # here
                print("test_loss", F.mse_loss(model(held_out), y).item())
        """
    },
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_found_at_its_line(bench, fault):
    source = training(**FAULTS[fault])
    answer = explain_bug(bench, source)
    assert answer.explanation, answer.notes
    assert [answer.explanation.line] == marked(source), answer.explanation


@pytest.mark.parametrize(
    "fault", ["model[2].weight.grad.neg_()", "nn.utils.clip_grad_value_(model.parameters(), 0.01)"]
)
def test_a_gradient_that_is_only_rounding_leads_to_no_other_line(bench, fault):
    source = training(
        model="model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))",
        loss="""
            hidden = model[:2](inputs)
            outputs = model[2](hidden)
            if bug:
                outputs = F.linear(hidden.double(), model[2].weight.double(), model[2].bias.double()).float()
            loss = F.mse_loss(outputs, targets)
        """,
        optimizer="optimizer = torch.optim.RMSprop(model.parameters(), 0.002)",  # which makes much of that rounding
        update=f"if bug and step == 3:\n    {fault}  # here\noptimizer.step()",
    )
    assert [explain_bug(bench, source).explanation.line] == marked(source)


def test_the_answer_shows_the_callers_and_both_sides_values(bench):
    source = training(**FAULTS["attribute in forward"])
    found = explain_bug(bench, source).explanation
    assert (found.cause, found.step, found.stage) == ("code-differs", 0, "forward")
    assert (found.code, found.other_line.code) == ("hidden = hidden.softmax(0)  # here", "hidden = hidden.softmax(1)")
    assert [line.code for line in found.stack] == ["loss = F.mse_loss(model(inputs), targets)"]
    assert found.values[0].sides[0].startswith("float32[16, 8]") and found.values[1].sides == ("False", "True")


LIBRARY = """
import os
import numpy as np

def read(data, scale=1, token=None):
    pixels = np.frombuffer(data, dtype="uint8") > 100
    return pixels if os.environ["RELEASE"] == "2" else pixels.astype("uint8") * 255

class Compose:
    def __init__(self, steps):
        self.steps = steps

    def __call__(self, row):
        for step in self.steps:
            row = step(row)
        return row

class Centre:
    def __call__(self, row):
        return row - row.mean()

class Blur:
    def __call__(self, row):
        return np.convolve(row, [0.5, 0.5] if os.environ["RELEASE"] == "2" else [0.2, 0.6, 0.2], "same")
"""


def explain_release(bench, source, **variables):
    """A library outside the workdir, which behaves otherwise in its second release."""
    folder = bench.folder / "site-packages"
    folder.mkdir(exist_ok=True)
    (folder / "pictures.py").write_text(LIBRARY)
    script = bench.script(source.replace("import torch\n", "import torch, pictures\n", 1))
    cells = tuple(
        bench.run(
            "python",
            str(script),
            axes={"pictures": name},
            env={"PYTHONPATH": str(folder), "RELEASE": name[0], **variables},
        )
        for name in ("1.0", "2.0")
    )
    return explained(bench, cells).explanation


@pytest.mark.slow
def test_a_library_call_is_named_and_gets_a_reproducer(bench):
    data = """
        files = [np.random.RandomState(number).bytes(6) for number in range(64)]
        pixels = np.stack([pictures.read(file, scale=2) for file in files]) / 255  # here
        x, y = torch.tensor(pixels).float(), torch.ones(64, 2)
    """
    source = training(data=data)
    found = explain_release(bench, source)
    assert ([found.line], found.call, found.cause) == (marked(source), "pictures.read", "result-differs")
    assert [side.partition("[")[0] for side in found.values[0].sides] == ["uint8", "bool"]
    script = Path(found.reproducer).read_text()
    assert "pictures.read(" in script and "scale=2)" in script and "torch" not in script


@pytest.mark.slow
def test_the_innermost_transform_is_named_and_no_text_is_shown(bench):
    data = """
        password = "hunter2-hunter2"
        prepare = pictures.Compose([pictures.Centre(), pictures.Blur()])
        rows = [prepare(row + len(password + os.environ["HUB_TOKEN"])) for row in np.eye(64, 6)]  # here
        x, y = torch.tensor(np.array(rows)).float(), torch.ones(64, 2)
    """
    source = training(data=data)
    found = explain_release(bench, source, HUB_TOKEN="sesame-sesame")
    assert ([found.line], found.call) == (marked(source), "pictures.Blur")
    assert "hunter2" not in repr(found) and "sesame" not in repr(found)


BEFORE = """
def prepare(rows):
    centred = rows - rows.mean(0)
    spread = centred.std(0)
    return centred / spread
x, y = prepare(torch.randn(64, 6) * 3), torch.randn(64, 2)
"""
AFTER = """
def prepare(rows):
    print("preparing", len(rows))
    shifted = rows.sub(rows.mean(dim=0))
    deviation = shifted.var(0)  # here
    return shifted / deviation
x, y = prepare(torch.randn(64, 6) * 3), torch.randn(64, 2)
"""


def test_of_a_revisions_changed_lines_the_one_that_changes_a_value_is_named(bench):
    cells = []
    for revision, data in (("old", BEFORE), ("new", AFTER)):
        (folder := bench.folder / revision).mkdir()
        (folder / "train.py").write_text(training(data=data))
        cells.append(bench.run(folder / "train.py", axes={"revision": revision}))
    found = explained(bench, tuple(cells)).explanation
    assert ([found.line], found.cause) == (marked(training(data=AFTER)), "code-differs")
    assert found.other_line.code == "spread = centred.std(0)"


def test_a_script_with_a_tracer_of_its_own_gets_a_reason_and_no_line(bench):
    source = training(optimizer=f"import sys; sys.settrace(lambda *_: None)\n{PARTS['optimizer']}", **FAULTS["loss"])
    answer = explain_bug(bench, source)
    assert answer.explanation is None and answer.notes[0].code == "script-has-a-tracer"


def test_a_difference_that_comes_from_outside_the_script_gets_no_line(bench, tmp_path):
    for name, scale in (("off", 1), ("on", 2)):
        np.save(tmp_path / f"{name}.npy", np.vstack([np.ones((2**15, 6)), np.ones((64, 6)) * scale]))  # after 1.5 MiB
    data = f"""
        import shutil
        shutil.copy("{tmp_path}/" + args.bug + ".npy", os.path.join(scratch, "rows.npy"))
        x, y = torch.tensor(np.load(os.path.join(scratch, "rows.npy"))[-64:]).float(), torch.ones(64, 2)
    """
    source = training(data=data.rstrip() + "  # here")
    answer = explain_bug(bench, source)
    assert answer.explanation is None and [note.code for note in answer.notes] == ["file-differs"]
    assert f".py:{marked(source)[0]} names that file" in answer.notes[0]


def test_a_replay_that_fails_gives_a_reason_and_no_line(bench):
    source = training(
        optimizer=f"assert 'lines' not in os.environ['ORCH_PROBE']\n{PARTS['optimizer']}", **FAULTS["loss"]
    )
    answer = explain_bug(bench, source)
    assert answer.explanation is None and answer.notes[0].code == "no-replay-for-lines"


@pytest.mark.parametrize(
    ("limit", "size", "said"),
    [("events", 50, "limit of 50 values."), ("seconds", 0, "limit of 0 seconds of its own work.")],
)
def test_past_a_limit_that_one_is_named(bench, monkeypatch, limit, size, said):
    monkeypatch.setitem(LIMITS, limit, size)
    answer = explain_bug(bench, training(**FAULTS["conditional"]))
    assert answer.explanation is None and answer.notes[0].endswith(said)


@pytest.mark.parametrize("visits", [4, 10**9])
def test_the_work_of_following_lines_grows_with_the_model_and_no_faster(bench, visits):
    def work_for(blocks):
        source = training(model=DEEP % blocks, loop="for step in range(2):")
        orders = {"windows": [[0, 1]], "settings": [], "roles": ["loss"], "visits": visits, "items": 99, **LIMITS}
        stored = bench.start(replace(bench.task(bench.script(source)), watch={"steps": [[0, 1]], "lines": orders}))
        written = sum(path.stat().st_size for path in stored.folder.glob("lines.*"))
        return np.array([*printed(stored, "looks"), written])

    assert (work_for(60) < 3.3 * work_for(20)).all()


def test_a_scalar_that_wraps_is_found_behind_a_lazy_iterator(bench):
    data = """
        def load(row):
            row = (row * 30000).astype("uint16" if bug else "int32")
            limit = row.max() * 3 // 5  # here
            return torch.tensor(row / 30000).float(), torch.tensor(row[:2] > limit).float()
        x, y = (torch.stack(part) for part in zip(*map(load, np.random.RandomState(0).rand(64, 6))))
    """
    source = training(data=data)
    answer = explain_bug(bench, source)
    assert answer.explanation and [answer.explanation.line] == marked(source), answer
