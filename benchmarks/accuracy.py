"""How often orch is right, can't tell, and is wrong, on generated pairs of scripts with known answers."""

import argparse
import math
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import takewhile
from pathlib import Path
from typing import get_args

from benchmarks.generated.pairs import ScriptPair, generate
from benchmarks.generated.scoring import SCORERS, Grade, PairRun, Score
from tests.probe.bench import Bench

MOST_WRONG, LEAST_RIGHT = 0.01, 0.9


def scores(pairs: Iterable[ScriptPair], scorers: Sequence[str]) -> Iterator[tuple[ScriptPair, str, Score]]:
    benches: dict[tuple[str, ...], Bench] = {}
    with ExitStack() as stack:
        for pair in pairs:
            if pair.imports not in benches:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                benches[pair.imports] = stack.enter_context(closing(Bench(folder, imports=pair.imports)))
            run = PairRun(benches[pair.imports], pair)
            for name in scorers:
                if score := SCORERS[name](run):
                    yield pair, name, score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=50_000, help="orch was fixed against seeds below 50,000")
    parser.add_argument("--seeds", type=int, nargs="+", help="just these pairs")
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no pair after this long")
    parser.add_argument("--scorers", nargs="+", choices=list(SCORERS), default=list(SCORERS))
    parser.add_argument("--show", action="store_true", help="print the scripts and their answers, and run nothing")
    options = parser.parse_args()
    pairs = map(generate, options.seeds or range(options.first_seed, options.first_seed + options.pairs))
    if options.show:
        print(*(f"{pair.source}# {pair.truth}\n" for pair in pairs), sep="\n")
        return
    counts: dict[str, Counter[Grade]] = defaultdict(Counter)
    end = time.monotonic() + 60 * options.minutes
    for pair, name, score in scores(takewhile(lambda _: time.monotonic() < end, pairs), options.scorers):
        # A false alarm and a false all-clear each have a target of their own.
        asked = f"{name}, {'faults' if pair.truth.is_fault else 'rewritings'}" if name == "verify" else name
        counts[asked][score.grade] += 1
        if score.grade != "right":
            truth = f"{pair.truth.kind} at step {pair.truth.step}" if pair.truth.is_fault else pair.truth.kind
            print(f"{name}, {score.grade}: seed {pair.seed}, {truth} ({', '.join(pair.parts)})", flush=True)
            print(f"    {score.answer}", flush=True)
    print("\n| Question | Pairs | Right | Can't tell | Wrong |\n|---|---|---|---|---|")
    for name, count in sorted(counts.items()):
        shares = " | ".join(f"{count[grade]} ({count[grade] / count.total():.1%})" for grade in get_args(Grade))
        print(f"| {name} | {count.total()} | {shares} |")
    if any(n["wrong"] > MOST_WRONG * n.total() or n["right"] < LEAST_RIGHT * n.total() for n in counts.values()):
        sys.exit(f"The target is missed: at most {MOST_WRONG:.0%} wrong, and at least {LEAST_RIGHT:.0%} right.")


if __name__ == "__main__":
    main()
