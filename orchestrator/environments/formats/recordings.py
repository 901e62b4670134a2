"""The environment that a recording was made in."""

import re
from dataclasses import replace
from pathlib import Path

from orchestrator.environments.formats.builder import DescriptionBuilder
from orchestrator.environments.formats.conda import add_conda_package
from orchestrator.errors import InputError
from orchestrator.recording_file import RecordingFile, damaged, numerical_variables
from orchestrator.records.environments import Description
from orchestrator.records.recordings import RecordedEnvironment, Recording

# Only these reach a requirements file, so a stranger's name or version can't carry an address or an option.
_NAME = re.compile(r"[A-Za-z0-9]([\w.-]{0,200}[A-Za-z0-9])?", re.ASCII)
_VERSION = re.compile(r"\w[\w.+!]{0,100}", re.ASCII)
_FACTS = ("os", "libc", "cpu", "gpu", "driver", "cuda", "cudnn", "device")


def read_recording(file: RecordingFile) -> Recording:
    from pydantic import TypeAdapter, ValidationError

    try:
        recording = TypeAdapter(Recording).validate_python(file.manifest)
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(file.path, f"at {'.'.join(map(str, first['loc']))[:80]}: {first['msg']}") from error
    if not recording.runs or any(not 0 <= run.environment < len(recording.environments) for run in recording.runs):
        raise damaged(file.path, "it lists no run, or a run without an environment")
    # Those that count no lines were written before any value was withheld.
    return replace(recording, holds=(*recording.holds, "values")) if recording.lines is None else recording


def describe_recording(path: Path) -> Description:
    environments = read_recording(RecordingFile(path)).environments
    if any(each.packages != environments[0].packages for each in environments):
        raise InputError(f"{path} is a sweep over several environments. `orch analyze {path}` tells them apart.")
    if not environments[0].packages:
        raise InputError(f"{path} names no package, since no Python reported to the recorder. Record it again.")
    return described(environments[0], path)


def described(environment: RecordedEnvironment, source: Path) -> Description:
    builder = DescriptionBuilder(source, files=[source.absolute()])
    for name, version, build in environment.conda:
        if _NAME.fullmatch(name) and _VERSION.fullmatch(version) and _VERSION.fullmatch(build):
            add_conda_package(name, version, build, str(source), builder)
    builder.packages, builder.requirements, builder.conda = {}, {}, set()
    for name, version in environment.packages.items():
        if name in environment.local:
            builder.native[name] = version  # compared, and never installed
        elif _NAME.fullmatch(name) and _VERSION.fullmatch(version):
            builder.add_listed(name, version, str(source))
    builder.python = environment.python if re.fullmatch(r"\d+\.\d+[\w.+]{0,20}", environment.python) else None
    builder.facts |= {name: value for name, value in environment.facts.items() if name in _FACTS}
    builder.variables = numerical_variables(environment.variables)
    return builder.finish("pip-list")
