"""Sorts what good and bad environments hold into suspects and cleared."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from orchestrator.environments.interpreters import minor, numbers
from orchestrator.environments.known_changes import known_changes
from orchestrator.environments.torch_builds import build_of, cuda_of, is_torch_library, public_version
from orchestrator.environments.versions import same_version
from orchestrator.records.environments import NOT_INSTALLED, Description, EnvironmentDiff, SideValues

# Most likely to touch a run's numbers first. Whatever matches none of these comes after them.
_NUMERICS = tuple(
    map(
        re.compile,
        (
            r"gpu",
            r"torch|torch build",
            r"cuda|rocm|cuda available",
            r"numpy",
            r"torch(vision|audio|text|codec|data)",
            r"pillow(-simd)?|imageio.*|opencv.*|scikit-image|albumentations|kornia|librosa|soundfile|av|decord|h5py"
            r"|scipy|pandas|pyarrow|scikit-learn|numba|datasets|tokenizers|sentencepiece|gym(nasium)?",
            r"transformers|diffusers|accelerate|peft|trl|timm|(pytorch-)?lightning|deepspeed|apex|bitsandbytes|xformers"
            r"|flash-attn|einops|torchmetrics|torch-(geometric|scatter|sparse|cluster)|jax(lib)?|tensorflow|keras",
            r"driver|gpu count|cpu|(system )?cudnn|cuda toolkit|cudatoolkit|nccl|mkl|(lib)?(open)?blas|env\..*",
        ),
    )
)
_PLATFORM = re.compile(r"python|os|libc|gcc|debug build")
_PYTHON_TAG = re.compile(r"py[\d.]+")
_REBUILD = re.compile(r"h[0-9a-f]{7,8}|py|[\d._]")
_PIPS_OWN = ("pip", "setuptools", "wheel", "distribute")
_BUILD_TAG = re.compile(r"\+(cu\d+|cpu|rocm[\d.]+)$")
_ALWAYS_IN_A_DUMP = re.compile(r".*(torch|numpy).*")  # collect_env lists only packages with certain words in their name

Values = dict[str, str]


def diff_descriptions(good: Sequence[Description], bad: Sequence[Description]) -> EnvironmentDiff:
    """A bad side's value that some good side shares is cleared. One that is known to differ is a suspect."""
    stated = {id(description): values_of(description) for description in (*good, *bad)}
    packages = {name for description in (*good, *bad) for name in description.requirements}
    # Without a build string, a conda package may be a library that pip never lists. One with a marker may be for
    # another platform.
    certain = {
        name
        for one in (*good, *bad)
        for name in one.requirements
        if (name not in one.conda or name in one.builds or is_numerical(name)) and ";" not in one.requirements[name][0]
    }
    may_be_unlisted = packages - certain

    def side(descriptions: Sequence[Description], name: str) -> list[str]:
        is_comparable = [one.kind.startswith("conda") or name not in may_be_unlisted for one in descriptions]
        lacking = [
            NOT_INSTALLED if name in packages and comparable and _lacks(one, name) else ""
            for one, comparable in zip(descriptions, is_comparable, strict=True)
        ]
        values = (stated[id(one)].get(name, other) for one, other in zip(descriptions, lacking, strict=True))
        return _distinct([value for value in values if value])

    suspects, cleared, unknown = list[SideValues](), list[SideValues](), list[SideValues]()
    for name in sorted(packages.union(*stated.values()), key=_rank):
        on_good, on_bad = side(good, name), side(bad, name)
        unshared = [value for value in on_bad if not any(_is_same(value, other) for other in on_good)]
        differing = [value for value in unshared if not any(_may_be_same(value, other) for other in on_good)]
        contrast = SideValues(
            name=name, good=tuple(on_good), bad=tuple(differing or on_bad), numerics=is_numerical(name)
        )
        if differing and (on_good or name.startswith("env.")):  # a variable that a file sets is unset elsewhere
            suspects.append(contrast)
        elif builds := _other_builds(name, good, bad, contrast):
            suspects.append(builds)
        elif on_bad and not unshared:
            cleared.append(contrast)
        elif {*on_good, *on_bad} != {NOT_INSTALLED}:
            unknown.append(contrast)
    # Within each kind, what is known to differ comes before what only one side has.
    suspects.sort(key=lambda one: (not one.numerics, (NOT_INSTALLED,) in (one.good, one.bad)))
    return EnvironmentDiff(
        suspects=tuple(suspects),
        cleared=tuple(cleared),
        unknown=tuple(unknown),
        hints=known_changes([stated[id(one)] for one in good], [stated[id(one)] for one in bad]),
        notes=tuple(dict.fromkeys(note for description in (*good, *bad) for note in description.notes)),
    )


