"""What `design: auto` ran, and what it left out."""

from collections.abc import Mapping, Sequence

from orchestrator.phrases import counted, listed
from orchestrator.report.text.notes import Catalogue

_RESULTS = {
    "diverged": "they differ",
    "within-noise": "no gap beyond noise",
    "identical": "the same bits",
    "inconclusive": "not settled",
}
_WORDS = {2: "two", 3: "three"}


def _label(values: Mapping[str, str]) -> str:
    return " ".join(f"{axis}={value}" for axis, value in values.items())


def _compared(sides: Sequence[Mapping[str, str]], held: Mapping[str, str], verdict: str, seeds: int) -> str:
    rest = f", with {_label(held)}" if held else ""
    return f"{_label(sides[0])} against {_label(sides[1])}{rest}, on {seeds} fresh seeds: {_RESULTS[verdict]}."


def _untried(untried: int, combinations: int, apart: int, example: Mapping[str, str]) -> str:
    text = f"{untried:,} of the {combinations:,} combinations {'was' if untried == 1 else 'were'} never tried"
    if not apart:
        return f"{text}, such as {_label(example)}. Every possible set of three values was tried together in some run."
    if len(example) == 1:
        others = f", or {counted(apart - 1, 'other value')}" * (apart > 1)
        return f"{text}. No run had {_label(example)}{others}."
    met = "Every possible pair of values was tried together, but a" if len(example) == 3 else "A"
    such = f"{apart:,} such sets never ran together, such as" if apart > 1 else "these never ran together:"
    return f"{text}. {met} fault that needs {_WORDS[len(example)]} values at once could hide: {such} {_label(example)}."


def _cleared(axes: Sequence[str], metric: str, detectable: float | None) -> str:
    missed = f" An effect under {detectable:.2g} in {metric} could have been missed." if detectable else ""
    return f"The screening runs show no effect of {listed(axes, 'or', most=12)}.{missed}"


SENTENCES: Catalogue = {
    # Summaries and evidence
    "search-unfinished": "the search stopped before it had an answer.",
    "gap-without-culprit": "two combinations differ, but none of {axes:or} is shown to do that alone.",
    "values-barely-ran": "too few runs with {values:or} have an outcome to say anything of them.",
    "suspects-unconfirmed": "the runs raise a doubt about {axes:and}, which no fresh seeds have settled.",
    "where-held": lambda held, gap: f"Where {_label(held)}: {gap}",
    # The search, step by step
    "screened": "Screening with {runs:#run} varied {axes} axes at once, over {seeds:#seed}.",
    "compared-on-fresh-seeds": _compared,
    "axes-cleared": _cleared,
    # Warnings
    "combinations-untried": _untried,
    "axes-not-cleared": (
        "The search neither blames nor clears {axes:or}: a value had too few runs, or a gap is unsettled."
    ),
    # Next steps
    "resume-search": "Run the sweep again: it goes on from the finished cells.",
    "run-the-grid": "Run every combination, which reuses the screening runs.",
    # Plans
    "grid-is-small": "The grid is no larger than a search would be, so `design: auto` runs all of it.",
    "auto-would-save": (
        "The grid takes {runs:#run}. With `design: auto` (--set design=auto), one culprit or none takes about {usual}."
    ),
    "auto-plan": (
        "These are the screening runs. With the runs that confirm what they show, one culprit or none takes about "
        "{usual} of the grid's {runs:#run}."
    ),
}
