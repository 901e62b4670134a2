"""Which writes go to the disk itself: downloads, libraries' own caches, locks and temporary files."""

from __future__ import annotations

import os
import stat
import sys

from ..process.frames import is_script, module_of
from .places import TEMPORARY, Place, is_marked, mark, variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# They key and check what they keep, wherever the user has put it. Their modules that save a user's files aren't here.
_KEEPERS = (
    *("huggingface_hub.file_download.", "huggingface_hub._snapshot_download.", "huggingface_hub._local_folder."),
    *("datasets.builder.", "datasets.load.", "datasets.download.", "transformers.dynamic_module_utils."),
    *("torch.hub.", "torch._inductor.", "torch._dynamo.pgo.", "torch.utils.cpp_extension.", "triton.", "numba."),
    *("torch._functorch._aot_autograd.autograd_cache.", "tiktoken.", "pooch.", "kagglehub.", "ray._private."),
    *(() if variable("ORCH_PROBE_TRIAL") else ["mlflow.store."]),
)
_LOCKERS = ("filelock.", "fasteners.", "portalocker.")
_HOME = os.path.realpath(variable("HOME") or os.path.expanduser("~"))
_CACHES = os.path.realpath(variable("XDG_CACHE_HOME") or f"{_HOME}/.cache")
_APPLICATION_FOLDERS = (_CACHES, *(f"{_HOME}/{name}" for name in (".config", ".local/share", "Library/Caches")))


def is_shared(place: Place) -> bool:
    if place.kind not in (0, stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
        return True
    frames, frame = [], sys._getframe()
    while frame:
        frames += [] if module_of(frame).startswith("_orch_probe.") else [frame]
        frame = frame.f_back  # type: ignore[assignment]
    inner = frames[: next((number for number, frame in enumerate(frames) if is_script(frame)), None)]
    modules = [module_of(frame) for frame in inner]
    if modules[:1] == ["tempfile."] and not place.kind and place.parent.path in TEMPORARY:
        mark("temporary", place.path)  # no other run knows its name, and other programs may need it
        return True
    is_lock = any(module.startswith(_LOCKERS) for module in modules) and not (place.below and place.below.st_size)
    if (is_lock and place.parent.below) or any(module.startswith(_KEEPERS) for module in modules):
        return True
    is_new = not place.kind or is_marked("downloaded", place.path)
    if is_new and (_is_a_librarys(place.path, modules) or _is_downloading(frames)):
        mark("downloaded", place.path)
        return True
    return False


def _is_a_librarys(path: str, modules: list[str]) -> bool:
    """Such as ~/.cache/clip or ~/.keras, while that library is at work."""
    names = {module.partition(".")[0].lower() for module in modules} - {"__main__", "torch"}  # as in torch.save
    names |= {"huggingface"} if names & {"datasets", "evaluate", "huggingface_hub", "transformers"} else set()
    folders = [f"{parent}/{name}/" for name in names for parent in _APPLICATION_FOLDERS]
    folders += [f"{_HOME}/.{name}/" for name in names]
    return f"{path}/".lower().startswith(tuple(map(str.lower, folders)))


def _is_downloading(frames: list[Any]) -> bool:
    """All that goes with a download is shared, such as its unpacking, since the next run will skip it too."""
    from ..process.cache_idiom import fetches_what_is_missing

    probe = getattr(sys.modules.get("_orch_probe.hooks.attaching"), "_probe", None)
    for frame in frames:
        if not is_script(frame):
            if "download" in frame.f_code.co_name.lower() or frame.f_code.co_name.startswith("fetch_"):
                return True
        elif not (probe and probe.recorder.step) and fetches_what_is_missing(frame.f_code.co_filename, frame.f_lineno):
            return True
    return False
