"""What the name of a column or a hyperparameter says, and which hyperparameters are the axes."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from orchestrator.analysis.metrics import direction, name_words
from orchestrator.errors import InputError, suggestion
from orchestrator.records.notes import Note

_SEED = re.compile(r"(.* )?(seeds?( (everything|value|val|id|idx|index|num|number|no))?|random state|rng|randomseed)")
_BOOKKEEPING = re.compile(
    r"(.* )?(repeat|(run|exp|experiment|trial|job|host) ?name|experiment tag|(output|logging|log|save|out|artifact|ckpt"
    r"|checkpoint|root) ?(dir|uri|path)|id|uuid|pid|ip|port"
    r"|(local|global|world|node) rank|timestamp|date|datetime( \w+)?|created( at)?"
    r"|updated( at)?|(start|end) time( \w+)?|since restore)|index|name|number|trial|run|project|notes|user|unnamed \d+|"
)


def is_seed(name: str) -> bool:
    return bool(_SEED.fullmatch(" ".join(name_words(name))))


def is_bookkeeping(name: str) -> bool:
    """What a tracker adds to tell runs apart."""
    return name.isascii() and not direction(name) and bool(_BOOKKEEPING.fullmatch(" ".join(name_words(name))))


def likeliest_seed(names: Iterable[str], distinct: Callable[[str], int]) -> str | None:
    """Of several, such as `seed` and `data_seed`, the one with the most values, and then the shortest."""
    return max(sorted(filter(is_seed, names), key=lambda name: (len(name), name)), key=distinct, default=None)


def named(asked: Sequence[str], logged: Sequence[Mapping[str, object]], source: str, kind: str) -> list[str]:
    known = sorted({name for names in logged for name in names})
    for name in asked:
        if name not in known:
            raise InputError(
                f"{source} has no {kind} '{name}'.{suggestion(name, known)} It has: {', '.join(known[:20]) or 'none'}."
            )
    return list(asked)


def seed_among(params: Sequence[Mapping[str, str]]) -> str | None:
    return likeliest_seed({name for own in params for name in own}, lambda name: len({own.get(name) for own in params}))


def varying(params: Sequence[Mapping[str, str]], seed: str | None) -> tuple[list[str], list[Note]]:
    """The axes, and a warning of those passed over."""
    names = sorted({name for own in params for name in own if name != seed and not is_seed(name)})
    counts = {name: len({own.get(name) for own in params}) for name in names if not is_bookkeeping(name)}
    axes = [name for name, count in counts.items() if count > 1]
    # A path or a time stamp would make each run a configuration of its own.
    labels = [name for name in axes if counts[name] == len(params) > 2]
    if labels and labels != axes:
        return [name for name in axes if name not in labels], [Note("params-new-in-every-run", params=labels)]
    return axes, []
