import json
import re

import jsonschema
import pytest
import yaml

from orchestrator.matrix.axes import KINDS
from orchestrator.matrix.cells import expand
from orchestrator.matrix.examples import copy_examples
from orchestrator.matrix.keys import KEYS
from orchestrator.matrix.loading import load_matrix
from orchestrator.matrix.schema import json_schema
from tests.matrix.test_matrix_properties import FULL
from tests.support import ROOT, orch

SHIPPED = sorted((ROOT / "matrices").glob("*.yaml"))


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_a_shipped_matrix_fits_the_schema_and_loads_from_a_copy(tmp_path, path):
    copy_examples(tmp_path)
    copy = tmp_path / "matrices" / path.name
    schema_name = copy.read_text().splitlines()[0].removeprefix("# yaml-language-server: $schema=")
    jsonschema.validate(yaml.safe_load(copy.read_text()), json.loads((copy.parent / schema_name).read_text()))
    matrix = load_matrix(copy)
    assert (matrix.workdir.is_relative_to(tmp_path), matrix.warnings) == (True, ())
    assert expand(matrix) == expand(load_matrix(path))


def test_the_schema_takes_every_key():
    jsonschema.validate(yaml.safe_load(FULL), json.loads(orch("schema").stdout))


@pytest.mark.parametrize(
    "text",
    ["sedes: 3", "seeds: 0", "runtime: docker", "axes: {backend: [gpu]}", "axes: {x: []}", "resources: {cpu: 1}"],
)
def test_the_schema_and_the_reader_refuse_the_same_mistakes(refusal, text):
    assert "line 2" in refusal(text)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"command": "python train.py", **yaml.safe_load(text)}, json_schema())


def test_init_restores_what_is_missing_and_overwrites_nothing(tmp_path):
    assert "orch run matrices/mann.yaml" in orch("init", cwd=tmp_path).stdout
    edited, removed, linked = (
        tmp_path / name for name in ("matrices/mann.yaml", "jobs/mann/train.py", "matrices/drift.yaml")
    )
    edited.write_text("mine")
    removed.unlink()
    linked.unlink()
    linked.symlink_to(tmp_path / "elsewhere")
    said = orch("init", cwd=tmp_path).stdout
    assert "Kept matrices/mann.yaml" in said and "Wrote 1 of" in said
    assert edited.read_text() == "mine" and not (tmp_path / "elsewhere").exists()
    assert removed.read_bytes() == (ROOT / "jobs/mann/train.py").read_bytes()


def test_init_where_a_file_stands_in_the_way(tmp_path):
    (tmp_path / "jobs").write_text("mine")
    assert "Choose another folder" in orch("init", tmp_path, status=2).stderr
    assert (tmp_path / "jobs").read_text() == "mine"


def test_the_reference_has_every_key_and_axis_and_its_examples_load(load):
    page = (ROOT / "docs/matrix.md").read_text()
    first_columns = "".join(re.findall(r"(?m)^\|[^|]*", page))
    assert [name for name in [*KEYS, *KINDS] if f"`{name}`" not in first_columns] == []
    whole, groups, commands, programs, metrics, rules = re.findall(r"(?s)```yaml\n(.*?)```", page)
    assert [len(load(re.sub(r"\w+\.py", "train.py", text)).commands) for text in (commands, programs)] == [2, 1]
    assert load(whole, f"workdir={ROOT / 'jobs'}").name == "mann"
    assert [cell.axes["batching"] for cell in expand(load(groups, "seeds=1"))] == ["whole", "split", "ranks"]
    assert list(load(metrics).metrics) == ["accuracy", "top5"]
    assert len(expand(load(rules, "seeds=1"))) == 4
