"""conda's packages, and their counterparts on a Python package index."""

import re
from contextlib import suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from orchestrator.environments.formats.builder import DescriptionBuilder, quoted
from orchestrator.environments.index.pip_settings import as_address, mask
from orchestrator.environments.installed import canonical
from orchestrator.environments.versions import is_version, same_version
from orchestrator.errors import InputError
from orchestrator.records.environments import CondaSpec
from orchestrator.records.notes import Note

_INDEX_NAMES = {
    **dict.fromkeys(("pytorch", "pytorch-cpu", "pytorch-gpu"), "torch"),
    **dict.fromkeys(("opencv", "py-opencv"), "opencv-python-headless"),
    **{f"pytorch-{part}": f"torch-{part}" for part in ("geometric", "scatter", "sparse", "cluster", "spline-conv")},
    **{f"python-{name}": name for name in ("graphviz", "tzdata", "xxhash", "flatbuffers", "lmdb", "duckdb")},
    **{f"{name}-base": name for name in ("matplotlib", "seaborn")},
    **{f"{name}-python": name for name in ("msgpack", "brotli")},
    "dask-core": "dask",
    "ignite": "pytorch-ignite",
    "py-xgboost": "xgboost",
    "pyg": "torch-geometric",
    "pyqt": "pyqt5",
    "pysoundfile": "soundfile",
    "pytables": "tables",
    "torchvision-cpu": "torchvision",
}
# Libraries and tools. A package of such a name on a Python index is something else, often a stranger's.
_NATIVE = re.compile(
    r"_.*|-.*|lib(?!rosa$|cst$|sass$|tmux$|clang$|archive-c$).*|xorg-.*|cuda(-(?!python|bindings).*)?|mkl.*|intel-.*|qt.*-main"
    r"|(gcc|gxx|gfortran|binutils|sysroot|ld-impl|clang|clangxx|llvm|kernel-headers|fonts?|aws-c|vs20\d\d|m2w64)(-.*)?"
    r"|(c|cxx|fortran)-compiler|compilers|python-abi|pytorch-(cuda|mutex)|numpy-base|torchtriton|cpuonly|nomkl|cpython"
    r"|cudatoolkit(-dev)?|cudnn|nccl|magma.*|(open)?blas(-devel)?|tbb|openmpi|mpich|mpi|sleef|pthread-stubs|ucrt|vc"
    r"|bzip2|ca-certificates|openssl|ncurses|readline|sqlite|tk|tzdata|xz|zlib|zstd|lz4-c|brotli|expat|icu|krb5|pcre2?"
    r"|ffmpeg|freetype|fontconfig|giflib|gmp|gnutls|jpeg|lame|lcms2|lerc|mpc|mpfr|nettle|openh264|openjpeg|x26[45]"
    r"|hdf5|yaml|zeromq|glib|dbus|qt|cairo|pango|graphviz|git|git-lfs|curl|wget|make|nodejs|rust|openjdk|pandoc|htop"
    r"|conda(-.*)?|(micro)?mamba|anaconda(-.*)?"
)
_PYTHON_BUILD = re.compile(r"(?<![a-z])py(\d|h|_|pi)|^py|(cpu|mkl|cuda\d+|np\d+)py\d")
_SPEC = re.compile(r"(?:(?P<channel>\S{1,200})::)?(?P<name>\w[\w.+-]*)\s*(?P<rest>[\w\s=<>!~.*,|+-]*)")
_BRACKETS = re.compile(r"^(\S{1,300}?)\[([^]]{1,300})\]$")
_FIELD = re.compile(r"""(\w+) *= *(?:'([^']*)'|"([^"]*)"|([^,]*))""")
_SUBDIR = re.compile(r"/(noarch|(linux|osx|win)-(64|32|aarch64|arm64|ppc64le))$")


def index_name(name: str) -> str:
    """What a package index calls one of conda's Python packages."""
    return _INDEX_NAMES.get(canonical(name), canonical(name))


def channel_named(written: str, builder: DescriptionBuilder) -> str:
    """A name or an address, without its platform's folder and with any credentials masked."""
    channel = _SUBDIR.sub("", written.strip().rstrip("/"))
    is_folder = channel.startswith((".", "/", "~"))
    return (
        ""
        if channel in ("nodefaults", "<unknown>")
        else mask(as_address(channel, builder.source.parent) if is_folder else channel)
    )


