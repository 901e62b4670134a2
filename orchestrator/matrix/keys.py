"""The keys of a matrix file. The reader, `--set` and the JSON Schema all come from this one table."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from orchestrator.matrix import values
from orchestrator.matrix.axes import image_name
from orchestrator.matrix.cells import MAX_CELLS
from orchestrator.matrix.slurm import read_slurm
from orchestrator.records.cells import JobStart, Resources
from orchestrator.records.runs import COST_METRICS
from orchestrator.yaml_tree import YamlNode, shown

AUTO_SEED_CAP = 20
RUNTIMES = ("process", "container", "auto")
DESIGNS = ("full", "auto", "one-at-a-time")
DIRECTIONS = ("higher", "lower")
NAME = re.compile(r"[^\W\d][\w.-]*")
VARIABLE_NAME = re.compile(r"[^\s=]+")


@dataclass(frozen=True)
class Key:
    about: str
    schema: dict[str, Any]
    # Gives the Matrix field of the key's name. None: several fields, or other keys, are involved; see loading.py.
    read: Callable[[YamlNode, str], Any] | None
    # What `--set` takes. "text" is never read as YAML; "mapping" also takes KEY.NAME=VALUE; "rules" add up.
    form: Literal["text", "list", "mapping", "rules"] = "text"


def _name(node: YamlNode, what: str) -> str:
    name = values.text(node, what).strip()
    if not name or len(name) > 200 or re.search(r"[\x00-\x1f\x7f]", name):
        raise values.wrong(node, what, "one line of up to 200 characters")
    return name


def _workdir(node: YamlNode, what: str) -> Path:
    folder = values.existing_path(node, what)
    if not folder.is_dir():
        raise node.error(f"'{what}' names the file {folder}. Give the folder that holds the code.")
    return folder.resolve()


def read_checkpoint(node: YamlNode) -> tuple[Path, JobStart]:
    if not isinstance(node.value, dict):
        return values.existing_path(node, "checkpoint"), JobStart()
    found = values.known_entries(node, "checkpoint", ("path", "step"))
    if "path" not in found:
        raise node.error("'checkpoint' needs its path. Write it as in {path: runs/last.pt, step: 40000}.")
    step = values.whole_number(found["step"], "checkpoint.step", least=0) if "step" in found else None
    return values.existing_path(found["path"], "checkpoint.path"), JobStart(step=step)


def _inputs(node: YamlNode, what: str) -> dict[str, str]:
    found = values.entries(node, what)
    for name, value in found.items():
        if not NAME.fullmatch(name):
            raise value.error(f"{shown(name)} can't name an input. Use letters, digits and _ . -")
    return {name: _input(value, f"{what}.{name}") for name, value in found.items()}


def _input(node: YamlNode, what: str) -> str:
    if node.blank:
        return ""
    address = values.text(node, what)
    if not re.match(r"[A-Za-z][\w+.-]+://", address):
        return str(values.existing_path(node, what))
    if not re.fullmatch(r"(https?|file)://\S+#sha256=[0-9a-fA-F]{64}", address):
        raise node.error(f"'{what}' takes a path, or an http(s) address that ends in #sha256= and the file's hash.")
    return address[:-64] + address[-64:].lower()


def _packages(node: YamlNode, what: str) -> tuple[str, ...]:
    from packaging.requirements import Requirement

    pieces: list[tuple[YamlNode, list[str]]] = []
    for item in values.items(node, what):
        piece = values.text(item, what).strip()
        # The commas of numpy>=1.20,<2 and of ray[data,tune] split nothing.
        if pieces and (piece.startswith(tuple("<>=!~")) or re.match(r"[\w.-]+\]", piece)):
            pieces[-1][1].append(piece)
        else:
            pieces.append((item, [piece]))
    for item, parts in pieces:
        try:
            Requirement(",".join(parts))
        except (ValueError, RecursionError):
            expected = "requirements such as numpy<2 or pillow==9.5.0 (paths and pip's options go in a `base` file)"
            raise values.wrong(item.holding(",".join(parts)), what, expected) from None
    return tuple(dict.fromkeys(",".join(parts) for _, parts in pieces))


def _metrics(node: YamlNode, what: str) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for item in [node] if isinstance(node.value, dict) else values.items(node, what):
        named = item.value if isinstance(item.value, dict) else {values.text(item, what).strip(): item.holding("")}
        for name, pattern in named.items():
            found[_name(pattern.holding(name), what)] = None if pattern.blank else _pattern(pattern, f"{what}.{name}")
    return found


def _pattern(node: YamlNode, what: str) -> str:
    pattern = values.text(node, what)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise node.error(f"'{what}' is no regular expression ({error}). Write it as in 'acc=(\\S+)'.") from error
    return pattern


def _env(node: YamlNode, what: str) -> dict[str, str]:
    found = values.entries(node, what)
    for name, value in found.items():
        if not VARIABLE_NAME.fullmatch(name):
            raise value.error(f"{shown(name.partition('=')[0])} can't be set this way. Write `NAME: value`.")
    return {name: values.text(value, f"{what}.{name}") for name, value in found.items()}


def _resources(node: YamlNode, what: str) -> Resources:
    found = values.known_entries(node, what, ("cpus", "gpus", "memory"))
    gpus = values.number(found["gpus"], "resources.gpus") if "gpus" in found else None
    if gpus and gpus > 1 and gpus % 1:
        raise values.wrong(found["gpus"], "resources.gpus", "a whole number, or a fraction of one GPU")
    return Resources(
        cpus=values.number(found["cpus"], "resources.cpus", positive=True) if "cpus" in found else None,
        gpus=gpus,
        memory=values.size(found["memory"], "resources.memory") if "memory" in found else None,
    )


def _tolerance(node: YamlNode, what: str) -> dict[str, float]:
    named = node.value if isinstance(node.value, dict) else {"*": node}
    return {name: values.number(value, what) for name, value in named.items()}


def _better(node: YamlNode, what: str) -> dict[str, str]:
    return {name: values.choice(way, f"{what}.{name}", DIRECTIONS) for name, way in values.entries(node, what).items()}


def _gate(node: YamlNode, what: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(values.choice(item, what, COST_METRICS) for item in values.items(node, what)))


def read_seeds(node: YamlNode) -> dict[str, Any]:
    if isinstance(node.value, str) and node.value.strip().lower() == "auto":
        return {"seeds": tuple(range(AUTO_SEED_CAP)), "auto_seeds": True}
    if isinstance(node.value, dict):
        cap = values.known_entries(node, "seeds", ["auto"]).get("auto", node.holding(str(AUTO_SEED_CAP)))
        return {"seeds": tuple(range(values.whole_number(cap, "seeds.auto", 2, MAX_CELLS))), "auto_seeds": True}
    if isinstance(node.value, str) and "," not in node.value:
        if not node.value.strip()[:1].isdigit():
            raise values.wrong(node, "seeds", "a count, a list such as [0, 3, 7], or auto")
        return {"seeds": tuple(range(values.whole_number(node, "seeds", most=MAX_CELLS)))}
    seeds = [values.whole_number(item, "seeds", 0, 2**32 - 1) for item in values.items(node, "seeds")]
    if not seeds:
        raise node.error("'seeds' lists no seed. Give a count, a list such as [0, 3, 7], or auto.")
    return {"seeds": tuple(dict.fromkeys(seeds))}


def read_design(node: YamlNode) -> dict[str, Any]:
    if isinstance(node.value, str) and not node.value.lower().startswith("sample"):
        spelling = node.holding(re.sub("[ _]", "-", node.value.strip()))
        return {"design": values.choice(spelling, "design", (*DESIGNS, "{sample: N}"))}
    count = values.known_entries(node, "design", ["sample"]).get("sample") if isinstance(node.value, dict) else None
    if count is None:
        raise node.error("a sample needs its size. Write `design: {sample: 20}`, or `--set design.sample=20`.")
    return {"design": "sample", "sample": values.whole_number(count, "design.sample", most=MAX_CELLS)}


def _list_of(item: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": item}


def _mapping_of(value: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "additionalProperties": value}


def _with_keys(**properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _either(*forms: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": list(forms)}


# An editor's YAML takes 3.10 for a number and `on` for a boolean, where orch reads text.
SCALAR = {"type": ["string", "number", "boolean", "null"]}
_TEXT = {"type": "string"}
_TEXT_OR_NONE = {"type": ["string", "null"]}
_COUNT = {"type": "integer", "minimum": 1}
_NUMBER = {"type": ["number", "string"], "minimum": 0}
_PATTERNS = _mapping_of(_TEXT_OR_NONE)
_OPTIONS = _either(_TEXT_OR_NONE, _list_of(_TEXT))
_RULES = _list_of(_mapping_of(SCALAR))

KEYS = {
    "name": Key("Names the sweeps and the MLflow experiment. Default: the file's name.", SCALAR, _name),
    "workdir": Key("The folder that each cell gets a copy of. Default: this file's folder.", _TEXT, _workdir),
    "command": Key(
        "The training command, with {placeholders}. No shell sees it.",
        _either(_TEXT, _list_of(SCALAR)),
        values.command,
    ),
    "resume": Key(
        "The command that goes on from a checkpoint. Default: the same command.",
        _either(_TEXT, _list_of(SCALAR)),
        values.command,
    ),
    "checkpoint": Key(
        "A long job's checkpoint, from which every cell starts with the `resume` command.",
        _either(_TEXT, _with_keys(path=_TEXT, step={"type": "integer", "minimum": 0})),
        None,
        "mapping",
    ),
    "inputs": Key("Named paths, or URL#sha256=...: read-only, never copied.", _PATTERNS, _inputs, "mapping"),
    "packages": Key("Requirements that every cell gets.", _either(_TEXT, _list_of(_TEXT)), _packages, "list"),
    "base": Key("An environment, or its file, that packages and axes override.", _TEXT, values.environment_path),
    "runtime": Key(
        "Where cells run. auto takes a container wherever one can run.",
        {"enum": list(RUNTIMES)},
        lambda node, what: values.choice(node, what, RUNTIMES),
    ),
    "image": Key("The image that containers are built on.", _TEXT, image_name),
    "axes": Key("What varies, each with its values.", {"type": "object"}, None, "mapping"),
    "include": Key("Combinations to extend or add, by GitHub Actions' rules.", _RULES, None, "rules"),
    "exclude": Key("Combinations to leave out; a rule may name only some axes.", _RULES, None, "rules"),
    "design": Key(
        "Which combinations run.", _either({"enum": list(DESIGNS)}, _with_keys(sample=_COUNT)), None, "mapping"
    ),
    "seeds": Key(
        "A count (default 5), a list, auto, or {auto: CAP}.",
        _either(_COUNT, _list_of({"type": "integer", "minimum": 0}), {"const": "auto"}, _with_keys(auto=_COUNT)),
        None,
        "mapping",
    ),
    "repeats": Key("How often each seed runs. 2 shows whether a run matches itself.", _COUNT, values.whole_number),
    "metrics": Key(
        "Names to read from the script's output, or a mapping of name to regular expression.",
        _either(_TEXT, _list_of(_either(_TEXT, _PATTERNS)), _PATTERNS),
        _metrics,
        "mapping",
    ),
    "metric": Key("The one metric that decides the verdict. Default: every outcome.", _TEXT, _name),
    "env": Key("Variables that every cell gets.", _mapping_of(SCALAR), _env, "mapping"),
    "steps": Key("Stops each cell cleanly after so many steps.", _COUNT, values.whole_number),
    "timeout": Key("Fails a cell after so many seconds, or a time such as 20m.", _NUMBER, values.seconds),
    "resources": Key(
        "What each cell needs.", _with_keys(cpus=_NUMBER, gpus=_NUMBER, memory=_NUMBER), _resources, "mapping"
    ),
    "tolerance": Key(
        "A difference too small to matter, in the metric's unit: one for all, or a mapping by metric.",
        _either(_NUMBER, _mapping_of(_NUMBER)),
        _tolerance,
        "mapping",
    ),
    "better": Key(
        "Which way a metric improves, where its name doesn't say.",
        _mapping_of({"enum": list(DIRECTIONS)}),
        _better,
        "mapping",
    ),
    "gate": Key(
        "Cost metrics that may fail a nightly sweep.",
        _either({"enum": list(COST_METRICS)}, _list_of({"enum": list(COST_METRICS)})),
        _gate,
        "list",
    ),
    "workdir_limit": Key("The largest workdir that orch copies. Default: 200MB.", _NUMBER, values.size),
    "slurm": Key(
        "What --slurm asks sbatch for: options for every job, those for each accelerator, and how many jobs.",
        _with_keys(options=_OPTIONS, accelerators=_mapping_of(_OPTIONS), jobs=_COUNT, host=_TEXT),
        read_slurm,
        "mapping",
    ),
}
