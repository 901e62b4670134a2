"""The statements in which two revisions differ. Until those have run, agreement says nothing of them."""

import ast
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher

Statements = dict[str, list[list[int]]]  # the first and the last line of each, by file
_BODIES = ("body", "handlers", "cases", "orelse", "finalbody")


def changed_statements(own: Mapping[str, bytes], other: Mapping[str, bytes]) -> Statements:
    """Those of `own` that `other` lacks. Both give the content of each Python file."""
    found = {}
    for name, content in own.items():
        if content != other.get(name):
            mine, theirs = (_statements_in(text) for text in (content, other.get(name, b"")))
            edits = SequenceMatcher(None, [text for text, _ in mine], [text for text, _ in theirs], False).get_opcodes()
            if spans := [span for edit, first, end, *_ in edits if edit != "equal" for _, span in mine[first:end]]:
                found[name] = spans
    return found


def _statements_in(content: bytes) -> list[tuple[str, list[int]]]:
    try:
        return list(_statements(ast.parse(content), ""))
    except (SyntaxError, ValueError):  # it may be for a newer Python, so each line stands for a statement
        lines = enumerate(map(bytes.strip, content.splitlines()), 1)
        return [(repr(line), [number, number]) for number, line in lines if line and not line.startswith(b"#")]


def _statements(node: ast.AST, path: str) -> Iterator[tuple[str, list[int]]]:
    """One that holds others stands for its own head alone. Those that do nothing when they run are left out."""
    for body in _BODIES:
        for child in getattr(node, body, ()):
            is_text = isinstance(child, ast.Expr) and isinstance(child.value, ast.Constant)
            if isinstance(child, ast.stmt) and not (is_text or isinstance(child, ast.Pass | ast.Global | ast.Nonlocal)):
                head = [_dumped(value) for field, value in ast.iter_fields(child) if field not in _BODIES]
                yield f"{path} {body} {type(child).__name__} {head}", [child.lineno, child.end_lineno or child.lineno]
            yield from _statements(child, f"{path} {body}")


def _dumped(value: object) -> object:
    if isinstance(value, list):
        return list(map(_dumped, value))
    return ast.dump(value) if isinstance(value, ast.AST) else value
