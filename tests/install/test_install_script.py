"""The README's way in: install.py, and then the quickest example."""

import json
import os
import subprocess
import sys

from tests.support import ROOT
from tests.wheels import write_wheel


def test_uv_installs_with_pips_settings_and_the_quickest_example_blames_numpy(tmp_path):
    write_wheel(tmp_path / "wheels", "kiwisolver", "98")
    write_wheel(tmp_path / "wheels", "kiwisolver", "99")
    (tmp_path / "limits.txt").write_text("kiwisolver<99")
    (tmp_path / "pip.conf").write_text(f"[install]\nconstraint = {tmp_path / 'limits.txt'}\n")
    settings = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "PIP_FIND_LINKS": str(tmp_path / "wheels")}
    variables = {name: value for name, value in os.environ.items() if name != "PIP_CONSTRAINT"} | settings
    folder = tmp_path / "an environment"
    subprocess.run([sys.executable, ROOT / "install.py", folder], env=variables, check=True)
    (installer,) = folder.glob("lib/*/site-packages/kiwisolver-98.dist-info/INSTALLER")
    assert installer.read_text() == "uv"

    command = [folder / "bin/orch", "run", ROOT / "matrices/grey.yaml", "--json"]
    result = json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout)
    assert (result["verdict"], result["culprits"], result["warnings"]) == ("diverged", ["pkg.numpy"], [])
