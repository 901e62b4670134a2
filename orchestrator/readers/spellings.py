"""One spelling for a name or a value that runs wrote in several ways."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from decimal import Decimal

# Not 010, nor 3.10, which is another version than 3.1, nor 1.000, which may be a thousand.
_NUMBER = re.compile(r"(?!-?[1-9]\d{0,2}\.000$)-?(0|[1-9]\d*)?((\.\d*[1-9]|\.0*|,00?)?|(\.\d*)?e[+-]?\d{1,3})", re.I)
_WORDS = {"true": "true", "false": "false", "None": "null"}
_SEPARATORS = re.compile(r"(?<=[^\W_])[\s_/.-]+(?=[^\W_])")


def _meaning(text: str) -> Hashable:
    if _NUMBER.fullmatch(text) and re.match(r"-?\.?\d", text):
        return Decimal(text.replace(",", "."))
    return _WORDS.get(text) or _WORDS.get(text.lower(), text)


def value_spellings(texts: Iterable[str]) -> dict[str, str]:
    """For each, the shortest of those that mean the same, as 2500.0 and 2500 or 1e-3 and 0.001 do."""
    shortest: dict[Hashable, str] = {}
    return {text: shortest.setdefault(_meaning(text), text) for text in sorted(dict.fromkeys(texts), key=len)}


def name_spellings(runs: Sequence[Collection[str]], asked: Sequence[str | None] = ()) -> dict[str, str]:
    """For each name, the user's spelling or else the commonest. Names that one run has side by side stay apart."""
    counts = Counter(name for names in runs for name in names)
    alike = defaultdict(list)
    for name in counts:
        alike[_name_key(name)].append(name)
    wishes = {_name_key(name): name for name in asked if name}
    chosen = {name: name for name in counts}
    for key, names in alike.items():
        if len(names) == 1 or not any(sum(name in own for name in names) > 1 for own in runs):
            commonest = max(names, key=lambda name: (counts[name], name))
            chosen |= dict.fromkeys(names, wishes.get(key, commonest))
    return chosen


def _name_key(name: str) -> str:
    return _SEPARATORS.sub("_", name.casefold())


def settings_spelt_alike(runs: Sequence[Mapping[str, str]], asked: Sequence[str | None] = ()) -> list[dict[str, str]]:
    names = name_spellings(runs, asked)
    texts = defaultdict(list)
    for own in runs:
        for name, text in own.items():
            texts[names[name]].append(text)
    values = {name: value_spellings(found) for name, found in texts.items()}
    return [{names[name]: values[names[name]][text] for name, text in own.items()} for own in runs]
