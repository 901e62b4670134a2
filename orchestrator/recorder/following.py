"""`--follow`: takes the seed, the steps and the tensors from another machine's recording, and no order of its own."""

from __future__ import annotations

from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.recorder.plan import Leader
from orchestrator.recording_file import RecordingFile, damaged


def unpack_leader(path: Path, folder: Path) -> Leader:
    file = RecordingFile(path)
    try:
        runs = [run for run in file.manifest["runs"] if run["watch"].get("lockstep", {}).get("role") == "lead"]
        if not runs or "tensors" not in file.manifest["holds"]:
            raise InputError(f"{path} holds no tensors to follow. Record it with --watch STEPS --lead.")
        run, names = runs[-1], [str(int(each["name"])) for each in runs]
        ranks = {name.split("/")[4] for name, _, _ in file.checksums if "/files/lockstep/" in name}
        windows = [[int(first), int(last)] for first, last in run["watch"]["asked"]]
        seed = int(run["seed"]) if run["seeded"] else None
        leader = Leader(str(file.manifest["id"]), names, seed, windows, max(len(ranks), 1))
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise damaged(path, f"its list of runs can't be read ({error!r})") from error
    file.unpack(lambda run, name: folder / run / name[6:] if run in leader.runs and name.startswith("files/") else None)
    return leader
