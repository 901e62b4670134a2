"""The code that a sweep's cells ran: one archive for each hash, which sweeps share through hard links.

A file that may hold a secret is left out, and only its checksum is kept. A replay takes it from the workdir.
"""

import hashlib
import io
import json
import os
import re
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.files import FORMAT, DamagedFile, check_format, write_atomically
from orchestrator.records.tasks import Snapshot
from orchestrator.redaction import KNOWN_KEYS, is_secret_name, redact

_INDEX = ".orch"  # the archive's last member; no workdir file of that name is ever packed
_SECRET_FILE = re.compile(
    r"(^|/)\.(ssh|aws|azure|gnupg|kube|docker|secrets?)/|\.(env|pem|key|p12|pfx|jks|keytab)$"
    r"|(^|/)(\.env[^/]*|[._]netrc|\.(pypirc|npmrc|pgpass|s3cfg)|id_(rsa|dsa|ecdsa|ed25519)|kaggle\.json)$"
    r"|(^|[/._-])(secrets?|credentials?|token|passwords?|api_?keys?)(\.(txt|json|ya?ml|toml|ini|cfg|csv))?$",
    re.IGNORECASE,
)
_SECRET_WORDS = ("token", "secret", "passw", "key")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]{1,60})["'\]]{0,2} *[:=] *(["']?)[^\s"'$<{(\[]{8}""")


def keep_code(sweep_folder: Path, snapshot: Snapshot, secrets: Sequence[str]) -> None:
    path = _path(sweep_folder, snapshot)
    if path.exists():
        return
    for same in sweep_folder.parent.glob(f"*/code/{path.name}"):
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            os.link(same, path)
            return
    packed, left_out = io.BytesIO(), {}
    with (
        tarfile.TarFile(fileobj=io.BytesIO(snapshot.archive)) as source,
        tarfile.TarFile(fileobj=packed, mode="w") as kept,
    ):
        for member in (member for member in source if member.name not in snapshot.not_code):
            content = _content(source, member)
            if member.isreg() and may_hold_secret(member.name, content, secrets):
                left_out[member.name] = _checksum(content)
            else:
                _add(kept, member, content)
        index = {"format": FORMAT, "left_out": left_out, "outside": snapshot.outside}
        _add(kept, tarfile.TarInfo(_INDEX), json.dumps(index).encode())
    write_atomically(path, packed.getvalue())


def stored_code(sweep_folder: Path, snapshot: Snapshot) -> bytes | None:
    """The archive that the cells got. None if the sweep has none, as in format 1, or this Python can't vet it."""
    path, packed = _path(sweep_folder, snapshot), io.BytesIO()
    if not path.is_file() or not hasattr(tarfile, "data_filter"):
        return None
    try:
        with tarfile.TarFile(path) as kept, tarfile.TarFile(fileobj=packed, mode="w", dereference=True) as whole:
            index = json.loads(_content(kept, kept.getmember(_INDEX)))
            check_format(index["format"], path)
            for member in kept.getmembers()[:-1]:
                _add(whole, member, _content(kept, member))
            for name, checksum in index["left_out"].items():
                content = _unchanged(snapshot.workdir / name, checksum, "may hold a secret")
                _add(whole, whole.gettarinfo(snapshot.workdir / name, name), content)
            for name, checksum in index["outside"].items():
                _unchanged(Path(name), checksum, "lies outside the workdir")
    except (tarfile.TarError, KeyError, ValueError, TypeError) as error:
        raise DamagedFile(f"{path} is damaged ({error}). Restore it from a copy, or delete it.") from error
    return packed.getvalue()


def may_hold_secret(name: str, content: bytes, secrets: Sequence[str]) -> bool:
    if _SECRET_FILE.search(name) or any(os.fsencode(secret) in content for secret in secrets):
        return True
    text = "" if b"\0" in content[:4096] else content.decode("latin-1")
    if "PRIVATE KEY-----" in text or any(key.search(text) for key in KNOWN_KEYS) or redact(text, []) != text:
        return True
    lowered = text.lower()
    return any(word in lowered for word in _SECRET_WORDS) and any(
        # In Python, a value without quotes is an expression.
        is_secret_name(variable) and (quote or not name.endswith(".py"))
        for variable, quote in set(_ASSIGNMENT.findall(text))
        if not re.fullmatch(r"(?!.*(api|access|secret|private)).*_key", variable.lower())  # such as label_key
    )


def _unchanged(path: Path, checksum: str, why: str) -> bytes:
    with suppress(OSError):
        if path.is_file() and _checksum(content := path.read_bytes()) == checksum:
            return content
    raise InputError(
        f"{path} {why}, so it wasn't stored, and it has changed or gone since the cells ran. "
        "To replay them, put it back, or run the sweep again."
    )


def _path(sweep_folder: Path, snapshot: Snapshot) -> Path:
    return sweep_folder / "code" / f"{snapshot.digest}.tar"


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    return file.read() if member.isreg() and (file := archive.extractfile(member)) else b""


def _add(archive: tarfile.TarFile, member: tarfile.TarInfo, content: bytes) -> None:
    member.size = len(content)
    archive.addfile(member, io.BytesIO(content))
