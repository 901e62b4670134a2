"""A GitHub Actions workflow. Its paths are relative to the repository, since it runs in a checkout."""

import json
import os
import shlex
import sys
from importlib.metadata import PackageNotFoundError, distribution
from itertools import count
from pathlib import Path

from orchestrator.assets import asset_folder
from orchestrator.errors import InputError
from orchestrator.execution.workdir.git import repository_of
from orchestrator.files import write_atomically
from orchestrator.redaction import redact
from orchestrator.workflows.schedule.jobs import ScheduledJob, delete, job_name

_WORKFLOW = """\
name: {name}

on:
  schedule:
    - cron: "{minute} {hour} * * *" # UTC
  workflow_dispatch:
    inputs:
      accept:
        description: First make the last night the baseline
        type: boolean
        default: false

permissions:
  contents: read

concurrency:
  group: {key}

jobs:
  nightly:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # a regression is bisected over commits too
      - uses: actions/setup-python@v5
        with:
          python-version: "{python}"
      - name: Install orch
{install}
      - name: Restore earlier nights
        uses: actions/cache/restore@v4
        with:
          path: .orch
          key: {key}-${{{{ github.run_id }}}}-${{{{ github.run_attempt }}}}
          restore-keys: {key}-
      - name: Prefer committed baselines
        run: git ls-files -z .orch/baselines | xargs -0 -r git checkout --
      - name: Accept the last night
        if: inputs.accept
        run: orch accept
      - name: Run the matrices
        env:
          ORCH_WEBHOOK_URL: ${{{{ secrets.ORCH_WEBHOOK_URL }}}}
        run: |
          {command}
      - name: Drop old sweeps
        if: always()
        run: orch clean --nights 7
      - name: Keep this night
        if: always()
        uses: actions/cache/save@v4
        with:
          path: .orch
          key: {key}-${{{{ github.run_id }}}}-${{{{ github.run_attempt }}}}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: {name}
          include-hidden-files: true
          path: |
            .orch/nightly.html
            .orch/junit.xml
            .orch/baselines
            .orch/nights
            .orch/sweeps/*/*.html
"""
# The name on the package index is a stranger's, so the workflow never installs by name.
_FROM_A_VARIABLE = """\
        env:
          ORCH_SOURCE: ${{ vars.ORCH_SOURCE }}
        run: python -m pip install "${ORCH_SOURCE:?set this repository variable to the git URL of orch}\""""


def _root(job: ScheduledJob) -> Path:
    return repository_of(job.folder) or job.folder


def _relative(job: ScheduledJob) -> list[Path]:
    root = _root(job)
    if outside := [path for path in job.matrices if not path.is_relative_to(root)]:
        raise InputError(f"{outside[0]} is outside {root}, so a checkout won't have it. Move it in, or run this there.")
    return [path.relative_to(root) for path in job.matrices]


def _source(root: Path) -> str | None:
    """Where this orch came from, if a runner can get it there too."""
    checkout = asset_folder("matrices").parent
    if checkout.is_relative_to(root) and (checkout / "pyproject.toml").is_file():
        return os.path.join(".", *checkout.relative_to(root).parts)
    try:
        origin = json.loads(distribution("orch").read_text("direct_url.json") or "{}")
    except PackageNotFoundError:
        return None
    address, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
    return f"git+{address}@{commit}" if commit and address.startswith("https:") and redact(address) == address else None


def files(job: ScheduledJob) -> dict[str, str]:
    matrices, source = _relative(job), _source(_root(job))
    name, key = _path(job).stem, job_name(matrices)
    command = shlex.join(["orch", "nightly", *map(str, matrices), *job.flags, "--junit", ".orch/junit.xml"])
    if "${{" in command or "--env-file" in job.flags:
        raise InputError("A workflow can't take --env-file, or `${{` in a path or flag. Use the repository's secrets.")
    install = (
        f"        run: {json.dumps(f'python -m pip install {shlex.quote(source)}')}" if source else _FROM_A_VARIABLE
    )
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    text = _WORKFLOW.format(
        name=name, key=key, hour=job.hour, minute=job.minute, python=python, install=install, command=command
    )
    return {f"{name}.yml": text}


def _installed(job: ScheduledJob) -> list[Path]:
    """The job's workflows, under whatever name. Its key stands in them, and keeps its cache from other jobs'."""
    line = f"group: {job_name(_relative(job))}".encode()
    return sorted(path for path in _root(job).glob(".github/workflows/*.yml") if line in path.read_bytes())


def _path(job: ScheduledJob) -> Path:
    """Named after the first matrix, with a number where another workflow has that name."""
    stem, own = job_name(_relative(job)).rpartition("-")[0], _installed(job)
    paths = (_root(job) / ".github/workflows" / f"{stem}{f'-{n}' if n > 1 else ''}.yml" for n in count(1))
    return next(path for path in paths if path in own or not path.exists())


def install(job: ScheduledJob) -> list[str]:
    path = _path(job)
    write_atomically(path, files(job)[path.name])
    delete([other for other in _installed(job) if other != path])
    return [str(path)]


def remove(job: ScheduledJob) -> bool:
    return delete(_installed(job))
