"""Named inputs: how they are known, and how a node finds them."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from orchestrator.errors import InputError, OrchError
from orchestrator.files import cache_folder
from orchestrator.records.tasks import Input
from orchestrator.redaction import redact

WHOLE_BYTES = 64 * 2**20  # an input up to this size, in up to WHOLE_FILES files, is hashed whole
WHOLE_FILES = 2000
_SAMPLED_FILES = 256
_SAMPLED_BLOCKS = 1024  # in all the sampled files together
_BLOCK = 16 * 2**10
_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_CHECKSUM = re.compile(r"#sha256=([0-9a-f]{64})$", re.IGNORECASE)


def describe_inputs(locations: Mapping[str, str], workdir: Path) -> tuple[Input, ...]:
    return tuple(
        Input(name=name, location=location, digest=_digest(name, location), inside=place_inside(location, workdir))
        for name, location in locations.items()
    )


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def place_inside(location: str, workdir: Path) -> str | None:
    """An input's path relative to the workdir, if it lies there. The input itself may be a link to elsewhere."""
    if not location or is_url(location):
        return None
    path = Path(os.path.normpath(location))
    for spelling, root in ((path, workdir), (path.parent.resolve() / path.name, workdir.resolve())):
        if root in spelling.parents:
            return spelling.relative_to(root).as_posix()
    # The matrix may hold the link's target, where the script knows the link.
    for entry in sorted(workdir.iterdir()):
        if entry.is_symlink() and os.path.realpath(entry) == os.path.realpath(path):
            return entry.name
    return None


def _digest(name: str, location: str) -> str:
    if not location:
        return ""
    if is_url(location):
        if not (checksum := _CHECKSUM.search(location)):
            raise InputError(f"Input '{name}' is an address, so it must end in #sha256= and the file's 64 hex digits.")
        return checksum[1].lower()
    try:
        return fingerprint(Path(location))
    except OSError as error:
        raise InputError(f"Input '{name}': {error.filename}: {error.strerror}. Fix its path in `inputs`.") from error


def fingerprint(path: Path) -> str:
    """A hash of names, sizes and content: all the content of a small input, an even sample of a large one."""
    files = sorted(_files(str(path), "", ())) if path.is_dir() else [("", path.stat().st_size)]
    total = hashlib.sha256(os.fsencode("".join(f"{name}\0{size}\0" for name, size in files)))
    whole = len(files) <= WHOLE_FILES and sum(size for _, size in files) <= WHOLE_BYTES
    sample = files if whole else files[:: -(-len(files) // _SAMPLED_FILES)]
    for name, size in sample:
        if not size:
            continue
        blocks = _SAMPLED_BLOCKS // len(sample)
        with (path / name).open("rb") as file:
            if whole or size <= blocks * _BLOCK:
                total.update(file.read())
                continue
            for block in range(blocks):
                total.update(os.pread(file.fileno(), _BLOCK, (size - _BLOCK) * block // (blocks - 1)))
    return total.hexdigest()[:16]


def _files(folder: str, prefix: str, above: tuple[str, ...]) -> Iterator[tuple[str, int]]:
    if (real := os.path.realpath(folder)) in above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name in (".git", ".orch", ".DS_Store", "__pycache__"):
                continue
            if entry.is_dir():
                yield from _files(entry.path, f"{prefix}{entry.name}/", (*above, real))
            elif entry.is_file():
                yield prefix + entry.name, entry.stat().st_size


def path_on_node(item: Input) -> str:
    if not is_url(item.location):
        return item.location
    name = os.path.basename(unquote(urlsplit(item.location).path)).lstrip(".")
    return str(cache_folder() / "inputs" / item.digest / (name or "download"))


def provide_input(item: Input, node: str) -> None:
    """On a node: downloads an address once, and makes sure that a path holds what the driver saw."""
    if is_url(item.location):
        if not os.path.exists(target := path_on_node(item)):
            _download(item, Path(target), node)
        return
    try:
        found = fingerprint(Path(item.location))
    except OSError as error:
        raise InputError(
            f"Input '{item.name}' is missing on node {node}: {error.filename}: {error.strerror}. "
            "Put it at that path on the node, or give it as URL#sha256=... so that each node downloads it."
        ) from error
    if found != item.digest:
        raise InputError(
            f"Input '{item.name}' is different on node {node}: {item.location} has other names, sizes or content "
            "there than here. Copy it to the node again."
        )


def _download(item: Input, target: Path, node: str) -> None:
    from filelock import FileLock

    partial = target.parent / ".partial"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.parent / ".lock"):
            if target.exists():
                return
            try:
                found = _fetch(item.location.partition("#")[0], partial)
                if found != item.digest:
                    raise InputError(
                        f"Input '{item.name}' has sha256 {found} when node {node} downloads it, not {item.digest}. "
                        "Check the address and the checksum."
                    )
                partial.chmod(0o444)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
    except OSError as error:  # requests' errors are of this kind too
        raise OrchError(redact(f"Node {node} can't download input '{item.name}': {error}")) from None


def _fetch(address: str, path: Path) -> str:
    checksum = hashlib.sha256()
    with path.open("wb") as file:
        for chunk in _chunks(address):
            checksum.update(chunk)
            file.write(chunk)
    return checksum.hexdigest()


def _chunks(address: str) -> Iterator[bytes]:
    if address.lower().startswith("file:"):
        with open(unquote(urlsplit(address).path), "rb") as file:
            yield from iter(lambda: file.read(2**20), b"")
        return
    import requests

    with requests.get(address, stream=True, timeout=60, headers={"Accept-Encoding": "identity"}) as response:
        response.raise_for_status()
        yield from response.iter_content(2**20)
