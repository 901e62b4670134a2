"""How a baseline grows by itself, and how `orch accept` moves it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.errors import InputError, suggestion
from orchestrator.records.nights import Baseline, Configuration, Night
from orchestrator.records.notes import Note
from orchestrator.report.text.notes import worded
from orchestrator.store.baselines import Baselines
from orchestrator.store.nights import Nights, last_nights
from orchestrator.store.sweeps import Store


@dataclass(frozen=True, kw_only=True)
class Move:
    matrix: str
    baseline: str  # the night that it now comes from
    summary: Note
    path: str
    warnings: tuple[Note, ...] = ()


def _measured(night: Night) -> list[Configuration]:
    return [each for each in night.configurations if any(sample.values or sample.failure for sample in each.samples)]


def extended(baseline: Baseline | None, night: Night) -> Baseline:
    """The baseline with the night's new configurations and metrics. Nothing that it holds is changed or dropped."""
    known = {each.key: each for each in baseline.configurations} if baseline else {}
    for tonight in _measured(night):
        known[tonight.key] = _with_new_metrics(known[tonight.key], tonight) if tonight.key in known else tonight
    return Baseline(
        matrix=night.matrix, night=(baseline.night if baseline else night.id), configurations=(*known.values(),)
    )


def _with_new_metrics(before: Configuration, tonight: Configuration) -> Configuration:
    known = before.metrics
    added = {each.seed: {k: v for k, v in each.values.items() if k not in known} for each in tonight.samples}
    samples = (
        sample if sample.failure else replace(sample, values=sample.values | added.get(sample.seed, {}))
        for sample in before.samples
    )
    summaries = {name: how for name, how in tonight.summaries.items() if name not in known} | before.summaries
    named = tuple(dict.fromkeys([*before.named, *tonight.named]))
    return replace(before, samples=tuple(samples), named=named, summaries=summaries)


def choose_matrices(store: Store, words: Sequence[str], *, undo: bool = False) -> list[str]:
    """The names that `words` mean. With none: the only matrix, or else each whose last night regressed or improved."""
    nights = last_nights(store)
    if words:
        return list(dict.fromkeys(_name_of(word, nights, store) for word in words))
    if not nights:
        raise InputError(f"No night has run in {store.folder}. Run `orch nightly MATRIX` first, or set ORCH_HOME.")
    changed = [] if undo else [night for night in nights if night.status in ("regressed", "improved")]
    if len(nights) > 1 and not changed:
        raise InputError(f"Name the matrix: {', '.join(night.matrix for night in nights)}.")
    return [night.matrix for night in changed or nights]


def _name_of(word: str, nights: Sequence[Night], store: Store) -> str:
    names = [night.matrix for night in nights]
    if word in names or Baselines(store.folder, word).path.is_file():
        return word
    if from_file := [night for night in nights if night.source == str(Path(word).resolve())]:
        return max(from_file, key=lambda night: night.id).matrix
    if Path(word).is_file():
        from orchestrator.matrix.loading import load_matrix

        if (name := load_matrix(Path(word)).name) in names:
            return name
    raise InputError(f"No night of '{word}' has run in {store.folder}.{suggestion(word, names)} Run `orch nightly`.")


def accept(store: Store, matrix: str, night_id: str = "") -> Move:
    """Makes a night, by default the last, the baseline. What that night didn't measure keeps its old baseline."""
    nights, baselines = Nights(store, matrix), Baselines(store.folder, matrix)
    with nights.locked():
        night, before = nights.find(night_id), baselines.current()
        measured = _measured(night)
        if not any(configuration.metrics for configuration in measured):
            raise InputError(
                f"Night {night.id} of {matrix} measured nothing, so it can't be a baseline. "
                "Fix the matrix and run `orch nightly` again, or name another night with --night."
            )
        known = {each.key: each for each in (*(before.configurations if before else ()), *measured)}
        after = Baseline(matrix=matrix, night=night.id, configurations=tuple(known.values()))
        if after != before:
            baselines.replace(after)
    warnings = [
        Note("old-baseline-kept", axes=each.axes)
        for each in night.configurations
        if each not in measured and each.key in known
    ]
    warnings += [
        Note("failures-accepted", axes=each.axes) for each in measured if any(sample.failure for sample in each.samples)
    ]
    code = "baseline-unchanged" if after == before else "baseline-moved" if before else "baseline-set"
    summary = Note(code, matrix=matrix, night=night.id, before=before and before.night)
    return worded(
        Move(matrix=matrix, baseline=night.id, summary=summary, path=str(baselines.path), warnings=(*warnings,))
    )


def undo(store: Store, matrix: str) -> Move:
    baselines = Baselines(store.folder, matrix)
    with Nights(store, matrix).locked():
        night = baselines.undo().night
    summary = Note("baseline-restored", matrix=matrix, night=night)
    return worded(Move(matrix=matrix, baseline=night, summary=summary, path=str(baselines.path)))
