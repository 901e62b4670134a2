"""Nights on real releases. They need the package index, which the nights on generated wheels shut out."""

import shutil

import pytest

from tests.support import ROOT, orch_json


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_mann_regresses_when_imageio_is_let_past_2_27(tmp_path):
    for name in ("jobs", "matrices"):
        shutil.copytree(ROOT / name, tmp_path / name)
    matrix = tmp_path / "matrices/nightly.yaml"
    assert orch_json("nightly", matrix)["results"][0]["status"] == "baseline"
    matrix.write_text(matrix.read_text().replace("imageio<2.28", "imageio"))
    (result,) = orch_json("nightly", matrix, status=1)["results"]
    assert result["summary"] == "mann-nightly regressed: imageio 2.27.0 to 2.28.0, first in the data at step 0"
