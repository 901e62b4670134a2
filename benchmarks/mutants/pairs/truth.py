"""Checks each pair by bare runs, and writes the list of the mutants that change its output. orch has no part in it."""

import argparse
import ast
import json
import math
import pickle
import random
import re
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.mutants.mutator import mutations
from benchmarks.mutants.pairs.cases import HERE, SETS, Mutant, Pair, mutants_of, new_bench, pairs_of, project_of
from benchmarks.mutants.pairs.observe import OBSERVED

LEAST_CHANGE, MOST_DRAWS = 1e-3, 16
DRAWN = {"port": 4, "cache": 2}  # how many mutants the mutator gives a pair of each kind, if not 1
NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d*)?(?:e[-+]?\d+)?|\bnan\b")
PROGRESS = re.compile(r"it/s|s/it|Warning|\[transformers\]")
Line = tuple[str, int, str, str | None]  # the file, the number, the function, and the one that has just returned to it


class Run(NamedTuple):
    output: np.ndarray
    lines: list[Line]
    left: tuple[list[str], dict[str, bytes]]  # the numbers that it printed, and the files that it saved


class Crashed(Exception):
    pass


def run(bench, pair: Pair, command: str, mutant: Mutant | None = None) -> Run:
    words = command.split()
    python = [words.pop(0)] if words[0] == "python" else []
    with project_of(bench, pair, mutant) as project:
        done = bench.bare(*python, str(HERE / "observe.py"), pair.result, *words, project=project)
    if done.result.status != "done":
        raise Crashed(done.result.log_tail[-900:])
    work, log = done.folder / "work", (done.folder / "log.txt").read_text().splitlines()
    printed = [number for line in log if not PROGRESS.search(line) for number in NUMBER.findall(line)]
    saved = {path.name: path.read_bytes() for path in work.glob(f"{pair.result}.*")}
    return Run(*pickle.loads((work / OBSERVED).read_bytes()), (printed, saved))


def distance(first: np.ndarray, second: np.ndarray) -> float:
    if first.shape != second.shape or not np.isfinite(second).all():
        return math.inf
    return float(np.linalg.norm(first - second) / np.linalg.norm(first))


def statements(source: str) -> dict[int, tuple[range, list[ast.AST]]]:
    """For each line, its statement's lines and nodes, less the blocks under it."""

    def own(node: ast.AST) -> Iterator[ast.AST]:
        yield node
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.stmt):
                yield from own(child)

    found = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.stmt):
            nodes = list(own(node))
            parts = nodes[1:] if hasattr(node, "body") else nodes
            span = range(node.lineno, max([node.lineno, *(getattr(part, "end_lineno", 0) for part in parts)]) + 1)
            found |= dict.fromkeys(span, (span, nodes))
    return found


def name_of(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(attr=name):
            return f".{name}"
        case ast.Subscript(value=value):
            return name_of(value)
    return None


def first_use(parsed: dict, file: str, line: int, lines: list[Line]) -> tuple[str, int] | None:
    """The next statement to run that reads what this one sets; for a `return`, the caller; for an `if`, the next."""
    span, nodes = parsed[file][line]
    names = {name_of(node) for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)}
    if isinstance(nodes[0], ast.Expr) and isinstance(method := getattr(nodes[1], "func", None), ast.Attribute):
        names.add(name_of(method.value))
    if isinstance(nodes[0], ast.Return | ast.If):
        names = set()
    elif not names:
        return None
    start = next((index for index, (f, number, *_) in enumerate(lines) if f == file and number in span), len(lines))
    for other, number, function, returned in lines[start:]:
        scope = lines[start][2]
        if (other == file and number in span) or number not in parsed[other]:
            continue
        used = parsed[other][number][1]
        read = {name_of(node) for node in used if isinstance(getattr(node, "ctx", None), ast.Load)}
        read |= {name_of(used[0].target)} if isinstance(used[0], ast.AugAssign) else set()
        visible = other == file and scope in (function, "<module>")
        if any(name and (visible or name[0] == ".") for name in names & read):
            return other, number
        if not names and (isinstance(nodes[0], ast.If) or returned == scope):
            return other, number
    return None


