"""Follows NumPy and JAX, which have no hook for their operations, by rewriting the user's expressions."""

from __future__ import annotations

import ast
import copy
import re
import sys
import threading
from typing import Any

from ..lockstep.activity import busy
from ..process.trace import guarded
from . import arrays
from .choices import Choices
from .graph import PRODUCT, Flow

HOOKS = "__orch_flow__"
_USES_ARRAYS = re.compile(r"\b(numpy|jax|flax|scipy|onnxruntime)\b")
_SIGNS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.MatMult: "@", ast.Pow: "**"}
_KEEPING = ("attribute", "len", "isinstance", "append", "extend", "zip", "enumerate", "dict", "type", "run")
_RANDOM_FUNCTIONS = re.compile(
    r"^rand|normal$|uniform|choice|categorical|integers|permutation|multinomial|bernoulli|gumbel"
)
_MOST_MEMBERS = 4096


def rewritten(source: str) -> ast.AST | None:
    if not _USES_ARRAYS.search(source) or "torch.compile" in source:  # which would stop at every hook
        return None
    return ast.fix_missing_locations(_Rewriter().visit(ast.parse(source)))


def _hook(name: str, at: ast.AST, *arguments: Any) -> Any:
    nodes: Any = [each if isinstance(each, ast.AST) else ast.Constant(each) for each in arguments]
    call = ast.Call(ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load()), nodes, [])
    for node in (call, call.func, call.func.value):  # type: ignore[attr-defined]
        ast.copy_location(node, at)
    return call


class _Rewriter(ast.NodeTransformer):
    """`a @ b` becomes `made(begin(), read(a) @ read(b), "@")`, and stays in its own frame."""

    def __init__(self) -> None:
        self._depth = 0

    def generic_visit(self, node: Any) -> Any:
        fields = [name for name in ("annotation", "returns", "pattern", "decorator_list") if hasattr(node, name)]
        kept = {name: getattr(node, name) for name in fields}
        vars(node).update(dict.fromkeys(kept))
        super().generic_visit(node)
        vars(node).update(kept)
        return node

    def _made(self, node: Any, op: str) -> Any:
        if not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            return node
        self._depth += 1
        if not isinstance(node, ast.Call):
            self.generic_visit(node)
        else:
            node.args, node.keywords = list(map(self.visit, node.args)), list(map(self.visit, node.keywords))
            node.func = node.func if isinstance(node.func, ast.Name) else self.generic_visit(node.func)
        self._depth -= 1
        return _hook("made", node, _hook("begin", node), node, op, self._depth > 0)

    def visit_Call(self, node: ast.Call) -> Any:
        return self._made(node, getattr(node.func, "attr", None) or getattr(node.func, "id", "call"))

    def visit_BinOp(self, node: Any) -> Any:
        return self._made(node, _SIGNS.get(type(getattr(node, "op", None)), "operator"))

    visit_UnaryOp = visit_Compare = visit_BinOp

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        return self._made(node, "index")

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        return self._made(node, "attribute")

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        self._depth += 1
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                part.value = self.visit(part.value)
        self._depth -= 1
        return _hook("made", node, _hook("begin", node), node, "format", False)

    def visit_Name(self, node: ast.Name) -> Any:
        return _hook("read", node, node) if self._depth and isinstance(node.ctx, ast.Load) else node

    def visit_Assign(self, node: Any) -> Any:
        """One that writes into an array makes a new value of it."""
        target = node.target if isinstance(node, ast.AugAssign) else node.targets[0]
        is_write = isinstance(target, ast.Subscript) or isinstance(node, ast.AugAssign)
        whole = copy.deepcopy(target)
        while isinstance(whole, ast.Subscript) and not _is_key(whole.slice):
            whole = whole.value
        if not is_write or any(isinstance(each, (ast.Call, ast.NamedExpr, ast.Await)) for each in ast.walk(whole)):
            return self.generic_visit(node)
        if isinstance(whole, ast.Subscript) and not isinstance(node, ast.AugAssign):  # a new entry
            return self.generic_visit(node)
        whole.ctx = ast.Load()
        self._depth += 1
        node.value = self.visit(node.value)
        self._depth -= 1
        op = _SIGNS.get(type(getattr(node, "op", None)), "store")
        before, after = _hook("open", node, whole), _hook("close", node, copy.deepcopy(whole), op)
        return [ast.copy_location(ast.Expr(before), node), node, ast.copy_location(ast.Expr(after), node)]

    visit_AugAssign = visit_Assign


