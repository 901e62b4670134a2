"""The words for what the probe warns of, and for cells that weren't what they were asked to be, with the remedies."""

from orchestrator.report.text.notes import Catalogue

SENTENCES: Catalogue = {
    "probe-not-loaded": "the probe never loaded, so it applied no setting and saw nothing",
    "let-probe-load": "Start Python without -I, -E or -S, and add to PYTHONPATH instead of replacing it.",
    "torch-not-imported": "{axis} had no effect, as the script never imported torch",
    "use-placeholder": "Put {{{axis}}} in the command, so that the script applies it.",
    "no-training-step": "the probe saw no training step",
    "check-script-trains": "It counts optimizer steps and backward passes. Check that the script trains, or compare "
    "one that only evaluates with `orch verify`.",
    "setting-not-in-force": "{asked} was asked for, and the script ran with {seen}",
    "parameters-on": lambda devices: f"its parameters on {' and '.join(devices)}",
    "tf32-on": "TF32 on",
    "tf32-off": "TF32 off",
    "leave-setting-alone": "Let the script leave that setting alone, or pass it as a placeholder in the command.",
    "other-interpreter": "the script ran under another Python than that of the cell's environment",
    "conda-packages-untested": "conda's {packages:and} differed between the files, and wasn't installed as stated",
    "use-conda": "Fix what the warnings say of those files, and run again with --fresh.",
    "use-plain-python": (
        "Start the script with plain `python`: no `activate`, `uv run`, `conda run` or program from elsewhere."
    ),
    "other-version-imported": "{name} {asked} was asked for, and the script imported {seen}",
    "check-shadowing": "Check that the command starts `python` by that name, and that nothing shadows the package.",
    "other-python-version": "Python {asked} was asked for, and the script ran under {seen}",
    "start-as-python": "Start it as `python`.",
    "shared-cache": "line {line} of {script} read {path}, which another cell saved",
    "unshare-cache": (
        "Delete that file, have the script keep it at a relative path or under {{out}}, and run again with --fresh."
    ),
    "old-cache": "line {line} of {script} read the cache {path}, which is older than the sweep",
    "delete-old-cache": (
        "Delete it, so that each cell makes its own, and run again with --fresh. "
        "If no axis can change what it holds, name it under `inputs`."
    ),
    "stopped-before-metric": "`steps` stopped the script before it printed {name}",
    "raise-steps": "Raise or drop `steps`, or shorten the run with the script's own option.",
    "metric-not-printed": "no value of {name} was found in the output",
    "installed-copy": "{file} changed, but both sides could import the installed copy of {package}",
    "install-editable": "Install that package with `pip install -e`.",
    "outside-the-workdir": "{file} changed, but it lies outside {workdir}, so both sides would import the same version",
    "widen-the-workdir": "Start orch in a folder that has it too, or name such a folder as the matrix's `workdir`.",
    "check-metric-name": "Check the name under `metrics` against `orch logs`, or give it a regular expression.",
    "no-cpu-kernel": "The crash is torch's own: it has no {precision} kernel for that layer on this CPU",
    "autocast-crash": (
        "The crash is over a dtype that orch's autocast brought in, and says nothing of how the model learns in "
        "{precision}. Cast that tensor, or put {{precision}} in the command and autocast in the script"
    ),
    "replicas-disagree": lambda rank, first, more: (
        f"The replicas disagree: at the end, rank {rank} differs from rank 0 in {first}"
        f"{f' and {more} more' * bool(more)}. "
        "Unless the model is sharded on purpose, its gradients aren't averaged or it started unequal"
    ),
    "nondeterministic-operations": lambda operations: (
        f"torch flags these operations as nondeterministic: {', '.join(operations)}."
    ),
    "replay-failed": "The replay of {cell} failed: {reason}",
    "probe-lost-in-shell": "The probe never loaded. If the shell script sets PYTHONPATH, let it keep what is there",
    "probe-fault": "The probe failed in {doing} ({cause}). The script ran on, and its record may have gaps.",
    "other-card": "The script chose a card by itself, and ran on {card}, which may not be the one that the cell was "
    "given. Remove the line that sets CUDA_VISIBLE_DEVICES: orch sets it for each cell.",
    "several-processes": "Several processes of one rank trained at once. The probe recorded only the first of them.",
    "no-optimizer-step": "The script ran backward passes, but none of its optimizers ever took a step.",
    "old-checkpoint": (
        "The script loaded the checkpoint {path}, which is older than the cell, so its runs may not start afresh. "
        "Remove the file, or name it under `inputs` if every run should start from it."
    ),
    "recording-ran-outside-code": (
        "In {label}, the code of {packages:and} came from outside the recorded folder, so its lines weren't followed. "
        "To have them followed, record from a folder that holds it."
    ),
    "saved-outside": lambda folder, is_checkpoint: (
        f"The script saved {'a checkpoint' if is_checkpoint else 'data'} in {folder}, outside the cell's folder, "
        "where cells may overwrite or read each other's. Save to a relative path, or under {out}."
    ),
}
