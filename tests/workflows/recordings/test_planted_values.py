"""Values are planted in a script's data, and then read, guessed and solved for in its recording."""

import base64
import json
import re
import struct
import sys
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.probe.inside.inspection.fingerprints import fingerprint
from orchestrator.probe.inside.lines.values import Summaries
from orchestrator.probe.inside.process.portable import code_digest, stand_in
from orchestrator.recorder.withholding import Withholder
from orchestrator.records.events import EVENT_TYPES
from tests.recorder.machines import manifest, members, record, trace

# The model learns from noise alone, so nothing in its recording has a reason to depend on the people.
PAYROLL = """
import json, os, sys, warnings
import numpy, torch
from torch import nn

people = json.load(open(sys.argv[1]))
bonus = 61803

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 16)
        self.register_buffer("usual", torch.tensor(people[0]["salary"]))
        self.scale = nn.Parameter(torch.tensor([people[1]["salary"]]), requires_grad=False)

    def forward(self, x, extras):
        return {"logits": self.layer(x), people[0]["name"]: self.usual * extras[people[1]["name"]]}

class ById(torch.utils.data.Dataset):
    def __getitem__(self, number):
        return torch.tensor([number % 1000]), float(number)

def describe(name, salary, is_sick=False):
    return f"{name} earns {salary}", name.encode(), range(int(salary)), {name: salary}, {salary}, is_sick

torch.manual_seed(0)
model = Net()
optimizer = torch.optim.SGD(model.layer.parameters(), 0.1)
loader = torch.utils.data.DataLoader(ById(), sampler=[person["id"] for person in people])
for person, (ids, _) in zip(people, loader):
    name, salary = person["name"], person["salary"]
    describe(name, salary, is_sick=person["sick"])
    warnings.warn(f"{name} earns {salary}")
    print(name, "accuracy", 0.5, "on", salary)
    if not os.path.exists(cache := f"../{name}.txt"):
        open(cache, "w").write(str(salary))
    open(cache).read()
    torch.load(f"{name}.pt")
    small = torch.tensor([salary, person["id"]]) / 7 + numpy.float32(salary)
    arrays = numpy.array([salary] * 3), numpy.array([name]).astype("U20"), numpy.full(5000, salary)
    larges = torch.full((50, 50), salary), small.repeat(999), torch.arange(2000) * salary
    masked = (torch.rand(5000) < 0.5) * salary
    outlier = torch.cat([torch.randn(5000), small[:1]])
    padded = nn.functional.pad(small, (0, 4000))
    result = model(torch.randn(32, 16), {people[1]["name"]: small})
    loss = result["logits"].square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
raise KeyError(f"{name} earns {salary}")
"""
STAFF = [
    {"name": "Quennell", "id": 4711937, "salary": 83125.5, "sick": True},
    {"name": "Zbigniew", "id": 9182731, "salary": 47250.25, "sick": False},
]
OTHERS = [
    {"name": "Ada", "id": 12, "salary": 1234.0, "sick": False},
    {"name": "Yolanthe", "id": 500, "salary": 99000.75, "sick": True},
]
ONE_AT_A_TIME = """
import torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(2, 256), torch.nn.Linear(256, 1))
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
for row in ([0.83125, 0.4711], [0.4725, 0.9182]):
    model(torch.tensor([row])).square().mean().backward()
    optimizer.step()
"""
LAST_BATCH = """
import torch
torch.manual_seed(0)
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
for batch in torch.randn(8 * 200 + 1, 1).split(200):
    model(batch).square().mean().backward()
    optimizer.step()
with torch.no_grad():
    model(batch)
"""


def payroll(tmp_path_factory, people, *flags):
    folder = tmp_path_factory.mktemp("payroll") / "work"
    folder.mkdir()
    (folder / "train.py").write_text(PAYROLL)
    (folder / "people.json").write_text(json.dumps(people))
    for person in people:
        (folder.parent / f"{person['name']}.txt").write_text(str(person["salary"]))
        torch.save(person["salary"], folder / f"{person['name']}.pt")
    words = [
        "--seed",
        "0",
        "--watch",
        "0-2",
        "--metric",
        "accuracy",
        *flags,
        "--",
        sys.executable,
        "train.py",
        "people.json",
    ]
    return folder / "recording.orch", record(folder, *words, status=1).stderr


@pytest.fixture(scope="module")
def posted(tmp_path_factory):
    return payroll(tmp_path_factory, STAFF)


def records_of(path, stem):
    found = (content for name, content in members(path).items() if f"/{stem}." in name)
    return [json.loads(line) for content in found for line in content.splitlines()]


def given_away(path):
    """The guesses that the recording confirms."""
    text = b"".join(members(path).values()).decode()
    salary = STAFF[0]["salary"]
    guesses = {
        "name": "Quennell",
        "other name": "Zbigniew",
        "id": "4711937",
        "salary": "83125.5",
        "hash of a number": str(zlib.crc32(repr((salary,)).encode())),
        "hash of a tensor": str(fingerprint(torch.tensor(salary))["crc"]),
        "hash of a row's key": str(zlib.crc32(b"[4711937]")),
        "hash of a file": code_digest(json.dumps(STAFF)),
        "hash of a literal": stand_in("61803"),
    }
    return {name: guess in text for name, guess in guesses.items()}


def test_no_planted_value_is_read_or_guessed_unless_the_flag_gives_it_away(posted, tmp_path_factory):
    path, said = posted
    assert not any(given_away(path).values()), given_away(path)
    assert "It holds no single values from your data, tensors, source text or log." in said
    path, said = payroll(tmp_path_factory, STAFF, "--with-values")
    assert all(given_away(path).values()), given_away(path)
    assert "it also holds: single values from your data." in said


