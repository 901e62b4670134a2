"""Lists the small changes that can be made to the statements of a file."""

import ast
import copy
import re
from collections.abc import Collection, Iterator
from itertools import accumulate

from benchmarks.mutants.cases import Edit

OPERATORS: dict[type[ast.AST], type[ast.AST]] = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mod,
    ast.Mod: ast.FloorDiv,
    ast.Pow: ast.Mult,
    ast.And: ast.Or,
    ast.Or: ast.And,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
}
# Another seed is no fault, and a message is no result.
LEFT_ALONE = re.compile(r"(?i)seed|generator|^(logger\.|log\.|warnings\.|print\(|super\(\)\.__init__)")
NO_NUMBERS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Assert, ast.Raise)


def mutations(file: str, source: str, lines: Collection[int]) -> Iterator[tuple[str, Edit]]:
    """Each change to what ran on these lines, with its kind."""
    rows = source.split("\n")
    starts = [0, 0, *accumulate(len(row) + 1 for row in rows)]

    def offset(line: int, column: int) -> int:
        return starts[line] + len(rows[line - 1].encode()[:column].decode())  # the tree counts bytes

    for statement in ast.walk(ast.parse(source)):
        if not isinstance(statement, ast.stmt) or isinstance(statement, NO_NUMBERS):
            continue
        nodes = [node for node in (statement, *_expressions(statement)) if node.lineno in lines]
        header = [node for node in nodes if not isinstance(getattr(node, "body", None), list)]
        if not header or any(LEFT_ALONE.search(ast.unparse(node)) for node in header):
            continue
        span = [statement.lineno, max(node.end_lineno for node in header)]
        for node in header:
            start = offset(node.lineno, node.col_offset)
            old = source[start : offset(node.end_lineno, node.end_col_offset)]
            for kind, changed in _changes(node):
                new = ast.unparse(changed) + "\n" * old.count("\n")
                new = new if isinstance(changed, ast.stmt) else f"({new})"
                yield kind, Edit(file=file, offset=start, line=node.lineno, statement_lines=span, old=old, new=new)


def _expressions(node: ast.AST) -> Iterator[ast.expr]:
    """Those of one statement, less the blocks under it."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt | ast.JoinedStr | ast.pattern):
            if isinstance(child, ast.expr):
                yield child
            yield from _expressions(child)


def _with(node: ast.AST, **fields: object) -> ast.AST:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _changes(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    match node:
        case ast.BinOp(op=op) | ast.BoolOp(op=op) | ast.AugAssign(op=op) if type(op) in OPERATORS:
            yield "operator", _with(node, op=OPERATORS[type(op)]())
        case ast.Compare(ops=[op]) if type(op) in OPERATORS:
            yield "operator", _with(node, ops=[OPERATORS[type(op)]()])
        case ast.UnaryOp(op=ast.Not() | ast.USub() | ast.Invert(), operand=operand):
            yield "operator", operand
        case ast.Constant(value=bool(value)):
            yield "constant", ast.Constant(not value)
        case ast.Constant(value=int(value)):
            yield "constant", ast.Constant(value + 1)
        case ast.Constant(value=float(value)):
            yield "constant", ast.Constant(float(f"{value * 0.9:.6g}") or 0.01)
            if value:
                yield "nudge", ast.Constant(float(f"{value * 0.995:.6g}"))
        case ast.Call(args=arguments, keywords=keywords):
            for keyword in keywords:
                yield "argument", _with(node, keywords=[other for other in keywords if other is not keyword])
            if len(arguments) > 1:
                yield "argument", _with(node, args=[arguments[1], arguments[0], *arguments[2:]])
    if _can_drop(node):
        yield "statement", ast.Pass()


def _can_drop(node: ast.AST) -> bool:
    """Dropping a name's first assignment would only crash."""
    match node:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            return any(isinstance(part, ast.Name) and part.id == name for part in ast.walk(value))
        case ast.Expr(value=ast.Call()) | ast.AugAssign() | ast.Assign(targets=[ast.Attribute() | ast.Subscript()]):
            return True
    return False
