"""Hides mutants among edits that change no result."""

import ast
import random
import re
from collections.abc import Collection, Iterator, Sequence

from benchmarks.mutants.cases import Edit
from benchmarks.mutants.launcher import edited

_SIMPLE = (ast.Assign, ast.AugAssign, ast.Return, ast.Expr)


def hidden(
    source: str, mutants: Sequence[Edit], lines: Collection[int] | None, count: int, chance: random.Random
) -> tuple[str, list[range], int]:
    """The new source, the lines of each mutated statement in it, and how many harmless edits it got.

    Those are made to statements that start on `lines`. With None, to any, and some variables are renamed too.
    """
    for edit in sorted(mutants, key=lambda each: -each["offset"]):
        source = edited(source, edit)
    rows, spans = (
        source.split("\n"),
        [range(first, last + 1) for first, last in (m["statement_lines"] for m in mutants)],
    )
    free = [
        node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, _SIMPLE) and node.value and not isinstance(node.value, ast.Constant | ast.Yield)
        if (lines is None or node.lineno in lines) and not rows[node.lineno - 1][: node.col_offset].strip()
        if not any(span.start <= node.end_lineno and node.lineno < span.stop for span in spans)
    ]
    names = [] if lines is not None else list(_variables(source))
    renamed = chance.sample(names, min(len(names), 2))
    chosen = chance.sample(free, min(len(free), count - len(renamed)))
    for number, node in enumerate(sorted(chosen, key=lambda node: -node.lineno)):
        old = rows[node.lineno - 1 : node.end_lineno]
        new = _rewritten(node, old, f"spare_{number}", chance)
        rows[node.lineno - 1 : node.end_lineno] = new
        more = len(new) - len(old)
        spans = [range(span.start + more, span.stop + more) if span.start > node.lineno else span for span in spans]
    text = "\n".join(rows)
    for name in renamed:
        text = re.sub(rf"\b{name}\b", f"the_{name}", text)
    return text, spans, len(chosen) + len(renamed)


def _rewritten(node: ast.stmt, rows: list[str], spare: str, chance: random.Random) -> list[str]:
    indent = " " * node.col_offset
    ways = [
        [f"{indent}import time as {spare}", *rows],
        [f"{indent}# Only in the usual case.", f"{indent}if __debug__:", f"    {rows[0]}", *rows[1:]],
        [f"{indent}{spare} = 'checked'", f"{indent}assert {spare}", *rows],
    ]
    if not isinstance(node, ast.Expr):
        value, node.value = ast.unparse(node.value), ast.Name(spare)
        ways += [[f"{indent}{spare} = {value}", f"{indent}{ast.unparse(node)}"]] * 3
    return chance.choice(ways)


def _variables(source: str) -> Iterator[str]:
    """Those whose name stands for nothing else in the text."""
    names = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)]
    for name in sorted({node.id for node in names if isinstance(node.ctx, ast.Store)}):
        if len(re.findall(rf"\b{name}\b", source)) == sum(node.id == name for node in names):
            yield name
