"""The README's way in: install.py, and then the quickest example."""

import json
import os
import subprocess
import sys
import tomllib

from packaging.specifiers import SpecifierSet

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


def test_the_script_and_the_readme_name_the_pythons_that_the_package_takes(tmp_path):
    claimed = SpecifierSet(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"])
    minors = [minor for minor in range(30) if f"3.{minor}" in claimed]
    span = f"Python 3.{minors[0]} to 3.{minors[-1]}"
    assert span in (ROOT / "README.md").read_text()
    assert f"python=3.{minors[-1]} " in (ROOT / ".ci/run").read_text()
    for outside in (minors[0] - 1, minors[-1] + 1):
        as_that = f"import install, sys; sys.version_info = (3, {outside}, 0); install.main()"
        command = [sys.executable, "-B", "-c", as_that, tmp_path / "new"]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 1 and span in done.stderr and not (tmp_path / "new").exists()
