"""Wraps the expressions of the user's files, so that a trial can hand them the first side's values."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from orchestrator.analysis.causes.file_edits import parsed
from orchestrator.records.explanations import SourceLine

_COMPILERS = ("jit", "vectorize", "script", "kernel", "compile")  # decorators that read a function's code
_UNWRAPPABLE = (ast.Yield, ast.YieldFrom, ast.Await, ast.Starred)
_LARGEST = 2**18  # bytes


@dataclass(frozen=True)
class ValueSite:
    number: int
    role: Literal["statement", "test", "operand"]
    shown: SourceLine  # for a test, the first line that it decides on
    lines: range  # those whose work its value decides


class ValueSites:
    """Every statement's value and every test is a site. So is each variable on the `proposed` line."""

    def __init__(self, files: Mapping[str, bytes], proposed: tuple[str, int] | None) -> None:
        self.sites: list[ValueSite] = []
        self.files: dict[str, bytes] = {}
        for name, content in files.items():
            if name.endswith(".py") and len(content) <= _LARGEST and (tree := parsed(content)):
                line = proposed[1] if proposed and proposed[0] == name else 0
                self.files[name] = self._wrapped(name, content.removeprefix(b"\xef\xbb\xbf"), tree, line)

    def differing(self, survey: Iterable[Mapping[str, Any]]) -> dict[ValueSite, bool]:
        """In the order in which each first differed, with whether its value was only a setting."""
        found: dict[ValueSite, bool] = {}
        for record in sorted(survey, key=lambda each: each["time"]):
            found.setdefault(self.sites[record["site"]], record["is_setting"])
        return found

    def _wrapped(self, name: str, content: bytes, tree: ast.Module, proposed: int) -> bytes:
        lines = content.splitlines(keepends=True)
        insertions: list[tuple[int, int, int, str]] = []
        for statement in _statements(tree):
            for role, node in _expressions(statement, proposed):
                shown = vars(statement)["body"][0].lineno if isinstance(statement, ast.If) else statement.lineno
                code = lines[shown - 1].decode(errors="replace").strip()
                decided = range(statement.lineno, (statement.end_lineno or 0) + 1)
                site = ValueSite(len(self.sites), role, SourceLine(file=name, line=shown, code=code), decided)
                self.sites.append(site)
                touched = "".join(f", {each}" for each in _touched(node)) if role == "statement" else ""
                insertions.append((node.lineno, node.col_offset, site.number, f" _orch_value_({site.number}, ("))
                insertions.append((node.end_lineno or 0, node.end_col_offset or 0, -site.number - 1, f"){touched})"))
        for line, column, _, text in sorted(insertions, reverse=True):
            start = lines[line - 1][:column]
            lines[line - 1] = start + (text if start.strip() else text.lstrip()).encode() + lines[line - 1][column:]
        return b"".join(lines)


def _statements(node: ast.AST) -> Iterator[ast.stmt]:
    decorators = (ast.unparse(getattr(each, "func", each)) for each in getattr(node, "decorator_list", ()))
    for child in () if any(each.endswith(_COMPILERS) for each in decorators) else ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, ast.expr):
            yield from _statements(child)


def _expressions(
    statement: ast.stmt, proposed: int
) -> Iterator[tuple[Literal["statement", "test", "operand"], ast.expr]]:
    """Outermost first."""
    is_simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return | ast.Expr)
    root = getattr(statement, "value" if is_simple else "test", None)
    if root and not isinstance(root, (*_UNWRAPPABLE, ast.Constant)):
        yield "statement" if is_simple else "test", root
    heads = [root, getattr(statement, "iter", None), *(each.context_expr for each in getattr(statement, "items", ()))]
    for head in filter(None, heads):
        if statement.lineno <= proposed <= (head.end_lineno or 0):
            yield from (("operand", each) for each in _operands(head))


def _operands(node: ast.AST) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(node):
        is_called = child is getattr(node, "func", None)
        if (
            isinstance(child, ast.Name | ast.Attribute | ast.Subscript)
            and type(child.ctx) is ast.Load
            and not is_called
        ):
            yield child
        if not isinstance(child, ast.JoinedStr):
            yield from _operands(child)


def _touched(node: ast.expr) -> Iterator[str]:
    """The variables that a call may change in place."""
    if isinstance(node, ast.Call):
        for each in (getattr(node.func, "value", None), *node.args, *(word.value for word in node.keywords)):
            while isinstance(each, ast.Subscript):
                each = each.value
            if each and all(isinstance(part, ast.Name | ast.Attribute | ast.Load) for part in ast.walk(each)):
                yield ast.unparse(each)
