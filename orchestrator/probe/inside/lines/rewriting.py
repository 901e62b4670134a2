"""Rewrites a module so that its expressions report their values.

`f(x)` becomes `end(begin(1), f(end(begin(2), x))) if on(1) else f(x)`. No frame or variable is added, and lines keep
their numbers. Unlike a tracer, this sees the arguments of C functions, and is the same under every Python.
"""

from __future__ import annotations

import ast
import copy
import hashlib
from collections import Counter
from typing import Any

from ..process import portable
from .sites import Site

HOOKS = "_orch_lines_"
_KINDS = {
    ast.Name: "name",
    ast.Attribute: "attribute",
    ast.Subscript: "item",
    ast.Call: "call",
    ast.BinOp: "operator",
    ast.UnaryOp: "operator",
    ast.Compare: "operator",
    ast.Constant: "constant",
    **dict.fromkeys((ast.Tuple, ast.List, ast.Dict, ast.Set), "display"),
}
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SUSPENDING = (ast.Yield, ast.YieldFrom, ast.Await)
# Python 3.14's t-strings are built like f-strings, from pieces that mean nothing on their own.
_STRINGS = (ast.JoinedStr, getattr(ast, "TemplateStr", ast.JoinedStr))
_NO_VALUE = (ast.Starred, ast.Slice, ast.FormattedValue, getattr(ast, "Interpolation", ast.FormattedValue))
_COMPILERS = ("jit", "vectorize", "script", "kernel")  # decorators that read a function's code


def rewritten(source: str, file: str, hooks_are_global: bool = False) -> ast.Module:
    tree = ast.parse(source)
    tree.body = _Rewriter(source, file).block(tree.body)
    if hooks_are_global:
        is_preamble = [getattr(node, "module", "") == "__future__" for node in tree.body]
        after = max(
            (at + 1 for at, it_is in enumerate(is_preamble) if it_is), default=ast.get_docstring(tree) is not None
        )
        tree.body.insert(after, ast.parse(f"{HOOKS} = {HOOKS}").body[0])
    return ast.fix_missing_locations(tree)


def _hook(name: str, at: Any, *arguments: Any) -> Any:
    function = ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load())
    given = [each if isinstance(each, ast.AST) else ast.Constant(each.index) for each in arguments]
    return ast.copy_location(ast.Call(function, given, []), at)  # type: ignore[arg-type]


def _names(*targets: Any) -> tuple[str, ...]:
    nodes = (node for target in targets if target for node in ast.walk(target))
    return tuple(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))


def _suspends(node: Any) -> bool:
    return any(isinstance(part, _SUSPENDING) or getattr(part, "is_async", False) for part in ast.walk(node))


def _is_dotted(node: Any) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_dotted(node.value))


