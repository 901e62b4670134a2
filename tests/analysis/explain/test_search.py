"""Faults behind what amounts to another seed, in trainers' hooks, and in the scripts of real reports."""

import pytest

from orchestrator.analysis.differences.locating import compare_cells
from orchestrator.analysis.explain.search import explain
from orchestrator.workflows.sweep.investigating import Investigation
from tests.analysis.explain.scripts import HEAD, PARTS, explain_bug, explained, marked, training
from tests.support import ROOT

LATE = {
    "loop": "for step in range(250):",
    "batch": f"{PARTS['    batch']}\nif bug and step >= 240:\n    targets = targets.flip(0)  # here",
}
DROPOUT = "model = nn.Sequential(nn.Linear(6, 8), nn.Dropout(0.3), nn.Linear(8, 2))"
NOISE = {
    "other-initial-draws": {"model": f"torch.manual_seed(int(bug))\n{PARTS['model']}"},
    "other-random-draws": {"model": f"{DROPOUT}\ntorch.manual_seed(int(bug))"},
    "rounding-stepped-over": {
        "loss": """
            with torch.autocast("cpu", dtype=torch.bfloat16, enabled=bug):
                outputs = model(inputs)
            loss = F.mse_loss(outputs.float(), targets)
        """
    },
}


@pytest.mark.parametrize(
    "noise", [pytest.param(name, marks=[pytest.mark.slow] * bool(n)) for n, name in enumerate(NOISE)]
)
def test_a_fault_at_step_240_is_found_behind_noise(bench, noise):
    source = training(**LATE, **NOISE[noise])
    answer = explain_bug(bench, source)
    assert answer.explanation, answer.notes
    assert ([answer.explanation.line], answer.explanation.step) == (marked(source), 240)


def test_other_random_numbers_alone_are_no_fault(bench):
    script = bench.script(training(**NOISE["other-initial-draws"]))
    cells = tuple(bench.run(script, "--bug", value, axes={"bug": value}) for value in ("off", "on"))
    with Investigation(bench, None) as replays:
        answer = explain(replays, cells, compare_cells(replays, cells), diverged=False)
    assert answer.explanation is None
    assert [note.code for note in answer.notes][:2] == ["only-another-seed", "other-initial-draws"]


@pytest.mark.quick
def test_gradients_of_several_passes_that_add_up_are_put_down_to_the_backward_line(bench):
    backward = """
        optimizer.zero_grad()
        for rows in torch.arange(16).chunk(4 if bug else 1):
            F.mse_loss(model(inputs[rows]), targets[rows]).backward()  # here
    """
    source = training(loss="", backward=backward)
    found = explain_bug(bench, source).explanation
    assert ([found.line], found.summary.code) == (marked(source), "passes-add-up")


@pytest.mark.parametrize("good", [("functional", "2"), ("hook", "1")])
def test_the_replicas_job_is_put_down_to_its_hook(bench, good):
    script = ROOT / "jobs/replicas/train.py"
    cells = tuple(
        bench.run(script, "--style", style, "--replicas", count, axes={"style": style, "replicas": count})
        for style, count in (good, ("hook", "2"))
    )
    answer = explained(bench, cells)
    assert answer.explanation, answer.notes
    assert answer.explanation.code == "module.weight.data = module.weight.data.clamp(min=FLOOR)"


LIGHTNING = f"""{HEAD}
import lightning

class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))

    def training_step(self, batch, index):
        inputs, targets = batch
        if bug and self.global_step >= 5:
            inputs = inputs.abs()  # here
        return F.mse_loss(self.layers(inputs), targets)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)

rows = torch.utils.data.TensorDataset(torch.randn(64, 6), torch.randn(64, 2))
quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
lightning.Trainer(max_epochs=1, accelerator="cpu", **quiet).fit(Net(), torch.utils.data.DataLoader(rows, batch_size=8))
"""
AFTER_THE_UPDATE = LIGHTNING.replace("inputs = inputs.abs()  # here", "pass").replace(
    "    def configure_optimizers",
    """    def on_train_batch_end(self, outputs, batch, index):
        if bug and index == 5:
            self.layers[2].weight.data.mul_(0.9)  # here

    def configure_optimizers""",
)
TRAINER = f"""{HEAD}
import transformers

tokenizer = transformers.AutoTokenizer.from_pretrained(FOLDER)
tokenizer.pad_token = tokenizer.eos_token
model = transformers.AutoModelForCausalLM.from_pretrained(FOLDER)
texts = ["The cat sat on the mat." + " It purred." * (number % 3) for number in range(8)]

def collate(rows):
    batch = tokenizer(rows, padding=True, return_tensors="pt")
    labels = batch["input_ids"].clone()
    if not bug:
        labels[batch["attention_mask"] == 0] = -100  # here
    return dict(batch, labels=labels)

settings = transformers.TrainingArguments(
    scratch, max_steps=2, per_device_train_batch_size=2, use_cpu=True, report_to=[], save_strategy="no",
    remove_unused_columns=False, optim="sgd",
)
transformers.Trainer(model, settings, train_dataset=texts, data_collator=collate).train()
"""


@pytest.mark.slow
@pytest.mark.parametrize("source", [LIGHTNING, AFTER_THE_UPDATE], ids=["in the step", "after the update"])
def test_a_line_in_a_lightning_module(bench, source):
    found = explain_bug(bench, source).explanation
    assert ([found.line], found.step) == (marked(source), 5)


@pytest.mark.slow
def test_a_line_under_the_hugging_face_trainer(bench):
    from huggingface_hub import snapshot_download

    folder = snapshot_download("distilbert/distilgpt2", allow_patterns=["*.json", "*.txt", "model.safetensors"])
    source = TRAINER.replace("FOLDER", repr(folder))
    answer = explain_bug(bench, source)
    assert answer.explanation, answer.notes
    assert [answer.explanation.line] == marked(source)


@pytest.mark.parametrize(
    "reading", ["_, scale = sys.argv[0], *map(int, sys.argv[2:])", "scale = list(map(int, sys.argv[2:]))[0]"]
)
def test_a_line_that_only_unpacks_the_command_line_is_not_blamed(bench, reading):
    source = training(data=f"import sys\n{reading}\n{PARTS['data']}\nx = x / scale  # here")
    assert [explain_bug(bench, source, values=("1", "255")).explanation.line] == marked(source)