def _is_key(index: Any) -> bool:
    return isinstance(index, ast.JoinedStr) or isinstance(getattr(index, "value", None), str)


class Hooks(threading.local):
    def __init__(self, flow: Flow, choices: Choices) -> None:
        self._flow, self._choices = flow, choices
        self._operands: list[tuple[int, Any]] = []
        self._open: list[tuple[int, int]] = []

    def begin(self) -> tuple[int, int]:
        return len(self._operands), self._flow.count

    def read(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            if value and hasattr(value[0], "__array_priority__"):
                for member in value[:_MOST_MEMBERS]:
                    self.read(member)
        elif arrays.is_array(value) and self._flow.is_on:
            self._push(value)
        return value

    @guarded
    def _push(self, array: Any) -> None:
        flow = self._flow
        self._operands.append((-1 if flow.is_full else flow.known(array, flow.places.here()), array))

    def open(self, whole: Any) -> None:
        self._open.append(self.begin())
        self.read(whole if arrays.is_array(whole) else None)

    def close(self, whole: Any, op: str) -> None:
        is_array = arrays.is_array(whole)
        self.made(self._open.pop(), whole if is_array else None, op if is_array else "append", False)

    def made(self, start: tuple[int, int], result: Any, op: str, is_operand: bool) -> Any:
        operands, flow = self._operands[start[0] :], self._flow
        del self._operands[start[0] :]
        if not flow.is_on:
            return result
        if arrays.is_tracer(result):
            flow.mention("jit")
            return flow.disturbed(result, op) if PRODUCT.search(op) else result
        if arrays.is_array(result):
            with busy():
                result = (self._record(result, op, operands, start[1]) or [result])[0]
        elif type(result) in (list, tuple) and result and all(map(arrays.is_array, result[:_MOST_MEMBERS])):
            for member in result[:_MOST_MEMBERS] if op not in _KEEPING else ():
                self._record(member, "part", operands, 0)
        elif operands and op not in _KEEPING and not arrays.is_tensor(result):
            flow.escape([value for value, _ in operands])
        return self.read(result) if is_operand else result

    @guarded
    def _record(self, result: Any, op: str, operands: list[tuple[int, Any]], since: int) -> list[Any]:
        """What a function of the user's returns, or a name for an array, is no new value."""
        flow, inputs = self._flow, [value for value, _ in operands if value >= 0]
        known = flow.by_content.get(arrays.content_key(result))
        if known is not None and (known >= since or known in inputs or not inputs):
            return [result]
        if op == "argmax" and operands:
            result = self._chosen(operands[0][1], result, inputs)
        if inputs and op not in ("attribute", "index", "store", "part"):
            result = flow.disturbed(result, op)
        if not flow.is_full:
            facts = {"law": ""} if _RANDOM_FUNCTIONS.search(op) else {}
            value = flow.add(result, op, inputs, flow.places.here(), **facts)
            flow.by_content[arrays.content_key(result)] = value
        return [result]

    def _chosen(self, scores: Any, picks: Any, inputs: list[int]) -> Any:
        numpy = sys.modules["numpy"]
        own = numpy.ravel(picks).tolist()
        if not (scores.ndim and arrays.is_float(scores) and numpy.argmax(scores, -1).ravel().tolist() == own):
            return picks
        shared = self._choices.shared(scores, own, inputs, is_sampled=False)
        return picks if shared == own else picks * 0 + numpy.reshape(shared, picks.shape).astype(picks.dtype)
