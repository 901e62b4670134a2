"""Tests an explanation: runs the bad side with one change, and measures how much of the gap closes."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from orchestrator.analysis.explain import proof_pastes
from orchestrator.analysis.explain.proof_pastes import ModuleSeen
from orchestrator.analysis.metrics import Metric, early_mean
from orchestrator.analysis.shrinking.subsets import Shrinker
from orchestrator.records.explanations import Explanation, Proof
from orchestrator.records.notes import Note
from orchestrator.records.runs import Run

CLOSED = 0.8  # of the gap, for a change to count as a fix
_MOST_TRIALS = 30
_OWN_NOTES = ("change-also-tried", "change-not-run", "no-change-to-try", "no-gap-to-close")  # of an earlier proof
_HALVES = ("bfloat16", "float16")


@dataclass(frozen=True)
class Intervention:
    kind: Literal["float32", "tf32-off", "deterministic", "initial-weights", "data"]
    lines: tuple[tuple[str, int], ...] = ()  # to keep in float32
    modules: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ProofSide:
    """One side's runs, a seed each, in the same order as the other side's."""

    label: str
    runs: tuple[Run, ...]
    observed: Mapping[str, object]
    precision: str | None = None
    versions: Mapping[str, str]  # of the packages that are axes


@dataclass(frozen=True)
class ProofTrial:
    runs: tuple[Run, ...]
    modules: tuple[ModuleSeen, ...] = ()
    widened: bool = False  # a line that was kept in float32 was given half precision


class ProofLab(Protocol):
    def run(self, change: Intervention, bad: Sequence[Run], good: Sequence[Run]) -> ProofTrial | None:
        """The `bad` runs again, with the change; under `deterministic`, each twice. None if they can't be run."""


def prove(
    lab: ProofLab, found: Explanation, sides: tuple[ProofSide, ProofSide], metric: Metric | None, aspect: str
) -> Explanation:
    """`metric` is the one that diverged, if any did."""
    found = replace(found, notes=tuple(note for note in found.notes if note.code not in _OWN_NOTES))
    if found.cause == "nondeterministic":
        return _with(found, [_deterministic(lab, sides[1].runs)])
    if metric is None:
        return replace(found, notes=(*found.notes, Note("no-gap-to-close")))
    gap = _Gap(sides, metric, aspect)
    proofs: list[Proof | None] = []
    for more in _proofs(lab, found, gap):
        proofs += more
        if any(proof and (proof.gap_closed or 0) >= CLOSED for proof in more):
            break
    return _with(found, proofs)


def _with(found: Explanation, proofs: Sequence[Proof | None]) -> Explanation:
    """The first that closes the gap is the proof, or else the best. The others are told too."""
    tried = sorted(filter(None, proofs), key=lambda proof: -min(proof.gap_closed or 0, CLOSED))
    notes = [Note("change-also-tried", change=proof.change, gap_closed=proof.gap_closed) for proof in tried[1:]]
    notes += [] if tried else [Note("change-not-run" if proofs else "no-change-to-try")]
    return replace(found, proof=next(iter(tried), None), notes=(*found.notes, *notes))


class _Gap:
    def __init__(self, sides: tuple[ProofSide, ProofSide], metric: Metric, aspect: str) -> None:
        self._metric, self._aspect = metric, aspect
        one, other = (self._values(side.runs) for side in sides)
        failures = [sum(map(math.isnan, values)) for values in (one, other)]
        is_worse = failures[0] - failures[1] or metric.direction * (_mean(other) - _mean(one))
        self.good, self.bad = sides[::-1] if is_worse > 0 else sides

    def _values(self, runs: Sequence[Run]) -> list[float]:
        measure = early_mean if self._aspect == "speed" else self._metric.value
        name = self._metric.name
        return [math.nan if run.failure or name not in run.curves else measure(run.curves[name]) for run in runs]

    def closed(self, changed: Sequence[Run], seeds: slice = slice(None)) -> float:
        good, bad = (self._values(side.runs[seeds]) for side in (self.good, self.bad))
        return gap_closed(good, bad, self._values(changed), self._metric.direction)

    def widest_seed(self, changed: Sequence[Run] = ()) -> slice:
        pairs = zip(self._values(self.good.runs), self._values(changed or self.bad.runs), strict=True)
        gaps = [-1 if math.isnan(good) else math.inf if math.isnan(bad) else abs(good - bad) for good, bad in pairs]
        return slice(gaps.index(max(gaps)), gaps.index(max(gaps)) + 1)


def gap_closed(good: Sequence[float], bad: Sequence[float], changed: Sequence[float], direction: int) -> float:
    """From 0 to 1. Where the bad side ends in NaN, the share of those runs that the change brings near the good one."""
    target = _mean(good)

    def short_of_good(value: float) -> float:
        return 0.0 if direction * (value - target) > 0 else abs(value - target)

    failed, still_failed = (sum(map(math.isnan, values)) for values in (bad, changed))
    if math.isnan(target) or still_failed >= (failed or 1):
        return 0.0
    left = short_of_good(_mean(changed))
    if failed:
        finite = [value for value in good if not math.isnan(value)]
        left = max(left - 2 * statistics.pstdev(finite), 0.0)
        return (1 - still_failed / failed) * max(1 - (left and left / (abs(target) + left)), 0.0)
    whole = abs(_mean(bad) - target)
    return max(1 - left / whole, 0.0) if whole else 0.0