def _other_builds(
    name: str, good: Sequence[Description], bad: Sequence[Description], versions: SideValues
) -> SideValues | None:
    """One version of a conda package can be built in several ways, as with `blas=1.0=mkl` and `blas=1.0=openblas`."""
    on_good, on_bad = ([one.builds.get(name, "") for one in side] for side in (good, bad))
    # A mere rebuild is worth naming only where it could touch the numbers.
    noise = _PYTHON_TAG if versions.numerics else _REBUILD

    def is_known(build: str) -> bool:
        """A file may give a pattern, such as `*mkl`."""
        return any(
            noise.sub("", build) == noise.sub("", one) or fnmatch(build, one) or fnmatch(one, build) for one in on_good
        )

    other = [build for build in dict.fromkeys(on_bad) if build and not is_known(build)]
    if not (all(on_good) and other and versions.bad):
        return None
    if name == "torch":
        return SideValues(name="torch build", good=tuple(dict.fromkeys(on_good)), bad=tuple(other), numerics=True)
    label = "{}" if versions.bad[0] == "*" else f"{versions.bad[0]} ({{}})"
    labelled = [tuple(map(label.format, dict.fromkeys(side))) for side in (on_good, other)]
    return replace(versions, good=labelled[0], bad=labelled[1])


def values_of(description: Description) -> Values:
    """All that a description states, with torch's version apart from its build."""
    ranges = {
        name: _range(lines) for name, lines in description.requirements.items() if name not in description.packages
    }
    packages = {name: _BUILD_TAG.sub("", version) for name, version in description.packages.items()}
    values = {**description.native, **ranges, **packages, **_torch_build(description), **description.facts}
    values |= {f"env.{name}": value for name, value in description.variables.items()}
    return {name: value for name, value in {**values, "python": description.python}.items() if value}


def is_numerical(name: str) -> bool:
    return _rank(name)[0] <= len(_NUMERICS)


def _rank(name: str) -> tuple[int, str]:
    tier = next((tier for tier, pattern in enumerate(_NUMERICS) if pattern.fullmatch(name)), None)
    if tier is None:
        tier = len(_NUMERICS) + (0 if is_torch_library(name) else 1 if _PLATFORM.fullmatch(name) else 2)
    return tier, name


def _torch_build(description: Description) -> Values:
    version = description.packages.get("torch", "")
    build = build_of(version)
    runtimes = (found for name, found in description.packages.items() if name.startswith("nvidia-cuda-runtime"))
    values = {"cuda": "none" if build == "cpu" else cuda_of(build) or minor(next(runtimes, ""))}
    if version:
        values["torch"] = public_version(version)
    if build.startswith("rocm"):
        values["rocm"] = build.removeprefix("rocm")
    elif build and not _BUILD_TAG.search(version):
        values["torch build"] = build
    return values


def _range(lines: Sequence[str]) -> str:
    needs = [Requirement(line) for line in lines]
    # conda's packages stand in `pip freeze` with the folder that they were built in, which says nothing.
    stated = (need.url or str(need.specifier) for need in needs)
    return " or ".join(text for text in stated if text and not text.startswith("file:"))


def _lacks(description: Description, name: str) -> bool:
    """Whether the description would name the package if it were installed."""
    if name in description.requirements:
        return False
    if description.kind == "collect-env":
        return bool(_ALWAYS_IN_A_DUMP.fullmatch(name)) and len(description.packages) > 1
    if description.kind in ("requirements", "conda-file"):
        # A file of nothing but exact versions is taken for a listing. `pip freeze` leaves out pip's own tools.
        frozen = all(
            name in description.packages or "@" in lines[0] for name, lines in description.requirements.items()
        )
        return frozen and name not in _PIPS_OWN
    return description.kind != "lock-file" or name not in _PIPS_OWN


def _is_same(one: str, other: str) -> bool:
    """Two environments that both say `>=1.2` may hold different versions, so a range clears nothing."""
    return not _is_range(one) and same_version(one, other)


def _is_range(value: str) -> bool:
    return value.startswith(("<", ">", "=", "!", "~")) or (bool(numbers(value)) and value.endswith("*")) or value == "*"


def _may_be_same(one: str, other: str) -> bool:
    """Whether either is a range that leaves room for the other. Of two ranges, their bounds are tried."""
    for wide, narrow in ((one, other), (other, one)):
        if wide == "*":
            return True
        if _is_range(wide):
            versions = re.findall(r"\d+(?:\.\d+)*", narrow) if _is_range(narrow) else [narrow]
            with suppress(ValueError):
                allowed = [SpecifierSet(f"=={part}" if part[0].isdigit() else part) for part in wide.split(" or ")]
                if wide == narrow or any(rule.contains(v, prereleases=True) for rule in allowed for v in versions):
                    return True
    return False


def _distinct(values: Sequence[str]) -> list[str]:
    return [
        value for place, value in enumerate(values) if not any(same_version(value, other) for other in values[:place])
    ]
