"""Whole answers for programs that don't train, under the real probe."""

import subprocess
import textwrap
from dataclasses import replace

import pytest

from orchestrator.execution.workdir.archives import with_files
from orchestrator.records.tasks import Snapshot
from orchestrator.report.text.notes import worded
from orchestrator.workflows.sweep.replays import Replays

MODEL = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.hidden, self.drop = nn.Embedding(40, 16), nn.Linear(16, 16), nn.Dropout(0.3)
        self.head = nn.Linear(16, 40, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids, mask=None):
        x = self.embed(ids)
        x = (x if mask is None else x * mask[..., None]).cumsum(1)
        return self.head(self.drop(torch.tanh(self.hidden(x))))

def made():
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    return Net().eval(), torch.randint(1, 40, (8, 6))

def greedy(model, ids, mask=None):
    for _ in range(4):
        ids = torch.cat([ids, model(ids, mask)[:, -1].argmax(-1, keepdim=True)], 1)
        mask = mask if mask is None else nn.functional.pad(mask, (0, 1), value=1)
    return ids[:, -4:].tolist()
"""
START = "import sys, time, torch\nfrom net import Net, greedy, made\nmodel, ids = made()\n"
LOSS = "print(f'loss {torch.nn.functional.cross_entropy(model(ids).transpose(1, 2), ids).item():.4f}')\n"
ACCURACY = "print('accuracy', (model(ids).argmax(-1) == ids).float().mean().item())\n"
PORT = """
import numpy as np
w = {name: each.numpy() for name, each in model.state_dict().items()}
x = w["embed.weight"][ids.numpy()].cumsum(1)
x = x.reshape(-1, 16) @ w["hidden.weight"].T
x += w["hidden.bias"]
x = np.tanh(x)
logits = np.einsum("nd,vd->vn", x, w["head.weight"])
print("top score:", logits[:, :3].max(0))
"""
TOP = "print('top', model(ids)[0, :3].amax(-1))\n"
JAX = """
import jax, jax.numpy as jnp
w = {name: jnp.asarray(each.numpy()) for name, each in model.state_dict().items()}
@jax.jit
def forward(w, ids):
    x = jnp.cumsum(w["embed.weight"][ids], 1)
    x = jnp.tanh(x @ w["hidden.weight"].T + w["hidden.bias"])
    return x @ w["head.weight"].T
print("top", forward(w, ids.numpy())[0, :3].max(-1))
"""
ONNX = """
import onnxruntime
torch.onnx.export(model, (ids,), "net.onnx", input_names=["ids"], dynamo=False)
[logits] = onnxruntime.InferenceSession("net.onnx").run(None, {"ids": ids.numpy()})
print("top", logits[0, :3].max(-1))
"""
RELOAD = """
torch.save(model.state_dict(), "net.pt")
model = Net().eval()
state = torch.load("net.pt")
model.load_state_dict(state, strict=False)
"""
LORA = "a, b = torch.randn(2, 16) / 9, torch.randn(16, 2) / 9\n"
ADAPTED = LORA + "model.hidden.register_forward_hook(lambda _, x, y: y + 2 * x[0] @ a.T @ b.T)\n"
SINGLY = "prompts = [ids[0], ids[1, :3]]\nprint([greedy(model, each[None])[0] for each in prompts])\n"
PADDED = "ids = torch.stack([ids[0], torch.nn.functional.pad(ids[1, :3], (3, 0))])\nprint(greedy(model, ids, {}))\n"
TABLE = """
labels = model(ids)[:, -1].argmax(-1).tolist()
with open('labels.csv', 'w') as file:
    file.writelines(['id,label\\n', *(f'{{at}},{{label}}\\n' for at, label in enumerate(labels[:{}]))])
