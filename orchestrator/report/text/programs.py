"""The words for a comparison of two programs by what leaves them."""

from collections.abc import Sequence

from orchestrator.phrases import counted, listed
from orchestrator.records.explanations import SourceLine
from orchestrator.report.text.explanations import place
from orchestrator.report.text.formatting import number
from orchestrator.report.text.notes import Catalogue


def _same(labels: Sequence[str], could_miss: float) -> str:
    return (
        f"{labels[0]} and {labels[1]} give the same results. Arrays were compared to {number(could_miss, 1)} of their "
        "size, and printed results to their last digit."
    )


def _passed_over(label: str, line: SourceLine, missing: Sequence[str], unexpected: Sequence[str]) -> str:
    parts = [f"found no values for {listed(missing)}"] if missing else []
    parts += [f"ignored the file's {listed(unexpected)}"] if unexpected else []
    return f"With {label}, the load at {place(line)} {', and '.join(parts)}."


def _other_tokens(position: int, tokens: Sequence[Sequence[int]], texts: Sequence[str], labels: Sequence[str]) -> str:
    one, other = (
        f"{list(own) if own else 'nothing'}{f' ({text!r})' if text else ''} with {label}"
        for own, text, label in zip(tokens, texts, labels, strict=True)
    )
    cause = " The tokenizer or the chat template differs, or the text does." * any(texts)
    return f"The model gets different tokens. From position {position} they are {one}, and {other}.{cause}"


def _logits_part(token: int, distance: float | None, text_parts_at: int | None) -> str:
    by = f", by {number(distance, 2)} of their size" if distance else ""
    text = {None: "", -1: " Both sides still pick the same tokens."}.get(
        text_parts_at, f" The text first differs at token {(text_parts_at or 0) + 1}, and not because of a near-tie."
    )
    return f"The logits first differ at generated token {token + 1}{by}.{text}"


def _within(module: str | None, function: str, operator: str | None) -> str:
    places = [f"the operator {operator}" if operator else "", function, f"the module {module}" if module else ""]
    return f"Within that call, it arises in {', in '.join(filter(None, places)) or 'a library'}."


