"""One release of one module: its functions and constants, and what its top level binds."""

import ast
import copy
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import decode_source, resolve_name

from orchestrator.analysis.causes.file_edits import parsed
from orchestrator.analysis.causes.statements import lines_of

Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True, eq=False)
class Definition:
    """A function, or a constant of a module or a class."""

    name: str  # qualified
    node: ast.stmt
    text: str
    top_line: int  # of the module's statement that holds it

    @property
    def first_line(self) -> int:
        return first_line(self.node)

    @property
    def is_function(self) -> bool:
        return isinstance(self.node, Function)

    @cached_property
    def meaning(self) -> str:
        """Equal where only comments, documentation or annotations differ."""
        return meaning_of(self.node) if self.is_function else ast.dump(self.defaults[""])

    @cached_property
    def defaults(self) -> dict[str, ast.expr]:
        """By parameter. A constant's own value has no name."""
        if isinstance(self.node, Function):
            given = self.node.args
            pairs = [*zip([*given.posonlyargs, *given.args][::-1], given.defaults[::-1], strict=False)]
            pairs += [(each, value) for each, value in zip(given.kwonlyargs, given.kw_defaults, strict=True) if value]
            return {each.arg: value for each, value in pairs}
        value: ast.expr = vars(self.node)["value"]
        is_field = isinstance(value, ast.Call) and ast.unparse(value.func).lower().endswith("field")
        fields = (each.value for each in getattr(value, "keywords", ()) if is_field and each.arg == "default")
        return {"": next(fields, value)}

    def with_defaults(self, values: dict[str, ast.expr]) -> str:
        lines = [line.encode() for line in lines_of(self.text)]  # the tree counts bytes
        for name in sorted(values, key=lambda name: (-self.defaults[name].lineno, -self.defaults[name].col_offset)):
            old, start = self.defaults[name], self.first_line
            first, last = old.lineno - start, (old.end_lineno or old.lineno) - start
            new = ast.unparse(values[name]).encode()
            lines[first : last + 1] = [lines[first][: old.col_offset] + new + lines[last][old.end_col_offset :]]
        return b"".join(lines).decode()

    def indented_as(self, other: "Definition") -> str:
        column = other.node.col_offset
        return (
            self.text if self.node.col_offset == column else textwrap.indent(textwrap.dedent(self.text), " " * column)
        )


class LibraryModule:
    """Raises ValueError for source that this Python can't read."""

    def __init__(self, path: str, source: bytes) -> None:
        if (tree := parsed(source)) is None:
            raise ValueError(path)
        self.path, self.tree, self.text = path, tree, decode_source(source)
        self.lines = lines_of(self.text if self.text.endswith("\n") else self.text + "\n")
        self.classes: dict[str, ast.ClassDef] = {}
        self.definitions: dict[str, Definition] = {}
        for top in tree.body:
            self._define([top], "", first_line(top))

    def _define(self, body: Sequence[ast.stmt], prefix: str, top_line: int) -> None:
        for node in body:
            target = getattr(node, "targets", [getattr(node, "target", None)])[0]
            is_constant = isinstance(node, ast.Assign | ast.AnnAssign) and node.value and isinstance(target, ast.Name)
            if isinstance(node, ast.ClassDef):
                self.classes[prefix + node.name] = node
                self._define(node.body, f"{prefix}{node.name}.", top_line)
            elif isinstance(node, Function) or is_constant:
                name = key = prefix + (node.name if isinstance(node, Function) else vars(target)["id"])
                while key in self.definitions:  # a property's setter, or an overload
                    key += "'"
                self.definitions[key] = Definition(name, node, self.text_of(node), top_line)
            else:
                self._define(
                    [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.stmt)], prefix, top_line
                )

    def text_of(self, node: ast.stmt) -> str:
        return "".join(self.lines[first_line(node) - 1 : node.end_lineno])

    def function_at(self, line: int) -> str | None:
        """The outermost one."""
        functions = ((key, each) for key, each in self.definitions.items() if each.is_function)
        return next((key for key, each in functions if each.first_line <= line <= (each.node.end_lineno or 0)), None)

    @cached_property
    def bindings(self) -> dict[str, ast.stmt]:
        """The top-level statement that gives each global name its value, when the module is imported."""
        return {name: top for top in self.tree.body for name in _bound_by(top)}

    def imports_in(self, node: ast.AST) -> Iterator[tuple[str, str]]:
        """Each module that it imports from, and the name that it takes."""
        package = self.path.rpartition("/")[0].replace("/", ".")
        for each in ast.walk(node):
            if isinstance(each, ast.ImportFrom) and each.level <= self.path.count("/"):
                module = resolve_name("." * each.level + (each.module or ""), package)
                yield from ((module, alias.name) for alias in each.names)
            elif isinstance(each, ast.Import):
                yield from ((alias.name, "") for alias in each.names)


def first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def only_importing(statement: ast.stmt, name: str) -> ast.stmt:
    if not isinstance(statement, ast.Import | ast.ImportFrom):
        return statement
    narrowed = copy.copy(statement)
    narrowed.names = [alias for alias in statement.names if _name_of(alias) == name]
    return narrowed


def meaning_of(tree: ast.AST) -> str:
    tree = copy.deepcopy(tree)
    for node in ast.walk(tree):
        vars(node).update({field: None for field in ("returns", "annotation") if hasattr(node, field)})
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [each for each in body if not isinstance(each, ast.Expr) or type(each.value) is not ast.Constant]
    return ast.dump(tree)


def _name_of(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _bound_by(node: ast.AST) -> Iterator[str]:
    if isinstance(node, Function | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield _name_of(node)
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
        yield from (name for each in node.orelse for name in _bound_by(each))
    else:
        yield from (name for each in ast.iter_child_nodes(node) for name in _bound_by(each))