"""
BATCHES = "print('all positive:', all([model(each).max().item() > 0 for each in ids.split(2)[{}:]]))"


def tasks_of(lab, one, other, start=START):
    files = {"net.py": MODEL, "a.py": start + textwrap.dedent(one), "b.py": start + textwrap.dedent(other)}
    project = lab.folder / lab._new_name()
    project.mkdir()
    for name, text in files.items():
        (project / name).write_text(text)
    return [lab.task(name, axes={"command": name}, project=project) for name in ("a.py", "b.py")]


def compare(lab, one, other, start=START):
    return lab.compare(*tasks_of(lab, one, other, start), steps=None)


def notes_of(answer):
    return {
        note.code: note for note in (*answer.notes, *(answer.first_difference.notes if answer.first_difference else ()))
    }


SAME = {
    "a merge": (ADAPTED + LOSS, LORA + "model.hidden.weight += 2 * b @ a\n" + LOSS),
    "a merge that checks itself": (
        LOSS,
        "before = model(ids)\nmodel.hidden.weight.mul_(3).div_(3)\ntorch.testing.assert_close(model(ids), before)\n"
        "print('largest gap', (model(ids) - before).abs().max().item())\n" + LOSS,
    ),
    "a warm-up": (LOSS, "model(ids.flip(1)).sum().item()\n" + LOSS),
    "a reload": (LOSS, RELOAD + LOSS),
    "a reload through NumPy": (
        LOSS,
        "import numpy\nnumpy.savez('net.npz', **{key: each.numpy() for key, each in model.state_dict().items()})\n"
        "model.load_state_dict({key: torch.tensor(each) for key, each in numpy.load('net.npz').items()})\n" + LOSS,
    ),
    "NumPy": (TOP, PORT),
    "JAX": (TOP, JAX),
    "ONNX Runtime": (TOP, ONNX),
    "left padding": (SINGLY, PADDED.format("(ids > 0).long()")),
    "clocks, settings and other words": (
        "print('batch size', 8)\n" + LOSS + "print('done', time.perf_counter())",
        "print('batch size', 1)\n"
        "losses = [torch.nn.functional.cross_entropy(model(row[None])[0], row) for row in ids]\n"
        "print(f'Mean loss: {sum(each.item() for each in losses) / 8:.6f}')\nprint('done', time.perf_counter())",
    ),
    "saved under other names and transposed": (
        "torch.save({'logits': model(ids)}, 'out.pt')",
        "import numpy\nnumpy.save('scores.npy', model(ids).numpy().transpose(2, 0, 1))",
    ),
    "bf16": (LOSS, "model.bfloat16()\n" + LOSS),
    "inference mode": (LOSS, "with torch.inference_mode():\n    " + LOSS),
}


@pytest.mark.parametrize("name", SAME)
def test_a_correct_pair_is_the_same(lab, name):
    answer = compare(lab, *SAME[name])
    assert answer.verdict == "same", (answer.summary, answer.first_difference)
    assert answer.could_miss <= 1e-3


DIFFERENT = {  # the two scripts, and the line to name
    "a merge's scale": (ADAPTED + LOSS, LORA + "model.hidden.weight += b @ a\n" + LOSS, "model.hidden.weight += b @ a"),
    "only the logits": (ACCURACY, "model.hidden.bias.mul_(1.01)\n" + ACCURACY, "model.hidden.bias.mul_(1.01)"),
    "stored in fp16": (LOSS, "model.half().float()\n" + LOSS, "model.half().float()"),
    "NumPy": (TOP, PORT.replace("np.tanh(x)", "np.tanh(1.002 * x)"), "x = np.tanh(1.002 * x)"),
    "NumPy in place": (TOP, PORT.replace("x +=", "x -="), 'x -= w["hidden.bias"]'),
    "JAX": (TOP, JAX.replace("[ids], 1)", "[ids], 0)"), 'x = jnp.cumsum(w["embed.weight"][ids], 0)'),
    "the metric": (ACCURACY, ACCURACY.replace("mean()", "sum()").replace("item()", "item() / 47 + 0.1"), "/ 47"),
    "the order of saved rows": (
        "torch.save(model(ids), 'out.pt')",
        "torch.save(model(ids).flip(0), 'out.pt')",
        "flip(0)",
    ),
    "the names of classes": (
        "names = [f'class_{n}' for n in range(40)]\nprint('it is a', names[model(ids)[0, 0].argmax()])",
        "names = [f'class_{n + 1}' for n in range(40)]\nprint('it is a', names[model(ids)[0, 0].argmax()])",
        "print('it is a'",
    ),
    "a file that lacks rows": (TABLE.format(8), TABLE.format(6), "open('labels.csv'"),
    "a token more": ("print(greedy(model, ids)[0])", "print([7, *greedy(model, ids)[0]])", "print([7,"),
}


@pytest.mark.parametrize("name", DIFFERENT)
def test_a_fault_is_found_with_its_line(lab, name):
    one, other, code = DIFFERENT[name]
    answer = compare(lab, one, other)
    assert answer.verdict == "different", answer.summary
    assert answer.explanation.file == "b.py" and code in answer.explanation.code
    assert not answer.explanation.confirmed


def test_a_port_has_its_line_on_both_sides(lab):
    found = compare(lab, TOP, PORT.replace("np.tanh(x)", "np.sin(x)")).explanation
    assert (found.file, found.code) == ("b.py", "x = np.sin(x)")
    assert found.other_line.file == "net.py" and "torch.tanh" in found.other_line.code


def test_an_exported_model_has_its_node(lab):
    found = compare(lab, TOP, "model.hidden.weight[3] *= 1.1\n" + ONNX).explanation
    assert "MatMul" in found.node or "model.hidden.weight[3]" in found.code


def test_keys_that_a_load_passed_over_are_named(lab):
    renamed = RELOAD.replace("(state,", "({k.replace('hidden', 'dense'): v for k, v in state.items()},")
    answer = compare(lab, LOSS, renamed + LOSS)
    notes = notes_of(answer)
    assert answer.verdict == "different" and "load_state_dict" in answer.explanation.code
    assert notes["keys-passed-over"].fields["missing"] == ("hidden.weight", "hidden.bias")
    assert notes["keys-passed-over"].fields["unexpected"] == ("dense.weight", "dense.bias")
    assert notes["tensors-not-back"].fields["names"] == ("hidden.weight", "hidden.bias")


def test_tied_weights_that_came_apart_are_named(lab):
    apart = "model.head.weight = torch.nn.Parameter(torch.randn(40, 16))\n"
    assert notes_of(compare(lab, LOSS, apart + LOSS))["weights-untied"].fields["names"] == (
        "embed.weight",
        "head.weight",
    )


def test_a_side_in_training_mode_is_named(lab):
    answer = compare(lab, LOSS, RELOAD.replace(".eval()", "") + LOSS)
    assert answer.verdict == "different" and notes_of(answer)["in-training-mode"].fields["label"] == "command=b.py"


def test_padding_without_a_mask_is_named(lab):
    notes = notes_of(compare(lab, SINGLY, PADDED.format("None")))
    assert "padding-not-masked" in notes and notes["logits-part"].fields["token"] == 0


def test_other_tokens_are_named_with_the_line_that_makes_them(lab):
    other = "ids = torch.tensor([[2, *ids[0].tolist()]])\nprint(greedy(model, ids))"
    answer = compare(lab, "print(greedy(model, ids[:1]))", other)
    assert notes_of(answer)["other-tokens"].fields["position"] == 0
    assert "torch.tensor([[2," in answer.explanation.code


def test_a_text_that_differs_through_a_near_tie_is_the_same(lab):
    """Two tokens get the best score, and a change in the last digits decides between them."""
    tie = """
        best = model(ids[:1])[0, -1].argmax()
        model.head.weight = torch.nn.Parameter(model.head.weight.clone())
        model.head.weight[0] = model.head.weight[best] * (1 {} 1e-6)
        print(greedy(model, ids[:1]))
    """
    tasks = tasks_of(lab, tie.format("+"), tie.format("-"))
    assert len({lab.start(task).result.log_tail for task in tasks}) == 2
    answer = lab.compare(*tasks, steps=None)
    assert answer.verdict == "same" and notes_of(answer)["near-tie"].fields["margin"] < 1e-4


def test_samples_from_equal_probabilities_are_the_same_and_from_others_are_not(lab):
    sample = "torch.manual_seed({})\nprint(torch.multinomial((model(ids)[:, -1] / {}).softmax(-1), 1).tolist())"
    assert "other-sample" in notes_of(answer := compare(lab, sample.format(1, 4), sample.format(2, 4)))
    assert answer.verdict == "same"
    assert compare(lab, sample.format(1, 4), sample.format(1, 4.05)).verdict == "different"


FRESH = "torch.manual_seed({})\nmodel = Net().eval()\n"
OPEN = {
    "other random weights": (FRESH.format(1) + LOSS, FRESH.format(2) + LOSS, "programs-draw-otherwise"),
    "a batch that one side skips": (BATCHES.format(0), BATCHES.format(1), "other-examples"),
    "nothing computed": ("print('hello', 3)", "print('hello', 3)", "no-results-to-compare"),
    "NaN on both sides": ("model.hidden.bias[0] = torch.nan\n" + LOSS,) * 2 + ("outputs-not-numbers",),
    "never repeats": ("model.hidden.bias += time.time_ns() % 997 / 997\nmodel(ids).tolist()",) * 2
    + ("results-too-coarse",),
}


@pytest.mark.parametrize("name", OPEN)
def test_what_can_not_be_told_is_inconclusive(lab, name):
    one, other, code = OPEN[name]
    answer = compare(lab, one, other)
    assert (answer.verdict, answer.summary.code) == ("inconclusive", code)


def test_a_second_side_that_crashes_is_different(lab):
    answer = compare(lab, LOSS, "model(ids + 40)")
    assert (answer.verdict, answer.summary.code) == ("different", "side-failed")


def test_two_programs_in_numpy_alone_are_compared(lab):
    start = "import numpy as np\nx = np.random.default_rng(0).normal(size=(9, 12))\n"
    one = "print('spread', round(float((x @ x.T).std()), 1))"
    other = "gram = np.einsum('ik,jk', x, x)\nprint('spread', round(float(gram.std(ddof={})), 1))"
    assert compare(lab, one, other.format(0), start).verdict == "same"
    assert compare(lab, one, other.format(1), start).verdict != "same"
    assert compare(lab, one, other.format(20), start).explanation.line == 4


def test_a_side_that_loses_precision_is_different(lab):
    shifted = "model.hidden.register_forward_hook(lambda _, x, y: (y + 300) - 300)\n"
    answer = compare(lab, "model.bfloat16()\n" + LOSS, "model.bfloat16()\n" + shifted + LOSS)
    assert (answer.verdict, answer.cause) == ("different", "precision-lost") and "300" in answer.explanation.code


def test_a_change_between_revisions_is_confirmed_by_trials(lab):
    good = {"net.py": MODEL, "eval.py": START + "print('starting')\n" + LOSS}
    bad = {"net.py": MODEL.replace("cumsum(1)", "cumsum(1) * 1.01"), "eval.py": START + "print('begun')\n" + LOSS}
    tasks = []
    for name, files in (("good", good), ("bad", bad)):
        archive = with_files(bytes(1024), {path: text.encode() for path, text in files.items()})
        task = lab.task("eval.py", axes={"revision": name}, project=lab.folder / name)
        tasks.append(replace(task, snapshot=Snapshot(digest=name, workdir=lab.folder / name, archive=archive)))
    found = lab.compare(*tasks, steps=None).explanation
    assert found.confirmed and (found.file, len(found.changes)) == ("net.py", 1) and "1.01" in found.code


def test_stored_runs_of_a_merge_have_no_difference(lab):
    from orchestrator.analysis.differences.locating import compare_cells
    from orchestrator.workflows.compare import verdict_of

    for case, verdict in ((SAME["a merge"], "same"), (DIFFERENT["a merge's scale"][:2], "different")):
        cells = tuple(map(lab.start, tasks_of(lab, *case)))
        assert verdict_of(worded(compare_cells(Replays(lab, None), cells)))[0] == verdict


def test_recordings_of_a_merge_are_compared_by_their_outputs(tmp_path):
    (tmp_path / "net.py").write_text(MODEL)
    merge = (
        "if sys.argv[1] != '0':\n    model.hidden.weight += int(sys.argv[1]) * b @ a\nelse:\n    "
        + ADAPTED[len(LORA) :]
    )
    (tmp_path / "eval.py").write_text(
        START + LORA + merge + "for _ in range(12):\n    model(torch.randint(40, (16, 16)))"
    )

    def orch(*words):
        return subprocess.run(["orch", *words], cwd=tmp_path, capture_output=True, text=True)

    for scale in "023":
        assert orch("record", "-o", f"{scale}.orch", "--", "python", "eval.py", scale).returncode == 0
    same, different = orch("verify", "0.orch", "2.orch"), orch("verify", "0.orch", "3.orch")
    assert same.returncode == 0 and "all 12 outputs" in same.stdout, same.stdout
    assert different.returncode == 1, different.stdout
