"""`data`: finds training examples among those that a script evaluates on."""

from __future__ import annotations

import math
import os
import re
from typing import Any

import torch

from ..inspection.tensors import is_plain
from ..process.imports import is_a
from .findings import Findings
from .loaders import Pass
from .samples import row_hashes
from .visits import Visit

_MOST_ROWS = 500_000
_LEAST_SHARED = 4
_HELD_OUT = re.compile(r"(?<![a-z])(val|valid|validation|test|dev|held_?out|eval)(?![a-z(])", re.IGNORECASE)


class _Rows:
    """The examples that one visit got from one loader, or from none."""

    def __init__(self, visit: Visit, source: Pass | None) -> None:
        self.visit, self.source = visit, source
        self.hashes: set[int] = set()
        loader = source.loader() if source else None
        self.stored = [] if loader is None else _stored(loader.dataset)  # the whole dataset's, before any augmentation
        self.has_twins = False  # among whole numbers: so two examples may be equal by chance


class Examples:
    def __init__(self, findings: Findings) -> None:
        self._findings, self._count = findings, 0
        self._groups: dict[tuple[Visit, Any], _Rows] = {}

    def add(self, visit: Visit, inputs: list[Any], source: Pass | None) -> int:
        """Gives a hash of the call's main input."""
        given = [each for each in inputs if each.dim() > 1 and each.layout == torch.strided and each.numel()]
        if not given or self._count > _MOST_ROWS:
            return 0
        main = max(given, key=lambda each: (each.numel(), each.is_floating_point() or _spread(each)))
        hashes = row_hashes(main)
        key = visit, source and source.key[:2]
        rows = self._groups.get(key) or self._groups.setdefault(key, _Rows(visit, source))
        is_first_pass = source is not None and source is rows.source
        if len(set(hashes)) < len(hashes) or (is_first_pass and not rows.hashes.isdisjoint(hashes)):
            rows.has_twins = rows.has_twins or not main.is_floating_point() or bool((main == main.round()).all())
        rows.hashes.update(hashes)
        self._count += len(hashes)
        return hash(tuple(hashes))

    def finish(self) -> None:
        training = [rows for rows in self._groups.values() if rows.visit.trains]
        known = set().union(*(rows.hashes for rows in training))
        stored = set().union(*(rows.stored for rows in training))
        keys = {rows.source.key[:2] for rows in training if rows.source}
        for rows in self._groups.values():
            if not (rows.visit.evaluates and known) or (rows.source and rows.source.key[:2] in keys):
                continue
            shared, count = len(rows.hashes & known), len(rows.hashes)
            has_twins = any(each.has_twins or len(set(each.stored)) < len(each.stored) for each in (rows, *training))
            if len(stored & set(rows.stored)) > shared and stored != set(rows.stored):
                shared, count = len(stored & set(rows.stored)), len(rows.stored)
            site = rows.source.made if rows.source else rows.visit.site
            if not shared:
                self._findings.passed("data", "evaluation-is-held-out")
            elif shared >= max(_LEAST_SHARED, count / 20):
                # On a graph, one whole input serves both, and masks split the labels.
                is_one_input = rows.hashes == known and all(each.visit.is_constant for each in training)
                result = "remark" if has_twins or is_one_input or not self._is_held_out(rows, site) else "failed"
                self._findings.say(result, "data", "evaluation-is-seen", site, shared=shared, count=count)

    def _is_held_out(self, rows: _Rows, site: int | None) -> bool:
        """Only its name tells a test set from the training set, on which a script may well report too."""
        if site is None:
            return False
        record = self._findings.places.record(site)
        lines = record["lines"]
        if rows.source and not record["is_direct"]:
            return bool(_HELD_OUT.search(record["library"]) or "Trainer" in record["library"])
        names = [f"{line['code'].partition('(')[0]} {line['function']}" for line in lines[:2] if rows.source]
        if any(_HELD_OUT.search(name) and "train" not in name.split("=")[0] for name in names):
            return True
        calls = self._findings.places.record(rows.visit.site)["lines"] if rows.visit.site is not None else []
        arguments = (line["code"].partition("(")[2] for line in calls)
        return "train" not in next((each for each in arguments if "train" in each or _HELD_OUT.search(each)), "train")


def _stored(dataset: Any) -> list[int]:
    """A hash for each example, where the dataset keeps them in an array or names their files."""
    if isinstance(dataset, torch.utils.data.Subset):
        whole = _stored(dataset.dataset)
        return [whole[index] if whole else hash((id(dataset.dataset), int(index))) for index in dataset.indices]
    if not hasattr(dataset, "__len__") or not 0 < len(dataset) <= _MOST_ROWS:
        return []
    for held in (*getattr(dataset, "tensors", ()), *getattr(dataset, "__dict__", {}).values()):
        is_array = is_plain(held) or (is_a(held, "numpy", "ndarray") and held.dtype.kind in "uif")
        if (
            is_array
            and held.ndim > 1
            and len(held) == len(dataset)
            and 4 < math.prod(held.shape[1:]) < 2**24 / len(held)
        ):
            return row_hashes(held if is_plain(held) else torch.tensor(held.astype("float32")))
        if isinstance(held, list) and len(held) == len(dataset):
            paths = [each[0] if isinstance(each, tuple) and each else each for each in held]
            if isinstance(paths[0], (str, os.PathLike)) and os.path.isfile(paths[0]):
                return [hash(str(each)) for each in paths]
    return []


def _spread(tensor: Any) -> float:
    """Tokens rank above a mask, and above labels that mark what is ignored."""
    return -1.0 if tensor.dtype == torch.bool or tensor.min() < 0 else float(tensor.max())
