"""Compares orch's answers with the truth, and writes the report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from statistics import median
from typing import NamedTuple

from benchmarks.mutants.asking import Answer
from benchmarks.mutants.cases import Case

RIGHT = {"changes": "different", "harmless": "same"}  # no other case is asked about
MOST_INCONCLUSIVE, MOST_TIME = 0.03, 2.0


class Asked(NamedTuple):
    program: str
    case: Case
    answer: Answer


def census(cases: dict[str, list[Case]]) -> Iterator[str]:
    yield "| Program | Changing mutants | Slight | No effect | Crashes | Harmless switches |"
    yield "|---|---|---|---|---|---|"
    for name, own in {**cases, "All": list(chain(*cases.values()))}.items():
        mutants = Counter(case["truth"] for case in own if case["kind"] != "switch")
        switches = Counter(case["truth"] for case in own if case["kind"] == "switch")
        counts = " | ".join(str(mutants[truth]) for truth in ("changes", "slight", "no effect", "crashes"))
        yield f"| {name} | {counts} | {switches['harmless']} of {switches.total()} |"


def misses(asked: Sequence[Asked]) -> Iterator[str]:
    for program, case, answer in asked:
        if answer["verdict"] != RIGHT[case["truth"]]:
            old, new = (" ".join(text.split()) for text in (case["old"], case["new"]))
            yield f"{answer['verdict']}: {program} {case['name']}, {case['file']}:{case['line']}"
            yield f"    {old}  ->  {new}"
            if case["truth"] == "changes":
                moved = sorted(case["distances"].items(), key=lambda item: -item[1])[:4]
                yield "    float64: " + ", ".join(f"{result} {size:.2g}" for result, size in moved if size)
            yield f"    orch: {answer['summary']}"


def table(asked: Sequence[Asked]) -> tuple[list[str], bool]:
    """Its lines, and whether the targets are met."""
    cases = Counter(case["truth"] for _, case, _ in asked)
    verdicts = Counter((case["truth"], answer["verdict"]) for _, case, answer in asked)
    passed, alarms = verdicts["changes", "same"], verdicts["harmless", "different"]
    unsure = sum(verdicts[truth, "inconclusive"] for truth in RIGHT)
    timed = [answer for _, _, answer in asked if answer["verdict"] == "same" and "seconds" in answer]
    ratios = [answer["seconds"] / answer["bare_seconds"] for answer in timed]
    time = f"median {median(ratios):.2f}, at most {max(ratios):.2f}, of {len(ratios)}" if ratios else "none timed"
    lines = [
        "| | Measured | Target |",
        "|---|---|---|",
        f"| `same` for a mutant that changes a result by over 0.1% | {passed} of {cases['changes']} | 0 |",
        f"| `different` for a harmless switch | {alarms} of {cases['harmless']} | 0 |",
        f"| `inconclusive` | {unsure} of {len(asked)} ({unsure / len(asked):.1%}) | at most {MOST_INCONCLUSIVE:.0%} |",
        f"| Time for a `same`, over that of two bare runs | {time} | at most {MOST_TIME:g} |",
    ]
    in_time = max(ratios, default=0) <= MOST_TIME
    return lines, not passed and not alarms and unsure <= MOST_INCONCLUSIVE * len(asked) and in_time
