"""Under the line tracer, a script prints what it prints without it, whichever Python's syntax it uses."""

import json
import os
import subprocess

import pytest

from orchestrator.environments.build.building import prepare
from orchestrator.environments.platforms import local_platform
from orchestrator.environments.resolve.resolving import resolve
from orchestrator.probe.installing import install_probe
from orchestrator.records.environments import EnvironmentRequest

SINCE_3_12 = """
import dataclasses

type Pair[T] = tuple[T, T]

def first[T: (int, str), *Rest, **Options](pair: Pair[T], at=len("")) -> T:
    "Its docstring."
    return pair[at] + pair[1]

@dataclasses.dataclass
class Box[T](list[T]):
    size: int = 1 + 1
    sizes = [number * 2 for number in range(3)]

    def grown[U](self, by: U):
        self.size += by
        return super().__len__() + self.size

name, table = "x", {(1, 2, 3): "found"}
print(first((1, 2)), first.__doc__, first.__type_params__, Pair.__value__, Box().grown(3), Box.sizes)
print(f"{"nested" + f'{name!r:>{2 + 3}}'} {name = }", table[1, *(2, 3)], [name for name in "ab"], name)
try:
    raise ExceptionGroup("both", [ValueError(1), KeyError(2)])
except* ValueError as group:
    print(len(group.exceptions))
except* KeyError:
    print("key")
match table:
    case {**rest} if rest:
        print(len(rest))

reader = {"__name__": "cloudpickle"}  # which must get the code as it was written, to send it elsewhere
exec("names = lambda function: function.__code__.co_names", reader)
print(reader["names"](first), reader["names"](Box.grown))
"""
SINCE_3_14 = """
import annotationlib

def later[T = int](value: Undefined = 1 + 1) -> Missing:
    return value

class Lazy:
    if name:
        late: Undefined = 3 * 2

width = 7
for template in (t"a{name!r:>{width + 1}}b{width * 2 = }", t"{t'{name}'}" t"joined", t"", rt"\\d{[n for n in name]}"):
    print(template, template.strings, template.values)
table["key"] = t"{width}{later()}"
print(table["key"], annotationlib.get_annotations(Lazy, format=annotationlib.Format.STRING), Lazy.late)
try:
    int(name)
except KeyError, ValueError:
    print(later.__type_params__[0].__default__)
"""


@pytest.mark.parametrize(
    ("python", "source"), [("3.12", SINCE_3_12), ("3.14", SINCE_3_12 + SINCE_3_14)], ids=["3.12", "3.14"]
)
def test_new_syntax_is_traced_and_means_the_same(tmp_path, python, source):
    request = EnvironmentRequest(platform=local_platform(), workdir=tmp_path, python=python)
    interpreter = prepare(resolve([request], memory=tmp_path / "memory").environments[request]) / "bin/python"
    (tmp_path / "script.py").write_text(source)
    install_probe(tmp_path / "probe")
    lines = {"windows": [[0, 0]], "settings": [], "visits": 32, "items": 99, "events": 10**6, "seconds": 600}
    traced = {
        "PYTHONPATH": str(tmp_path / "probe"),
        "ORCH_PROBE": json.dumps({"watch": {"lines": lines}, "own_folders": [str(tmp_path)], "inputs": []}),
        "ORCH_PROBE_FOLDER": str(tmp_path),
    }
    # Records wait in memory until a step ends or the process forks.
    with (tmp_path / "script.py").open("a") as script:
        script.write("import os, sys; sys.stdout.flush(); os.fork() or os._exit(0)\n")
    bare, probed = (
        subprocess.check_output([interpreter, "script.py"], cwd=tmp_path, env=os.environ | more, text=True)
        for more in ({}, traced)
    )
    assert probed == bare
    assert "probe-fault" not in (tmp_path / "trace.jsonl").read_text()
    records = [json.loads(line) for file in tmp_path.glob("lines.*.jsonl") for line in file.read_text().splitlines()]
    texts = {record["text"] for record in records if record["type"] == "site"}
    assert {text for text in ("pair[at]", "number * 2", "width * 2") if text in source} <= texts