def add_conda_spec(spec: str, place: str, builder: DescriptionBuilder) -> None:
    """An entry such as `numpy=1.21.2=py39_0`, `numpy>=1.21` or `conda-forge::numpy 1.21`."""
    parts = _SPEC.fullmatch(_BRACKETS.sub(_without_brackets, spec.strip()))
    if not parts:
        raise InputError(f"{place}: {quoted(spec)} isn't a conda package. Write it like numpy=1.26.4.")
    rest = re.sub(r"([=<>!~,|]) ", r"\1", " ".join(parts["rest"].split())).replace(" ,", ",").replace(" |", "|")
    version, *build = re.split(r"(?<=[\w*])[= ]", rest, maxsplit=1)
    bare = version.lstrip("=")
    # To conda, `=1.21` is any 1.21.x.
    loose = version.startswith("=") and not version.startswith("==") and not build and bare.count(".") < 2
    version = f"{bare}.*" if loose and "*" not in bare else bare
    add_conda_package(parts["name"], version, "".join(build), place, builder, parts["channel"] or "")


def _without_brackets(spec: re.Match[str]) -> str:
    """`numpy[version='>=1.2', build=py*]`, in conda's other notation."""
    fields = {key: "".join(value).strip() for key, *value in _FIELD.findall(spec[2])}
    if not fields or fields.keys() - {"version", "build"}:
        return spec[0]
    has_version = re.search(r"[=<>]", spec[1])
    return " ".join(filter(None, [spec[1], fields.get("version", "" if has_version else "*"), fields.get("build")]))


def add_conda_package(
    name: str, version: str, build: str, place: str, builder: DescriptionBuilder, channel: str = ""
) -> None:
    if build.lower().startswith("pypi_") or build.lower() in ("dev_0", "<pip>"):
        builder.add_listed(name.strip("_-.+").replace("+", "-") or "unnamed", version, place)
        return
    builder.count()
    builder.conda_specs.append(CondaSpec(name.lower(), version, build, channel_named(channel, builder)))
    conda_name, name = canonical(name), index_name(name)
    _note_cuda(name, version, build, builder)
    if build.strip("*") and (name not in builder.requirements or name in builder.conda):
        builder.builds[name] = build
    if name == "python":
        stated = re.match(r"\d+(\.\d+){1,2}", version)
        builder.python = stated[0] if stated else None
    elif is_native(conda_name, build):
        builder.native[conda_name] = version
    elif name not in builder.requirements or name in builder.conda:
        _add_python_package(name, version, place, builder)


def is_native(name: str, build: str = "") -> bool:
    name = canonical(name)
    if name in _INDEX_NAMES:
        return False
    unfit = not re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", name)
    return (
        unfit or bool(_NATIVE.fullmatch(name)) or bool(build and "*" not in build and not _PYTHON_BUILD.search(build))
    )


def _add_python_package(name: str, version: str, place: str, builder: DescriptionBuilder) -> None:
    rule = ""
    if is_version(version):
        if not same_version(builder.packages.setdefault(name, version), version):
            raise InputError(
                f"{place}: {name} is given as {builder.packages[name]} and as {version}. Keep one of them."
            )
        rule = f"=={version}"
    elif version.strip(".*"):
        with suppress(InvalidSpecifier):
            rule = str(SpecifierSet(re.sub(r"^(\d[\d.]*?)\.?\*$", r"==\1.*", version)))
        if not rule:
            builder.notes.append(Note("conda-version-not-for-pip", place=place, package=name, version=version))
    if rule or name not in builder.requirements:
        builder.requirements[name] = (f"{name}{rule}",)
    builder.conda.add(name)


def _note_cuda(name: str, version: str, build: str, builder: DescriptionBuilder) -> None:
    """torch's own build string says most; the toolkit beside it counts otherwise."""
    if name == "torch" and (cuda := re.search(r"cuda_?(\d{1,2})\.?(\d)(?!\d)", build)):
        builder.facts["cuda"] = f"{cuda[1]}.{cuda[2]}"
    elif name == "cpuonly" or (name == "torch" and "cpu" in build):
        builder.facts["cuda"] = "none"
    elif name in ("pytorch-cuda", "cudatoolkit") and (toolkit := re.match(r"\d+\.\d+", version)):
        builder.facts.setdefault("cuda", toolkit[0])
