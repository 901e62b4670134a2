"""Runs the planned runs under the probe, and keeps the recording on disk up to date."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import time
import uuid
from pathlib import Path
from typing import Any, Sequence

from orchestrator.errors import OrchError
from orchestrator.probe.installing import path_with_shims, probe_files
from orchestrator.recorder import surroundings
from orchestrator.recorder.apart import Overlays
from orchestrator.recorder.inputs import commit_of, files_read
from orchestrator.recorder.options import Options
from orchestrator.recorder.passing import OutputReader, Signals, run_command
from orchestrator.recorder.plan import PlannedRun
from orchestrator.recorder.privacy import Scrubber, filled
from orchestrator.recorder.writing import write_recording

_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGPIPE, signal.SIGXCPU)
_LEAST_PAUSE = 1.0  # seconds between two savings


def workdir_of(command: Sequence[str]) -> Path:
    """The folder whose files are the user's own: this one, unless the script lies elsewhere."""
    here = Path.cwd()
    script = next((Path(word).resolve() for word in command if word.endswith(".py") and os.path.isfile(word)), None)
    return script.parent if script and here.resolve() not in script.parents else here


class Recorder:
    def __init__(self, options: Options, out: Path, scratch: Path, facts: dict[str, Any]) -> None:
        """`facts` go into the manifest."""
        self._options, self._out, self._scratch = options, out, scratch
        self._command = list(map(filled, options.command))
        self._workdir = workdir_of(self._command)
        self.scrubber = Scrubber(self._command, Path.cwd(), keeps_log="log" in options.holds)
        self.signals = Signals()
        self.folders: dict[str, Path] = {}
        self.manifest: dict[str, Any] = {
            "id": uuid.uuid4().hex,
            "created": time.time(),
            "finished": False,
            "label": options.label,
            "command": self._command,
            "holds": options.holds,
            "metrics": list(options.metrics),
            "code": surroundings.settings_files(self._command),
            "outside": [],
            "runs": [],
            **commit_of(self._workdir),
            **facts,
        }
        self._sources: dict[str, str] = {}
        self._reader: OutputReader | None = None
        self._save_at = time.monotonic() + _LEAST_PAUSE
        for name, content in probe_files().items():
            (scratch / "probe" / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / "probe" / name).write_bytes(content)

    def run(self, planned: PlannedRun, overlays: Overlays) -> int:
        name = str(len(self.folders))
        folder = self.folders[name] = self._scratch / f"run{name}"
        folder.mkdir()
        if planned.follows and (handed := self._scratch / "handed" / planned.follows).is_dir():
            (folder / "handed").symlink_to(handed)
        entry = {
            "name": name,
            "seed": planned.seed or 0,
            "seeded": planned.seed is not None,
            "is_look": planned.is_look,
        }
        started = time.time()
        entry.update(steps=planned.steps, watch=planned.watch, started=started, failure="killed")
        self.manifest["runs"].append(entry)
        reads = (self._options.metrics and not planned.is_look) or "log" in self._options.holds
        self._reader = OutputReader(folder, self._options.metrics, self.scrubber.secrets) if reads else None
        command = [word.replace("{seed}", str(planned.seed or 0)) for word in self._command]
        variables = {**os.environ, **self._variables(planned, folder), **overlays.variables(planned, name)}
        status = run_command(command, variables, self.signals, self._save_if_due, self._reader, quiet=planned.is_look)
        if self._reader:
            self._reader.flush(at_end=True)
        entry.update(exit_code=status, seconds=time.time() - started, **self._outcome(status, folder))
        return status

    def _variables(self, planned: PlannedRun, folder: Path) -> dict[str, str]:
        orders = {
            "steps": planned.steps,
            "watch": planned.watch,
            "own_folders": [str(self._workdir), os.getcwd()],
            "inputs": [],
        }
        script_seeds = planned.seed is None or any("{seed}" in word for word in self._command)
        path = os.environ.get("PATH", os.defpath)
        return {
            "PATH": path_with_shims(self._command[0], path, self._scratch / "probe", self._scratch / "shims"),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(self._scratch / "probe"), os.environ.get("PYTHONPATH")])),
            "ORCH_PROBE": json.dumps(orders),
            "ORCH_PROBE_FOLDER": str(folder),
            "ORCH_PROBE_SEED": "" if script_seeds else str(planned.seed),
        }

    def _outcome(self, status: int, folder: Path) -> dict[str, Any]:
        crashes = surroundings.surroundings_of(folder, "crash")
        crash = next((crash for crash in crashes if crash["frames"]), crashes[0] if crashes else None)
        # A script that answers a signal by saving and leaving with 0 hasn't reached its end either.
        if self.signals.ending or -status in _FROM_OUTSIDE or status - 128 in _FROM_OUTSIDE:
            return {"failure": "killed"}
        if status == 0 or crash is None:
            return {"failure": "crash" if status else None}
        failure = "out-of-memory" if crash["out_of_memory"] else "environment" if crash["by_probe"] else "crash"
        return {"failure": failure, "error": crash["error"], "traceback": crash["frames"]}

    def _save_if_due(self) -> None:
        """So that a job that is killed outright leaves a recording. Saving takes about 1% of the time."""
        if (began := time.monotonic()) < self._save_at:
            return
        if self._reader:
            self._reader.flush()
        with contextlib.suppress(OrchError, OSError):  # the job goes on, and the last saving reports it
            self.save(is_final=False)
        pause = min(100 * (time.monotonic() - began), (time.time() - self.manifest["created"]) / 10)
        self._save_at = time.monotonic() + max(pause, _LEAST_PAUSE)

    def save(self, *, is_final: bool) -> None:
        for folder in self.folders.values():
            for file in surroundings.surroundings_of(folder, "code"):
                self.manifest["code"].setdefault(file["file"], file["digest"])
                if "source" in self._options.holds and file["file"] not in self._sources:
                    with contextlib.suppress(OSError):
                        self._sources[file["file"]] = Path(file["path"]).read_text("utf-8", "replace")
            for module in surroundings.surroundings_of(folder, "outside"):
                self.manifest["code"].setdefault(f"module {module['module']}", module["digest"])
                self.manifest["outside"] = sorted({*self.manifest["outside"], module["module"].partition(".")[0]})
        environments = [surroundings.environment_of(folder) for folder in list(self.folders.values())[:1]]
        checkout = self._workdir if "commit" in self.manifest else None
        with_values = "values" in self._options.holds
        reads = files_read(self.folders.values(), self._command, with_values=with_values, checkout=checkout)
        self.manifest.update(finished=is_final, environments=environments, reads=reads)
        write_recording(self._out, self.manifest, self.folders, self.scrubber, sources=self._sources, is_final=is_final)
