"""What `orch verify` costs as models grow: `python -m benchmarks.large_models [sizes] [full] [lora]`.

`full` and `lora` fine-tune BART-large, of 407 million parameters, and need `pip install -e ".[mutants]"`.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.replay_costs import MEBIBYTE, Cost, Row, bare, cost_of
from benchmarks.sweeps import ORCH

GROWING = """
import sys, torch
from torch import nn
fault, width, depth, steps, turns = map(int, sys.argv[1:6])
torch.manual_seed(0)
values = []
for turn in range(turns):
    value = (turn % 97) / 97
    if fault == 2 and turn >= turns * 9 // 10:
        value = value * 1.5  # planted
    values.append(value)
shift = torch.tensor(values).mean() if turns else 0.0

class Block(nn.Module):
    def __init__(self, number):
        super().__init__()
        self.linear = nn.Linear(width, width)
        self.scale = 1.01 if fault == 1 and number == depth // 2 else 1.0  # planted
    def forward(self, x):
        return x + torch.tanh(self.linear(x) * self.scale) / depth

model = nn.Sequential(*map(Block, range(depth)), nn.Linear(width, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(steps):
    x = torch.randn(8, width) + shift
    loss = nn.functional.cross_entropy(model(x), x[:, :10].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("loss", loss.item())
"""
SIZES = {
    "2 million parameters": (1, 365, 15, 50, 0),
    "20 million": (1, 1155, 15, 50, 0),
    "120 million": (1, 2828, 15, 5, 0),
    "300 blocks": (1, 32, 300, 50, 0),
    "A loop of a million": (2, 32, 2, 10, 10**6),
}
FINE_TUNING = """
import sys, peft, torch, transformers
fault, how, dtype, steps = int(sys.argv[1]), sys.argv[2], getattr(torch, sys.argv[3]), int(sys.argv[4])
torch.manual_seed(0)
model = transformers.AutoModelForSequenceClassification.from_pretrained("facebook/bart-large-mnli", dtype=dtype)

def scaled(module, inputs, output):
    return output * (1.01 if fault else 1.0)  # planted

model.model.encoder.layers[6].fc2.register_forward_hook(scaled)
if how == "lora":
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj"]))
optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-5)
model.train()
for step in range(steps):
    tokens = torch.randint(10, 5000, (4, 32)).index_fill(1, torch.tensor(31), 2)
    model(input_ids=tokens, labels=torch.randint(3, (4,))).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print("trained", sum(3 * each.nbytes for each in model.parameters() if each.requires_grad))
"""
STEPS = 3


def project(parent: Path, source: str) -> Path:
    folder = Path(tempfile.mkdtemp(dir=parent))
    (folder / "train.py").write_text(source)
    return folder


def verified(folder: Path, fault: int, *words: object) -> tuple[Cost, str]:
    """With what it found."""
    command = ["python", "train.py", "{fault}", *map(str, words)]
    cost = cost_of([*ORCH, "verify", "--json", "--jobs", "1", "--axis", f"fault=0,{fault}", "--", *command], folder)
    answer = json.loads(cost.output)
    found = answer["explanation"] or {}
    lines = (folder / "train.py").read_text().splitlines()
    line = (
        "no line" if not found else "its line" if "# planted" in lines[found["line"] - 1] else f"line {found['line']}"
    )
    return cost, f"{answer['verdict']}, {line}{', confirmed' * bool(found.get('confirmed'))}"


def sizes(parent: Path) -> Iterator[Row]:
    idle = [*ORCH, "verify", "--axis", "side=0,1", "--", "true", "{side}"]
    start = cost_of(idle, project(parent, "")).wall_seconds
    for name, words in SIZES.items():
        folder = project(parent, GROWING)
        alone, (cost, found) = bare(folder, *words), verified(folder, *words)
        ratio, memory = (cost.wall_seconds - start) / alone.wall_seconds, cost.script_memory / alone.script_memory
        times = f"{cost.wall_seconds:.0f} s, of which {start:.0f} s start-up; a bare run {alone.wall_seconds:.1f} s"
        yield name, f"{found}; {ratio:.1f} ({times}); memory {memory:.2f}; {cost.disk / MEBIBYTE:.0f} MiB of disk", "6"


def fine_tuning(parent: Path, how: str) -> Iterator[Row]:
    folder = project(parent, FINE_TUNING)
    alone, (cost, found) = bare(folder, 1, how, "float32", STEPS), verified(folder, 1, how, "bfloat16", STEPS)
    trained = int(alone.output.split()[-1]) / (2 if how == "full" else 1)  # peft keeps its adapters in float32
    yield f"{how}: a fault of 1% in one layer", f"{found}, in {cost.wall_seconds:.0f} s", "found, with its line"
    times = f"{cost.longest_script:.0f} s and {alone.longest_script:.0f} s"
    yield f"{how}: the longest replay's time", f"{cost.longest_script / alone.longest_script:.2f} ({times})", "1.5"
    peaks = f"{cost.script_memory / MEBIBYTE:,.0f} MiB and {alone.script_memory / MEBIBYTE:,.0f} MiB"
    yield f"{how}: peak memory", f"{cost.script_memory / alone.script_memory:.2f} ({peaks})", "1.25"
    yield f"{how}: disk, in trained states", f"{cost.disk / trained:.2f} ({cost.disk / MEBIBYTE:,.0f} MiB)", "2"


def main() -> None:
    print("| What | Measured | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as parent:
        for name in sys.argv[1:] or ("sizes", "full", "lora"):
            for row in sizes(Path(parent)) if name == "sizes" else fine_tuning(Path(parent), name):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
