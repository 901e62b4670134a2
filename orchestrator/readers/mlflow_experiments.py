"""Reads an MLflow experiment as a table of runs, whoever wrote it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from orchestrator.errors import InputError, OrchError, suggestion
from orchestrator.readers.parameters import named, seed_among, varying
from orchestrator.readers.spellings import name_spellings, settings_spelt_alike
from orchestrator.readers.table_runs import AUTO, MOST_RUNS
from orchestrator.records.notes import Note
from orchestrator.records.runs import Curve, Run, Table
from orchestrator.redaction import is_secret_name, redact, secret_values
from orchestrator.store.mlflow.client import connect, is_server, sqlite_path

PAGE = 500

_FAILURES = {"FAILED": "crash", "KILLED": "killed"}


def read_experiment(
    uri: str, name: str, *, axes: Sequence[str] = (), metric: str | None = None, seed: str | None = AUTO
) -> tuple[Table, list[Note]]:
    """The runs that ended, and warnings. With no `axes`, the params that vary are the axes."""
    if (path := sqlite_path(uri)) and not path.is_file():
        raise InputError(f"There is no MLflow database at {path}. Give its address with --tracking-uri.")
    source = f"Experiment '{name}'"
    try:
        client = connect(uri)
        found = list(_all_runs(client, _experiment_id(client, name, uri), source))
        ended, params, warnings = _training_runs(found, source)
        params = settings_spelt_alike(params, [*axes, seed])
        seed_name = seed_among(params) if seed == AUTO else seed and named([seed], params, source, "param")[0]
        chosen, passed_over = (named(axes, params, source, "param"), []) if axes else varying(params, seed_name)
        if seed_name in chosen:
            raise InputError(f"{source}: '{seed_name}' is what the axes are measured against. Take it off the axes.")
        names = name_spellings([run.data.metrics for run in ended], [metric])
        only = named([metric], [dict.fromkeys(names.values())], source, "metric") if metric else None
        read = {
            name: alike for name, alike in names.items() if (alike in only if only else not name.startswith("system/"))
        }
        with ThreadPoolExecutor(8 if is_server(uri) else 1) as pool:
            curves = list(pool.map(lambda run: _curves(client, run, read), ended))
    except OrchError:
        raise
    except Exception as error:  # MLflow passes on whatever its HTTP and SQL libraries raise
        reason = str(error).splitlines()[0][:300] if str(error) else type(error).__name__
        raise OrchError(f"Can't read MLflow at {redact(uri)}: {redact(reason)}") from error
    return _table(ended, params, curves, chosen, seed_name), warnings + passed_over


def _experiment_id(client: Any, name: str, uri: str) -> str:
    """Looked up by name, and never put into a filter."""
    experiment = client.get_experiment_by_name(name)
    if experiment is None or experiment.lifecycle_stage == "deleted":
        known = [other.name for other in client.search_experiments(max_results=1000)]
        raise InputError(f"MLflow at {redact(uri)} has no experiment '{name}'.{suggestion(name, known)}")
    return str(experiment.experiment_id)


def _all_runs(client: Any, experiment_id: str, source: str) -> Iterator[Any]:
    token, count = None, 0
    while True:
        page = client.search_runs([experiment_id], max_results=PAGE, order_by=["start_time ASC"], page_token=token)
        if (count := count + len(page)) > MOST_RUNS:
            raise InputError(
                f"{source} is over the limit of {MOST_RUNS:,} runs. Export the ones to compare as a table."
            )
        yield from page
        if not (token := page.token):
            return


def _training_runs(found: Sequence[Any], source: str) -> tuple[list[Any], list[dict[str, str]], list[Note]]:
    """Leaves out parents and unfinished runs. A child has its parent's params too."""
    by_id = {run.info.run_id: run for run in found}
    parents = {run.data.tags.get("mlflow.parentRunId") for run in found}
    leaves = [run for run in found if run.info.run_id not in parents]
    over = [run for run in leaves if run.info.status == "FINISHED" or run.info.status in _FAILURES]
    ended = [run for run in over if run.data.metrics or (run.info.status in _FAILURES and run.data.params)]
    if not ended:
        raise InputError(f"{source} has no finished run with a metric.")
    secrets = secret_values()
    params = []
    for run in ended:
        parent = by_id.get(run.data.tags.get("mlflow.parentRunId"))
        own = {**(parent.data.params if parent else {}), **run.data.params}
        params.append({name: redact(value, secrets) for name, value in own.items() if not is_secret_name(name)})
    left_out = {"runs-still-running": len(leaves) - len(over), "runs-without-metrics": len(over) - len(ended)}
    return ended, params, [Note(code, count=n, runs=len(leaves)) for code, n in left_out.items() if n]


def _curves(client: Any, run: Any, names: Mapping[str, str]) -> dict[str, Curve]:
    logged = [name for name in run.data.metrics if name in names]
    return {names[name]: _curve(client.get_metric_history(run.info.run_id, name)) for name in logged}


def _curve(history: Sequence[Any]) -> Curve:
    """A step that was logged again keeps its last value. Points logged with no step count in their order."""
    points = sorted(history, key=lambda point: point.timestamp)
    stepless = len({point.step for point in points}) == 1 < len(points)
    by_step = dict(enumerate(points)) if stepless else {point.step: point for point in points}
    steps = sorted(by_step)
    values = np.array([by_step[step].value for step in steps], dtype=float)
    # MLflow stores an infinity as the largest float.
    return Curve(
        np.array(steps, dtype=np.int64), np.where(np.abs(values) > 1.7e308, np.copysign(math.inf, values), values)
    )


def _table(
    ended: Sequence[Any],
    params: Sequence[dict[str, str]],
    curves: Sequence[dict[str, Curve]],
    axes: Sequence[str],
    seed_name: str | None,
) -> Table:
    runs = []
    repeats: Counter[tuple[Any, ...]] = Counter()
    for run, own, recorded in zip(ended, params, curves, strict=True):
        levels = {axis: own[axis] for axis in axes if axis in own}
        seed = own.get(seed_name) if seed_name else None
        failure = run.data.tags.get("orch.failure") or _FAILURES.get(run.info.status)
        key = (*levels.items(), seed)
        repeat = repeats[key] if seed else 0
        runs.append(Run(id=run.info.run_id, axes=levels, seed=seed, repeat=repeat, curves=recorded, failure=failure))
        repeats[key] += 1
    return Table(tuple(runs), tuple(axes))
