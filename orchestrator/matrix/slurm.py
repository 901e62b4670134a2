"""Reads the matrix key `slurm`."""

import shlex

from orchestrator.matrix import values
from orchestrator.records.cells import SlurmSettings
from orchestrator.yaml_tree import YamlNode

MAX_JOBS = 1000
# With these, orch could not find, feed or end its jobs.
_SET_BY_ORCH = (
    *("--array", "--chdir", "--error", "--export", "--export-file", "--job-name", "--output"),
    *("--requeue", "--test-only", "--wait", "--wrap", "-a", "-D", "-e", "-J", "-o", "-W"),
)


def read_slurm(node: YamlNode, what: str) -> SlurmSettings:
    found = values.known_entries(node, what, ("options", "accelerators", "jobs", "host"))
    named = values.entries(found["accelerators"], f"{what}.accelerators") if "accelerators" in found else {}
    return SlurmSettings(
        options=_options(found["options"], f"{what}.options") if "options" in found else (),
        accelerators={name: _options(given, f"{what}.accelerators.{name}") for name, given in named.items()},
        jobs=values.whole_number(found["jobs"], f"{what}.jobs", most=MAX_JOBS) if "jobs" in found else None,
        host=values.text(found["host"], f"{what}.host").strip() if "host" in found else None,
    )


def _options(node: YamlNode, what: str) -> tuple[str, ...]:
    items = node.value if isinstance(node.value, list) else [node]
    try:
        words = [word for item in items for word in shlex.split(values.text(item, what))]
    except ValueError as error:
        raise node.error(f"'{what}' can't be split ({error}). Check its quotes and backslashes.") from error
    for before, word in zip(["", *words], words, strict=False):
        if not word.startswith("-") and (not before.startswith("-") or (before.startswith("--") and "=" in before)):
            raise values.wrong(node, what, 'options of sbatch, as in "--partition=gpu --time=2:00:00"')
        if (flag := word.partition("=")[0] if word.startswith("--") else word[:2]) in _SET_BY_ORCH:
            raise node.error(f"'{what}' holds {flag}, which orch decides for its jobs. Remove it.")
    return tuple(words)