SENTENCES: Catalogue = {
    "programs-same": _same,
    "programs-different": "{labels[0]} and {labels[1]} give different results.",
    "model-output": lambda model, item: f"the output{item} of {model}",
    "first-results": "the first result",
    "saved-array": lambda key, source: f"`{key}` in {source}" if key.strip("0123456789") else f"the array in {source}",
    "written-value": "a value in line {row} of {source}",
    "printed-word": lambda word, source: f"the word `{word[:80]}` in {source or 'the output'}",
    "result-differs-by": lambda tensor, distance: f"{tensor} differs by {number(distance, 2)} of its size",
    "result-has-no-counterpart": "{tensor} with {label} matches nothing that the other side computes",
    "no-results-to-compare": "Neither program trains, and orch found no result that both compute, print or save.",
    "results-too-coarse": lambda bound, tolerance: (
        f"The results agree, but a difference of {number(bound, 1)} could have gone unseen, which is more than "
        f"{number(tolerance, 1)}. They have too few digits, or don't repeat. Seed the programs, and print more digits "
        "or save the outputs."
    ),
    "outputs-not-numbers": "A model's outputs contain NaN on both sides, so their agreement shows nothing.",
    "output-unpaired": "With {label}, {model} gives an output to which nothing on the other side corresponds. "
    "Have both programs compute and save the same result.",
    "outputs-on-one-side": "Not compared: {rows:#row} of outputs that only {label} computes.",
    "other-examples": lambda rows, line, label: (
        f"The two don't evaluate the same examples: at {place(line)}, {label} has {counted(rows, 'row')} "
        "that the other side lacks."
    ),
    "saved-unpaired": "With {label}, {files:and} holds an array to which nothing on the other side corresponds.",
    "saved-on-one-side": "Not compared: what only {label} saves in {files:and}.",
    "files-not-read": "The bytes of {files:and} differ, in a format that orch doesn't read.",
    "printed-unpaired": "With {label}, {where} is a result to which nothing on the other side corresponds.",
    "printed-on-one-side": "Not compared: {where}, which only {label} has.",
    "printed-unsure": "orch can't tell whether {where}, which differs, depends on the model: the script fails when "
    "its outputs are changed.",
    "printed-never-repeats": "orch can't judge {where}, since it changes from one run to the next.",
    "programs-draw-otherwise": lambda line: (
        f"The programs get different random numbers, first at {place(line)}, so their results can't be compared. "
        "Have both read their weights and inputs from one file, or seed them just before that line."
    ),
    "keys-passed-over": _passed_over,
    "tensors-not-back": (
        "With {label}, these tensors differ from the other side's after saving or loading: {names:and}."
    ),
    "weights-differ": "With {label}, these weights differ: {names:and}.",
    "weights-untied": "{names:and} are one tied tensor with {labels[0]}, and are no longer tied with {labels[1]}.",
    "in-training-mode": "With {label}, {model} runs in training mode. Call its eval().",
    "padding-not-masked": "With {label}, the model takes the padding for tokens: no mask leaves it out.",
    "steps-of-a-merge": lambda lines: (
        f"The other side lacks this weight, so the fault may also lie earlier, at {listed(list(map(place, lines)))}."
    ),
    "printed-setting-differs": "Not counted: {where} differs, but doesn't depend on a model's outputs.",
    "printed-unexplained": "orch can't tell whether {where}, which differs, is a result or a setting.",
    "only-stored-runs-differ": "The stored runs print a different {name}, but their replays give the same results.",
    "recorded-outputs-same": lambda labels, count, gap: (
        f"{labels[0]} and {labels[1]} agree in all {counted(count, 'output')} of their models, to {gap:.0e} of their "
        "size. What they save, and what they print beside --metric, isn't recorded."
    ),
    "recorded-calls-unlike": (
        "Neither run trains, and they call their models differently, so their recordings can't be paired up. Compare "
        "the two on one machine, with `orch verify --against`."
    ),
    "recorded-calls-missing": "The outputs agree as far as they were recorded, but later ones weren't. "
    "Record a shorter evaluation.",
    "recorded-draws-differ": "The outputs differ, but so do the runs' random numbers. Record both with --seed 0.",
    "recorded-outputs-apart": "The outputs differ by {gap:.0e} of their size, which may be rounding. "
    "Record both in float32.",
    "recorded-metric-differs": "The models' outputs agree, but the {name} that the runs print differs.",
    "returned": lambda key: f"the output{key}",
    "gradient-of": "the gradient of {key}",
    "nothing-returned": "Nothing can be compared, since {label} returns no tensor, array or number.",
    "output-counts-differ": "The reference returns {counts[0]:#value}, and the candidate {counts[1]}.",
    "no-gradient-at-all": "The candidate gives it no gradient. If that is meant, pass gradients=False.",
    "functions-draw-otherwise": lambda line: (
        f"The two use different random numbers, first at {place(line)}. Call eval() on both, or set dropout to 0."
    ),
    "gap-within-floor": lambda where, gap, floor: (
        f"They differ by {number(gap, 2)} in {where}, but a change in the last digits, or a second call, moves that "
        f"by {number(floor, 2)}. Try other inputs, or float64."
    ),
    "other-tokens": _other_tokens,
    "logits-part": _logits_part,
    "near-tie": lambda turn, margin, label: (
        f"Run by itself, {label} picks differently at token or batch {turn + 1}, but only because of a near-tie: the "
        f"two scores are {number(margin, 2)} apart. What follows was compared on the first side's picks."
    ),
    "other-sample": lambda turn, margin, label: (
        f"Run by itself, {label} samples differently at token {turn + 1}, from the same probabilities. What "
        "follows was compared on the first side's tokens."
    ),
    "picks-differ-in-low-precision": "In their own precision, rounding flips a near-tie, so the two pick differently.",
    "first-without-counterpart": "What this line computes has no counterpart with {label}, although its inputs have.",
    "starts-otherwise": "The values that this line makes or reads have no counterpart with {label}.",
    "leaves-otherwise": "The arrays agree up to this line, which prints or saves a different result.",
    "load-leaves-weights": "This load leaves weights as they were initialised, and the result depends on them.",
    "loses-precision-here": "With {label}, this is the first line whose result is far from that in float32.",
    "onnx-node": lambda node, operator: (
        f"In the ONNX model, that is the node {node} ({operator})."
        if operator
        else f"In the ONNX model, that is {node}."
    ),
    "other-onnx-node": "With {label}, the corresponding node of the ONNX model is {node}.",
    "made-within": _within,
}
