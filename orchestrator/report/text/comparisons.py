"""The phrases that every format uses for a first difference, symptoms and repeats."""

from collections.abc import Sequence

from orchestrator.phrases import counted, listed
from orchestrator.records.differences import Comparison, Difference, Symptom
from orchestrator.records.findings import Findings
from orchestrator.report.text.formatting import number, numbers, sentence
from orchestrator.report.text.notes import words

_STATISTICS = {"min": "minimum", "max": "maximum", "mean": "mean", "norm": "norm"}
_OF_THE_CHANGE = ("norms-differ", "directions-differ")
_STAGES = {
    "init": "in the initial parameters",
    "data": "in the data",
    "forward": "in the forward pass",
    "gradients": "in the gradients",
    "update": "in the update",
    "evaluation": "in an evaluation pass",
    "reported": "in what the run prints or saves",
}


def place(difference: Difference) -> str:
    return f"step {difference.step}, {_STAGES[difference.stage]}"


def kind(difference: Difference) -> str:
    distance = "" if difference.distance is None else f", relative distance {number(difference.distance, 2)}"
    return f"{difference.kind}{distance}"


def detail(difference: Difference) -> str:
    """The description, which always names the tensor."""
    return sentence(_placed(words(difference.where), words(difference.description)))


def _placed(where: str, description: str) -> str:
    return description if where.lower() in description.lower() else ": ".join(filter(None, (where, description)))


def comparison_notes(comparison: Comparison) -> list[str]:
    """What follows the first difference: its own notes, any rounding that came before it, and the pair's notes."""
    first, bits = comparison.first_difference or comparison.first_bit_difference, comparison.first_bit_difference
    notes: list[str] = [*map(words, first.notes if first else ())]
    if first and bits and (first.step, first.stage, first.where) != (bits.step, bits.stage, bits.where):
        notes.append(f"The bits differ earlier, at {place(bits)}: {bits.where} ({kind(bits)})")
    return [sentence(note) for note in (*notes, *map(words, comparison.notes))]


def tensor_table(difference: Difference, labels: Sequence[str]) -> list[list[str]]:
    """A header and a row for each side, with no empty column. Empty if neither tensor was recorded."""
    sides = difference.sides
    if not any(sides):
        return []
    is_of_a_change = difference.stage == "update" and difference.description.code in _OF_THE_CHANGE
    columns = {
        "after the update" if is_of_a_change else "": list(labels),
        "dtype": [side.dtype.removeprefix("torch.") if side else "None" for side in sides],
        "shape": ["x".join(map(str, side.shape)) or "scalar" if side else "" for side in sides],
        **{title: numbers([getattr(side, name, None) for side in sides]) for title, name in _STATISTICS.items()},
    }
    if any(side and side.non_finite for side in sides):
        columns["not finite"] = [f"{side.non_finite:,}" if side else "" for side in sides]
    kept = [[title, *values] for title, values in columns.items() if any(values)]
    return [list(row) for row in zip(*kept, strict=True)]


def symptoms(findings: Findings) -> list[tuple[str, str]]:
    """Each one's kind and sentence. Those that differ only in their place are told once."""
    groups: dict[tuple[str, str], list[Symptom]] = {}
    for found in findings.symptoms:
        groups.setdefault((found.kind, _symptom(found).replace(words(found.where), "", 1)), []).append(found)
    return [
        (
            first.kind,
            _symptom(first) + f" The same for {listed([words(other.where) for other in others])}." * bool(others),
        )
        for first, *others in groups.values()
    ]


def _symptom(found: Symptom) -> str:
    text = _placed(words(found.where), words(found.description))
    step = "" if found.step is None or f"step {found.step}" in text else f"from step {found.step}"
    scope = "; ".join(filter(None, (words(found.when) or counted(found.cells, "cell"), step)))
    return f"{text.removesuffix('.')} ({scope})."


def reproducibility(findings: Findings) -> list[str]:
    """Its summary, and the operators that torch warned of."""
    found = findings.reproducibility
    if found is None:
        plain = {True: ["Repeats matched bit for bit."], False: ["Repeats of one seed differed."], None: []}
        return plain[findings.reproducible]
    flagged = f"torch flags these as nondeterministic: {', '.join(found.operations)}."
    return [sentence(words(found.summary))] + [flagged] * bool(found.operations)
