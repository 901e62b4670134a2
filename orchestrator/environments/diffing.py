"""Sorts what good and bad environments hold into suspects and cleared."""

import re
from collections.abc import Sequence

from packaging.requirements import Requirement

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
_BUILD_TAG = re.compile(r"\+(cu\d+|cpu|rocm[\d.]+)$")
_ALWAYS_IN_A_DUMP = re.compile(r".*(torch|numpy).*")  # collect_env lists only packages with certain words in their name

Values = dict[str, str]


def diff_descriptions(good: Sequence[Description], bad: Sequence[Description]) -> EnvironmentDiff:
    """A bad side's value that some good side shares is cleared. Every other is a suspect."""
    stated = {id(description): values_of(description) for description in (*good, *bad)}
    packages = {name for description in (*good, *bad) for name in description.requirements}

    def side(descriptions: Sequence[Description], name: str) -> list[str]:
        lacking = [NOT_INSTALLED if name in packages and _lacks(one, name) else "" for one in descriptions]
        values = (stated[id(one)].get(name, other) for one, other in zip(descriptions, lacking, strict=True))
        return _distinct([value for value in values if value])

    suspects, cleared, unknown = list[SideValues](), list[SideValues](), list[SideValues]()
    for name in sorted(packages.union(*stated.values()), key=_rank):
        on_good, on_bad = side(good, name), side(bad, name)
        unshared = [value for value in on_bad if not any(_is_same(value, other) for other in on_good)]
        contrast = SideValues(
            name=name, good=tuple(on_good), bad=tuple(unshared or on_bad), numerics=is_numerical(name)
        )
        if on_bad or on_good != [NOT_INSTALLED]:
            (suspects if unshared else cleared if on_bad else unknown).append(contrast)
    # Within each kind, what is known to differ comes before what only one side has or states.
    suspects.sort(key=lambda one: (not one.numerics, not one.good or (NOT_INSTALLED,) in (one.good, one.bad)))
    return EnvironmentDiff(
        suspects=tuple(suspects),
        cleared=tuple(cleared),
        unknown=tuple(unknown),
        hints=known_changes([stated[id(one)] for one in good], [stated[id(one)] for one in bad]),
        notes=tuple(dict.fromkeys(note for description in (*good, *bad) for note in description.notes)),
    )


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
    return " or ".join(filter(None, (need.url or str(need.specifier) for need in needs)))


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
        return frozen and name not in ("pip", "setuptools", "wheel", "distribute")
    return True


def _is_same(one: str, other: str) -> bool:
    """Two environments that both say `>=1.2` may hold different versions, so a range clears nothing."""
    is_range = one.startswith(("<", ">", "=", "!", "~")) or (bool(numbers(one)) and one.endswith("*"))
    return not is_range and same_version(one, other)


def _distinct(values: Sequence[str]) -> list[str]:
    return [
        value for place, value in enumerate(values) if not any(same_version(value, other) for other in values[:place])
    ]