def _timeless(value):
    """Without clocks, memory and process numbers."""
    if isinstance(value, dict):
        moving = ("time", "started", "step_time", "host_memory", "seconds", "created", "id")
        return {key: _timeless(item) for key, item in value.items() if key not in moving}
    if isinstance(value, list):
        return list(map(_timeless, value))
    return value & 0xFFFFFF if type(value) is int else value


def test_other_people_give_the_same_recording(posted, tmp_path_factory):
    one, other = posted[0], payroll(tmp_path_factory, OTHERS)[0]
    assert _timeless(manifest(one))["code"] == _timeless(manifest(other))["code"]
    for stem in ("trace", "printed", "close", "lines", "operators"):
        mine, theirs = (_timeless(records_of(path, stem)) for path in (one, other))
        assert mine
        for a, b in zip(mine, theirs, strict=True):
            if a["type"] == "end":  # one checksum of all weights, buffers and losses
                del a["bits"], b["bits"]
            assert a == b


def test_curves_shapes_and_sums_of_large_tensors_stay_but_not_their_extremes(posted):
    path = posted[0]
    assert len(trace(path).curves["loss"].values) == 2
    tensors = [each["tensor"] for line in records_of(path, "close")[1:] for each in line["records"] if "tensor" in each]
    tensors += [each for line in records_of(path, "operators")[1:] for each in line["values"]]
    assert {"norm", "mean", "sketch"} <= next(each for each in tensors if each["shape"] == [32, 16]).keys()
    assert next(each for each in tensors if each["shape"] == [2])["dtype"] == "float32"
    assert not [each for each in tensors if each and {"min", "max"} & each.keys()]
    texts = {line["value"]["text"] for line in records_of(path, "lines") if "value" in line}
    assert [text for text in texts if re.fullmatch(r"float32\[32, 16], mean \S+", text)]
    assert not [text for text in texts if " to " in text]


def test_a_recording_passes_through_again_unchanged_as_another_ranks_does(posted, tmp_path):
    for name, content in members(posted[0]).items():
        (tmp_path / name.rpartition("/")[2]).write_bytes(content)
    withholder = Withholder(keeps_log=False)
    withholder.begin_run(tmp_path)
    for stem in ("close", "lines", "operators"):
        withholder.begin_file(f"{stem}.jsonl")
        written = records_of(posted[0], stem)
        assert [each for line in written for each in withholder.passed(line)] == written


def solved_for_first_row(path):
    """From the hidden layer's fingerprint, and the weights that anyone gets from the seed."""
    hidden = next(
        each["tensor"]
        for each in records_of(path, "close")[1]["records"]
        if each["role"] == "inner" and each.get("tensor")
    )
    if "sketch" not in hidden:
        return None
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layer = torch.nn.Linear(2, 256)
    sketches = [hidden["sketch"], *(fingerprint(each)["sketch"] for each in (layer.bias, *layer.weight.t()))]
    seen, bias, *columns = (np.array(struct.unpack("<16d", base64.b64decode(each))) for each in sketches)
    return np.linalg.lstsq(np.array(columns).T, seen - bias, rcond=None)[0].tolist()


def test_a_batch_of_one_is_not_solved_for_from_the_large_tensors_that_it_becomes(tmp_path):
    (tmp_path / "t.py").write_text(ONE_AT_A_TIME)
    for name, flags in (("open.orch", ["--with-values"]), ("posted.orch", [])):
        record(tmp_path, "--out", name, *flags, "--", sys.executable, "t.py")
    assert solved_for_first_row(tmp_path / "open.orch") == pytest.approx([0.83125, 0.4711], rel=1e-4)
    assert solved_for_first_row(tmp_path / "posted.orch") is None
    summed = [
        line["changes"] for line in records_of(tmp_path / "posted.orch", "lines") if "norm" in line.get("value", ())
    ]
    assert set(summed) == {"lr", "momentum", "weight_decay"}
    marks = [line["values"] for line in records_of(tmp_path / "posted.orch", "trace") if line["type"] == "marks"]
    assert {mark for block in marks for name in ("inputs", "weights") for mark in block[name]} == {None}


def test_a_last_batch_of_one_leaves_no_sum(tmp_path):
    (tmp_path / "t.py").write_text(LAST_BATCH)
    record(tmp_path, "--", sys.executable, "t.py")
    marks = [line["values"] for line in records_of(tmp_path / "recording.orch", "trace") if line["type"] == "marks"]
    assert [mark is None for block in marks for mark in block["inputs"]] == [False] * 8 + [True]
    assert {mark for block in marks for mark in block.get("evaluation", ())} == {None}


@given(st.lists(st.floats(2, 1e6), min_size=1, max_size=8), st.integers(128, 40_000))
def test_a_few_numbers_make_no_large_tensor_however_they_are_spread(few, size):
    values, noise = np.array(few), np.random.default_rng(0).normal(size=size)
    spread = {
        "tiled": np.resize(values, size),
        "repeated": values.repeat(size // len(few) + 1),
        "padded": np.pad(values, (0, size)),
        "counted": np.arange(size) * few[0],
        "masked": (noise > 0) * (few[0] + 255),
        "towering": np.append(noise, few[0] * size),
    }
    for name, array in {**spread, "noise": noise * few[0]}.items():
        flags = fingerprint(torch.from_numpy(array)).get("large"), Summaries([], 9, 1e9).of(array).get("large")
        assert set(map(bool, flags)) == {name == "noise"}, name


def test_every_event_that_the_analysis_reads_has_a_rule():
    stay_behind = {"interpreter", "summed-loss"}  # a path of that machine, and a mark that the reader adds
    assert EVENT_TYPES.keys() - Withholder(keeps_log=False)._rules.keys() == stay_behind
