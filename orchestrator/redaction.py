"""Keeps secrets out of everything that orch prints or stores."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
from collections.abc import Container, Mapping, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MASK = "***"

# Shorter values, such as "1" or "true", would mask ordinary output.
_SHORTEST_SECRET = 6
_SECRET_NAME = re.compile(
    r"(^|[_.-])(token|secret|pass|pwd|passphrase|credentials?|auth|webhook|dsn)($|[_.-](?!file|path|dir|mode|sock))"
    r"|passw(or)?d|(api|access|private|secret|auth|license|signing)[_.-]?key|(token|secret)$|_key$",
    re.IGNORECASE,
)
_NOT_SECRET = re.compile(r"(old)?pwd|.*(^|[_.-])(pad|eos|bos|unk|sep|cls|mask)[_-]token.*", re.IGNORECASE)
# Narrower than for variables, since flags such as --label-key are common.
_SECRET_FLAG = re.compile(r"(token|secret|password|(api|access|secret)[_.-]?key)$", re.IGNORECASE)
_KEY_LIKE_NAME = re.compile(r"(^|[_.-])(key|pat|pass|pwd|auth|credentials?|sas|conn(ection)?[_-]str(ing)?)$", re.I)
_WORDS = re.compile(r"[a-z]{1,15}\d{0,2}([_./:-][a-z]{0,15}\d{0,2}){0,5}")  # such as the name of a column
KNOWN_KEYS = [
    re.compile(rf"{start}(?<!\w{start})[\w-]{{{length},}}", re.ASCII)
    for start, length in (("hf_", 34), ("gh[opsu]_", 36), ("github_pat_", 60), ("sk-", 32), ("AKIA", 16))
]
_SECRET_PART = re.compile(r"(?:^|;)\s*\w*(?:key|password|pwd|signature)=([^;]+)", re.I)  # of a connection string
_HARMLESS_VALUE = re.compile(
    r"[-+]?[\d.]{1,9}(e[-+]?\d+)?(, ?[\d.]{1,9})*|(en|dis)abled|o(n|ff)line|default|b?float\d+|cuda:\d+|warning", re.I
)
_KNOWN_SETTING = re.compile(
    r"(OMP|KMP|GOMP|MKL|OPENBLAS|NUMEXPR|ONEDNN|DNNL|ATEN|CUDA|CUBLAS|CUDNN|NCCL|GLOO|NVIDIA|HIP|ROCM|TRITON|XLA|MALLOC"
    r"|LC|LD|MASTER|TOKENIZERS|TQDM)_\w+|(PY)?TORCH\w*|PYTHON\w+|PATH|HOME|TMPDIR|LANG|TZ|MPLBACKEND"
    r"|WANDB_(MODE|PROJECT|ENTITY|NAME)"
)
_PLACE_NAME = re.compile(r"(.*_)?(PATH|DIR|HOME|ROOT|FILE|FOLDER|CACHE)", re.I)
_USER_INFO = re.compile(r"(?<=://)([^/\s'\"]{1,4096})@")
_QUERY_SECRET = re.compile(
    r"([?&](?!orderByKey=)[\w-]{0,40}(?:token|key|secret|password|signature|sig|credential)=)([^&\s#'\"]+)", re.I
)


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NOT_SECRET.fullmatch(name)


def secret_values(variables: Mapping[str, str] | None = None) -> list[str]:
    """The secrets in this process's variables and in `variables`, longest first."""
    found = set()
    for name, value in [*os.environ.items(), *(variables or {}).items()]:
        if is_secret_name(name) or _is_key(name, value):
            found |= {value, *_SECRET_PART.findall(value)}
        for user_info in _USER_INFO.findall(value):
            password = user_info.partition(":")[2]
            found |= {password, unquote(password)}
    return sorted((value for value in found if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)


def _is_key(name: str, value: str) -> bool:
    """`--label-key sentiment` names a column, and `--wandb-key 3f9a…` doesn't."""
    is_path = value.startswith(("/", "./", "~")) and "." in value[1:]
    by_name = _KEY_LIKE_NAME.search(name) and not (_WORDS.fullmatch(value) or is_path or name in ("PWD", "OLDPWD"))
    return bool(by_name) or any(key.fullmatch(value) for key in KNOWN_KEYS)


def is_private(name: str, value: str) -> bool:
    """Any list of secrets' names misses some, so a matrix's value is private unless plainly harmless."""
    if is_secret_name(name) or _is_key(name, value):
        return True
    is_place = _PLACE_NAME.fullmatch(name) and "://" not in value and "=" not in value
    return not (
        len(value) < _SHORTEST_SECRET or is_place or _KNOWN_SETTING.fullmatch(name) or _HARMLESS_VALUE.fullmatch(value)
    )


def private_values(variables: Mapping[str, str], axes: Container[str] = (), *, words: bool = True) -> list[str]:
    """What to mask of a matrix's `env`. Without `words`, it leaves out those that code and traces may hold anyway."""
    values = [value for name, value in variables.items() if f"env.{name}" not in axes and is_private(name, value)]
    values += [part for value in values for part in _SECRET_PART.findall(value)]
    return [
        value for value in values if len(value) >= _SHORTEST_SECRET and (words or not _WORDS.fullmatch(value.lower()))
    ]


@lru_cache(maxsize=256)
def spellings(secret: str) -> tuple[str, ...]:
    """As a script may print it: bare, or escaped by repr, JSON, a shell or an address, up to twice. Longest first."""
    found = {secret}
    for _ in range(2):
        for text in list(found):
            found |= {repr(text)[1:-1], repr(f'"{text}')[2:-1], ascii(text)[1:-1], repr(os.fsencode(text))[2:-1]}
            found |= {json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}
    found |= {
        quote(os.fsencode(secret), safe=""),
        quote_plus(os.fsencode(secret)),
        shlex.quote(secret).strip("'") or secret,
    }
    return tuple(sorted((text for text in found if len(text) >= len(secret)), key=len, reverse=True))


def redact(text: str, secrets: list[str] | None = None) -> str:
    """Masks credentials in addresses, and each of `secrets` (by default, those in this process's variables)."""
    for secret in sorted(secret_values() if secrets is None else secrets, key=len, reverse=True):
        for spelling in spellings(secret):
            text = text.replace(spelling, MASK)
    if "://" in text:
        text = _QUERY_SECRET.sub(rf"\1{MASK}", _USER_INFO.sub(f"{MASK}@", text))
    return text


def redact_data(value: Any, secrets: list[str]) -> Any:
    """`redact` for every string value in plain data."""
    if isinstance(value, str):
        return redact(value, secrets)
    if isinstance(value, dict):
        return {key: redact_data(item, secrets) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [redact_data(item, secrets) for item in value]
    return value


def redact_variables(variables: Mapping[str, str], axes: Container[str] = ()) -> dict[str, str]:
    """A private value keeps a short hash, by which a change is noticed. A rotated secret is no change."""

    def shown(name: str, value: str) -> str:
        if is_secret_name(name):
            return MASK
        if MASK in value or f"env.{name}" in axes or not is_private(name, value):
            return redact(value, [])
        return f"{MASK}#{hashlib.sha256(os.fsencode(value)).hexdigest()[:4]}"

    return {name: shown(name, value) for name, value in variables.items()}


def command_secrets(command: Sequence[str]) -> list[str]:
    """The values of flags such as `--api-key X` or `hub.token=X`."""
    pairs = [word.partition("=")[::2] if "=" in word else ("", word) for word in command]
    pairs += [
        (flag, value)
        for flag, value in zip(command, command[1:])
        if flag.startswith("-") and flag[1:] and "=" not in flag
    ]
    return [
        value
        for name, value in pairs
        if ((_SECRET_FLAG.search(name) and is_secret_name(name)) or _is_key(name, value))
        and len(value) >= _SHORTEST_SECRET
        and value[0] not in "-{"
    ]
