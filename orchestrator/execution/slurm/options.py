"""Reads sbatch's options as sbatch does."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

from orchestrator.records.cells import SlurmSettings

_SHORT = {"clusters": "-M", "constraint": "-C", "cpus-per-task": "-c", "partition": "-p"}
_VARIABLES = {
    "SLURM_CLUSTERS": "clusters",
    "SBATCH_CLUSTERS": "clusters",
    "SBATCH_CONSTRAINT": "constraint",
    "SBATCH_PARTITION": "partition",
}
_MEMORY = {"SBATCH_MEM_PER_CPU": "mem-per-cpu", "SBATCH_MEM_PER_GPU": "mem-per-gpu", "SBATCH_MEM_PER_NODE": "mem"}
_SHORTEST = len("--par")  # of an abbreviation


def value_of(options: Sequence[str], name: str) -> str | None:
    """The last that is given for `--name`, in its long, abbreviated or short form."""
    value = None
    for word, following in zip(options, [*options[1:], ""], strict=False):
        flag, _, attached = word.partition("=")
        if len(flag) >= _SHORTEST and f"--{name}".startswith(flag):
            value = attached or following
        elif word[:2] == _SHORT.get(name):
            value = word[2:] or following
    return value


def with_defaults(settings: SlurmSettings, variables: Mapping[str, str]) -> SlurmSettings:
    """Spells out the defaults in the user's variables, which orch's own options would otherwise override."""
    # sbatch refuses two ways of asking for memory on its command line.
    has_memory = any(word.startswith("--mem") for word in chain(settings.options, *settings.accelerators.values()))
    names = _VARIABLES if has_memory else _VARIABLES | _MEMORY
    defaults = (f"--{name}={variables[key]}" for key, name in names.items() if variables.get(key))
    return replace(settings, options=(*defaults, *settings.options))
