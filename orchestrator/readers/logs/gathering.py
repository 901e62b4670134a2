"""From logged runs to a table: which axes they have, and which seeds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from orchestrator.errors import InputError
from orchestrator.readers.duplicates import without_duplicates
from orchestrator.readers.logs.finding import Wanted, find_runs
from orchestrator.readers.logs.folder_names import FOLDER, from_names, labels_of
from orchestrator.readers.logs.logged_runs import LoggedRun
from orchestrator.readers.parameters import named, seed_among, varying
from orchestrator.readers.spellings import name_spellings, settings_spelt_alike
from orchestrator.readers.table_runs import AUTO, MOST_RUNS
from orchestrator.readers.tables import ReadRuns
from orchestrator.records.notes import Note
from orchestrator.records.runs import Run, Table
from orchestrator.redaction import is_secret_name, redact, secret_values

SIDE = "side"  # the axis of --good and --bad

Params = Sequence[Mapping[str, str]]


def read_logs(paths: Sequence[str], wanted: Wanted) -> ReadRuns:
    logged, source = (
        _metrics_named_alike(find_runs(paths, wanted), wanted),
        " ".join(paths[:3]) + " ..." * (len(paths) > 3),
    )
    if len(logged) < 2:
        raise InputError(f"{source} holds one run. Give the runs to compare it with too, or --good PATH --bad PATH.")
    params = _params(logged, wanted)
    seed = _seed(params, wanted, source)
    if wanted.axes:
        return _table(logged, params, named(wanted.axes, params, source, "hyperparameter"), seed, [])
    axes, warnings = varying([{name: own[name] for name in own if name != FOLDER} for own in params], seed)
    # A name that is new for each run is a label. One that runs share may say what no hyperparameter does.
    if _count(params, axes) < _count(params, [*axes, FOLDER]) < len(params):
        axes.append(FOLDER)
    if not axes and len(logged) == 2:
        labels = labels_of([run.place for run in logged])
        axes, params = [FOLDER], [own | {FOLDER: label} for own, label in zip(params, labels, strict=True)]
    if not axes:
        raise InputError(
            f"{source} holds {len(logged)} runs, and neither hyperparameters nor folder names sort them into sides. "
            "Say which is which with --good PATH --bad PATH, or name folders as in torch=2.1/seed0."
        )
    return _table(logged, params, axes, seed, warnings)


def read_sides(good: Sequence[str], bad: Sequence[str], wanted: Wanted) -> ReadRuns:
    sides = {"good": find_runs(good, wanted), "bad": find_runs(bad, wanted)}
    if both := {run.place for run in sides["good"]} & {run.place for run in sides["bad"]}:
        raise InputError(f"The run {min(both)[-1]} is under both --good and --bad. Give it on one side.")
    logged = _metrics_named_alike(sides["good"] + sides["bad"], wanted)
    params = [
        own | {SIDE: side}
        for own, side in zip(_params(logged, wanted), (s for s in sides for _ in sides[s]), strict=True)
    ]
    seed = _seed(params, wanted, "The runs")
    axes = list(dict.fromkeys([SIDE, *named(wanted.axes, params, "The runs", "hyperparameter")]))
    others = [name for name in varying(params, seed)[0] if name not in (*axes, FOLDER)]
    tied = [name for name in others if _count(params, [name, SIDE]) == 2]
    levels = {name: [params[0].get(name, "unset"), params[-1].get(name, "unset")] for name in tied[:10]}
    warnings = [Note("sides-differ-in", levels=levels)] * bool(tied)
    warnings += [Note("column-counts-as-noise", column=name) for name in others[:10] if name not in tied]
    return _table(logged, params, axes, seed, warnings)


def _params(logged: Sequence[LoggedRun], wanted: Wanted) -> list[dict[str, str]]:
    if len(logged) > MOST_RUNS:
        raise InputError(f"These logs are over the limit of {MOST_RUNS:,} runs. Give fewer.")
    secrets = secret_values()
    # A trainer's own seed may be the one that it was given by default, so a folder's name comes first.
    merged = [run.params | names for run, names in zip(logged, from_names([run.place for run in logged]), strict=True)]
    shown = [
        {name: redact(value, secrets) for name, value in own.items() if not is_secret_name(name)} for own in merged
    ]
    return settings_spelt_alike(shown, [*wanted.axes, wanted.seed])


def _metrics_named_alike(logged: Sequence[LoggedRun], wanted: Wanted) -> list[LoggedRun]:
    names = name_spellings([run.curves for run in logged], [wanted.metric])
    return [
        replace(
            run,
            curves={names[name]: curve for name, curve in run.curves.items()},
            doubtful=tuple(names.get(name, name) for name in run.doubtful),
        )
        for run in logged
    ]


def _seed(params: Params, wanted: Wanted, source: str) -> str | None:
    if wanted.seed == AUTO:
        return seed_among(params)
    return wanted.seed and named([wanted.seed], params, source, "hyperparameter")[0]


def _count(params: Params, names: Sequence[str]) -> int:
    return len({tuple(map(own.get, names)) for own in params})


def _table(
    logged: Sequence[LoggedRun], params: Params, axes: Sequence[str], seed: str | None, warnings: Sequence[Note]
) -> ReadRuns:
    if seed in axes:
        raise InputError(f"'{seed}' is what the axes are measured against. Take it off the axes.")
    runs = []
    repeats: Counter[tuple[str | None, ...]] = Counter()
    for number, (run, own) in enumerate(zip(logged, params, strict=True)):
        levels, key = {axis: own[axis] for axis in axes if own.get(axis)}, tuple(map(own.get, [*axes, seed or ""]))
        runs.append(Run(id=str(number), axes=levels, seed=key[-1] or None, curves=run.curves, failure=run.failure))
        runs[-1] = replace(runs[-1], repeat=repeats[key] if key[-1] else 0)
        repeats[key] += 1
    runs, doubled = without_duplicates(runs, [""] * len(runs))
    # One line shows where a metric came from as well as one from each log does.
    remarks = {
        (note.code, repr(note.fields.get("metric", note))): note for run in logged[::-1] for note in run.warnings
    }
    lines = [note for note in remarks.values() if note.code == "printed-line"]
    warnings = [*warnings, *doubled, *(note for note in remarks.values() if note not in lines)]
    doubtful = list(dict.fromkeys(name for run in logged for name in run.doubtful))
    return ReadRuns(Table(tuple(runs), tuple(axes)), warnings, doubtful, printed_lines=lines)