def _mean(values: Sequence[float]) -> float:
    return statistics.fmean([value for value in values if not math.isnan(value)] or [math.nan])


def _deterministic(lab: ProofLab, runs: Sequence[Run]) -> Proof | None:
    if not (trial := lab.run(Intervention("deterministic"), runs, runs)):
        return None
    pairs = zip(trial.runs[::2], trial.runs[1::2], strict=True)
    same = statistics.fmean(bool(one.bits) and one.bits == other.bits and not one.failure for one, other in pairs)
    return Proof(change=Note("deterministic-kernels"), gap_closed=same, paste=proof_pastes.DETERMINISTIC)


def _proofs(lab: ProofLab, found: Explanation, gap: _Gap) -> Iterator[list[Proof | None]]:
    """Narrowest first."""
    good, bad = gap.good, gap.bad

    def tried(change: Intervention, note: Note, paste: str | None = None) -> list[Proof | None]:
        trial = lab.run(change, bad.runs, good.runs)
        return [Proof(change=note, gap_closed=gap.closed(trial.runs), paste=paste) if trial else None]

    if found.stage == "init":
        yield tried(Intervention("initial-weights"), Note("good-initial-weights", good=good.label))
    if found.stage == "data":
        yield tried(Intervention("data"), Note("good-data", good=good.label))
    if _halves(bad) - _halves(good):
        yield _in_float32(lab, found, gap)
    if _has_tf32(bad) and not _has_tf32(good):
        is_emulated = bad.precision == "tf32-emulated"
        yield tried(Intervention("tf32-off"), Note("tf32-turned-off", emulated=is_emulated), proof_pastes.TF32_OFF)
    # The sweep has run this change already, where the sides differ in one package and nothing else.
    axes = [axis for axis, value in good.runs[0].axes.items() if bad.runs[0].axes.get(axis) != value]
    pins = [f"{name}=={version}" for name, version in good.versions.items() if bad.versions.get(name) != version]
    if len(axes) == len(pins) == 1:
        yield [Proof(change=Note("pinned-package", pin=pins[0]), gap_closed=gap.closed(good.runs), paste=pins[0])]


def _halves(side: ProofSide) -> set[str]:
    seen = "+".join(str(side.observed.get(name)) for name in ("dtype", "autocast"))
    return set(seen.split("+")) & set(_HALVES)


def _has_tf32(side: ProofSide) -> bool:
    allowed = side.observed.get("tf32_matmul") or side.observed.get("tf32_cudnn")
    capability = float(str(side.observed.get("compute_capability", 0)))
    return side.precision == "tf32-emulated" or bool(allowed and capability >= 8)


def _in_float32(lab: ProofLab, found: Explanation, gap: _Gap) -> list[Proof | None]:
    """The line, then the fewest modules. Only a script under autocast can make the change by turning that off."""
    if not (trial := lab.run(Intervention("float32", lines=((found.file, found.line),)), gap.bad.runs, gap.good.runs)):
        return [None]
    observed = gap.bad.observed
    device = str(observed.get("device") or "cpu").split("+")[0] if observed.get("autocast") else None
    by_modules = _modules_in_float32(lab, trial.modules, gap, device)
    by_line = Proof(
        change=Note("line-in-float32", file=found.file, line=found.line),
        gap_closed=gap.closed(trial.runs),
        paste=device and proof_pastes.for_line(found.code, device, trial.widened),
        modules=by_modules.modules if by_modules else (),
    )
    return [by_line, by_modules]


def _modules_in_float32(lab: ProofLab, seen: Sequence[ModuleSeen], gap: _Gap, device: str | None) -> Proof | None:
    """Searches with one seed, and another where the answer fails on that."""
    good, bad, trials = gap.good.runs, gap.bad.runs, 0
    seeds = [gap.widest_seed()]

    def closes(names: Sequence[str]) -> bool:
        nonlocal trials
        trials += 1
        change = Intervention("float32", modules=tuple(sorted(names)))
        results = ((lab.run(change, bad[seed], good[seed]), seed) for seed in seeds)
        return trials <= _MOST_TRIALS and all(got and gap.closed(got.runs, seed) >= CLOSED for got, seed in results)

    proof = None
    while names := sorted(smallest_modules({module.name: module.parent for module in seen}, closes)):
        if not (trial := lab.run(Intervention("float32", modules=tuple(names)), bad, good)):
            break
        modules, closed = [module for module in seen if module.name in names], gap.closed(trial.runs)
        names, classes = [module.name for module in modules], tuple(module.module_class for module in modules)
        proof = Proof(
            change=Note("modules-in-float32", modules=tuple(names), classes=classes, smallest=trials <= _MOST_TRIALS),
            gap_closed=closed,
            paste=device and proof_pastes.for_modules(modules, device),
            modules=tuple(names) if closed >= CLOSED else (),
        )
        worst = gap.widest_seed(trial.runs)
        if closed >= CLOSED or worst in seeds:
            break
        seeds.insert(0, worst)
    return proof


def smallest_modules(parents: Mapping[str, str | None], closes: Callable[[Sequence[str]], bool]) -> list[str]:
    """Modules that close the gap together, of which none can be dropped or give way to its children; or none."""

    def children(parent: str | None) -> list[str]:
        return [name for name, its in parents.items() if its == parent]

    shrinker: Shrinker[str] = Shrinker(lambda sets: [closes(names) for names in sets])
    return shrinker.refine(shrinker.shrink(children(None)), children) if shrinker.trial(children(None)) else []
