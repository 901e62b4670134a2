"""The recorder from its flags to its exit status."""

from __future__ import annotations

import itertools
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import NoReturn, Sequence

from orchestrator.errors import InputError, OrchError
from orchestrator.files import write_failure
from orchestrator.owned_folders import OwnedFolder, remove_abandoned
from orchestrator.phrases import counted, listed
from orchestrator.recorder import ranks
from orchestrator.recorder.apart import Overlays
from orchestrator.recorder.following import unpack_leader
from orchestrator.recorder.options import Options, parse
from orchestrator.recorder.passing import end_with
from orchestrator.recorder.plan import PlannedRun, plan_runs, settings_in
from orchestrator.recorder.privacy import filled
from orchestrator.recorder.recording import Recorder
from orchestrator.recorder.standalone import write_standalone
from orchestrator.recorder.surroundings import observed_in, records_in
from orchestrator.recorder.writing import check_target, contents
from orchestrator.recording_file import SUFFIX
from orchestrator.redaction import redact


def main(words: Sequence[str], standalone: str | None = None) -> int:
    """`standalone` is the path of the one-file recorder, if that is what runs. A negative status is a signal."""
    try:
        options = parse(words, f"python {Path(standalone).stem}.pyz" if standalone else "orch record")
        if options.standalone:
            write_standalone(options.standalone)
            _say(f"Wrote {options.standalone}. Copy it to the other machine, and there run:")
            print(f"  python {options.standalone.name} --out there.orch -- python train.py", file=sys.stderr)
            return 0
        return record(options, standalone)
    except OrchError as error:
        _say(redact(str(error)))
        return error.status


def main_and_exit(words: Sequence[str]) -> NoReturn:
    end_with(main(words))


def _say(text: str) -> None:
    try:
        print(f"orch: {text}", file=sys.stderr, flush=True)
    except OSError:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115 - the terminal is gone, and the status must still be passed on


def record(options: Options, standalone: str | None) -> int:
    rank, recorders = ranks.own_place()
    out = _target(options, is_shared=recorders > 1)
    # Slurm may start the command on other nodes, which share the job's folder but not /tmp.
    parent = out.absolute().parent if "SLURM_JOB_ID" in os.environ and recorders == 1 else None
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned(out.parent)
        own = common = OwnedFolder(".orch-record-", parent)
        if recorders > 1:
            common = OwnedFolder(".orch-ranks-", out.absolute().parent, name=ranks.job_name(out))
    except OSError as error:
        raise write_failure(out, error) from error
    scratch = own.path
    for lock in filter(None, (own.lock, common.lock)):
        os.set_inheritable(lock, True)  # a job that outlives its recorder still needs the folder
    try:
        leader = unpack_leader(options.follow, scratch / "handed") if options.follow else None
        facts = {"program": standalone or "orch", "rank": rank, "follows": leader and leader.id}
        recorder = Recorder(options, ranks.part_of(out, rank).absolute(), scratch, facts)
        runs = plan_runs(options, settings_in(recorder.scrubber.data(options.command)), leader)
        if recorders > 1 and not any("operators" in each for each in options.orders):
            # The ranks' meeting place may not serve twice, so the one run takes the orders for lines.
            runs = [replace(run, watch=runs[0].watch) if options.orders else run for run in runs if not run.is_look]
        if not os.access(out.parent, os.W_OK):
            raise InputError(f"Can't write in {out.absolute().parent}. Give --out a file in a folder of your own.")
        statuses, overlays = [], Overlays(runs, common.path, out.absolute())
        for run in runs:
            if run.is_look:
                _say(f"A short run of {counted(run.steps or 0, 'step')} comes first, with its output hidden.")
            status = _run(recorder, run, overlays, options)
            statuses += [] if run.is_look and not recorder.signals.ending else [status]
            if recorder.signals.ending:
                break
        status = next(filter(None, statuses), 0)
        try:
            _finish(recorder, out, rank, recorders)
        except OrchError as error:
            _say(str(error))
            return status or error.status
        finally:
            if not rank and (kept := overlays.kept()):
                _say(f"What the runs wrote is in {out.with_name(kept.name)}, in a folder for each seed.")
        return status
    except OSError as error:
        raise write_failure(scratch, error) from error
    finally:
        own.remove()
        if not rank:  # which has waited for the others
            common.remove()


def _target(options: Options, *, is_shared: bool) -> Path:
    if shutil.which(filled(options.command[0])) is None:
        hint = "Put `python` before it." if options.command[0].endswith(".py") else "Check its spelling, and PATH."
        raise InputError(f"There is no program {options.command[0]!r} to run. {hint}")
    names = (Path(f"recording{f'-{number}' if number > 1 else ''}{SUFFIX}") for number in itertools.count(1))
    out = options.out or next(path for path in names if is_shared or not path.exists())
    check_target(out)
    if options.follow and options.follow.resolve() == out.resolve():
        raise InputError(f"--out {out} would replace the recording that is followed. Name another file.")
    return out


def _run(recorder: Recorder, run: PlannedRun, overlays: Overlays, options: Options) -> int:
    try:
        return recorder.run(run, overlays)
    except OSError as error:
        raise InputError(f"Can't run {options.command[0]!r}: {error.strerror or error}.") from error


def _finish(recorder: Recorder, out: Path, rank: int, recorders: int) -> None:
    asked = [recorder.folders[run["name"]] for run in recorder.manifest["runs"] if not run["is_look"]]
    observed = observed_in(asked[0]) if asked else {}
    others = range(1, observed.get("world_size", 1) if rank == 0 and recorders > 1 else 1)
    missing = [other for other in others if not (asked[0] / f"trace.rank{other}.jsonl").exists()]
    started, signals = recorder.manifest["created"], recorder.signals
    if missing:
        recorder.save(is_final=False)
    parts = ranks.take_in_parts(out, missing, recorder.folders, started, lambda: bool(signals.ending))
    recorder.save(is_final=True)
    for part in parts:
        part.unlink()
    if rank:
        return
    steps = max((_steps_in(folder) for folder in asked), default=0)
    device = " ".join(filter(None, [observed.get("device"), observed.get("gpu") and f"({observed['gpu']})"]))
    ran = f"{counted(len(asked), 'run')} of {counted(steps, 'step')}" + (f" on {device}" if device else "")
    ran += f", with torch {observed['torch']}" if "torch" in observed else ""
    _say(f"Wrote {out} ({out.stat().st_size / 1e3:,.0f} kB): {ran}. {contents(recorder.manifest['holds'])}")
    if outside := recorder.manifest["outside"]:
        _say(f"The code of {listed(outside)} came from outside this folder, so its lines aren't followed.")
    if late := len(missing) - len(parts):
        _say(f"It lacks {counted(late, 'rank')}, whose files didn't appear beside it in time.")
    if not steps:
        _say(_why_no_steps(observed))


def _steps_in(folder: Path) -> int:
    blocks = records_in(folder / "trace.jsonl", '"steps"')
    ends = (block["first"] + max(map(len, block["values"].values())) for block in blocks if "first" in block)
    return max(ends, default=0)


def _why_no_steps(observed: dict[str, object]) -> str:
    if "python" not in observed:
        return (
            "No Python 3.8+ reported to the recorder. Put the recorder inside the job script or container, just before "
            "`python`. Don't give that Python -E or -I, and add to PYTHONPATH rather than replacing it."
        )
    if "torch" in observed:
        return "The command made no optimizer step, so it is compared by its models' outputs and by any --metric."
    return "The command didn't import torch, so there are no curves but those of --metric."
