import json

from tests.analysis.explain.scripts import marked, training
from tests.support import orch, orch_json

SOURCE = training(data="x, y = torch.randn(64, 6), torch.randn(64, 2)\nx = x / (255 if bug else 1)  # here")


def test_a_sweep_that_was_not_explained_is_explained_later_and_then_leads_with_it(tmp_path):
    (tmp_path / "train.py").write_text(SOURCE)
    (tmp_path / "m.yaml").write_text("command: python train.py --bug {bug}\naxes: {bug: ['off', 'on']}\n")
    unexplained = orch_json("run", "m.yaml", "--quick", "--no-explain", cwd=tmp_path)
    assert unexplained["first_difference"]["stage"] == "data" and unexplained["explanation"] is None

    found = orch_json("explain", cwd=tmp_path)["explanation"]
    assert (found["file"], [found["line"]], found["labels"]) == ("train.py", marked(SOURCE), ["bug=off", "bug=on"])
    assert json.loads(orch("report", "--json", cwd=tmp_path).stdout)["explanation"] == found

    verdict, _, _, line, code, *_ = orch("run", "m.yaml", "--quick", "--no-explain", cwd=tmp_path).stdout.splitlines()
    assert verdict.startswith("inconclusive")
    assert (line, code.strip()) == (f"Caused by train.py:{found['line']}; it shows at step 0", found["code"])
