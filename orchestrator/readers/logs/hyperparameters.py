"""Reads the file of settings that a trainer leaves beside its log."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import yaml

from orchestrator.errors import InputError
from orchestrator.text import pasted_lines, read_text

FILE_NAMES = ("hparams.yaml", "args.yaml", "params.json", ".hydra/config.yaml")  # Lightning, Ultralytics, Tune, Hydra

_LIMIT = 4 * 2**20
_MOST_SETTINGS = 10_000
_MOST_NESTING = 6


def hyperparameters_in(folder: Path) -> dict[str, str]:
    """As they are spelt. Lightning writes Python's tags, so the file is only parsed, and nothing is built from it."""
    path = next((folder / name for name in FILE_NAMES if (folder / name).is_file()), None)
    if path is None:
        return {}
    text = read_text(path, limit=_LIMIT, what="a run's hyperparameters")
    try:
        root = yaml.compose("\n".join(pasted_lines(text)), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(
            f"{path} holds a run's hyperparameters, and isn't YAML ({reason}). Fix or remove it."
        ) from error
    entries = islice(_settings(root, ()), _MOST_SETTINGS)
    return {name: value for name, value in entries if name and value is not None}


def _settings(node: yaml.Node | None, names: tuple[str, ...]) -> Iterator[tuple[str, str | None]]:
    """Every node gives an entry, so that a count of entries bounds the work whatever the file's aliases."""
    yield ".".join(names), _spelling(node)
    if isinstance(node, yaml.MappingNode) and len(names) < _MOST_NESTING:
        for key, value in node.value:
            yield from _settings(value, (*names, _spelling(key) or ""))


def _spelling(node: yaml.Node | None) -> str | None:
    if isinstance(node, yaml.SequenceNode):
        return f"[{' '.join(item.value[:200] for item in node.value[:50] if isinstance(item, yaml.ScalarNode))}]"
    if isinstance(node, yaml.ScalarNode):
        return str(node.value[:200] or node.tag.partition("python/name:")[2])
    return None