class _Rewriter:
    def __init__(self, source: str, file: str) -> None:
        self._lines, self._file = [line.encode() for line in source.split("\n")], file
        self._scopes: tuple[str, ...] = (file,)  # innermost first
        self._function = ""
        self._parameters: dict[str, str] = {}  # each with the scope of its function
        self._guard: Site | None = None
        self._nested: set[str] = set()
        self._seen: Counter[str] = Counter()
        self._statement, self._first_line, self._count = "", 0, 0

    def _text(self, node: Any) -> str:
        lines = self._lines[node.lineno - 1 : node.end_lineno] or [b""]
        lines[-1] = lines[-1][: node.end_col_offset]
        lines[0] = lines[0][node.col_offset :]
        return " ".join(b" ".join(lines).decode(errors="replace").split())

    def _start(self, node: Any, head: Any = None) -> None:
        text = f"{self._file} {self._function} {type(node).__name__} {self._text(head or node).replace(' ', '')}"
        self._seen[text] += 1
        self._statement = hashlib.sha256(f"{text} {self._seen[text]}".encode()).hexdigest()[:12]
        self._first_line, self._count = node.lineno, 0

    def _site(self, kind: str, node: Any, **facts: Any) -> Site:
        self._count += 1
        is_method = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
        line = max(node.func.end_lineno if is_method else node.lineno, self._first_line)
        code = self._lines[min(line, len(self._lines)) - 1].decode().strip()
        place = {"file": self._file, "line": line, "function": self._function}
        place.update(code=portable.source(code), text=portable.source(self._text(node)))
        site = Site(kind, f"{self._statement}.{self._count}", place, self._scopes)
        vars(site).update(facts, is_nested=self._scopes[0] in self._nested)
        return site

    def block(self, statements: list[Any]) -> list[Any]:
        return [self._rewrite(statement) for statement in statements]

    def _rewrite(self, node: Any) -> Any:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            return self._definition(node)
        if isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Return)):
            self._start(node)
            return self._simple(node) if node.value else node
        outer = self._guard
        if isinstance(node, (ast.If, ast.While)):
            self._start(node, node.test)
            node.test, self._guard = self._root(node.test)
        elif isinstance(node, ast.For):
            self._start(node, node.iter)
            node.iter, self._guard = self._loop(node)
        elif isinstance(node, ast.With):
            for item in node.items:
                self._start(node, item.context_expr)
                item.context_expr, _ = self._root(item.context_expr, binds=_names(item.optional_vars))
        if not isinstance(node, ast.AsyncFunctionDef):
            for owner in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                for field in ("body", "orelse", "finalbody"):
                    if hasattr(owner, field):
                        setattr(owner, field, self.block(getattr(owner, field)))
        self._guard = outer
        return node

    def _definition(self, node: Any) -> Any:
        decorators = [self._text(each).partition("(")[0] for each in node.decorator_list]
        if any(decorator.endswith(_COMPILERS) for decorator in decorators):
            return node
        if isinstance(node, ast.FunctionDef):
            named = [*node.args.posonlyargs, *node.args.args][::-1]
            for back, default in enumerate(node.args.defaults[::-1]):
                self._start(node, default)
                scopes = (f"{self._scopes[0]}.{node.name} defaults",)
                node.args.defaults[-1 - back], _ = self._root(default, binds=(named[back].arg,), scopes=scopes)
        saved = self._scopes, self._function, self._parameters, self._guard
        self._scopes, self._guard = (f"{self._scopes[0]}.{node.name}", *self._scopes), None
        self._function = f"{self._function}.{node.name}".lstrip(".")
        self._parameters = {**self._parameters, **dict.fromkeys(_parameters(node), self._scopes[0])}
        node.body = self.block(node.body)
        if isinstance(node, ast.FunctionDef):
            entry = ast.Expr(_hook("enter", node.body[0], Site("entry", "", {}, self._scopes)))
            node.body.insert(ast.get_docstring(node) is not None, ast.copy_location(entry, node.body[0]))
        self._scopes, self._function, self._parameters, self._guard = saved
        return node

    def _simple(self, node: Any) -> Any:
        targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
        stores = [part for target in targets if target for part in _stores(target)]
        if isinstance(node.value, ast.Yield) and node.value.value:
            node.value.value, _ = self._root(node.value.value, returns=True)
        elif (stores or isinstance(node, ast.AugAssign)) and not _suspends(node):
            return self._store(node)
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            facts = {"binds": _names(*targets), "unpacks": _unpacked(targets[0])}
            node.value, _ = self._root(node.value, returns=isinstance(node, ast.Return), **facts)
        return node

    def _store(self, original: Any) -> Any:
        """A statement that changes an object, or that reads what it sets."""
        node = copy.deepcopy(original)
        targets = getattr(node, "targets", None) or [node.target]
        site = self._site("store", node, binds=_names(*targets), unpacks=_unpacked(targets[0]), guard=self._guard)
        body = [node]
        if isinstance(node, ast.AugAssign) and _is_dotted(node.target):
            before, after = copy.deepcopy(node.target), copy.deepcopy(node.target)
            before.ctx = after.ctx = ast.Load()
            body = [ast.Expr(self._value(before, "before")), node, ast.Expr(_hook("stored", node, after))]
        node.value = self._value(node.value, "value")
        for number, target in enumerate(part for each in targets for part in _stores(each)):
            is_attribute = isinstance(target, ast.Attribute)
            target.value = self._value(target.value, f"target {target.attr if is_attribute else number}")
            if not is_attribute:
                target.slice = self._index(target.slice, f"index {number}")
        recorded = ast.With([ast.withitem(_hook("storing", node, site), None)], body)
        for each in (recorded, *body):
            ast.copy_location(each, node)
        return ast.copy_location(ast.If(_hook("on", node, site), [recorded], [original]), node)

    def _loop(self, node: Any) -> tuple[Any, Site | None]:
        iterable, source = self._root(node.iter)
        if source is None:
            return iterable, None
        site = self._site("next", node.iter, binds=_names(node.target), guard=source)
        return _hook("each", node.iter, site, iterable), site

    def _root(self, original: Any, **facts: Any) -> tuple[Any, Site | None]:
        """An expression that is recorded whole or not at all."""
        if _suspends(original) or isinstance(original, _NO_VALUE):
            return original, None
        recorded, site = self._wrapped(copy.deepcopy(original), {"guard": self._guard, **facts})
        return ast.copy_location(ast.IfExp(_hook("on", original, site), recorded, original), original), site

    def _value(self, node: Any, label: str) -> Any:
        if isinstance(node, _NO_VALUE):
            self._operands(node, f"{label} {type(node).__name__} ")
            return node
        return self._wrapped(node, {"label": label})[0]

    def _index(self, node: Any, label: str) -> Any:
        if isinstance(node, ast.Tuple) or not isinstance(node, ast.expr):  # Python 3.8 has nodes of its own here
            if type(node).__name__ == "Index":
                vars(node)["value"] = self._index(vars(node)["value"], label)
            elif isinstance(node, ast.Slice):
                self._value(node, label)
            else:
                parts = node.elts if isinstance(node, ast.Tuple) else node.dims
                parts[:] = [self._index(part, f"{label} {number}") for number, part in enumerate(parts)]
            return node
        return self._value(node, label)

    def _wrapped(self, node: Any, facts: dict[str, Any]) -> tuple[Any, Site]:
        site = self._site(_KINDS.get(type(node), "other"), node, **facts)
        site.place["operator"] = type(getattr(node, "op", None) or getattr(node, "ops", [None])[0]).__name__
        if isinstance(node, ast.Name):
            site.name, site.parameter_of = node.id, self._parameters.get(node.id, "")
        elif isinstance(node, ast.Attribute):
            site.name, node.value = node.attr, self._value(node.value, "self")
        elif isinstance(node, ast.Subscript):
            node.value, node.slice = self._value(node.value, "self"), self._index(node.slice, "index")
        elif isinstance(node, ast.Call):
            self._call(node, site)
        elif isinstance(node, ast.NamedExpr):
            site.binds, node.value = (*site.binds, node.target.id), self._value(node.value, "value")
        elif isinstance(node, (ast.Lambda, *_COMPREHENSIONS)):
            self._inner_scope(node, site)
        else:
            self._operands(node, "")
        return _hook("end", node, _hook("begin", node, site), node), site

    def _call(self, node: Any, site: Site) -> None:
        if isinstance(node.func, ast.Attribute):
            site.name, node.func.value = node.func.attr, self._value(node.func.value, "self")
        else:
            node.func = self._value(node.func, "callee")
        node.func = _hook("calling", node.func, node.func)
        node.args = [self._value(argument, str(number)) for number, argument in enumerate(node.args)]
        for number, keyword in enumerate(node.keywords):
            keyword.value = self._value(keyword.value, f"{keyword.arg}=" if keyword.arg else f"** {number}")

    def _operands(self, node: Any, prefix: str) -> None:
        for field, child in ast.iter_fields(node):
            if isinstance(child, ast.expr) and field != "format_spec":
                setattr(node, field, self._value(child, prefix + field))
            elif isinstance(child, list):
                for number, item in enumerate(child):
                    is_text = isinstance(node, _STRINGS) and isinstance(item, ast.Constant)
                    if isinstance(item, ast.expr) and not is_text:
                        child[number] = self._value(item, f"{prefix}{field} {number}")

    def _inner_scope(self, node: Any, site: Site) -> None:
        saved = self._scopes, self._parameters, self._guard
        self._scopes, self._guard = (site.key, *self._scopes), None
        self._nested.add(site.key)
        if isinstance(node, ast.Lambda):
            self._parameters = {**self._parameters, **dict.fromkeys(_parameters(node), site.key)}
            entry = _hook("enter", node, Site("entry", "", {}, self._scopes))
            node.body = ast.copy_location(ast.BoolOp(ast.Or(), [entry, self._root(node.body, returns=True)[0]]), node)
        else:
            for generator in node.generators:
                generator.iter, self._guard = self._loop(generator)
                generator.ifs = [self._root(test, returns=True)[0] for test in generator.ifs]
            for field in ("key", "value", "elt"):
                if getattr(node, field, None):
                    setattr(node, field, self._root(getattr(node, field), returns=True)[0])
        self._scopes, self._parameters, self._guard = saved


def _parameters(node: Any) -> set[str]:
    return {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)} if hasattr(node, "args") else set()


def _unpacked(target: Any) -> tuple[str, ...]:
    parts = getattr(target, "elts", ())
    return tuple(part.id if isinstance(part, ast.Name) else f"target {getattr(part, 'attr', '')}" for part in parts)


def _stores(target: Any) -> list[Any]:
    if isinstance(target, (ast.Tuple, ast.List)):
        return [part for item in target.elts for part in _stores(item)]
    return [target] if isinstance(target, (ast.Attribute, ast.Subscript)) else []