def accepted(sources: dict[str, str], mutant: Mutant, lines: list[Line], uses: list[str]) -> list[str]:
    parsed = {name: statements(source) for name, source in sources.items()}
    line = sources[mutant.file].count("\n", 0, mutant.offset) + 1
    places = [(mutant.file, line), *([] if uses else [first_use(parsed, mutant.file, line, lines)])]
    for text in uses:
        file, offset = find(sources, text)
        places.append((file, sources[file].count("\n", 0, offset) + 1))
    found = (f"{file}:{number}" for file, line in filter(None, places) for number in parsed[file][line][0])
    return list(dict.fromkeys(found))


def find(sources: dict[str, str], text: str) -> tuple[str, int]:
    for file, source in sources.items():
        if text in source:
            return file, source.index(text)
    raise ValueError(f"None of {', '.join(sources)} has {text!r}")


def drawn(pair: Pair, sources: dict[str, str], own: set[tuple[str, int]]) -> list[Mutant]:
    """Changes to the lines that only the candidate runs, in an order that the pair's name seeds."""
    found = [
        Mutant(f"{kind}-{edit['line']}", file, edit["offset"], edit["old"], edit["new"])
        for file, source in sources.items()
        for kind, edit in mutations(file, source, {line for name, line in own if name == file})
    ]
    return random.Random(pair.name).sample(found, min(len(found), MOST_DRAWS))


def examine(bench, pair: Pair, mutate: bool) -> Iterator[Mutant]:
    reference, candidate = (run(bench, pair, command) for command in (pair.reference, pair.candidate))
    apart = distance(reference.output, candidate.output)
    print(f"{pair.name}: {apart:.1g} apart, over {reference.output.size} values", flush=True)
    if apart > pair.tolerance:
        raise Crashed("the two programs disagree")
    if not mutate:
        return
    sources = {file: pair.sources()[file].read_text() for file, *_ in candidate.lines}
    outputs = set()

    def kept(mutant: Mutant, uses: list[str]) -> Mutant | None:
        try:
            changed = run(bench, pair, pair.candidate, mutant)
        except Crashed:
            return None
        size = distance(reference.output, changed.output)
        if size <= max(LEAST_CHANGE, 5 * pair.tolerance) or changed.left in (reference.left, candidate.left):
            return None
        if changed.output.tobytes() in outputs:  # the same fault in other words
            return None
        outputs.add(changed.output.tobytes())
        lines = accepted(sources, mutant, candidate.lines, uses)
        return replace(mutant, distance=float(f"{min(size, 1e9):.2g}"), accepted=lines)

    for name, (old, new, *uses) in pair.slips.items():
        if mutant := kept(Mutant(name, *find(sources, old), old, new), uses):
            yield mutant
        else:
            print(f"    {name} crashes, or changes too little")
    names = set()
    for mutant in drawn(pair, sources, {line[:2] for line in candidate.lines} - {line[:2] for line in reference.lines}):
        wanted = len(names) < DRAWN.get(pair.kind, 1) and mutant.name not in names
        if wanted and (mutant := kept(mutant, pair.uses.get(mutant.name, []))):
            names.add(mutant.name)
            yield mutant


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mutants.pairs.truth", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TEXT", help="only pairs with one of these in their name")
    parser.add_argument("--check", action="store_true", help="only check that each pair's programs agree")
    options, failed = parser.parse_args(), False
    pairs = [pair for name in SETS for pair in pairs_of(name) if any(t in pair.name for t in options.names or [""])]
    with tempfile.TemporaryDirectory() as folder:
        bench = new_bench(Path(folder), {pair.project for pair in pairs})
        for pair in pairs:
            try:
                found = {pair.name: list(examine(bench, pair, mutate=not options.check))}
            except (Crashed, RuntimeError, ValueError) as error:
                print(f"{pair.name} failed: {error}", flush=True)
                failed = True
                continue
            if not options.check:
                known = sorted((mutants_of(pair.set) | found).items())
                records = [json.dumps({"pair": name, **asdict(one)}) + "\n" for name, own in known for one in own]
                (SETS[pair.set] / "mutants.jsonl").write_text("".join(records))
        bench.close()
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
